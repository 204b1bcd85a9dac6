//! Shared memory behind safe types. It has no name, so it ends with the last process that maps it.

mod cells;
pub mod futex;
mod segment;

pub use cells::SharedCells;
pub use segment::{PAGE, Segment, Zeroable, new_file};
