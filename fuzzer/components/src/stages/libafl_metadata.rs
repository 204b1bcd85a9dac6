//! Gives LibAFL's token and input-to-state (CmpLog) mutators their data, in the state metadata that they read.

use libafl::HasMetadata;
use libafl::observers::{CmpValues, CmpValuesMetadata, CmplogBytes};

use crate::comparisons::ComparisonLog;
use crate::mutators::Tokens;

/// Adds the dictionary and the constants that the target compares with to LibAFL's `Tokens`.
pub fn provide_tokens(state: &mut impl HasMetadata, tokens: &Tokens) {
    let provided = state.metadata_or_insert_with(libafl::mutators::Tokens::new);
    for token in tokens.entries_and_operands() {
        provided.add_token(&token.to_vec());
    }
}

/// Makes the comparisons in `log` the contents of LibAFL's `CmpValuesMetadata`.
pub(super) fn provide_comparisons(state: &mut impl HasMetadata, log: &ComparisonLog) {
    let integers =
        log.integers().iter().map(|one| integer_values(one.width, one.wanted, one.actual, one.constant != 0));
    let bytes =
        log.bytes().iter().map(|one| CmpValues::Bytes((operand(one.operand(0)), operand(one.operand(1)))));
    let list = &mut state.metadata_or_insert_with(CmpValuesMetadata::new).list;
    list.clear();
    list.extend(integers.chain(bytes));
}

/// LibAFL, like Kraken, puts a constant operand first.
fn integer_values(width: u8, first: u64, second: u64, is_constant: bool) -> CmpValues {
    match width {
        1 => CmpValues::U8((first as u8, second as u8, is_constant)),
        2 => CmpValues::U16((first as u16, second as u16, is_constant)),
        4 => CmpValues::U32((first as u32, second as u32, is_constant)),
        _ => CmpValues::U64((first, second, is_constant)),
    }
}

fn operand(bytes: &[u8]) -> CmplogBytes {
    let mut buffer = [0; 32];
    let len = bytes.len().min(buffer.len());
    buffer[..len].copy_from_slice(&bytes[..len]);
    CmplogBytes::from_buf_and_len(buffer, len as u8)
}

#[cfg(test)]
mod tests {
    use libafl::inputs::BytesInput;
    use libafl::state::NopState;

    use super::*;

    #[test]
    fn a_comparison_keeps_its_width_and_the_order_of_its_operands() {
        let cases = [
            (1, CmpValues::U8((7, 9, true))),
            (2, CmpValues::U16((7, 9, true))),
            (4, CmpValues::U32((7, 9, true))),
            (8, CmpValues::U64((7, 9, true))),
        ];
        for (width, expected) in cases {
            assert_eq!(integer_values(width, 7, 9, true), expected);
        }
    }

    #[test]
    fn the_dictionary_and_the_operands_become_tokens_but_other_strings_do_not() {
        let mut tokens = Tokens::default();
        tokens.add_entry(b"entry");
        tokens.add_compared(b"operand");
        tokens.add_text(b"message");
        let mut state = NopState::<BytesInput>::new();
        provide_tokens(&mut state, &tokens);
        let provided = state.metadata::<libafl::mutators::Tokens>().unwrap();
        assert_eq!(provided.tokens(), [&b"entry"[..], b"operand"]);
    }
}
