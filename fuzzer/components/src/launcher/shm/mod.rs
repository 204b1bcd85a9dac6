//! The layouts of the memory that the manager, the supervisors and the workers share.

pub(crate) mod campaign;
mod import_queue;
mod recent_inputs;
pub(crate) mod worker;
