//! Finished trials, one JSON file each.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::bugs::judge::BugTimes;
use crate::engines::Contender;
use crate::library::Library;
use crate::pace::Pace;
use crate::toolchain::Toolchain;

#[derive(Serialize, Deserialize)]
pub struct Point {
    pub seconds: f64,
    pub branches: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Trial {
    /// See [`fingerprint`].
    pub fingerprint: u64,
    pub seconds: f64,
    pub executions: u64,
    /// Empty unless coverage is the measure.
    pub coverage: Vec<Point>,
    /// The bugs that count: planted ones, or those that the current release has fixed.
    pub bugs: BugTimes,
    pub unfixed_bugs: BugTimes,
    /// Only Kraken tells this.
    pub pace: Option<Pace>,
}

impl fmt::Display for Trial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.branches(), self.bugs.len()) {
            (0, 0) => {}
            (0, bugs) => write!(out, "{bugs} bugs, ")?,
            (branches, _) => write!(out, "{branches} branches, ")?,
        }
        write!(out, "{:.0} executions/s", self.speed())
    }
}

impl Trial {
    pub fn branches(&self) -> u64 {
        self.coverage.last().map_or(0, |point| point.branches)
    }

    pub fn speed(&self) -> f64 {
        self.executions as f64 / self.seconds
    }
}

/// Changes with the harness, its seeds, dictionary and insertion, LLVM, the processor, a variant's arguments, and the
/// engine's own files. A trial with another fingerprint is run again, so a new Kraken redoes only Kraken's trials.
pub fn fingerprint(tools: &Toolchain, library: &Library, contender: &Contender) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find(|line| line.starts_with("model name"));
    (model, &tools.llvm_version, &contender.variables, &contender.arguments).hash(&mut hasher);
    library.insertion.iter().for_each(|insertion| insertion.hash(&mut hasher));
    for file in library.files()?.into_iter().chain(contender.files(tools)) {
        fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?.hash(&mut hasher);
    }
    Ok(hasher.finish())
}

/// A folder of trials that are comparable, such as those of one suite and length on one number of cores.
pub struct Results {
    folder: PathBuf,
}

impl Results {
    pub fn open(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn trials(&self, library: &Library, contender: &Contender) -> PathBuf {
        self.folder.join(&library.name).join(&contender.name)
    }

    pub fn load(&self, library: &Library, contender: &Contender, round: u32) -> Result<Option<Trial>> {
        let path = self.trials(library, contender).join(format!("{round}.json"));
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            json => serde_json::from_slice(&json?)
                .with_context(|| format!("{} is damaged: delete it", path.display())),
        }
    }

    /// The file appears whole or not at all.
    pub fn save(&self, library: &Library, contender: &Contender, round: u32, trial: &Trial) -> Result<()> {
        let folder = self.trials(library, contender);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("partial"), serde_json::to_vec(trial)?)?;
        Ok(fs::rename(folder.join("partial"), folder.join(format!("{round}.json")))?)
    }

    pub fn forget(&self, library: &Library, contender: &Contender) -> Result<()> {
        remove_folder(&self.trials(library, contender))
    }
}

/// Makes `folder`, or empties it.
pub fn empty_folder(folder: &Path) -> Result<()> {
    remove_folder(folder)?;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// A folder that does not exist is no error.
pub fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", folder.display())),
    }
}
