//! Fuzzes several targets, or several builds of one, on one set of cores.
//!
//! The *coordinator* starts a manager for each build that gets a core, passes inputs between them, and gives one answer
//! for all. `docs/projects.md` describes it for users.

mod announcements;
pub mod config;
mod coordinator;
mod cross_check;
pub mod discovery;
mod manager_process;
mod member;
mod plan;
pub mod protocol;
pub mod recheck;
mod routing;
mod summary;
mod target_share;

pub use coordinator::run;
pub use plan::{Build, Launch, Plan, TargetSettings, TargetSpec};
