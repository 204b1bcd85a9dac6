//! Shared memory that can be cleaned up: System V segments outlive a killed process, so each is recorded.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;

use libafl::Error;
use libafl_bolts::shmem::{ShMem, ShMemId, ShMemProvider, StdShMem, StdShMemProvider};

/// Not a field, because LibAFL also makes providers of its own with `new`.
static FILE: OnceLock<PathBuf> = OnceLock::new();

/// LibAFL's usual provider, which also appends each new segment's id to a file, one a line.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    provider: StdShMemProvider,
}

impl Recorded {
    pub fn in_file(file: PathBuf) -> Self {
        FILE.get_or_init(|| file);
        Self::default()
    }
}

impl ShMemProvider for Recorded {
    type ShMem = StdShMem;

    fn new() -> Result<Self, Error> {
        Ok(Self::default())
    }

    fn new_shmem(&mut self, size: usize) -> Result<StdShMem, Error> {
        let segment = self.provider.new_shmem(size)?;
        if let Some(file) = FILE.get() {
            // One write, so that the lines of different processes cannot interleave.
            let line = format!("{}\n", segment.id());
            File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())?;
        }
        Ok(segment)
    }

    fn shmem_from_id_and_size(&mut self, id: ShMemId, size: usize) -> Result<StdShMem, Error> {
        self.provider.shmem_from_id_and_size(id, size)
    }
}
