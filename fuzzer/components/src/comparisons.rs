//! The operands of the comparisons that one execution made.
//!
//! The layout is shared with the hooks in `fuzzer/runtime/shim/comparisons.c`, which write it.

/// The most bytes recorded of a `memcmp` or string operand.
const OPERAND_BYTES: usize = 32;

/// A comparison of two integers that differed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct IntegerComparison {
    /// What the program wanted, if it is constant; otherwise just one side.
    pub wanted: u64,
    pub actual: u64,
    /// Identifies the instruction.
    pub site: u32,
    /// The operands' width in bytes.
    pub width: u8,
    /// Not 0 if `wanted` is a constant.
    pub constant: u8,
}

/// A comparison of two byte strings that differed.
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
    pub(crate) fn operand(&self, side: usize) -> &[u8] {
        &self.operands[side][..usize::from(self.lens[side]).min(OPERAND_BYTES)]
    }
}

/// The two sides of a comparison that came out unequal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operands {
    /// Of integers. If one is a constant, it is the first.
    Integers([u64; 2]),
    /// The beginnings of two strings or blocks of memory.
    Bytes([Vec<u8>; 2]),
}

/// The distinct comparisons of one execution, with a ration for each site.
#[derive(Debug)]
#[repr(C)]
pub struct ComparisonLog {
    integer_count: u32,
    bytes_count: u32,
    /// The hooks' own: how much each site has logged, and a bit for each comparison already logged.
    rations: [u8; 4096],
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

    /// Makes room for another execution.
    pub fn clear(&mut self) {
        (self.integer_count, self.bytes_count) = (0, 0);
        self.rations.fill(0);
        self.logged.fill(0);
    }

    /// Each comparison, after the number of its site.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Operands)> + '_ {
        let integers =
            self.integers().iter().map(|one| (one.site, Operands::Integers([one.wanted, one.actual])));
        let sides = |one: &BytesComparison| Operands::Bytes([0, 1].map(|side| one.operand(side).into()));
        integers.chain(self.bytes().iter().map(move |one| (one.site, sides(one))))
    }

    pub(crate) fn integers(&self) -> &[IntegerComparison] {
        &self.integers[..(self.integer_count as usize).min(self.integers.len())]
    }

    pub(crate) fn bytes(&self) -> &[BytesComparison] {
        &self.bytes[..(self.bytes_count as usize).min(self.bytes.len())]
    }
}
