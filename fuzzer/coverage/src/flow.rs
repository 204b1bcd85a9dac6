//! Reads the control flow that `region-pass/src/RecordFlow.cpp` left in a program or library.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use kraken_targets::forkserver::NO_MODULE;
use kraken_targets::forkserver::measurement::CounterMap;
use kraken_targets::target_file;
use kraken_workdir::Frame;
use kraken_workdir::source_paths::normalised;

/// A line of the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    /// The index of its function in [`ControlFlowGraph::scopes`].
    pub scope: usize,
    /// Its number in the file, or 0 if that is not known.
    pub number: u32,
}

/// A block that can follow another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Successor {
    pub block: usize,
    /// The value that leads there, if the branch is a switch.
    pub case: Option<u64>,
}

/// A call that may never come back, as after a `longjmp` or an exception.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Call {
    /// How many of its block's lines have begun by then.
    pub lines: usize,
    /// The callee's symbol, unless it goes through a pointer.
    pub callee: Option<u64>,
}

/// A basic block.
#[derive(Debug, Default)]
pub(crate) struct Block {
    /// The function that it was compiled in.
    pub scope: usize,
    /// Its index in its module's counters, if it has one.
    pub counter: Option<usize>,
    /// The nearest block that every path to it goes through. A function's first block is its own dominator.
    pub dominator: usize,
    pub lines: Vec<Line>,
    /// The line of the branch that ends it, if that is in the program's own code.
    pub branch: Option<Line>,
    /// The site of the comparison that decides the branch.
    pub site: Option<u32>,
    /// The blocks that can follow it.
    pub successors: Vec<Successor>,
    /// The symbols of the functions that it calls.
    pub calls: Vec<u64>,
    /// The index of its function in [`ControlFlowGraph::functions`].
    pub function: usize,
    /// The signatures of its calls through pointers.
    pub indirect_calls: Vec<u64>,
    /// The symbol of the function whose result its branch tests.
    pub tested_call: Option<u64>,
    /// Whether its branch tests whether an allocation has failed.
    pub tests_allocation: bool,
    /// Whether it ends by returning from its function.
    pub returns: bool,
    /// Its calls that may never come back, in their order.
    pub exits: Vec<Call>,
}

/// A function as it was compiled, with all that is inlined into it.
#[derive(Debug, Default)]
pub(crate) struct Function {
    /// Its own symbol, and those of its aliases.
    pub symbols: Vec<u64>,
    /// Its blocks, of which the first is its entry.
    pub blocks: Range<usize>,
    /// The shape of its arguments and its result.
    pub signature: u64,
    pub is_constructor: bool,
    /// The symbols of the functions in the tables that it names.
    pub tabled: Vec<u64>,
}

/// The blocks of all modules that have been read, each after its dominator.
#[derive(Debug, Default)]
pub(crate) struct ControlFlowGraph {
    pub blocks: Vec<Block>,
    /// The functions in the source with their first lines. Each may be inlined in many places.
    pub scopes: Vec<Frame>,
    pub functions: Vec<Function>,
    /// The symbols of the functions whose addresses are taken.
    pub address_taken: HashSet<u64>,
    /// The first block of each symbol's function.
    pub entry_blocks: HashMap<u64, usize>,
    scope_indices: HashMap<Frame, usize>,
}

/// Reads the fields of one function's record, in which numbers are LEB128.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        leb128::read::unsigned(&mut self.0).ok()?.try_into().ok()
    }

    fn optional<T: TryFrom<u64>>(&mut self) -> Option<Option<T>> {
        self.number::<u64>()?.checked_sub(1).map(T::try_from).transpose().ok()
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number::<usize>()?).map(|_| item(self)).collect()
    }

    fn text(&mut self) -> Option<String> {
        let len = self.number()?;
        Some(String::from_utf8_lossy(self.0.split_off(..len)?).into())
    }

    /// Reads a block. Its indices count from the start of its function, until the caller adjusts them.
    fn block(&mut self) -> Option<Block> {
        Some(Block {
            counter: self.optional()?,
            dominator: self.number()?,
            lines: self.list(|reader| Some(Line { scope: reader.number()?, number: reader.number()? }))?,
            branch: self.optional()?.zip(Some(self.number()?)).map(|(scope, number)| Line { scope, number }),
            site: self.optional()?,
            successors: self.list(|reader| {
                let block = reader.number()?;
                let has_case = reader.number::<u8>()?;
                let case = reader.number()?;
                Some(Successor { block, case: (has_case != 0).then_some(case) })
            })?,
            calls: self.list(Self::number)?,
            ..Block::default()
        })
    }
}

impl ControlFlowGraph {
    /// Adds the blocks of the file `module`, if its array of counters is the one of length `len`.
    pub fn read(&mut self, module: &Path, len: usize) -> Result<Range<usize>> {
        let first = self.blocks.len();
        let sections = |name| target_file::sections_with_addresses(module, name);
        let Some((counters, _)) =
            sections("__sancov_cntrs")?.into_iter().find(|(_, bytes)| bytes.len() == len)
        else {
            return Ok(first..first);
        };
        for (start, section) in sections("kraken_flow")? {
            let mut rest = &section[..];
            while !rest.is_empty() {
                let offset = start.wrapping_add((section.len() - rest.len()) as u64).wrapping_sub(counters);
                self.add_function(&mut rest, offset).with_context(|| {
                    format!(
                        "the control flow in {} is damaged, or from an older Kraken: build it again",
                        module.display()
                    )
                })?;
            }
        }
        Ok(first..self.blocks.len())
    }

    /// Takes one record from `rest`, which lies `offset` bytes after the module's first counter.
    fn add_function(&mut self, rest: &mut &[u8], offset: u64) -> Option<()> {
        let [distance, len] =
            [rest.split_off(..4)?, rest.split_off(..4)?].map(|word| word.first_chunk().copied());
        let counters = offset.wrapping_add_signed(i32::from_ne_bytes(distance?).into()) as usize;
        let mut reader = Reader(rest.split_off(..u32::from_ne_bytes(len?) as usize)?);
        let symbols = reader.list(Reader::number)?;
        let mut blocks = reader.list(Reader::block)?;
        let scopes = reader.list(|reader| {
            Some(self.scope_index(Frame {
                function: reader.text()?,
                file: normalised(&reader.text()?),
                line: reader.number()?,
            }))
        })?;
        let first = self.blocks.len();
        let count = blocks.len();
        let function = Function {
            symbols,
            blocks: first..first + count,
            signature: reader.number()?,
            is_constructor: reader.number::<u8>()? != 0,
            tabled: reader.list(Reader::number)?,
        };
        self.address_taken.extend(reader.list(Reader::number::<u64>)?);
        (reader.number::<usize>()? == count).then_some(())?;
        for block in &mut blocks {
            block.indirect_calls = reader.list(Reader::number)?;
            block.tested_call = reader.optional()?;
            block.tests_allocation = reader.number::<u8>()? != 0;
            block.returns = reader.number::<u8>()? != 0;
            block.exits = reader.list(|reader| {
                let lines = reader.number().filter(|&lines| lines <= block.lines.len())?;
                let callee = reader.optional::<usize>()?.and_then(|index| block.calls.get(index).copied());
                Some(Call { lines, callee })
            })?;
            block.function = self.functions.len();
            block.counter = block.counter.map(|counter| counters.wrapping_add(counter));
            let lines = block.lines.iter_mut().chain(&mut block.branch);
            for scope in lines.map(|line| &mut line.scope).chain([&mut block.scope]) {
                *scope = *scopes.get(*scope)?;
            }
            for index in block.successors.iter_mut().map(|next| &mut next.block).chain([&mut block.dominator])
            {
                *index = first + Some(*index).filter(|&index| index < count)?;
            }
        }
        if count > 0 {
            self.entry_blocks.extend(function.symbols.iter().map(|&symbol| (symbol, first)));
            self.functions.push(function);
        }
        self.blocks.append(&mut blocks);
        Some(())
    }

    /// Reads the control flow of `modules`, and returns it with the blocks of each.
    pub(crate) fn of(modules: &[CounterMap]) -> Result<(Self, Vec<Range<usize>>)> {
        let mut flow = Self::default();
        let read = |map: &CounterMap| {
            if map.module == *NO_MODULE { Ok(0..0) } else { flow.read(&map.module, map.len) }
        };
        let blocks = modules.iter().map(read).collect::<Result<_>>()?;
        Ok((flow, blocks))
    }

    /// Moves all but the first `lines` of the block at `index`, and its branch, into a new block.
    pub(crate) fn split(&mut self, index: usize, lines: usize) {
        let only = vec![Successor { block: self.blocks.len(), case: None }];
        let block = &mut self.blocks[index];
        let rest = Block {
            lines: block.lines.split_off(lines),
            successors: std::mem::replace(&mut block.successors, only),
            branch: block.branch.take(),
            site: block.site.take(),
            scope: block.scope,
            function: block.function,
            dominator: index,
            ..Block::default()
        };
        self.blocks.push(rest);
    }

    /// Where in the source `block` ends, or else its function.
    pub(crate) fn frame_of(&self, block: usize) -> Frame {
        let Block { branch, scope, lines, .. } = &self.blocks[block];
        let Line { scope, number } =
            branch.or(lines.last().copied()).unwrap_or(Line { scope: *scope, number: 0 });
        Frame { line: number, ..self.scopes[scope].clone() }
    }

    /// The index of `scope`, which is added if it is new.
    fn scope_index(&mut self, scope: Frame) -> usize {
        *self.scope_indices.entry(scope).or_insert_with_key(|scope| {
            self.scopes.push(scope.clone());
            self.scopes.len() - 1
        })
    }
}
