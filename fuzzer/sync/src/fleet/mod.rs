//! What the commands do with a whole store: `status`, `findings` and `report` read it, and `merge` compacts it.

pub mod compaction;
pub mod project;
mod reader;
mod retention;

pub use reader::Fleet;
