//! The layouts of the memory that the manager, the supervisors and the workers share.

pub(crate) mod campaign;
pub(crate) mod costly_inputs;
pub(crate) mod input_queue;
pub(crate) mod learned;
mod recent_inputs;
pub(crate) mod worker;
