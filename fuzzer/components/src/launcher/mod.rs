//! Runs a fuzzer in as many processes as make it faster, and restarts it after each failure.
//!
//! The process that calls [`AdaptiveLauncher::launch`] becomes the *manager*, which is an LLMP broker. It
//! checks each new input against the coverage of the whole campaign, and its [`Parallelism`] policy adds and
//! retires *workers*. They all communicate through inherited shared memory: there is no socket and no named
//! file.
//!
//! Each worker is two processes. The *supervisor* forks and watches the *fuzz process*, which runs the
//! inputs. The supervisor records each failure from outside, so it does not matter how the fuzz process dies.
//!
//! ```no_run
//! use std::ops::ControlFlow::{Break, Continue};
//!
//! use libafl::corpus::InMemoryCorpus;
//! use libafl::inputs::BytesInput;
//! use libafl::mutators::{HavocScheduledMutator, havoc_mutations};
//! use libafl::stages::StdMutationalStage;
//! use libafl::state::StdState;
//! use libafl::StdFuzzer;
//! use libafl_bolts::{rands::StdRand, tuples::tuple_list};
//! use libafl_kraken::coverage::{EdgeFeedback, EdgeObserver};
//! use libafl_kraken::launcher::{AdaptiveLauncher, Event};
//! # let (counters, target) = (Vec::new(), |_: &BytesInput| ());
//!
//! AdaptiveLauncher::new().launch(
//!     |worker| {
//!         let corpus = InMemoryCorpus::new;
//!         let state = StdState::new(StdRand::new(), corpus(), corpus(), &mut (), &mut ())?;
//!         let fuzzer = StdFuzzer::new(worker.scheduler()?, EdgeFeedback, ());
//!         let stages = tuple_list!(StdMutationalStage::new(HavocScheduledMutator::new(havoc_mutations())));
//!         let executor = worker.executor(target, tuple_list!(EdgeObserver::new(counters)));
//!         worker.run(fuzzer, stages, executor, state, &[BytesInput::new(b"seed".into())])
//!     },
//!     |event| match event {
//!         Event::Failure { input, .. } => Break(println!("{input:?} fails")),
//!         _ => Continue(()),
//!     },
//! )?;
//! # Ok::<(), libafl::Error>(())
//! ```

mod api;
#[doc(hidden)]
pub mod failure;
mod fuzz_loop;
pub(crate) mod llmp;
#[doc(hidden)]
pub mod manager;
#[doc(hidden)]
pub mod messages;
#[allow(unsafe_code)]
pub(crate) mod shm;
#[doc(hidden)]
pub mod supervisor;
#[doc(hidden)]
pub mod worker;

pub use api::launcher::{AdaptiveLauncher, Event};
pub use api::worker::{Supervised, Worker};
pub use kraken_policy::estimator::Outcomes;
pub use kraken_policy::parallelism::{Adaptive, Decision, Fixed, Observation, Paper, Parallelism};
#[doc(no_inline)]
pub use rand::Rng;
pub use worker::WorkerEvents;
#[doc(hidden)]
pub use {
    fuzz_loop::{FuzzerParts, WorkerHooks, fuzz_under_supervision},
    shm::learned::Learned,
};
