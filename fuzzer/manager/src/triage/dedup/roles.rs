//! Whose fault a frame can be.

use std::sync::LazyLock;

use libcasr::constants::{
    STACK_FRAME_FILEPATH_IGNORE_REGEXES_CPP, STACK_FRAME_FILEPATH_IGNORE_REGEXES_RUST,
    STACK_FRAME_FUNCTION_IGNORE_REGEXES_CPP, STACK_FRAME_FUNCTION_IGNORE_REGEXES_RUST,
};
use regex::{Regex, RegexSet};

use super::module::Place;

/// A function with no more lines of code than this only does what its caller says.
const TINY: usize = 3;
/// Likewise one that has little beside a test and the call that failed.
const SMALL: usize = 5;

fn any_of(lists: [&[&str]; 2]) -> RegexSet {
    RegexSet::new(lists.concat()).expect("the patterns are valid")
}

/// The files of compilers, sanitizers and standard libraries.
static FOREIGN_FILES: LazyLock<RegexSet> = LazyLock::new(|| {
    any_of([STACK_FRAME_FILEPATH_IGNORE_REGEXES_CPP, STACK_FRAME_FILEPATH_IGNORE_REGEXES_RUST])
});
/// These match `free_node` and `new_entry` too, so they are not applied to what Kraken has instrumented.
static FOREIGN_FUNCTIONS: LazyLock<RegexSet> = LazyLock::new(|| {
    any_of([STACK_FRAME_FUNCTION_IGNORE_REGEXES_CPP, STACK_FRAME_FUNCTION_IGNORE_REGEXES_RUST])
});
/// Names that promise to fail, copy or allocate for the caller.
static HELPERS: LazyLock<Regex> = LazyLock::new(|| {
    let words = "assert|abort|fatal|panic|(^|_|::)(die|bail|unreachable)(_|$)|fail(ed|ure)?$\
                 |mem(cpy|move|set|cmp)|strn?(cpy|cat|dup)|[mc]alloc|realloc|^(check|require|ensure|expect|verify)$";
    Regex::new(&format!("(?i){words}")).expect("the pattern is valid")
});

static ACCESSORS: LazyLock<Regex> = LazyLock::new(|| {
    let words = "(^|_|::)(get|set|put|read|write|load|store|peek|copy|at|operator)([^a-z]|[bl]e|$)";
    Regex::new(words).expect("the pattern is valid")
});

/// Whether `path` is a file of the toolchain's, such as a header of the standard library.
pub fn is_toolchains(path: &str) -> bool {
    [
        "/usr/include/",
        "/include/c++/",
        "/lib/clang/",
        "/rustc/",
        "/lib/rustlib/",
        "/rust/deps/",
        "/libfuzzer-sys-",
    ]
    .iter()
    .any(|part| path.contains(part))
}

/// `name` without what is in such brackets, but for an operator's own and those that open a Rust path.
fn without_brackets(name: &str, open: char, close: char) -> String {
    let (mut kept, mut depth) = (String::new(), 0u32);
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

impl Place {
    /// Whether it is ours, a sanitizer's or a standard library's.
    pub(super) fn is_foreign(&self) -> bool {
        let (function, file) = (&self.frame.function, &self.frame.file);
        match self.is_instrumented {
            // A project may lie in a folder called `gcc`, which the longer list would take for the compiler's.
            Some(true) => is_toolchains(file),
            Some(false) if file.is_empty() => true,
            _ => is_toolchains(file) || FOREIGN_FILES.is_match(file) || FOREIGN_FUNCTIONS.is_match(function),
        }
    }

    /// The function, alike for all instances of a template: those lose their arguments, parameters and result.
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

    fn name(&self) -> String {
        without_brackets(&self.signature(), '(', ')').trim_end_matches(" const").into()
    }

    pub(super) fn is_named_as_helper(&self) -> bool {
        HELPERS.is_match(&self.name())
    }

    pub(super) fn is_assertion(&self) -> bool {
        let name = self.name().to_lowercase();
        name.split(['_', ':']).any(|word| ["assert", "fatal", "panic"].contains(&word))
    }

    /// Whether it is tiny, and named as one that only reads, writes or works out a value.
    pub(super) fn is_accessor(&self) -> bool {
        self.size <= TINY && ACCESSORS.is_match(&self.name())
    }

    /// Whether its caller is as likely to be at fault. It `called_out` if the failure was further in.
    pub(super) fn is_helper(&self, called_out: bool) -> bool {
        self.is_named_as_helper() || self.size <= if called_out { SMALL } else { TINY }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workdir::Frame;

    fn place(function: &str, file: &str, is_instrumented: bool) -> Place {
        let frame = Frame { function: function.into(), file: file.into(), line: 1 };
        Place { frame, is_instrumented: Some(is_instrumented), ..Place::default() }
    }

    #[test]
    fn a_projects_own_function_is_never_ignored_for_its_name_or_folder() {
        assert!(!place("free_node", "/src/gcc/tree.c", true).is_foreign());
        assert!(place("__asan_memcpy", "", false).is_foreign());
        assert!(place("free", "/llvm/compiler-rt/lib/asan/malloc.cpp", false).is_foreign());
        assert!(place("std::vector<int>::at(long)", "/usr/include/c++/12/vector", true).is_foreign());
    }

    #[test]
    fn instances_of_a_template_are_one_function_and_overloads_are_not() {
        let name = |function| place(function, "", true).signature();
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
            assert_eq!(place(function, "", true).is_named_as_helper(), is_helper, "{function}");
        }
    }
}
