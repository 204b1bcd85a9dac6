//! The interface of a custom mutator, such as libFuzzer's `LLVMFuzzerCustomMutator`.

use std::fmt::Debug;

/// Applies Kraken's own mutations, as `LLVMFuzzerMutate` does. It takes the bytes and their greatest length.
pub type Builtin<'a> = dyn FnMut(&mut Vec<u8>, usize) + 'a;

/// Takes the place of Kraken's own mutator in a [`MutationStage`](crate::stages::MutationStage).
pub trait CustomMutator: Debug {
    /// Mutates `input` to at most `max_len` bytes. `donor` is another input to splice from, and `seed` is
    /// random.
    fn mutate(&mut self, input: &mut Vec<u8>, donor: &[u8], max_len: usize, seed: u64, builtin: &mut Builtin);

    /// Whether no stage may make inputs without it.
    fn is_exclusive(&self) -> bool;
}
