//! Replays the failing inputs of a trial, on the old release and on the current one.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;

use super::place;
use super::replay::Replayer;
use crate::corpus::Input;
use crate::engines::{Contender, Engine};
use crate::library::Library;
use crate::suite::Build;
use crate::toolchain::Toolchain;

/// The seconds until each bug, by its name.
pub type BugTimes = BTreeMap<String, f64>;

/// Keeps the earliest time of each bug.
pub fn note_bug(bugs: &mut BugTimes, name: &str, seconds: f64) {
    let earliest = bugs.entry(name.into()).or_insert(seconds);
    *earliest = earliest.min(seconds);
}

pub struct BugJudge {
    pub old: Replayer,
    /// A program has only one release, on which every crash counts.
    current: Option<Replayer>,
}

impl BugJudge {
    pub fn build(tools: &Toolchain, library: &Library) -> Result<Self> {
        let build = |build| {
            let program = Contender::plain(Engine::Libfuzzer).build(tools, &library.built_as(build));
            program.map(|program| Replayer::new(tools, program))
        };
        if library.arguments.is_some() {
            let mut old = build(library.build)?;
            old.arguments.clone_from(&library.arguments);
            return Ok(Self { old, current: None });
        }
        Ok(Self { old: build(Build::Old)?, current: Some(build(Build::Current)?) })
    }

    /// Returns the bugs that `inputs` show within `time`: those that the current release has fixed, and the others.
    pub fn bugs(&self, inputs: &mut [Input], time: Duration) -> Result<[BugTimes; 2]> {
        inputs.sort_by_key(|input| input.found);
        let (mut keys, [mut fixed, mut unfixed]) = (HashSet::new(), <[BugTimes; 2]>::default());
        for input in inputs.iter().take_while(|input| input.found <= time) {
            let report = |with_symbols| self.old.report(&input.path, with_symbols);
            if place::key(&report(false)?).is_none_or(|key| keys.insert(key))
                && let Some(name) = place::name(&report(true)?)
            {
                let is_fixed =
                    self.current.as_ref().map_or(Ok(true), |current| current.passes(&input.path))?;
                let bugs = if is_fixed { &mut fixed } else { &mut unfixed };
                note_bug(bugs, &name, input.found.as_secs_f64());
            }
        }
        Ok([fixed, unfixed])
    }
}
