//! The manager's side of a campaign ([`Launcher`]) and the worker's ([`Link`], [`WorkerEvents`],
//! [`supervise`]). They meet in inherited shared memory only: there is no socket and no named file.

mod commons;
mod events;
mod hook;
mod link;
mod manager;
mod messages;
mod output;
mod slot;
mod stopwatch;
mod supervisor;
mod watchdog;
mod window;
mod worker;

pub use events::{EventState, WorkerEvents};
pub use kraken_policy::parallelism::{Adaptive, Fixed, Paper, Parallelism};
pub use link::Link;
pub use manager::{Launcher, Plan, Report, Totals};
pub use messages::{Cause, Failure};
pub use supervisor::{give_up, supervise};
pub use watchdog::{Limits, Supervision};
pub use worker::WorkerStatus;
