//! Makes values for the tests of this crate, and of those that use it.

use tempfile::TempDir;

use crate::{Bug, Frame, WorkDir};

impl Bug {
    /// A bug of this `kind`, whose stack has only `function`.
    pub fn example(kind: &str, function: &str) -> Self {
        let frames = vec![Frame { function: function.into(), ..Frame::default() }];
        Self {
            kind: kind.into(),
            id: format!("{kind}-{function}"),
            message: String::new(),
            frames,
            id_frames: 1,
        }
    }
}

impl WorkDir {
    /// Makes a new work folder, which lasts as long as the `TempDir`.
    pub fn temporary() -> (TempDir, Self) {
        let root = tempfile::tempdir().unwrap();
        let (folder, _lock) = Self::acquire(root.path()).unwrap();
        (root, folder)
    }
}
