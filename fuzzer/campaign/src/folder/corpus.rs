//! `WORK/corpus`: one file for each input, and nothing else.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;

use anyhow::Result;

use super::{Folder, name_of};

/// The corpus on disk. It removes only files that it wrote itself, for inputs that have been replaced.
#[derive(Debug)]
pub(crate) struct CorpusFiles {
    folder: Folder,
    on_disk: HashSet<String>,
    /// This run's inputs by serial number, and how many have each name: two may shrink to the same bytes.
    names: HashMap<u32, String>,
    users: HashMap<String, usize>,
    unwritten: BTreeMap<u32, Vec<u8>>,
}

impl CorpusFiles {
    pub(crate) fn new(folder: Folder) -> Result<Self> {
        let on_disk =
            fs::read_dir(folder.corpus())?.flatten().map(|entry| entry.file_name().to_string_lossy().into());
        let on_disk: HashSet<String> = on_disk.collect();
        // Earlier runs may have had another target, for which their files are still needed.
        let users = on_disk.iter().map(|name| (name.clone(), 1)).collect();
        Ok(Self { folder, on_disk, names: HashMap::new(), users, unwritten: BTreeMap::new() })
    }

    pub(crate) fn len(&self) -> usize {
        self.on_disk.len()
    }

    /// Notes an input for the next [`Self::flush`]. Many are replaced by then, and never written.
    pub(crate) fn put(&mut self, serial: u32, input: Vec<u8>) {
        self.unwritten.insert(serial, input);
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let mut replaced = Vec::new();
        while let Some((serial, input)) = self.unwritten.pop_first() {
            let name = name_of(&input);
            if !self.on_disk.contains(&name) {
                self.folder.write(&self.folder.corpus().join(&name), &input)?;
                self.on_disk.insert(name.clone());
            }
            *self.users.entry(name.clone()).or_default() += 1;
            replaced.extend(self.names.insert(serial, name));
        }
        // Only now, so that the folder has all its coverage at every moment.
        for name in replaced {
            if *self.users.entry(name.clone()).and_modify(|users| *users -= 1).or_default() == 0 {
                self.users.remove(&name);
                if fs::remove_file(self.folder.corpus().join(&name)).is_ok() {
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
        let (folder, _lease) = Folder::acquire(root.path()).unwrap();
        let mut corpus = CorpusFiles::new(folder.clone()).unwrap();
        let mut put = |serial, input: &str| {
            corpus.put(serial, input.into());
            corpus.flush().unwrap();
            let mut contents =
                crate::seeds::read_all(&folder.corpus(), &mut |warning| panic!("{warning}")).unwrap();
            contents.sort();
            assert_eq!(corpus.len(), contents.len());
            String::from_utf8(contents.join(&b' ')).unwrap()
        };
        put(0, "long");
        assert_eq!(put(1, "longer"), "long longer");
        assert_eq!(put(1, "long"), "long");
        assert_eq!(put(0, "lo"), "lo long");
        assert_eq!(put(1, "l"), "l lo");

        let mut next_run = CorpusFiles::new(folder.clone()).unwrap();
        for input in ["lo", "o"] {
            next_run.put(0, input.into());
            next_run.flush().unwrap();
        }
        assert_eq!(next_run.len(), 3);
    }
}
