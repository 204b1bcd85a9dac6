//! Kraken's whole campaign, with a stage that seals its inputs and a feedback on the target's own progress.

use std::borrow::Cow;

use kraken_campaign::{Campaign, Events, Executor, Fuzzer, State};
use libafl::corpus::Testcase;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::stages::{Restartable, Stage};
use libafl::state::{HasCurrentTestcase, HasRand};
use libafl::{Error, Evaluator};
use libafl_bolts::Named;
use libafl_bolts::rands::Rand;

kraken_runtime::engine!(Campaign::new().stage(Seal).feedback(Furthest(0)));

/// Gives the start of the picked input one more byte, and the hash that the target wants.
struct Seal;

impl Stage<Executor, Events, State, Fuzzer> for Seal {
    fn perform(
        &mut self,
        fuzzer: &mut Fuzzer,
        executor: &mut Executor,
        state: &mut State,
        events: &mut Events,
    ) -> Result<(), Error> {
        let parent: Vec<u8> = state.current_input_cloned()?.into();
        for _ in 0..16 {
            let mut bytes = parent[..parent.len().saturating_sub(4)].to_vec();
            bytes.push(state.rand_mut().next() as u8);
            let hash =
                bytes.iter().fold(0u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619));
            bytes.extend(hash.to_le_bytes());
            fuzzer.evaluate_input(state, executor, events, &bytes.into())?;
        }
        Ok(())
    }
}

/// A restarted worker begins a new round, so there is no progress to keep.
impl Restartable<State> for Seal {
    fn should_restart(&mut self, _: &mut State) -> Result<bool, Error> {
        Ok(true)
    }

    fn clear_progress(&mut self, _: &mut State) -> Result<(), Error> {
        Ok(())
    }
}

fn guessed_now() -> usize {
    unsafe extern "C" {
        static mut guessed: usize;
    }
    // SAFETY: the target is not running.
    unsafe { guessed }
}

/// Keeps an input that has guessed more of the secret than any before.
struct Furthest(usize);

impl<S> StateInitializer<S> for Furthest {}

impl<EM, I, OT, S> Feedback<EM, I, OT, S> for Furthest {
    fn is_interesting(&mut self, _: &mut S, _: &mut EM, _: &I, _: &OT, _: &ExitKind) -> Result<bool, Error> {
        Ok(guessed_now() > self.0)
    }

    fn append_metadata(&mut self, _: &mut S, _: &mut EM, _: &OT, _: &mut Testcase<I>) -> Result<(), Error> {
        self.0 = self.0.max(guessed_now());
        Ok(())
    }
}

impl Named for Furthest {
    fn name(&self) -> &Cow<'static, str> {
        &Cow::Borrowed("furthest")
    }
}
