//! Mutations of byte strings, and the bandit that learns which of them pay for this program.

mod blocks;
mod bytes;
mod custom;
mod editor;
mod havoc;
pub(crate) mod replacement;
mod text;
mod tokens;
mod wheel;

pub use custom::{Builtin, CustomMutator};
pub(crate) use editor::find;
pub use havoc::Havoc;
pub use tokens::{Tokens, tokens_in};
