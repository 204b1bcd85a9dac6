//! A corpus on disk: one file for each input, named by its hash.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kraken_os::atomic_file::AtomicWriter;

/// The name of an input's file, as libFuzzer gives it.
pub fn name_of(input: &[u8]) -> String {
    sha1_smol::Sha1::from(input).digest().to_string()
}

/// Likewise, for all that `source` has.
pub fn name_of_all(source: impl Read) -> io::Result<String> {
    let (mut source, mut hash) = (BufReader::with_capacity(1 << 16, source), sha1_smol::Sha1::new());
    loop {
        let len = source.fill_buf().inspect(|part| hash.update(part))?.len();
        if len == 0 {
            return Ok(hash.digest().to_string());
        }
        source.consume(len);
    }
}

/// The corpus on disk. It removes only files that it wrote itself, for inputs that have been replaced.
#[derive(Debug)]
pub struct CorpusFiles {
    folder: PathBuf,
    drafts: AtomicWriter,
    on_disk: HashSet<String>,
    /// This run's inputs by serial number, and how many have each name: two may shrink to the same bytes.
    names: HashMap<u32, String>,
    users: HashMap<String, usize>,
    /// What is yet to be written.
    finds: BTreeMap<u32, Vec<u8>>,
    seeds: BTreeMap<u32, Vec<u8>>,
}

impl CorpusFiles {
    /// The corpus in `folder`, which must exist.
    pub fn new(folder: PathBuf, drafts: AtomicWriter) -> Result<Self> {
        let entries = fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let on_disk: HashSet<String> =
            entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
        // Earlier runs may have had another target, for which their files are still needed.
        let users = on_disk.iter().map(|name| (name.clone(), 1)).collect();
        let (names, finds, seeds) = Default::default();
        Ok(Self { folder, drafts, on_disk, names, users, finds, seeds })
    }

    pub fn len(&self) -> usize {
        self.on_disk.len()
    }

    /// The inputs that are yet to be written.
    pub fn backlog(&self) -> usize {
        self.finds.len() + self.seeds.len()
    }

    /// Notes an input for the next [`Self::flush`]. Many are replaced by then, and never written.
    pub fn put(&mut self, serial: u32, input: Vec<u8>) {
        self.seeds.remove(&serial);
        self.finds.insert(serial, input);
    }

    /// Like [`Self::put`], for an input that the user has elsewhere too.
    pub fn put_seed(&mut self, serial: u32, input: Vec<u8>) {
        self.seeds.insert(serial, input);
    }

    /// Writes the new inputs. After an error it can be called again.
    pub fn flush(&mut self) -> Result<()> {
        self.flush_within(Duration::MAX)
    }

    /// Writes the finds, and then seeds until `time` is up.
    pub fn flush_within(&mut self, time: Duration) -> Result<()> {
        let started = Instant::now();
        while let Some((serial, input)) = self.finds.pop_first() {
            self.write(serial, &input).inspect_err(|_| self.put(serial, input))?;
        }
        while started.elapsed() < time
            && let Some((serial, input)) = self.seeds.pop_first()
        {
            self.write(serial, &input).inspect_err(|_| self.put_seed(serial, input))?;
        }
        Ok(())
    }

    /// Writes an input, and only then removes the one that it replaces.
    fn write(&mut self, serial: u32, input: &[u8]) -> Result<()> {
        let name = name_of(input);
        let path = self.folder.join(&name);
        // A file of that name may have been cut short, or removed.
        let is_whole = || fs::metadata(&path).is_ok_and(|file| file.len() == input.len() as u64);
        if !(self.on_disk.contains(&name) && is_whole()) {
            self.drafts.write(&path, input)?;
            self.on_disk.insert(name.clone());
        }
        *self.users.entry(name.clone()).or_default() += 1;
        if let Some(old) = self.names.insert(serial, name)
            && *self.users.entry(old.clone()).and_modify(|users| *users -= 1).or_default() == 0
        {
            self.users.remove(&old);
            if fs::remove_file(self.folder.join(&old)).is_ok() {
                self.on_disk.remove(&old);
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
            CorpusFiles::new(root.path().into(), AtomicWriter { folder: root.path().into(), mode: 0o600 })
                .unwrap()
        };
        let mut corpus = open();
        let mut put = |serial, input: &str| {
            corpus.put(serial, input.into());
            corpus.flush().unwrap();
            let mut contents = crate::inputs::seeds::read_all(root.path()).unwrap();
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
