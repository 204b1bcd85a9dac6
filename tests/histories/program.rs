//! A small program with planted bugs, and what each of its inputs does.

use std::fmt::Write;

/// Each input is one of these letters. Odd and even ones go through different callers.
pub const INPUTS: [u8; 6] = *b"abcdef";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Abort,
    Trap,
    Read,
    Write,
    UseAfterFree,
    /// A bad size for the function `store`, where all such bugs fail on one line.
    Shared,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bug {
    pub number: u32,
    pub fault: Fault,
    pub inputs: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Statement {
    Harmless(u32),
    Faulty(Bug),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    pub statements: Vec<Statement>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Program {
    /// The name of its file.
    pub name: String,
    /// Every input runs all of them, in their order.
    pub functions: Vec<Function>,
    pub has_asan: bool,
}

/// A bug, with its function and its index among that function's statements.
pub type Planted<'a> = (&'a Bug, &'a Function, usize);

const PRELUDE: &str = "#include <stdlib.h>
#define APART __attribute__((noinline))
static volatile int sink;
static char *volatile kept;
APART void store(int size) {
  char *record = kept = malloc(8);
  for (int i = 0; i < 3; i++)
    sink += i;
  kept[size] = 1;
  sink = size;
  free(record);
}
";

impl Program {
    /// Its bugs, in the order in which an input meets them.
    pub fn bugs(&self) -> impl Iterator<Item = Planted<'_>> {
        self.functions.iter().flat_map(|function| {
            function.statements.iter().enumerate().filter_map(move |(index, statement)| match statement {
                Statement::Faulty(bug) => Some((bug, function, index)),
                Statement::Harmless(_) => None,
            })
        })
    }

    pub fn has(&self, number: u32) -> bool {
        self.bugs().any(|(bug, ..)| bug.number == number)
    }

    /// The bug at which `input` stops.
    pub fn failure(&self, input: u8) -> Option<Planted<'_>> {
        let is_noticed = |bug: &Bug| self.has_asan || matches!(bug.fault, Fault::Abort | Fault::Trap);
        self.bugs().find(|(bug, ..)| bug.inputs.contains(&input) && is_noticed(bug))
    }

    /// The line of the statement at `index` in `function`.
    pub fn line_of(&self, function: &Function, index: usize) -> u32 {
        let earlier = self.functions.iter().take_while(|other| other.name != function.name);
        let wrappers = self.bugs().filter(|(bug, ..)| bug.fault == Fault::Shared).count();
        // A function has three lines before its statements, and four after them.
        let above = earlier.map(|other| other.statements.len() + 7).sum::<usize>() + 3;
        (PRELUDE.lines().count() + wrappers + above + index + 1) as u32
    }

    pub fn source(&self) -> String {
        let mut text = String::from(PRELUDE);
        for (bug, ..) in self.bugs().filter(|(bug, ..)| bug.fault == Fault::Shared) {
            writeln!(text, "APART void via_{0}(void) {{ store(9); sink = {0}; }}", bug.number).unwrap();
        }
        for Function { name, statements } in &self.functions {
            writeln!(text, "APART void {name}(int c) {{\n  char *p = kept = malloc(4);\n  sink = c;")
                .unwrap();
            text.extend(statements.iter().map(Statement::source));
            text += "  sink++;\n  sink--;\n  free(p);\n}\n";
        }
        let calls =
            String::from_iter(self.functions.iter().map(|function| format!("  {}(c);\n", function.name)));
        for (caller, number) in [("odd", 1), ("even", 2)] {
            writeln!(text, "APART void {caller}(int c) {{\n{calls}  sink = {number};\n}}").unwrap();
        }
        text + "int LLVMFuzzerTestOneInput(const char *d, size_t n) {\n  if (n == 1 && *d % 2)\n    odd(*d);\n  \
                if (n == 1 && *d % 2 == 0)\n    even(*d);\n  return sink = 0;\n}\n"
    }
}

impl Statement {
    fn source(&self) -> String {
        let Bug { number, fault, inputs } = match self {
            Self::Harmless(number) => return format!("  sink += {number};\n"),
            Self::Faulty(bug) => bug,
        };
        let action = match fault {
            Fault::Abort => "abort();".into(),
            Fault::Trap => "__builtin_trap();".into(),
            Fault::Read => "kept = p; sink = kept[4];".into(),
            Fault::Write => "kept = p; kept[4] = 1;".into(),
            Fault::UseAfterFree => "kept = malloc(4); free(kept); sink = *kept;".into(),
            Fault::Shared => format!("via_{number}();"),
        };
        let condition = Vec::from_iter(inputs.iter().map(|input| format!("c == {input}"))).join(" || ");
        format!("  if ({condition}) {{ sink = {number}; {action} sink = -{number}; }}\n")
    }
}
