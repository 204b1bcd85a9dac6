//! The CmpLog table: the operands of the comparisons that one execution made.
//!
//! The hooks in `fuzzer/runtime/shim/comparisons.c` write the table, so both files must have the same layout.
//! The Redqueen stage and havoc read it.

/// The most bytes recorded of a `memcmp` or string operand.
const OPERAND_BYTES: usize = 32;

/// A comparison of two integers that differed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct IntegerComparison {
    /// The constant operand if there is one, and otherwise either operand.
    pub wanted: u64,
    /// The other operand.
    pub actual: u64,
    /// Identifies the instruction.
    pub site: u32,
    /// The operands' width in bytes.
    pub width: u8,
    /// Not 0 if `wanted` is a constant.
    pub constant: u8,
}

/// A comparison of two byte strings that differed, such as a call of `memcmp` or `strcmp`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct BytesComparison {
    operands: [[u8; OPERAND_BYTES]; 2],
    /// Identifies the call.
    pub site: u32,
    lens: [u8; 2],
    /// Not 0 if the operands end at a NUL byte, which is left out.
    pub terminated: u8,
}

impl BytesComparison {
    /// The recorded bytes of operand 0 or 1.
    pub(crate) fn operand(&self, side: usize) -> &[u8] {
        &self.operands[side][..usize::from(self.lens[side]).min(OPERAND_BYTES)]
    }
}

/// The two sides of a comparison that came out unequal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operands {
    /// Two integers. If one is a constant, it is the first.
    Integers([u64; 2]),
    /// The beginnings of two strings or blocks of memory.
    Bytes([Vec<u8>; 2]),
}

/// The CmpLog table of one execution. It holds each comparison once, and only a limited number from each
/// site, so that a loop cannot fill it.
#[derive(Debug)]
#[repr(C)]
#[doc(alias("CmpLog"))]
pub struct ComparisonLog {
    integer_count: u32,
    bytes_count: u32,
    /// How many comparisons each site has logged. Only the hooks read this.
    site_counts: [u8; 4096],
    /// One bit for the hash of each logged comparison. Only the hooks read this.
    logged: [u8; 8192],
    integers: [IntegerComparison; 4096],
    bytes: [BytesComparison; 1024],
}

// The hooks assert the same size.
const _: () = assert!(size_of::<ComparisonLog>() == 184_328);

impl ComparisonLog {
    /// An empty log.
    pub fn new() -> Box<Self> {
        // SAFETY: the log is made of integers, for which zero is valid.
        unsafe { Box::new_zeroed().assume_init() }
    }

    /// Empties the log for another execution.
    pub fn clear(&mut self) {
        (self.integer_count, self.bytes_count) = (0, 0);
        self.site_counts.fill(0);
        self.logged.fill(0);
    }

    /// Empties the log, and makes the hooks pass over nearly all comparisons but those at `sites`, which is much quicker.
    pub fn clear_for_sites(&mut self, sites: impl Iterator<Item = u32>) {
        self.clear();
        self.site_counts.fill(u8::MAX);
        sites.for_each(|site| self.site_counts[site as usize % self.site_counts.len()] = 0);
    }

    /// Empties the log, and makes it take the same sites as `other`, which has just been cleared.
    pub fn clear_like(&mut self, other: &Self) {
        self.clear();
        self.site_counts = other.site_counts;
    }

    /// Takes what the hooks have logged in `other`.
    pub fn copy_entries_of(&mut self, other: &Self) {
        let (integers, bytes) = (other.integers(), other.bytes());
        self.integers[..integers.len()].copy_from_slice(integers);
        self.bytes[..bytes.len()].copy_from_slice(bytes);
        (self.integer_count, self.bytes_count) = (integers.len() as u32, bytes.len() as u32);
    }

    /// Returns each comparison, together with the number of its site.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Operands)> + '_ {
        let integers = self
            .integers()
            .iter()
            .map(|comparison| (comparison.site, Operands::Integers([comparison.wanted, comparison.actual])));
        let sides = |comparison: &BytesComparison| {
            Operands::Bytes([0, 1].map(|side| comparison.operand(side).into()))
        };
        integers.chain(self.bytes().iter().map(move |comparison| (comparison.site, sides(comparison))))
    }

    pub fn integers(&self) -> &[IntegerComparison] {
        &self.integers[..(self.integer_count as usize).min(self.integers.len())]
    }

    pub(crate) fn bytes(&self) -> &[BytesComparison] {
        &self.bytes[..(self.bytes_count as usize).min(self.bytes.len())]
    }
}
