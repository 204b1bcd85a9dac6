//! A mutator of the user's, which may call on Kraken's.

use std::fmt::Debug;

/// Kraken's own mutations. It takes the bytes to change and their greatest length.
pub type Builtin<'a> = dyn FnMut(&mut Vec<u8>, usize) + 'a;

/// Takes the place of Kraken's own mutator in a [`MutationStage`](crate::stages::MutationStage).
pub trait CustomMutator: Debug {
    /// Changes `input`, to at most `max_len` bytes. `donor` is another input, and `seed` is random.
    fn mutate(&mut self, input: &mut Vec<u8>, donor: &[u8], max_len: usize, seed: u64, builtin: &mut Builtin);
}
