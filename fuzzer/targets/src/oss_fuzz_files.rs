//! The files that OSS-Fuzz keeps beside a target `T`: `T_seed_corpus.zip`, `T.dict` and `T.options`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use configparser::ini::Ini;
use kraken_os::files::read_within;

use crate::flags::{Flags, Remark};

/// The largest options file, in MiB.
const MAX_OPTIONS_MB: u64 = 1;
/// The flags that `kraken fuzz` takes from an options file. `close_fd_mask` counts as supported, since a target's
/// output never reaches the terminal anyway.
const SUPPORTED_FLAGS: [&str; 8] = [
    "close_fd_mask",
    "detect_leaks",
    "dict",
    "malloc_limit_mb",
    "max_len",
    "only_ascii",
    "rss_limit_mb",
    "timeout",
];

/// The files that were found beside a target, and the settings in its options file.
#[derive(Debug, Default)]
pub struct OssFuzzFiles {
    /// The archive of seeds.
    pub seeds: Option<PathBuf>,
    /// The dictionary that the options name, or else `T.dict`.
    pub dictionary: Option<PathBuf>,
    /// The flags in the section `libfuzzer`.
    pub flags: Flags,
    /// The environment variables from the section `env` and from the sections of the sanitizers.
    pub variables: Vec<(String, String)>,
    /// Lines for the user, which say which options file is used and what in it has no effect.
    pub remarks: Vec<Remark>,
}

impl OssFuzzFiles {
    /// Looks for the files beside `target`, and reads its options.
    pub fn of(target: &Path) -> Result<Self> {
        let beside = |ending: &str| {
            let mut path = target.as_os_str().to_owned();
            path.push(ending);
            Some(PathBuf::from(path)).filter(|path| path.is_file())
        };
        let mut files =
            Self { seeds: beside("_seed_corpus.zip"), dictionary: beside(".dict"), ..Self::default() };
        if let Some(path) = beside(".options") {
            let name = path.display();
            let bytes = read_within(MAX_OPTIONS_MB, &path).with_context(|| format!("cannot read {name}"))?;
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let remarks = files.read_options(&text).with_context(|| format!("cannot use {name}"))?;
            let in_file = |Remark { level, text }| Remark { level, text: format!("{name}: {text}") };
            files.remarks.extend(remarks.into_iter().map(in_file));
            files.remarks.push(Remark::note(format!("using {name}")));
        }
        if let Some(named) = files.flags.path("dict").map(|name| target.with_file_name("").join(name)) {
            if named.exists() {
                files.dictionary = Some(named);
            } else {
                files.remarks.push(Remark::warning(format!(
                    "the options name the dictionary {}, which is missing",
                    named.display()
                )));
            }
        }
        Ok(files)
    }

    /// Takes the settings from the `text` of an options file, and returns a remark on each that has no effect.
    fn read_options(&mut self, text: &str) -> Result<Vec<Remark>> {
        let mut remarks = Vec::new();
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let sections = Ini::new_cs().read(text).map_err(|error| anyhow!(error))?;
        for (section, entries) in BTreeMap::from_iter(sections) {
            let section = section.to_lowercase();
            for (key, value) in BTreeMap::from_iter(entries) {
                match (section.as_str(), value) {
                    (_, None) => {
                        remarks.push(Remark::note(format!("skipped {key:?}, which is not KEY = VALUE")))
                    }
                    ("libfuzzer", Some(value)) => {
                        remarks.extend(self.flags.set(&key.to_lowercase(), value.as_ref())?)
                    }
                    ("asan" | "lsan" | "msan" | "tsan" | "ubsan", Some(value)) => {
                        let variable = format!("{}_OPTIONS", section.to_uppercase());
                        self.variables.push((variable, format!("{}={value}", key.to_lowercase())));
                    }
                    // ClusterFuzz also puts these names in upper case.
                    ("env", Some(value)) => self.variables.push((key.to_uppercase(), value)),
                    _ => remarks.push(Remark::note(format!(
                        "skipped {key}: it is not under [libfuzzer], [env] or a sanitizer's name such as [asan]"
                    ))),
                }
            }
        }
        for name in self.flags.names().into_iter().filter(|name| !SUPPORTED_FLAGS.contains(name)) {
            remarks.push(Remark::note(format!("{name} has no effect under `kraken fuzz`")));
        }
        Ok(remarks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_however_they_were_typed() {
        let text = "# why\r\n[LibFuzzer]\r\nMAX_LEN=9\r\n  timeout  :  3 ; slow\r\nlen_control = 0\r\nruns = 1\r\n\
                    stray\r\n[asan]\r\nDetect_Leaks = 0\r\n[env]\r\nmode = A=b\r\n[afl]\r\nx = 1";
        let mut files = OssFuzzFiles::default();
        let notes = files.read_options(text).unwrap();
        assert_eq!((files.flags.number("max_len"), files.flags.number("timeout")), (9, 3));
        files.variables.sort();
        let variables = [("ASAN_OPTIONS", "detect_leaks=0"), ("MODE", "A=b")];
        assert_eq!(files.variables, variables.map(|(name, value)| (name.into(), value.into())));
        assert_eq!(notes.len(), 4, "{notes:?}");
    }
}
