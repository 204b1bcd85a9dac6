//! Keeps the failures that the target may not be to blame for apart from the findings.

use std::collections::HashSet;

use anyhow::Result;
use kraken_os::text::shell_word;
use kraken_targets::inputs::corpus::name_of;
use kraken_workdir::{Finding, Reproduces, Signature};
use libafl_kraken::launcher::failure::Failure;
use log::debug;

use super::CrashTracker;
use crate::jobs::TriageJob;

/// Past this many suspects, a new one replaces the oldest.
const MAX_SUSPECTS: usize = 256;
/// While this many suspects wait for their replay, further ones are dropped.
pub(super) const MAX_PENDING_SUSPECTS: usize = 64;
/// Only this many suspects are kept for interference, and as many for growing memory, since both keep recurring.
const MAX_EXAMPLES: usize = 8;

const INTERFERENCE_WARNING: &str = "warning: the target fails only beside other copies of itself, which is no finding. \
    They probably share a port, or a real file that they may write, so the campaign goes on with one worker. To use all \
    cores, give each process its own";
const GROWTH_WARNING: &str = "warning: a worker's memory grows from input to input, until it reaches the limit \
    and is restarted. No single input needs that much, so this is no finding. Look for a cache or a list that is never \
    emptied; a build with -fsanitize=address reports plain leaks. Rewinding a program itself keeps up to 64 MiB";

/// What this run has learned of its suspects.
#[derive(Debug, Default)]
pub(super) struct Suspicions {
    /// How many wait for their replay.
    pub pending: usize,
    /// How many failures have been put down to interference, and how many to growing memory.
    interfered: usize,
    grown: usize,
    /// The ids of the signatures that have been put down to interference.
    pub interfered_ids: HashSet<String>,
    /// Those of the hangs that a replay has not repeated.
    pub unrepeated_ids: HashSet<String>,
}

impl CrashTracker {
    /// Saves a suspect. It is named after its input, since a process that was killed may have printed no stack.
    pub(super) fn add_suspect(&mut self, signature: Signature, failure: Failure) -> Result<()> {
        let id = format!("{}-{}", signature.kind, &name_of(&failure.input)[..8]);
        if self.suspects.is_there(&id) {
            debug!("deduplicated it to the suspect {id}");
            self.suspects.count_hit(&id, Some(0), &signature, &failure.input);
            return Ok(());
        }
        if self.suspicions.pending >= MAX_PENDING_SUSPECTS {
            debug!("dropped it, since {MAX_PENDING_SUSPECTS} suspects are waiting for a replay");
            return Ok(());
        }
        if self.suspects.count() >= MAX_SUSPECTS {
            self.suspects.remove_oldest();
        }
        debug!("saving it as the suspect {id}, since the target may not have caused it");
        let failure = self.symbolised(failure);
        self.suspects
            .add(id, vec![signature], failure)
            .map(|suspect| self.enqueue(TriageJob::Confirm, suspect))
    }

    /// Takes in that the input of `suspect` has not failed again. Its worker's memory may have `grown`.
    pub(super) fn on_unconfirmed(&mut self, suspect: &Finding, has_grown: bool) -> Result<()> {
        debug!("replayed the suspect {}: it does not fail again", suspect.id);
        self.suspicions.grown += usize::from(has_grown);
        match self.suspicions.grown {
            _ if !has_grown && self.suspicions.unrepeated_ids.contains(&suspect.signature().id) => {}
            _ if !has_grown => self.note_unrepeated(suspect),
            1 => self.note(GROWTH_WARNING.into()),
            ..=MAX_EXAMPLES => {}
            _ => self.suspects.remove(&suspect.id),
        }
        self.suspects.save_replay(suspect, &[], |details| details.reproduces = Some(Reproduces::Never))
    }

    fn note_unrepeated(&mut self, Finding { details, path, .. }: &Finding) {
        let (kind, path) = (&details.kind, shell_word(path));
        self.note(format!("a worker ended ({kind}), which its input does not repeat. It is no finding, and is kept in {path}"));
    }

    /// Makes a suspect of a `held` finding that did not fail again, or that `is_interfered` with by another copy of the target.
    pub(super) fn demote(&mut self, held: &Finding, is_interfered: bool) -> Result<()> {
        let Suspicions { interfered, interfered_ids, unrepeated_ids, .. } = &mut self.suspicions;
        if is_interfered { interfered_ids } else { unrepeated_ids }.insert(held.signature().id.clone());
        *interfered += usize::from(is_interfered);
        let kept =
            (!is_interfered || *interfered <= MAX_EXAMPLES).then(|| self.suspects.copy_in(held)).transpose();
        self.findings.remove(&held.id);
        match kept {
            _ if is_interfered && self.suspicions.interfered == 1 => self.note(INTERFERENCE_WARNING.into()),
            Ok(Some(ref path)) if !is_interfered => {
                self.note_unrepeated(&Finding { path: path.clone(), ..held.clone() })
            }
            _ => {}
        }
        kept.map(drop)
    }
}
