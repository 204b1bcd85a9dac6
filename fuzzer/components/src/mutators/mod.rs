//! Mutations of byte strings, and the bandit that learns which of them find new coverage in the target.

mod blocks;
mod bytes;
mod custom;
mod editor;
pub(crate) mod encoding;
mod havoc;
pub mod options;
mod random;
pub(crate) mod replacement;
mod sampler;
pub(crate) mod size_fields;
mod standalone;
mod text;
mod tokens;

pub use custom::{Builtin, CustomMutator};
pub(crate) use editor::{find, find_from};
pub use havoc::operator_names;
pub(crate) use havoc::{Havoc, pick_donor};
pub use standalone::HavocMutator;
pub use tokens::{Tokens, tokens_in};
