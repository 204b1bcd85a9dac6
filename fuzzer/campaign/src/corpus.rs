//! A corpus on disk: one file for each input, named by its hash.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The name of an input's file, as libFuzzer gives it.
pub fn name_of(input: &[u8]) -> String {
    sha1_smol::Sha1::from(input).digest().to_string()
}

/// Makes files appear whole or not at all.
#[derive(Debug, Clone)]
pub struct Drafts {
    /// Where they are written first, on the same file system.
    pub folder: PathBuf,
    /// Their permissions, before the umask.
    pub mode: u32,
}

impl Drafts {
    /// Writes `content` to `path`.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        let write = || {
            let permissions = Permissions::from_mode(self.mode);
            let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(&self.folder)?;
            file.write_all(content)?;
            file.persist(path).map_err(|failed| failed.error)
        };
        write().map(drop).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The corpus on disk. It removes only files that it wrote itself, for inputs that have been replaced.
#[derive(Debug)]
pub struct CorpusFiles {
    folder: PathBuf,
    drafts: Drafts,
    on_disk: HashSet<String>,
    /// This run's inputs by serial number, and how many have each name: two may shrink to the same bytes.
    names: HashMap<u32, String>,
    users: HashMap<String, usize>,
    unwritten: BTreeMap<u32, Vec<u8>>,
}

impl CorpusFiles {
    /// The corpus in `folder`, which must exist.
    pub fn new(folder: PathBuf, drafts: Drafts) -> Result<Self> {
        let entries = fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let on_disk: HashSet<String> =
            entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
        // Earlier runs may have had another target, for which their files are still needed.
        let users = on_disk.iter().map(|name| (name.clone(), 1)).collect();
        Ok(Self { folder, drafts, on_disk, names: HashMap::new(), users, unwritten: BTreeMap::new() })
    }

    pub(crate) fn len(&self) -> usize {
        self.on_disk.len()
    }

    /// Notes an input for the next [`Self::flush`]. Many are replaced by then, and never written.
    pub fn put(&mut self, serial: u32, input: Vec<u8>) {
        self.unwritten.insert(serial, input);
    }

    /// Writes the new inputs, and then removes those that they replace.
    pub fn flush(&mut self) -> Result<()> {
        let mut replaced = Vec::new();
        while let Some((serial, input)) = self.unwritten.pop_first() {
            let name = name_of(&input);
            if !self.on_disk.contains(&name) {
                self.drafts.write(&self.folder.join(&name), &input)?;
                self.on_disk.insert(name.clone());
            }
            *self.users.entry(name.clone()).or_default() += 1;
            replaced.extend(self.names.insert(serial, name));
        }
        // Only now, so that the folder has all its coverage at every moment.
        for name in replaced {
            if *self.users.entry(name.clone()).and_modify(|users| *users -= 1).or_default() == 0 {
                self.users.remove(&name);
                if fs::remove_file(self.folder.join(&name)).is_ok() {
                    self.on_disk.remove(&name);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_goes_when_the_last_input_with_its_bytes_is_replaced() {
        let root = tempfile::tempdir().unwrap();
        let open = || {
            CorpusFiles::new(root.path().into(), Drafts { folder: root.path().into(), mode: 0o600 }).unwrap()
        };
        let mut corpus = open();
        let mut put = |serial, input: &str| {
            corpus.put(serial, input.into());
            corpus.flush().unwrap();
            let mut contents =
                crate::seeds::read_all(root.path(), &mut |warning| panic!("{warning}")).unwrap();
            contents.sort();
            assert_eq!(corpus.len(), contents.len());
            String::from_utf8(contents.join(&b' ')).unwrap()
        };
        put(0, "long");
        assert_eq!(put(1, "longer"), "long longer");
        assert_eq!(put(1, "long"), "long");
        assert_eq!(put(0, "lo"), "lo long");
        assert_eq!(put(1, "l"), "l lo");

        let mut next_run = open();
        for input in ["lo", "o"] {
            next_run.put(0, input.into());
            next_run.flush().unwrap();
        }
        assert_eq!(next_run.len(), 3);
    }
}
