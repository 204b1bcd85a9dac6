//! Fuzzes a calculator with well-formed expressions, on as many workers as pay off, until one fails.

mod expression;

use std::ffi::{CString, c_char, c_uint};
use std::ops::ControlFlow::{Break, Continue};

use expression::{Expression, Regrow};
use libafl::corpus::InMemoryCorpus;
use libafl::stages::StdMutationalStage;
use libafl::state::StdState;
use libafl::{Error, StdFuzzer, feedback_or};
use libafl_bolts::rands::StdRand;
use libafl_bolts::tuples::tuple_list;
use libafl_kraken::coverage::{EdgeFeedback, EdgeObserver, RegionFeedback, RegionObserver};
use libafl_kraken::instrumentation::{counters, marks};
use libafl_kraken::launcher::{Adaptive, AdaptiveLauncher, Event};

unsafe extern "C" {
    fn calculate(text: *const c_char) -> c_uint;
}

fn harness(expression: &Expression) {
    let text = CString::new(expression.to_string()).expect("an expression has no NUL");
    // SAFETY: the target only reads the string.
    unsafe { calculate(text.as_ptr()) };
}

fn main() -> Result<(), Error> {
    AdaptiveLauncher::new().policy(Adaptive::new(4)).launch(
        |worker| {
            let (mut feedback, corpus) = (feedback_or!(EdgeFeedback, RegionFeedback), InMemoryCorpus::new);
            let state = StdState::new(StdRand::new(), corpus(), corpus(), &mut feedback, &mut ())?;
            let fuzzer = StdFuzzer::new(worker.scheduler()?, feedback, ());
            let executor = worker
                .executor(harness, tuple_list!(EdgeObserver::new(counters()), RegionObserver::new(marks())));
            let stages = tuple_list!(StdMutationalStage::new(Regrow));
            worker.run(fuzzer, stages, executor, state, &[Expression::Digit(1)])
        },
        |event| {
            match event {
                Event::Input(expression) => println!("new: {expression}"),
                Event::Resized(decision) => println!("{} workers: {}", decision.workers, decision.reason),
                Event::Failure { input, cause, .. } => {
                    println!("{cause}: {input}");
                    return Break(());
                }
                _ => {}
            }
            Continue(())
        },
    )
}
