//! Decides whether a frame is the target's own code, and whether it is a helper: a function, such as a wrapper of
//! `memcpy`, that fails because of what its caller asked for.

use std::sync::LazyLock;

use kraken_targets::languages::{Language, Owner};
use kraken_workdir::Frame;
use kraken_workdir::source_paths::is_toolchain_file;
use libcasr::constants::{
    STACK_FRAME_FILEPATH_IGNORE_REGEXES_CPP, STACK_FRAME_FILEPATH_IGNORE_REGEXES_RUST,
    STACK_FRAME_FUNCTION_IGNORE_REGEXES_CPP, STACK_FRAME_FUNCTION_IGNORE_REGEXES_RUST,
};
use regex::{Regex, RegexSet};

use super::module::CodeLocation;

/// A function with no more lines of code than this only does what its caller says.
const MAX_TINY_LINES: usize = 3;
/// A function with no more lines than this has little beside a test and the call that failed.
const MAX_SMALL_LINES: usize = 5;

fn any_of(lists: [&[&str]; 2]) -> RegexSet {
    RegexSet::new(lists.concat()).expect("the patterns are valid")
}

/// The files of compilers, sanitizers and standard libraries.
static FOREIGN_FILES: LazyLock<RegexSet> = LazyLock::new(|| {
    any_of([STACK_FRAME_FILEPATH_IGNORE_REGEXES_CPP, STACK_FRAME_FILEPATH_IGNORE_REGEXES_RUST])
});
/// The functions of sanitizers and standard libraries. The patterns also match names such as `free_node`, so they
/// are not applied to instrumented code.
static FOREIGN_FUNCTIONS: LazyLock<RegexSet> = LazyLock::new(|| {
    any_of([STACK_FRAME_FUNCTION_IGNORE_REGEXES_CPP, STACK_FRAME_FUNCTION_IGNORE_REGEXES_RUST])
});
/// Names that promise to fail, copy or allocate for the caller.
static HELPERS: LazyLock<Regex> = LazyLock::new(|| {
    let words = "assert|abort|fatal|panic|(^|_|::)(die|bail|unreachable)(_|$)|fail(ed|ure)?$\
                 |mem(cpy|move|set|cmp)|strn?(cpy|cat|dup)|[mc]alloc|realloc|^(check|require|ensure|expect|verify)$";
    Regex::new(&format!("(?i){words}")).expect("the pattern is valid")
});

/// Names that promise only to pass a failure on: those of test libraries, of logging classes, and of functions such as `must`.
static REPORTERS: LazyLock<Regex> = LazyLock::new(|| {
    let whole = r"(^|[.:])_*((\w+_)?(fatal(_?error)?|die|assert_fail(ed)?)|must|panicf?|bail|fail(now|ure)?|errorf|fatalf|fatalln)(\[.*)?$";
    Regex::new(&format!(r"(?i){whole}|(^|/)testing\.|testify/|LogMessage|Logger(::|\))"))
        .expect("the pattern is valid")
});

/// Names that promise only to free what they are given.
static DESTRUCTORS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i)free|release|destr|delete|dealloc|dispose|unref|drop|~").expect("the pattern is valid")
});

/// Names that promise only to read or write a value.
static ACCESSORS: LazyLock<Regex> = LazyLock::new(|| {
    let words = "(^|_|::)(get|set|put|read|write|load|store|peek|copy|at|operator)([^a-z]|[bl]e|$)";
    Regex::new(words).expect("the pattern is valid")
});

/// Names that promise only to take a lock or to wait.
static WAITERS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(^|_|::)(spin|rw|rd|wr)?(lock|acquire|wait)(_|$)|Lock|Guard|Acquire|Wait")
        .expect("the pattern is valid")
});

/// Removes from `name` all that is between `open` and `close`. It keeps an operator's own brackets, and those that
/// open a Rust path.
fn without_brackets(name: &str, open: char, close: char) -> String {
    let mut kept = String::new();
    let mut depth = 0u32;
    for c in name.chars() {
        if c == open && (depth > 0 || !(kept.is_empty() || kept.trim_end_matches(open).ends_with("operator")))
        {
            depth += 1;
        } else if depth == 0 {
            kept.push(c);
        } else if c == close {
            depth -= 1;
        }
    }
    kept
}

impl CodeLocation {
    /// Whether the code belongs to Kraken, a sanitizer or a standard library, and not to the target.
    pub(super) fn is_foreign(&self) -> bool {
        let function = &self.frame.function;
        let file = &self.frame.file;
        match self.is_instrumented {
            Some(true) if file.is_empty() => {
                ["std::", "__gnu_cxx::", "__gthread_"].iter().any(|start| self.signature().starts_with(start))
            }
            // A project may lie in a folder called `gcc`, which the longer list would take for the compiler's.
            Some(true) => is_toolchain_file(file),
            Some(false) if file.is_empty() => true,
            _ => {
                is_toolchain_file(file)
                    || FOREIGN_FILES.is_match(file)
                    || FOREIGN_FUNCTIONS.is_match(function)
            }
        }
    }

    /// Whether it is the target's own code, in a harness of this `language`.
    pub(super) fn is_own(&self, language: Language) -> bool {
        let Frame { function, file, .. } = &self.frame;
        match (language.owner)(function, file, self.is_instrumented == Some(true)) {
            Owner::Target => true,
            Owner::Runtime => false,
            Owner::AsInC => !self.is_foreign(),
        }
    }

    /// The function's signature. A template loses its arguments, parameters and result, so that all its instances
    /// are alike.
    pub(super) fn signature(&self) -> String {
        let function = self.frame.function.replace("(anonymous namespace)::", "");
        let plain = without_brackets(&function, '<', '>');
        if plain == function {
            return plain;
        }
        let name = without_brackets(&plain, '(', ')');
        let name = name.trim_end_matches(" const");
        if name.starts_with('<') { name } else { name.rsplit(' ').next().unwrap_or_default() }.into()
    }

    /// The function's name, without its parameters.
    fn name(&self) -> String {
        without_brackets(&self.signature(), '(', ')').trim_end_matches(" const").into()
    }

    pub(super) fn is_named_as_helper(&self) -> bool {
        HELPERS.is_match(&self.name())
    }

    /// Whether it is small, and named as one that takes a lock or waits for its caller.
    pub(super) fn is_waiter(&self) -> bool {
        self.size <= MAX_SMALL_LINES && WAITERS.is_match(&self.name())
    }

    /// Whether it is named as one that allocates for its caller.
    pub(super) fn is_allocator(&self) -> bool {
        let name = self.name().to_lowercase();
        ["alloc", "dup", "new"].iter().any(|word| name.contains(word))
    }

    pub(super) fn is_assertion(&self) -> bool {
        let name = self.name().to_lowercase();
        name.split(['_', ':']).any(|word| ["assert", "fatal", "panic"].contains(&word))
    }

    pub(super) fn is_reporter(&self) -> bool {
        REPORTERS.is_match(self.frame.name())
    }

    pub(super) fn is_destructor(&self) -> bool {
        DESTRUCTORS.is_match(&self.name())
    }

    /// Whether one of the target's last `words` names its file and its line, as the message of a failed check does.
    pub(super) fn is_named_in(&self, words: &[String]) -> bool {
        let (file, line) = (self.frame.file_name(), self.frame.line.to_string());
        let names_line = |rest: &str| {
            let rest = rest.trim_start_matches([':', '(', ',', ' ']).trim_start_matches("line ");
            rest.split(|c: char| !c.is_ascii_digit()).next() == Some(&line)
        };
        !file.is_empty() && words.iter().any(|words| words.split(file).skip(1).any(names_line))
    }

    /// Whether it is tiny, and named as one that only reads, writes or works out a value.
    pub(super) fn is_accessor(&self) -> bool {
        self.size <= MAX_TINY_LINES && ACCESSORS.is_match(&self.name())
    }

    /// Whether its caller is as likely to be at fault. `failed_in_callee` says that the failure itself was in
    /// foreign code that the target called.
    pub(super) fn is_helper(&self, failed_in_callee: bool) -> bool {
        self.is_named_as_helper()
            || failed_in_callee && self.only_reports
            || self.size <= if failed_in_callee { MAX_SMALL_LINES } else { MAX_TINY_LINES }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn location(function: &str, file: &str, is_instrumented: bool) -> CodeLocation {
        let frame = Frame { function: function.into(), file: file.into(), line: 1 };
        CodeLocation { frame, is_instrumented: Some(is_instrumented), ..CodeLocation::default() }
    }

    #[test]
    fn a_projects_own_function_is_never_ignored_for_its_name_or_folder() {
        assert!(!location("free_node", "/src/gcc/tree.c", true).is_foreign());
        assert!(location("__asan_memcpy", "", false).is_foreign());
        assert!(location("free", "/llvm/compiler-rt/lib/asan/malloc.cpp", false).is_foreign());
        assert!(location("std::vector<int>::at(long)", "/usr/include/c++/12/vector", true).is_foreign());
    }

    #[test]
    fn instances_of_a_template_are_one_function_and_overloads_are_not() {
        let name = |function| location(function, "", true).signature();
        assert_eq!(name("(anonymous namespace)::Table<Pair<int, char>>::find(int) const"), "Table::find");
        assert_eq!(name("unsigned short read<unsigned short>(char*)"), "read");
        for apart in
            ["Reader::read(Header&)", "run(int)::$_0::operator()(int) const", "operator<<(Out&, int)"]
        {
            assert_eq!(name(apart), apart);
        }
        assert_eq!(name("<a::B as c::D>::run"), "<a::B as c::D>::run");
    }

    #[test]
    fn helpers_are_known_by_their_names() {
        for (function, is_helper) in
            [("my_assert", true), ("xmalloc", true), ("die", true), ("indie_film", false)]
        {
            assert_eq!(location(function, "", true).is_named_as_helper(), is_helper, "{function}");
        }
    }
}
