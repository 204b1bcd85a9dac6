//! Names the code at an address of one program or library.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use addr2line::Loader;
use addr2line::gimli::{BaseAddresses, CieOrFde, EhFrame, NativeEndian, UnwindSection};
use kraken_targets::code_notes::CodeNotes;
use kraken_workdir::Frame;
use kraken_workdir::source_paths::normalised;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SymbolKind};

/// Line tables are read in chunks of this many bytes of code. A function's lines are taken from the chunk of an
/// address and from its two neighbours.
const CHUNK_LEN: u64 = 256 << 10;

/// The lines that have code, for each function and file.
type Lines = HashMap<(String, String), BTreeSet<u32>>;

/// A stack frame, with the facts that identify it even after its source lines have moved.
#[derive(Debug, Clone, Default)]
pub(super) struct CodeLocation {
    pub frame: Frame,
    /// The path of its program or library.
    pub module: String,
    /// Its address in that module.
    pub address: u64,
    /// How many further functions are inlined into it at that address.
    pub inlined: usize,
    /// Where it is in its function: the rank of its line among the lines that have code, or else an offset.
    pub site: String,
    /// Where the machine code of its function begins.
    pub start: u64,
    /// How many of its function's lines have code. Without lines, how many blocks it has, or 0.
    pub size: usize,
    /// Whether its machine code was compiled with edge counters, if any in its module was.
    pub is_instrumented: Option<bool>,
    /// Whether a traceback has it in the standard library.
    pub is_standard: bool,
    /// Whether its function never returns, or takes any number of arguments as one that prints a message does.
    pub only_reports: bool,
    /// Its column, or 0.
    pub column: u32,
}

/// The symbols and the debugging information of one program or library.
pub struct Module {
    debug: Loader,
    /// The address ranges of the functions, in order. They come from the unwinding tables, which stripping keeps.
    functions: Vec<Range<u64>>,
    names: HashMap<u64, String>,
    /// The addresses of the blocks that have counters, in order.
    blocks: Vec<u64>,
    /// The same in the order of the counters.
    counted_blocks: Vec<u64>,
    lines: HashMap<u64, Lines>,
    notes: CodeNotes,
}

/// Reads the address ranges of the functions from `.eh_frame`.
fn functions<'a>(elf: &object::File<'a, impl ReadRef<'a>>) -> Option<Vec<Range<u64>>> {
    let section = elf.section_by_name(".eh_frame")?;
    let tables = EhFrame::new(section.data().ok()?, NativeEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = tables.entries(&bases);
    let mut functions = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(function) = entry.parse(EhFrame::cie_from_offset)
        {
            functions.push(function.initial_address()..function.end_address());
        }
    }
    functions.sort_unstable_by_key(|function| function.start);
    Some(functions)
}

/// Reads the address of each counter's block, or 0. SanitizerCoverage's table has an address and flags for each counter, and
/// the address may be left to a relocation.
fn counted_blocks<'a>(elf: &object::File<'a, impl ReadRef<'a>>) -> Option<Vec<u64>> {
    const ENTRY_LEN: u64 = 16;
    let section = elf.section_by_name("__sancov_pcs")?;
    let stored = section.data().ok()?.as_chunks::<8>().0.iter().step_by(2);
    let mut addresses = Vec::from_iter(stored.map(|word| u64::from_ne_bytes(*word)));
    for (location, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        let counter = location.wrapping_sub(section.address()) / ENTRY_LEN;
        let Some(address) = addresses.get_mut(counter as usize) else { continue };
        *address = match relocation.target() {
            object::RelocationTarget::Symbol(index) => {
                let symbol = elf
                    .dynamic_symbol_table()
                    .and_then(|table| object::ObjectSymbolTable::symbol_by_index(&table, index).ok());
                symbol.map_or(0, |symbol| symbol.address())
            }
            _ => relocation.addend() as u64,
        };
    }
    Some(addresses)
}

fn demangled(symbol: &str) -> String {
    // The demangler would also take a C name such as `f` for the code of a type.
    let is_mangled = symbol.starts_with("_Z") || symbol.starts_with("_R");
    if is_mangled { addr2line::demangle_auto(symbol.into(), None).into() } else { symbol.into() }
}

impl Module {
    /// Opens a module. The path may come from a target's output, so it may name anything.
    pub fn open(path: &Path) -> Option<Self> {
        path.is_file().then_some(())?;
        let file = ReadCache::new(File::open(path).ok()?);
        let elf = object::File::parse(&file).ok()?;
        let symbols =
            elf.dynamic_symbols().chain(elf.symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
        let counted_blocks = counted_blocks(&elf).unwrap_or_default();
        let blocks = BTreeSet::from_iter(counted_blocks.iter().copied().filter(|&address| address != 0));
        Some(Self {
            debug: Loader::new(path).ok()?,
            functions: functions(&elf).unwrap_or_default(),
            names: symbols
                .filter_map(|symbol| Some((symbol.address(), symbol.name().ok()?.into())))
                .collect(),
            blocks: Vec::from_iter(blocks),
            counted_blocks,
            lines: HashMap::new(),
            notes: CodeNotes::read(path),
        })
    }

    fn function_at(&self, address: u64) -> Option<&Range<u64>> {
        let after = self.functions.partition_point(|function| function.start <= address);
        self.functions[..after].last().filter(|function| function.contains(&address))
    }

    /// The frames that the debugging information has for `address`, with the innermost inlined function first.
    fn debug_frames_at(&self, address: u64) -> Vec<Frame> {
        let Ok(mut frames) = self.debug.find_frames(address) else { return Vec::new() };
        let frames = std::iter::from_fn(|| frames.next().ok()?).map(|frame| Frame {
            function: frame
                .function
                .and_then(|name| name.raw_name().ok().map(String::from))
                .unwrap_or_default(),
            file: frame.location.as_ref().and_then(|location| location.file).unwrap_or_default().into(),
            line: frame.location.and_then(|location| location.line).unwrap_or(0),
        });
        frames.collect()
    }

    /// The frames at `address`, innermost first. There is at least one, though it may have no name.
    pub(super) fn frames_at(&self, address: u64) -> Vec<Frame> {
        let mut frames = self.debug_frames_at(address);
        frames.resize_with(frames.len().max(1), Frame::default);
        let symbol = self.function_at(address).and_then(|function| self.names.get(&function.start));
        if let Some((outermost, symbol)) =
            frames.last_mut().filter(|frame| frame.function.is_empty()).zip(symbol)
        {
            outermost.function.clone_from(symbol);
        }
        for frame in &mut frames {
            frame.function = demangled(&frame.function);
            frame.file = normalised(&frame.file);
        }
        frames
    }

    /// The frames of the machine code from the block at `start` up to the next block that has a counter.
    fn frames_of_block(&self, start: u64) -> impl Iterator<Item = Frame> {
        let next = self.blocks.get(self.blocks.partition_point(|&block| block <= start));
        let end =
            self.function_at(start).map_or(start, |function| function.end).min(*next.unwrap_or(&u64::MAX));
        let rows = self.debug.find_location_range(start, end).into_iter().flatten();
        let rows = rows.filter(move |(address, ..)| (start..end).contains(address));
        rows.flat_map(|(address, ..)| self.frames_at(address)).filter(|frame| frame.line > 0)
    }

    /// The source file of the function whose symbol has this `name`.
    pub fn file_of(&self, name: &str) -> Option<String> {
        let (&address, _) = self.names.iter().find(|(_, own)| *own == name)?;
        self.frames_at(address).pop().map(|frame| frame.file).filter(|file| !file.is_empty())
    }

    /// The source files that were compiled into it with counters, as far as its line tables tell.
    pub fn sources(&self) -> BTreeSet<String> {
        let files = self.functions(None).into_iter().map(|frame| frame.file);
        files
            .filter(|file| file.rsplit('/').next().is_some_and(|name| self.notes.units.contains_key(name)))
            .collect()
    }

    /// For each counter, the frames of its block.
    pub fn frames_of_counters(&self) -> impl Iterator<Item = Vec<Frame>> {
        self.counted_blocks.iter().map(|&start| self.frames_of_block(start).collect())
    }

    /// A frame of each function that has code in a block with `hits`, or else in any block that has a counter.
    pub(super) fn functions(&self, hits: Option<&[u8]>) -> Vec<Frame> {
        let is_hit = |&(counter, &start): &(usize, &u64)| {
            start != 0 && hits.is_none_or(|hits| hits.len() == self.counted_blocks.len() && hits[counter] > 0)
        };
        let blocks = self.counted_blocks.iter().enumerate().filter(is_hit);
        let frames = blocks.flat_map(|(_, &start)| self.frames_of_block(start).chain(self.frames_at(start)));
        let functions = BTreeSet::from_iter(frames.map(|frame| (frame.function, frame.file)));
        functions.into_iter().map(|(function, file)| Frame { function, file, line: 0 }).collect()
    }

    /// See [`Reproducer::checks_in`](crate::reproducer::Reproducer::checks_in).
    pub(crate) fn checks_in(&self, file: &str, place: &Frame) -> Option<BTreeSet<String>> {
        let is_place = |symbol: &str| demangled(symbol) == place.function;
        let Some(units) = self.notes.units.get(file) else {
            // Another compiler may have built it.
            let is_bare = |start: u64| {
                self.locations_at("", start).iter().all(|one| one.is_instrumented == Some(false))
            };
            let is_there = file == place.file_name()
                && self.names.iter().any(|(&start, name)| is_place(name) && is_bare(start));
            return is_there.then(BTreeSet::new);
        };
        let mut checks = units.iter().cloned().reduce(|a, b| &a & &b)?;
        checks
            .retain(|check| check == "assert" || !self.notes.unchecked.iter().any(|symbol| is_place(symbol)));
        // Only the file that defines a global variable gives it its guards.
        let guards_globals = self.notes.units.values().flatten().all(|words| words.contains("address"));
        checks.extend(guards_globals.then(|| "+global-buffer-overflow".into()));
        Some(checks)
    }

    fn lines_in(&self, chunk: u64) -> Lines {
        let mut lines = Lines::new();
        let start = chunk.saturating_mul(CHUNK_LEN);
        let rows = self.debug.find_location_range(start, start.saturating_add(CHUNK_LEN));
        for (address, ..) in rows.into_iter().flatten() {
            for Frame { function, file, line } in
                self.debug_frames_at(address).into_iter().filter(|frame| frame.line != 0)
            {
                lines.entry((function, file)).or_default().insert(line);
            }
        }
        lines
    }

    /// The lines of the function of `frame` that have code near `address`, in any inlined copy.
    fn lines_of(&mut self, frame: Frame, address: u64) -> BTreeSet<u32> {
        let chunk = address / CHUNK_LEN;
        let key = (frame.function, frame.file);
        let mut all = BTreeSet::new();
        for chunk in chunk.saturating_sub(1)..=chunk + 1 {
            if !self.lines.contains_key(&chunk) {
                self.lines.insert(chunk, self.lines_in(chunk));
            }
            all.extend(self.lines[&chunk].get(&key).into_iter().flatten());
        }
        all
    }

    /// The locations at `address`, innermost first. Their sites are offsets until [`Self::add_line_info`] is
    /// called.
    pub(super) fn locations_at(&self, name: &str, address: u64) -> Vec<CodeLocation> {
        let function = self.function_at(address).cloned().unwrap_or(0..0);
        let [first, end] =
            [function.start, function.end].map(|bound| self.blocks.partition_point(|&block| block < bound));
        let frames = self.frames_at(address);
        let outermost = frames.len() - 1;
        let only_reports =
            self.names.get(&function.start).is_some_and(|symbol| self.notes.reporting.contains(symbol));
        let locations = frames.into_iter().zip(0..).map(|(frame, depth)| CodeLocation {
            site: if frame.function.is_empty() {
                format!("{address:#x}")
            } else {
                format!("+{:#x}", address - function.start)
            },
            frame,
            module: name.into(),
            address,
            inlined: depth,
            start: function.start,
            size: end - first,
            is_instrumented: (!self.blocks.is_empty() && !function.is_empty()).then_some(first < end),
            only_reports: only_reports && depth == outermost,
            ..CodeLocation::default()
        });
        locations.collect()
    }

    /// The site of the call on `line` that returns to `offset` in the function called `symbol`.
    pub(super) fn site_at(&mut self, symbol: &str, offset: u64, line: u32) -> Option<String> {
        let start = self.names.iter().find(|(_, name)| *name == symbol)?.0;
        // A fault has no return address, and is at the offset itself.
        let addresses = [offset.saturating_sub(1), offset].map(|offset| start.saturating_add(offset));
        let mut locations = addresses.into_iter().flat_map(|address| self.locations_at("", address));
        let mut location = locations.find(|location| location.frame.line == line)?;
        self.add_line_info(&mut location);
        Some(location.site)
    }

    /// Measures the site and the size of `location` in source lines, if the module has those. The first call near
    /// an address is slow.
    pub(super) fn add_line_info(&mut self, location: &mut CodeLocation) {
        let address = location.address;
        let stored = self.debug_frames_at(address).into_iter().nth(location.inlined);
        let lines = stored.map(|frame| self.lines_of(frame, address)).unwrap_or_default();
        if !lines.is_empty() {
            location.size = lines.len();
        }
        let mut frames = self.debug.find_frames(address).ok();
        let own = std::iter::from_fn(|| frames.as_mut()?.next().ok()?).nth(location.inlined);
        location.column = own.and_then(|frame| frame.location?.column).unwrap_or(0);
        if location.frame.line > 0 {
            location.site = lines.range(..location.frame.line).count().to_string();
        }
    }
}
