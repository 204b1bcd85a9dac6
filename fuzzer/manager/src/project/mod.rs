//! Fuzzes several targets, or several builds of one, on one set of cores.
//!
//! The *coordinator* starts a manager for each build that gets a core, passes inputs between them, and gives one answer
//! for all. `docs/projects.md` describes it for users.

mod announcements;
mod coordinator;
mod cross_check;
mod decisions;
mod manager_process;
mod member;
mod routing;
mod summary;
mod target_share;

pub use coordinator::run;
