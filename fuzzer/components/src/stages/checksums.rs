//! The checksums that a target is known to check, and their repair.
//!
//! A checksum is a comparison of a value that is *stored* in the input with one that the target has *computed*. It is
//! repaired by writing the computed value over the stored one, so the algorithm does not matter.

use std::io;

use kraken_os::shm::SharedCells;
use libafl_bolts::rands::Rand;

use crate::comparisons::ComparisonLog;
use crate::mutators::encoding::{Encoding, Pattern};
use crate::mutators::find_from;

/// The most checksums that are known at once. A check that is compiled into several places counts once for each.
const MAX_CHECKSUMS: usize = 32;

/// One side of a comparison.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operand {
    Integer(u64),
    Bytes(Pattern),
}

/// How an input holds an integer.
#[derive(Debug, Clone, Copy)]
enum Form {
    Binary(Encoding),
    LowerHex { digits: usize },
    UpperHex { digits: usize },
    Octal { digits: usize },
}

/// The forms in the order in which they are tried. The narrow ones come first, since a wide one may be there by chance.
///
/// A single byte is not among them, since two names that are compared letter by letter would look like such a checksum.
const FORMS: [Form; 13] = [
    Form::Binary(Encoding { width: 2, big_endian: false }),
    Form::Binary(Encoding { width: 2, big_endian: true }),
    Form::Binary(Encoding { width: 4, big_endian: false }),
    Form::Binary(Encoding { width: 4, big_endian: true }),
    Form::Binary(Encoding { width: 8, big_endian: false }),
    Form::Binary(Encoding { width: 8, big_endian: true }),
    Form::LowerHex { digits: 2 },
    Form::UpperHex { digits: 2 },
    Form::LowerHex { digits: 4 },
    Form::UpperHex { digits: 4 },
    Form::LowerHex { digits: 8 },
    Form::UpperHex { digits: 8 },
    Form::Octal { digits: 6 },
];

impl Form {
    /// Returns `operand` in this form, if it fits.
    fn write(self, operand: Operand) -> Option<Pattern> {
        let value = match operand {
            Operand::Bytes(bytes) => return Some(bytes),
            Operand::Integer(value) => value,
        };
        let (bits, pattern) = match self {
            Self::Binary(encoding) => (8 * encoding.width, encoding.write(value)),
            Self::LowerHex { digits } => (4 * digits, Pattern::of_number(format_args!("{value:0digits$x}"))),
            Self::UpperHex { digits } => (4 * digits, Pattern::of_number(format_args!("{value:0digits$X}"))),
            Self::Octal { digits } => (3 * digits, Pattern::of_number(format_args!("{value:0digits$o}"))),
        };
        (value.unbounded_shr(bits as u32) == 0).then_some(pattern)
    }
}

/// Returns the site and the operands of each comparison in `log` that has no constant. All of them came out unequal.
pub(super) fn mismatches(log: &ComparisonLog) -> impl Iterator<Item = (u32, [Operand; 2])> {
    let integers = log.integers().iter().filter(|logged| logged.constant == 0);
    let integers = integers.map(|logged| (logged.site, [logged.wanted, logged.actual].map(Operand::Integer)));
    let bytes = log
        .bytes()
        .iter()
        .map(|logged| (logged.site, [0, 1].map(|side| Operand::Bytes(Pattern::new(logged.operand(side))))));
    integers.chain(bytes)
}

/// One check of a checksum in the target's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Checksum {
    pub site: u32,
    /// Which operand is the stored one: 0 or 1.
    pub stored_side: usize,
    /// The index of its form in [`FORMS`].
    form: usize,
}

impl Checksum {
    /// Returns the checksum at `site` in each form.
    pub(super) fn in_each_form(site: u32, stored_side: usize) -> impl Iterator<Item = Self> {
        (0..FORMS.len()).map(move |form| Self { site, stored_side, form })
    }

    /// Returns `operand` as an input would hold it, if it fits.
    pub(super) fn write(self, operand: Operand) -> Option<Pattern> {
        FORMS[self.form].write(operand)
    }

    /// Writes the computed one of `operands` over the stored one, at its first place from offset `from` on.
    pub(super) fn patch(self, input: &mut Vec<u8>, operands: [Operand; 2], from: usize) -> Option<()> {
        let stored = self.write(operands[self.stored_side])?;
        let computed =
            self.write(operands[1 - self.stored_side]).filter(|computed| computed.len() == stored.len())?;
        let at = find_from(input, &stored, from)?;
        input.splice(at..at + stored.len(), computed.iter().copied());
        Some(())
    }
}

/// The known checksums of a target, and a log of their comparisons only. They outlast a fuzz process.
#[derive(Debug)]
pub struct Checksums {
    /// The first cell counts them. Each then has one cell for its site, and one for its side and form.
    cells: SharedCells,
    /// The log of the last execution that was armed.
    pub(super) log: Box<ComparisonLog>,
    /// Whether the next execution should write that log.
    pub(super) is_armed: bool,
}

impl Checksums {
    /// Knows of none yet.
    pub fn new() -> io::Result<Self> {
        let mut log = ComparisonLog::new();
        log.clear_for_sites(std::iter::empty());
        Ok(Self { cells: SharedCells::new(1 + 2 * MAX_CHECKSUMS)?, log, is_armed: false })
    }

    fn len(&self) -> usize {
        (self.cells.get(0) as usize).min(MAX_CHECKSUMS)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn all(&self) -> impl Iterator<Item = Checksum> + use<> {
        let cells = self.cells.clone();
        (0..self.len()).map(move |index| {
            let layout = cells.get(2 + 2 * index) as usize;
            Checksum {
                site: cells.get(1 + 2 * index),
                stored_side: layout % 2,
                form: layout / 2 % FORMS.len(),
            }
        })
    }

    /// Adds `checksum`, if it is new and there is room.
    pub(super) fn add(&self, checksum: Checksum) {
        let index = self.len();
        if index < MAX_CHECKSUMS && self.all().all(|known| known != checksum) {
            self.cells.set(1 + 2 * index, checksum.site);
            self.cells.set(2 + 2 * index, (2 * checksum.form + checksum.stored_side) as u32);
            self.cells.set(0, index as u32 + 1);
        }
    }

    /// Returns the empty log, if this execution should write it. The executor calls it once for each execution.
    #[inline]
    pub fn take_log(&mut self) -> Option<&mut ComparisonLog> {
        std::mem::take(&mut self.is_armed).then(|| {
            self.log.clear_for_sites(self.all().map(|checksum| checksum.site));
            &mut *self.log
        })
    }

    /// Returns a copy of `input` in which the checksums are repaired that `log` shows to be wrong, if there are any.
    pub(super) fn repair(&self, input: &[u8], log: &ComparisonLog, rand: &mut impl Rand) -> Option<Vec<u8>> {
        let mut repaired: Option<Vec<u8>> = None;
        for (site, operands) in mismatches(log) {
            self.all().filter(|checksum| checksum.site == site).find_map(|checksum| {
                // The stored bytes may occur more than once, and only a try shows which place is right.
                let from = rand.below_or_zero(input.len());
                checksum.patch(repaired.get_or_insert_with(|| input.into()), operands, from)
            });
        }
        repaired.filter(|repaired| repaired != input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_value_is_replaced_in_the_form_that_it_has() {
        let cases: [(&[u8], [u64; 2], &[u8]); 6] = [
            (b"a\x07b", [7, 9], b"a\x07b"),
            (b"\x34\x12.", [0x1234, 0xabcd], b"\xcd\xab."),
            (b".\x12\x34\x56\x78", [0x1234_5678, 1], b".\0\0\0\x01"),
            (b"$GP*4F", [0x4f, 0xa], b"$GP*0A"),
            (b"crc=00ab12cd", [0xab_12cd, 0xf000_0000], b"crc=f0000000"),
            (b"x 001750 ", [1000, 8], b"x 000010 "),
        ];
        for (input, operands, expected) in cases {
            let mut input = input.to_vec();
            Checksum::in_each_form(0, 0)
                .find_map(|checksum| checksum.patch(&mut input, operands.map(Operand::Integer), 0));
            assert_eq!(input, expected);
        }
    }

    #[test]
    fn each_checksum_is_known_once_up_to_the_limit() {
        let known = Checksums::new().unwrap();
        let many = || (0..9).flat_map(|site| Checksum::in_each_form(site, 1));
        many().flat_map(|checksum| [checksum; 2]).for_each(|checksum| known.add(checksum));
        assert!(known.all().eq(many().take(MAX_CHECKSUMS)));
    }
}
