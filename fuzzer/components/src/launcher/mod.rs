//! The manager's side of a campaign ([`Launcher`]) and the worker's ([`Link`], [`WorkerEvents`],
//! [`supervise`]). They meet in inherited shared memory only: there is no socket and no named file.

mod broker;
mod channel;
mod commons;
mod events;
mod failure;
mod hook;
mod journal;
mod link;
mod manager;
mod messages;
mod report;
mod seat;
#[cfg(feature = "self-fuzzing")]
mod self_fuzzing;
mod slot;
mod stall;
mod stopwatch;
mod supervisor;
mod watchdog;
mod window;
mod worker;

pub use events::{EventState, WorkerEvents};
pub use failure::{Cause, Failure, Sequence};
pub use kraken_policy::parallelism::{Adaptive, Fixed, Paper, Parallelism};
pub use link::Link;
pub use manager::{Launcher, Plan};
pub use report::{Contribution, Report, Totals};
#[cfg(feature = "self-fuzzing")]
#[doc(hidden)]
pub use self_fuzzing::read_as_messages;
pub use supervisor::{give_up, supervise};
pub use watchdog::{Limits, Supervision};
pub use worker::WorkerStatus;
