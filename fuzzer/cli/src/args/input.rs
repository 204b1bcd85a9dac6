//! The arguments that name one input, or one finding, and the target to run it on.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use kraken_campaign::target::replay::Replayer;
use kraken_manager::workdir::{Finding, WorkDir};

use super::run_args::RunArgs;
use super::source::Source;
use super::store::StoreArgs;
use super::values::DEFAULT_FOLDER;

/// Names one input, and what to run it on.
#[derive(Debug, clap::Args)]
pub(crate) struct InputArgs {
    /// A finding's id, the start of one, or its folder; or any input file
    #[arg(value_name = "ID|FILE")]
    input: PathBuf,
    /// The work folder, or the URL of a store [default: the folder that the file is in, or kraken-work]
    #[arg(short = 'o', value_name = "WORK|URL")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    /// The target to run [default: the one last fuzzed in the work folder]
    #[arg(long, value_name = "PATH")]
    target: Option<PathBuf>,
    #[command(flatten)]
    run_args: RunArgs,
}

/// The input that [`InputArgs`] names, and the means to run it.
#[derive(Debug)]
pub(crate) struct NamedInput {
    pub replayer: Replayer,
    pub path: PathBuf,
    pub input: Vec<u8>,
    /// The finding that the input belongs to, if any.
    pub finding: Option<Finding>,
    /// The inputs that must run before it in the same process.
    pub earlier: Vec<Vec<u8>>,
}

impl InputArgs {
    /// Opens the campaign that `-o` names, or else the work folder that holds the input, or else the default one.
    fn source(&self) -> Result<Source> {
        let enclosing_folder =
            || std::fs::canonicalize(&self.input).ok()?.ancestors().find_map(|path| WorkDir::open(path).ok());
        match &self.folder {
            Some(named) => Source::open(named, self.store.access()),
            None => enclosing_folder()
                .map_or_else(|| WorkDir::open(Path::new(DEFAULT_FOLDER)), Ok)
                .map(Source::Folder),
        }
    }

    /// Finds the input's file. The campaign is needed only if the user gave a finding's id.
    fn path(&self, source: &mut Result<Source>) -> Result<PathBuf> {
        if let Some(path) =
            [self.input.clone(), self.input.join("input")].into_iter().find(|path| path.is_file())
        {
            return Ok(path);
        }
        let name = self.input.to_string_lossy();
        let source = match source {
            Ok(source) => source,
            Err(error) => bail!("{name} is not a file, and {error}: name the finding's with -o"),
        };
        let mut findings = source.findings()?;
        findings.retain(|finding| finding.id.starts_with(&*name));
        match &findings[..] {
            [finding] => Ok(finding.path.join("input")),
            [] => bail!("{name} is neither a file nor a finding in {}", source.findings_location()),
            several => bail!("{} findings begin with {name}: `kraken findings` lists them", several.len()),
        }
    }

    /// Reads the input, and opens the target to run it on.
    pub(crate) fn resolve(&self) -> Result<NamedInput> {
        let mut source = self.source();
        let path = self.path(&mut source)?;
        let named = self.target.as_deref();
        let replayer = match source {
            Err(_) if named.is_some() && self.folder.is_none() => self.run_args.apply(named, None)?,
            Err(error) if self.folder.is_some() => return Err(error),
            source => {
                let source = source.context("no target to run: give --target, or a work folder with -o")?;
                source.replayer(&source.status()?, named, &self.run_args)?
            }
        };
        let belongs_to_finding = path.ends_with("input") && path.with_file_name("finding.json").exists();
        let finding =
            belongs_to_finding.then(|| Finding::open(std::path::absolute(&path).ok()?.parent()?)).flatten();
        Ok(NamedInput {
            replayer,
            input: std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?,
            earlier: finding.as_ref().map(Finding::earlier).unwrap_or_default(),
            path,
            finding,
        })
    }
}
