//! The files that OSS-Fuzz keeps beside a target `T`: `T_seed_corpus.zip`, `T.dict` and `T.options`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use configparser::ini::Ini;
use kraken_campaign::config::flags::{Flags, Remark};

/// The flags that `kraken fuzz` takes from an options file. It keeps a target's output from the terminal
/// anyway, which is what `close_fd_mask` is for.
const TAKEN: [&str; 8] = [
    "close_fd_mask",
    "detect_leaks",
    "dict",
    "malloc_limit_mb",
    "max_len",
    "only_ascii",
    "rss_limit_mb",
    "timeout",
];

/// What lies beside a target.
#[derive(Debug, Default)]
pub struct OssFuzzFiles {
    pub seeds: Option<PathBuf>,
    pub dictionary: Option<PathBuf>,
    pub flags: Flags,
    /// The section `env`, and each sanitizer's options as its variable.
    pub variables: Vec<(String, String)>,
    /// Says which options file is used, and names whatever in it has no effect.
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
        let mut found =
            Self { seeds: beside("_seed_corpus.zip"), dictionary: beside(".dict"), ..Self::default() };
        if let Some(path) = beside(".options") {
            let name = path.display();
            let text = std::fs::read_to_string(&path)
                .with_context(|| format!("cannot read {name} as UTF-8 text"))?;
            let remarks = found.read_options(&text).with_context(|| format!("cannot use {name}"))?;
            let in_file = |Remark { level, text }| Remark { level, text: format!("{name}: {text}") };
            found.remarks.extend(remarks.into_iter().map(in_file));
            found.remarks.push(Remark::note(format!("using {name}")));
        }
        if let Some(named) = found.flags.path("dict").map(|name| target.with_file_name("").join(name)) {
            if named.exists() {
                found.dictionary = Some(named);
            } else {
                found.remarks.push(Remark::warning(format!(
                    "the options name the dictionary {}, which is missing",
                    named.display()
                )));
            }
        }
        Ok(found)
    }

    fn read_options(&mut self, text: &str) -> Result<Vec<Remark>> {
        let mut remarks = Vec::new();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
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
                    ("asan" | "msan" | "ubsan", Some(value)) => {
                        let variable = format!("{}_OPTIONS", section.to_uppercase());
                        self.variables.push((variable, format!("{}={value}", key.to_lowercase())));
                    }
                    // As ClusterFuzz does.
                    ("env", Some(value)) => self.variables.push((key.to_uppercase(), value)),
                    _ => remarks.push(Remark::note(format!(
                        "skipped {key}: it is not under [libfuzzer], [asan], [msan], [ubsan] or [env]"
                    ))),
                }
            }
        }
        for name in self.flags.names().into_iter().filter(|name| !TAKEN.contains(name)) {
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
        let text = "\u{feff}# why\r\n[LibFuzzer]\r\nMAX_LEN=9\r\n  timeout  :  3 ; slow\r\nlen_control = 0\r\nruns = 1\r\n\
                    stray\r\n[asan]\r\nDetect_Leaks = 0\r\n[env]\r\nmode = A=b\r\n[afl]\r\nx = 1";
        let mut found = OssFuzzFiles::default();
        let notes = found.read_options(text).unwrap();
        assert_eq!((found.flags.number("max_len"), found.flags.number("timeout")), (9, 3));
        found.variables.sort();
        let variables = [("ASAN_OPTIONS", "detect_leaks=0"), ("MODE", "A=b")];
        assert_eq!(found.variables, variables.map(|(name, value)| (name.into(), value.into())));
        assert_eq!(notes.len(), 4, "{notes:?}");
    }
}
