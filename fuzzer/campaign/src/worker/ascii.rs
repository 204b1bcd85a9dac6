//! Keeps the children of a mutator to printable ASCII and white space.

use libafl_kraken::mutators::{Builtin, CustomMutator};

pub(super) fn is_text(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\t'..=b'\r')
}

/// Runs the mutator that it holds, or else Kraken's own, and then replaces each byte of the result that is not text.
#[derive(Debug)]
pub(super) struct Ascii(pub Option<Box<dyn CustomMutator>>);

impl CustomMutator for Ascii {
    fn mutate(
        &mut self,
        input: &mut Vec<u8>,
        donor: &[u8],
        max_len: usize,
        seed: u64,
        builtin: &mut Builtin,
    ) {
        match &mut self.0 {
            Some(inner) => inner.mutate(input, donor, max_len, seed, builtin),
            None => builtin(input, max_len),
        }
        for byte in input {
            *byte = if is_text(*byte & 0x7f) { *byte & 0x7f } else { b' ' };
        }
    }

    fn is_exclusive(&self) -> bool {
        self.0.as_ref().is_some_and(|inner| inner.is_exclusive())
    }
}
