//! Has the inputs from other nodes run again for their scores, since one that only holds a best score has no new edge.

use std::collections::VecDeque;

use kraken_policy::roles::Role;
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::manager::Launcher;
use libafl_kraken::launcher::messages::Import;
use libafl_kraken::roles::label_of;

/// The oldest imports are dropped past this many bytes.
const MAX_BYTES: usize = 32 << 20;
/// So many inputs are queued at once for each role, so that fresh imports need not wait long.
const AT_ONCE: usize = 64;

/// The imports that some role has yet to score.
#[derive(Debug)]
pub(super) struct ImportScores {
    inputs: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Each role that keeps scores, and how many of `inputs` it has been given.
    given: Vec<(Role, usize)>,
}

impl ImportScores {
    /// Makes the list for a run that allows these `roles`.
    pub(super) fn new(roles: &[Role]) -> Self {
        let given = roles.iter().filter(|role| role.domain().is_some()).map(|&role| (role, 0)).collect();
        Self { inputs: VecDeque::new(), bytes: 0, given }
    }

    pub(super) fn add(&mut self, input: Vec<u8>) {
        self.bytes += input.len();
        self.inputs.push_back(input);
    }

    /// Queues some inputs for each role that has begun to score, if the workers have no other imports.
    pub(super) fn deliver(&mut self, launcher: &mut Launcher<BytesInput>) {
        if launcher.backlog() == 0 {
            for (role, given) in &mut self.given {
                let due = self.inputs.range(*given..).take(if launcher.inputs_scored(*role) > 0 {
                    AT_ONCE
                } else {
                    0
                });
                *given += due
                    .take_while(|input| launcher.offer(Import::AgainUnder(label_of(*role)), input))
                    .count();
            }
        }
        while (self.bytes > MAX_BYTES || self.given.iter().all(|(_, given)| *given > 0))
            && let Some(input) = self.inputs.pop_front()
        {
            self.bytes -= input.len();
            self.given.iter_mut().for_each(|(_, given)| *given = given.saturating_sub(1));
        }
    }
}
