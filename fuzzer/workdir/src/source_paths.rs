//! The paths of source files, as compilers record them.

use std::sync::LazyLock;

use regex::Regex;

/// Removes `.` and `..` from `path`, so that one file has one name. The file need not exist.
pub fn normalised(path: &str) -> String {
    if path.is_empty() { String::new() } else { path_clean::clean(path).to_string_lossy().into() }
}

/// Whether `path`, which must be normalised, is a file of the toolchain's, such as a header of the standard library.
pub fn is_toolchain_file(path: &str) -> bool {
    static FOLDERS: LazyLock<Regex> = LazyLock::new(|| {
        let folders =
            r"/(usr/include|include/([^/]+/)?c\+\+|lib/clang|rustc|lib/rustlib|rust/deps)/|/libfuzzer-sys-";
        Regex::new(folders).expect("the pattern is valid")
    });
    FOLDERS.is_match(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_toolchains_files_are_known_by_any_path_to_them() {
        for (path, expected) in [
            (
                "/usr/bin/../lib/gcc/x86_64-linux-gnu/14/../../../../include/x86_64-linux-gnu/c++/14/bits/gthr.h",
                true,
            ),
            (
                "/bin/../lib/gcc/x86_64-linux-gnu/14/../../../../include/x86_64-linux-gnu/c++/14/bits/gthr.h",
                true,
            ),
            ("/opt/llvm/bin/../include/c++/v1/mutex", true),
            ("/usr/include/../../src/project/a.h", false),
            ("/src/gcc/include/tree.h", false),
        ] {
            assert_eq!(is_toolchain_file(&normalised(path)), expected, "{path}");
        }
    }
}
