//! Reads and writes integers in the forms in which an input may hold them.

use std::fmt::Arguments;
use std::io::Write;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

/// A short byte string that is stored inline, without an allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pattern {
    bytes: [u8; Self::CAPACITY],
    len: u8,
}

impl Pattern {
    /// There is room for the longest operand in the log, and a NUL after it.
    const CAPACITY: usize = 33;

    pub(crate) fn new(content: &[u8]) -> Self {
        let mut bytes = [0; Self::CAPACITY];
        bytes[..content.len()].copy_from_slice(content);
        Self { bytes, len: content.len() as u8 }
    }

    /// Appends a NUL byte.
    pub(super) fn with_nul(self) -> Self {
        Self { len: self.len + 1, ..self }
    }

    pub(super) fn decimal(value: i64) -> Self {
        Self::of_number(format_args!("{value}"))
    }

    /// The `text` of one 64-bit number.
    pub(crate) fn of_number(text: Arguments) -> Self {
        let mut bytes = [0; Self::CAPACITY];
        let mut rest = &mut bytes[..];
        rest.write_fmt(text).expect("a 64-bit number has at most 22 digits");
        let len = (Self::CAPACITY - rest.len()) as u8;
        Self { bytes, len }
    }
}

impl Deref for Pattern {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl DerefMut for Pattern {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len.into()]
    }
}

/// How an integer is laid out in one to eight bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Encoding {
    pub width: usize,
    pub big_endian: bool,
}

impl Encoding {
    /// Whether `value` can be written without loss.
    pub(crate) fn holds(self, value: u64) -> bool {
        value.unbounded_shr(8 * self.width as u32) == 0
    }

    #[inline]
    pub(crate) fn read(self, bytes: &[u8]) -> u64 {
        let bytes = bytes[..self.width].iter();
        let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if self.big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) }
    }

    #[inline]
    pub(crate) fn write(self, value: u64) -> Pattern {
        let bytes = if self.big_endian {
            (value << (64 - 8 * self.width)).to_be_bytes()
        } else {
            value.to_le_bytes()
        };
        Pattern { len: self.width as u8, ..Pattern::new(&bytes) }
    }
}

/// Sign-extends `value`, which is `width` bytes wide.
pub(crate) fn signed(value: u64, width: usize) -> i64 {
    (value << (64 - 8 * width)) as i64 >> (64 - 8 * width)
}
