//! What every experiment is given: the tools, its size and its folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::Size;
use crate::engines::{Contender, Engine, Job};
use crate::library::{Library, programs};
use crate::options::Options;
use crate::process::output_of;
use crate::results::{Results, Trial, empty_folder};
use crate::schedule::{Entry, run_rounds};
use crate::toolchain::Toolchain;
use crate::trial::TIMEOUT;

/// Experiments keep two cores busy. Only [`Lab::run_pinned`] pins anything to them.
pub const CORES: usize = 2;

/// What a trial of [`Lab::run_pinned`] has left. Its files last until the next trial on the same core.
pub struct PinnedTrial {
    pub trial: Trial,
    pub folder: PathBuf,
    pub corpora: Vec<PathBuf>,
    pub failures: Vec<PathBuf>,
}

pub struct Lab<'a> {
    pub options: &'a Options,
    pub tools: Toolchain,
    pub folder: PathBuf,
    size: &'a Size,
}

impl<'a> Lab<'a> {
    pub fn open(options: &'a Options, size: &'a Size, name: &str) -> Result<Self> {
        let folder = options.dir().join(name);
        fs::create_dir_all(&folder)?;
        Ok(Self { options, tools: Toolchain::find(options)?, folder, size })
    }

    pub fn time(&self, default_seconds: u64) -> Duration {
        self.size.time.unwrap_or(Duration::from_secs(default_seconds))
    }

    pub fn trials(&self, default: u32) -> u32 {
        self.size.trials.unwrap_or(default)
    }

    /// Commas or spaces separate the names.
    pub fn libraries<'b>(&'b self, default: &'b str) -> Vec<&'b str> {
        let names = self.size.libraries.as_deref().unwrap_or(default);
        names.split([',', ' ']).filter(|name| !name.is_empty()).collect()
    }

    /// One of Kraken's programs. It starts in the folder that holds all builds, and sees no git repository around
    /// that, so the paths of a patch are from there.
    pub fn command(&self, name: &str) -> Command {
        let dir = self.options.dir();
        let mut command = Command::new(self.tools.kraken_dir.join(name));
        command.current_dir(&dir).env("GIT_CEILING_DIRECTORIES", dir.parent().unwrap_or(&dir));
        command
    }

    /// Returns Kraken's build of `library`.
    pub fn build(&self, library: &Library) -> Result<PathBuf> {
        Contender::plain(Engine::Kraken).build(&self.tools, library)
    }

    /// Compiles one of the benchmark's own C files as a user would.
    pub fn compile(&self, source: &str, sanitizer: &str, program: &Path) -> Result<()> {
        let mut command = self.command("kraken-cc");
        command.args(["-g", "-O1", &format!("-fsanitize=fuzzer,{sanitizer}")]).arg(programs().join(source));
        output_of(command.arg("-o").arg(program)).map(drop)
    }

    /// Runs the missing trials on one core each, and keeps them under `name`.
    pub fn run_trials(
        &self,
        name: &str,
        entries: &[Entry],
        rounds: u32,
        time: Duration,
        run: impl Fn(&Entry) -> Result<Trial> + Sync,
    ) -> Result<Results> {
        let results = Results::open(self.folder.join(format!("results/{name}-{}s", time.as_secs())))?;
        run_rounds(&self.tools, entries, rounds, vec![&[]; CORES], &results, |entry, _| run(entry))?;
        Ok(results)
    }

    /// Runs one trial of `contender` with its `program` for `library`, on `cpu` alone.
    pub fn run_pinned(
        &self,
        library: &Library,
        contender: &Contender,
        program: &Path,
        cpu: usize,
        time: Duration,
    ) -> Result<PinnedTrial> {
        let (tools, folder, cpus) = (&self.tools, &self.work(&format!("cpu-{cpu}")), &[cpu]);
        empty_folder(folder)?;
        let job =
            Job { tools, library, program, contender, folder, cpus, is_pinned: true, time, timeout: TIMEOUT };
        let (campaign, trial) = job.run(|_| Ok(()))?;
        Ok(PinnedTrial {
            trial,
            folder: folder.clone(),
            corpora: campaign.corpus_folders(),
            failures: campaign.failures(),
        })
    }

    /// The folder of the latest campaign called `name`.
    pub fn work(&self, name: &str) -> PathBuf {
        self.folder.join("work").join(name)
    }
}
