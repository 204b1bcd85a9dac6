//! Runs the LibAFL components that a user has added to the worker.

pub(super) mod feedbacks;
pub(super) mod observer;
pub(super) mod scheduler;
