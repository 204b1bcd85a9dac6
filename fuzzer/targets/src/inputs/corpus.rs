//! A corpus on disk: one file for each input, named by its hash.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kraken_os::atomic_file::AtomicWriter;
use libafl_kraken::arguments::split;

use super::stored;

/// The name of an input's file, as libFuzzer gives it.
pub fn name_of(input: &[u8]) -> String {
    sha1_smol::Sha1::from(input).digest().to_string()
}

/// Like [`name_of`], for all the bytes that `source` gives.
pub fn name_of_all(source: impl Read) -> io::Result<String> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let mut hash = sha1_smol::Sha1::new();
    loop {
        let len = source.fill_buf().inspect(|part| hash.update(part))?.len();
        if len == 0 {
            return Ok(hash.digest().to_string());
        }
        source.consume(len);
    }
}

/// The corpus on disk. By itself it removes only files that it wrote, for inputs that have been replaced or retired.
#[derive(Debug)]
pub struct CorpusFiles {
    folder: PathBuf,
    writer: AtomicWriter,
    on_disk: HashSet<String>,
    /// The file name of each of this run's inputs, by its serial number.
    names: HashMap<u32, String>,
    /// How many inputs have each name. Two inputs may shrink to the same bytes.
    reference_counts: HashMap<String, usize>,
    /// The new inputs that are yet to be written, by serial number.
    new_inputs: BTreeMap<u32, Vec<u8>>,
    /// The seeds that are yet to be written. They can wait, since the user has them elsewhere too.
    seeds: BTreeMap<u32, Vec<u8>>,
    /// The files of retired inputs. They stay until the inputs that have beaten them are written.
    retired: Vec<String>,
}

impl CorpusFiles {
    /// Opens the corpus in `folder`, which must exist.
    pub fn new(folder: PathBuf, writer: AtomicWriter) -> Result<Self> {
        let entries = fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let on_disk: HashSet<String> =
            entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
        // A file from an earlier run is never removed, since that run may have had another target which still needs
        // it.
        let reference_counts = on_disk.iter().map(|name| (name.clone(), 1)).collect();
        Ok(Self {
            folder,
            writer,
            on_disk,
            names: HashMap::new(),
            reference_counts,
            new_inputs: BTreeMap::new(),
            seeds: BTreeMap::new(),
            retired: Vec::new(),
        })
    }

    /// The number of files in the folder.
    pub fn len(&self) -> usize {
        self.on_disk.len()
    }

    /// Whether the folder has no files.
    pub fn is_empty(&self) -> bool {
        self.on_disk.is_empty()
    }

    /// Whether the folder has a file of this `name`.
    pub fn has(&self, name: &str) -> bool {
        self.on_disk.contains(name)
    }

    /// The number of inputs that are yet to be written.
    pub fn backlog(&self) -> usize {
        self.new_inputs.len() + self.seeds.len()
    }

    /// Queues an input for the next [`Self::flush`], in the place of any with the same `serial`. Many inputs are
    /// replaced before then, and are never written.
    pub fn put(&mut self, serial: u32, input: Vec<u8>) {
        self.seeds.remove(&serial);
        self.new_inputs.insert(serial, input);
    }

    /// Like [`Self::put`], for an input that the user has elsewhere too.
    pub fn put_seed(&mut self, serial: u32, input: Vec<u8>) {
        self.seeds.insert(serial, input);
    }

    /// Writes the new inputs. After an error it can be called again.
    pub fn flush(&mut self) -> Result<()> {
        self.flush_within(Duration::MAX)
    }

    /// Writes all new inputs, and then seeds until `time` is up.
    pub fn flush_within(&mut self, time: Duration) -> Result<()> {
        let started = Instant::now();
        while let Some((serial, input)) = self.new_inputs.pop_first() {
            self.write(serial, &input).inspect_err(|_| self.put(serial, input))?;
        }
        std::mem::take(&mut self.retired).iter().for_each(|name| self.release(name));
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
        let is_intact = || fs::metadata(&path).is_ok_and(|file| file.len() == split(input).0.len() as u64);
        if !(self.on_disk.contains(&name) && is_intact()) {
            stored::write(&self.writer, &path, input)?;
            self.on_disk.insert(name.clone());
        }
        *self.reference_counts.entry(name.clone()).or_default() += 1;
        if let Some(old) = self.names.insert(serial, name) {
            self.release(&old);
        }
        Ok(())
    }

    /// Takes the input that has this `serial` out of the corpus, at the next flush.
    pub fn retire(&mut self, serial: u32) {
        self.seeds.remove(&serial);
        self.new_inputs.remove(&serial);
        self.retired.extend(self.names.remove(&serial));
    }

    /// Drops one reference to the file `name`, and deletes the file with the last.
    fn release(&mut self, name: &str) {
        if *self.reference_counts.entry(name.into()).and_modify(|count| *count -= 1).or_default() == 0 {
            self.reference_counts.remove(name);
            if stored::remove(&self.folder.join(name)).is_ok() {
                self.on_disk.remove(name);
            }
        }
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
