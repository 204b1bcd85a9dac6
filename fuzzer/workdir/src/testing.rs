//! Makes values for the tests of this crate, and of those that use it.

use tempfile::TempDir;

use crate::{Access, Details, Finding, Frame, KeptSignature, Lateness, Signature, Site, WorkDir};

impl Signature {
    /// Reads a kind, and then words that are frames `FUNCTION:LINE`, `read`, `write`, `null`, `possibly`, `surely`, or `NAME=VALUE`.
    pub fn example(text: &str) -> Self {
        let (kind, words) = text.split_once(' ').unwrap_or((text, ""));
        let mut signature =
            Self { kind: kind.to_owned().into(), key: text.into(), id_frames: 1, ..Self::default() };
        let mut site = Site::default();
        let mut file = "a.c";
        for word in words.split_whitespace() {
            match word.split_once('=').unwrap_or((word, "")) {
                ("read", _) => signature.access = Some(Access::Read),
                ("write", _) => signature.access = Some(Access::Write),
                ("null", _) => signature.is_near_null = true,
                ("possibly", _) => signature.lateness = Lateness::Possibly,
                ("surely", _) => signature.lateness = Lateness::Surely,
                ("class", class) => signature.class = class.into(),
                ("says", message) => signature.message = message.replace('~', " "),
                ("freed", name) => {
                    signature.freed_by = Some(Frame { function: name.into(), ..Frame::default() })
                }
                ("shape", shape) => site.shape = shape.replace(',', " "),
                ("file", path) => file = path,
                ("text", hashes) => {
                    site.nearby = hashes.split(',').map(|hash| hash.parse().unwrap()).collect()
                }
                _ => {
                    let (function, line) = word.rsplit_once(':').unwrap();
                    signature.frames.push(Frame {
                        function: function.into(),
                        file: file.into(),
                        line: line.parse().unwrap(),
                    });
                }
            }
        }
        signature.id = kind.into();
        if let Some(Frame { function, line, .. }) = signature.frames.first() {
            signature.id += &format!("-{function}{line}");
            signature.sites.push(Site { rank: line.to_string(), text: site.nearby.first().copied(), ..site });
            signature.sites.resize(signature.frames.len(), Site::default());
        }
        signature
    }
}

impl Finding {
    /// A finding that has the [example](Signature::example) for `text`, and no folder.
    pub fn example(text: &str) -> Self {
        let signature = Signature::example(text);
        Self {
            id: signature.id.clone(),
            details: Details { hits: 1, ..Details::default() }.with_place_of(&signature),
            signatures: vec![KeptSignature::first(signature, "")],
            ..Self::default()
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
