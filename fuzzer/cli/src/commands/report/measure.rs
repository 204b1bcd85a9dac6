//! Runs the corpus of each target of a campaign, to learn what it reaches.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_coverage::{Coverage, CoverageMeter};
use kraken_targets::discovery::NamedBuilds;
use kraken_targets::spec::Choices;
use kraken_targets::usage_error::UsageError;
use log::warn;

use crate::args::run_args::setup;
use crate::args::source::Source;
use crate::args::values::cpus;
use crate::ui::start_progress;

/// What the user has chosen about the measuring.
#[derive(Debug, Clone, Copy)]
pub(super) struct Measuring<'a> {
    /// Their target may be a project's folder of targets.
    pub choices: &'a Choices,
    pub processes: Option<usize>,
}

impl Measuring<'_> {
    /// Measures the corpus of one target's campaign, on the target `named` or else on the one last fuzzed.
    fn one(self, source: Source, named: Option<&Path>) -> Result<Coverage> {
        let latest = source.conditions(named).map_err(UsageError)?;
        let choices = Choices { target: named.map(PathBuf::from), ..self.choices.clone() };
        let replayer = setup(&choices, None, &latest).map_err(UsageError)?.replayer;
        let processes = self.processes.unwrap_or_else(cpus);
        let coverage = source.into_corpus().and_then(|corpus| {
            let meter = CoverageMeter { replayer: &replayer, processes, traces: false, start_progress };
            Coverage::of(
                &corpus,
                &replayer,
                processes,
                kraken_builder::measure_lines(meter, &corpus),
                start_progress,
            )
        });
        replayer.target.close();
        coverage
    }

    /// Hands `take` the name and the coverage of each target of `source`. A project's target that cannot be measured is left
    /// out with a warning. Returns whether all were measured.
    pub(super) fn each(self, source: Source, mut take: impl FnMut(&str, Coverage)) -> Result<bool> {
        let is_project = source.is_project();
        let target = self.choices.target.as_deref();
        let named = target.filter(|_| is_project).map(NamedBuilds::of).transpose().map_err(UsageError)?;
        let targets = source.into_targets();
        let count = targets.len();
        let mut errors = Vec::new();
        for (name, source) in targets {
            let path = match &named {
                Some(named) => named.path(&name, None).map(Some).context("--target has no build of it"),
                None => Ok(target),
            };
            match path.and_then(|path| self.one(source, path)) {
                Ok(coverage) => take(&name, coverage),
                Err(error) => errors.push((name, error)),
            }
        }
        if errors.len() == count {
            let (name, error) = errors.into_iter().next().context("no target has been fuzzed yet")?;
            return Err(if is_project {
                error.context(format!("no target can be measured, such as {name}"))
            } else {
                error
            });
        }
        errors.iter().for_each(|(name, error)| warn!("the coverage leaves out {name}: {error:#}"));
        Ok(errors.is_empty())
    }
}
