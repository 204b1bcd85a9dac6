//! Names a bug by where it shows, from the report of a libFuzzer build.
//!
//! A panic in the library is named by its line. Other failures are named by the library's innermost function, and all
//! of its stack overflows are one bug.

use std::sync::LazyLock;

use regex::Regex;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// A frame of a sanitizer's stack, or of Rust's, with its function and its file.
static FRAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^ +(?:#\d+ 0x\w+ in (\S+) (\S+)|\d+: (.+)\n +at (\S+))"));
/// The file and the line of a panic.
static PANIC_PLACE: LazyLock<Regex> = LazyLock::new(|| regex(r"panicked at (\S+:\d+):\d+"));
/// An address in a stack that has not been symbolised.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| regex(r"\+0x\w+\)"));

/// The libraries come from crates, and so does the glue of Rust's targets.
fn is_library(file: &str) -> bool {
    (file.contains("/registry/src/") || file.contains("/.build/")) && !file.contains("/libfuzzer-sys-")
}

/// The place of the report's panic, relative to the crate's `src`, if that is in the library.
fn panic_place(report: &str) -> Option<&str> {
    let place = PANIC_PLACE.captures(report)?.get(1)?.as_str();
    place.rsplit("/src/").next().filter(|_| is_library(place))
}

/// Reports with the same key are of the same bug, so only one of them needs its symbols. A panic in Rust's own library
/// has no key, since many bugs can lead to it.
pub fn key(raw_report: &str) -> Option<String> {
    const FRAMES: usize = 10;
    if PANIC_PLACE.is_match(raw_report) {
        return panic_place(raw_report).map(String::from);
    }
    Some(ADDRESS.find_iter(raw_report).take(FRAMES).map(|address| address.as_str()).collect())
}

/// Returns the name of the bug in a symbolised `report`. A hang, or a lack of memory, has none.
pub fn name(report: &str) -> Option<String> {
    const NOT_COUNTED: [&str; 4] =
        ["libFuzzer: timeout", "out-of-memory", "allocation-size-too-big", "memory allocation of"];
    if NOT_COUNTED.iter().any(|words| report.contains(words)) {
        return None;
    }
    if report.contains("stack-overflow") {
        return Some("stack overflow".into());
    }
    if let Some(place) = panic_place(report) {
        return Some(place.into());
    }
    FRAME.captures_iter(report).find_map(|frame| {
        let [function, file] = frame.extract().1;
        let file_name = file.rsplit('/').next()?.split(':').next()?;
        let function = function.split('<').next()?;
        is_library(file).then(|| format!("{function} ({file_name})"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OVERFLOW: &str = "==1==ERROR: AddressSanitizer: heap-buffer-overflow
    #0 0x55 in __asan_memcpy (/b/programs/old/libfuzzer/lib+0x10)
    #1 0x56 in copy_name /b/programs/old/libfuzzer/.build/lib/src/lib-sys/names.c:12:3
    #2 0x57 in parse /b/programs/old/libfuzzer/.build/lib/src/lib-sys/parse.c:40:1
";
    const PANIC: &str = "thread '<unnamed>' panicked at /c/registry/src/r/img-0.1.0/src/rows.rs:7:9:
   0: panic_bounds_check
             at /rustc/abc/library/core/src/panicking.rs:271:5
   1: read_row<&[u8]>
             at /c/registry/src/r/img-0.1.0/src/rows.rs:7:9
";

    fn panic_in_std() -> String {
        PANIC.replacen("/c/registry/src/r/img-0.1.0", "library/alloc", 1)
    }

    #[test]
    fn a_bug_is_named_by_its_place_in_the_library() {
        for (report, expected) in [
            (OVERFLOW.to_owned(), Some("copy_name (names.c)")),
            (PANIC.to_owned(), Some("rows.rs:7")),
            (PANIC.replace("read_row", "caller"), Some("rows.rs:7")),
            (panic_in_std(), Some("read_row (rows.rs)")),
            (OVERFLOW.replace("heap-buffer", "stack"), Some("stack overflow")),
            (OVERFLOW.replace("heap-buffer-overflow", "out-of-memory"), None),
            (PANIC.replace("img-0.1.0", "libfuzzer-sys-0.4.13"), None),
            ("Executed input in 1 ms".to_owned(), None),
        ] {
            assert_eq!(name(&report).as_deref(), expected, "{report}");
        }
    }

    #[test]
    fn a_key_follows_the_place_and_not_the_process() {
        assert_eq!(key(OVERFLOW), key(&OVERFLOW.replace("==1==", "==2==").replace("0x55", "0x99")));
        assert_ne!(key(OVERFLOW), key(&OVERFLOW.replace("+0x10", "+0x20")));
        assert_ne!(key(PANIC), key(&PANIC.replace(":7:", ":8:")));
        assert_eq!(key(&panic_in_std()), None);
    }
}
