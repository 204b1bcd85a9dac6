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
    ["/usr/include/", "/include/c++/", "/lib/clang/", "/rustc/", "/libfuzzer-sys-"]
        .iter()
        .any(|part| path.contains(part))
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

    /// The function's name without its parameters and type arguments, which differ between its instances.
    pub(super) fn name(&self) -> String {
        let function = self.frame.function.replace("(anonymous namespace)::", "");
        let (mut name, mut depth) = (String::new(), 0u32);
        for c in function.chars() {
            let is_operator = name.ends_with("operator");
            match c {
                '<' if depth > 0 || !(name.is_empty() || is_operator) => depth += 1,
                '>' if depth > 0 => depth -= 1,
                '(' if depth == 0 && !is_operator => break,
                _ if depth == 0 => name.push(c),
                _ => {}
            }
        }
        name
    }

    pub(super) fn is_named_as_helper(&self) -> bool {
        HELPERS.is_match(&self.name())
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
    use super::super::Frame;
    use super::*;

    fn place(function: &str, file: &str, is_instrumented: bool) -> Place {
        let frame = Frame { function: function.into(), file: file.into(), line: 1 };
        Place { frame, site: String::new(), start: 0, size: 20, is_instrumented: Some(is_instrumented) }
    }

    #[test]
    fn a_projects_own_function_is_never_ignored_for_its_name_or_folder() {
        assert!(!place("free_node", "/src/gcc/tree.c", true).is_foreign());
        assert!(place("__asan_memcpy", "", false).is_foreign());
        assert!(place("free", "/llvm/compiler-rt/lib/asan/malloc.cpp", false).is_foreign());
        assert!(place("std::vector<int>::at(long)", "/usr/include/c++/12/vector", true).is_foreign());
    }

    #[test]
    fn instances_of_a_template_have_one_name() {
        let name = |function| place(function, "", true).name();
        assert_eq!(name("(anonymous namespace)::Table<Pair<int, char>>::find(int) const"), "Table::find");
        assert_eq!(name("Grid::operator()(int)"), "Grid::operator()");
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
