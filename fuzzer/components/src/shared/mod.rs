//! Shared memory behind safe types. It has no name, so it ends with the last process that maps it.

mod cells;
pub(crate) mod futex;
mod segment;

pub use cells::Cells;
pub(crate) use segment::{PAGE, Segment, Zeroable, new_file};
