//! Shared memory behind safe types. The memory has no name, so it is freed with the last process that maps it.

mod cells;
pub mod futex;
#[allow(unsafe_code)]
mod segment;

pub use cells::SharedCells;
pub use segment::{PAGE, Segment, Zeroable, new_file};
