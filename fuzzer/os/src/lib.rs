//! Safe wrappers around what Kraken needs of Linux. There is no fuzzing logic here.
//!
//! This crate is a part of Kraken's implementation. It has no stable API, and may change in any release.

#![deny(unsafe_code)]

pub mod atomic_file;
pub mod cgroup;
#[allow(unsafe_code)]
pub mod clock;
pub mod confinement;
#[allow(unsafe_code)]
pub mod environment;
pub mod files;
pub mod git;
pub mod process;
pub mod shm;
pub mod signals;
pub mod text;
pub mod watch;
