//! Turns the tracebacks of Go and Python into locations, like those of a native stack.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use kraken_targets::facts::Language;
use kraken_targets::traceback::{Call, Traceback};
use kraken_workdir::Frame;
use kraken_workdir::source_paths::normalised;
use regex::{Captures, Regex};

use super::Symbols;
use super::module::CodeLocation;

/// No more than this is read of a source file.
const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// The calls that are the target's own. If the harness itself has called the standard library, then that is the code under
/// test, so the innermost call stays too.
fn own_calls<'a>(calls: &'a [Call<'a>]) -> Vec<&'a Call<'a>> {
    let mut own = Vec::from_iter(calls.iter().filter(|call| !call.is_standard));
    let is_harness = |call: &&Call| {
        own.len() == 1 || [".Fuzz", ".LLVMFuzzer"].iter().any(|name| call.function.contains(name))
    };
    if own.first().is_none_or(is_harness) {
        own.splice(..0, calls.first().filter(|call| call.is_standard));
    }
    own
}

/// Undoes the escapes with which `faulthandler` keeps a name to ASCII.
fn unescaped(name: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))").expect("the pattern is valid")
    });
    let character = |escape: &Captures| {
        let (_, [digits]) = escape.extract();
        String::from_iter(u32::from_str_radix(digits, 16).ok().and_then(char::from_u32))
    };
    ESCAPE.replace_all(name, character).into()
}

/// Identifies `line` of a Python `source` even after it has moved: by its text, and by how often that has occurred since the
/// last `class` or `def`.
fn python_site(source: &str, line: u32) -> Option<String> {
    let lines = Vec::from_iter(source.lines().take(line as usize).map(str::trim));
    let (text, above) = lines.split_last().filter(|_| lines.len() == line as usize)?;
    let opens = |line: &&str, words: &[&str]| words.iter().any(|word| line.starts_with(word));
    let function = above.iter().rev().take_while(|line| !opens(line, &["def ", "async def "]));
    // A frame has only a method's own name, which several classes in the file may have.
    let class = above.iter().rfind(|line| opens(line, &["class "])).unwrap_or(&"");
    Some(format!("{class} {} {text}", function.filter(|other| *other == text).count()))
}

fn read_source(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    path.is_file().then(|| File::open(path))?.ok()?.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

impl Symbols {
    /// The target's own locations in `traceback`. Only the first `measured` get sites that outlast a move of their lines.
    pub(super) fn locations_in(&mut self, traceback: &Traceback, measured: usize) -> Vec<CodeLocation> {
        let location = |(index, call): (usize, &Call)| {
            let frame = Frame {
                function: unescaped(call.function),
                file: normalised(&unescaped(call.file)),
                line: call.line,
            };
            let site = match traceback.language {
                _ if index >= measured => None,
                Language::Python => {
                    read_source(frame.file.as_ref()).and_then(|source| python_site(&source, call.line))
                }
                _ => call.code.and_then(|(symbol, offset)| self.site_in_target(symbol, offset, call.line)),
            };
            let site = site.unwrap_or_else(|| format!("line {}", call.line));
            CodeLocation {
                frame,
                site,
                size: usize::MAX,
                is_standard: call.is_standard,
                ..CodeLocation::default()
            }
        };
        own_calls(&traceback.calls).into_iter().enumerate().map(location).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_library_counts_only_if_the_harness_has_called_it() {
        for (stack, expected) in [
            ("*decode *loads parse run", "parse run"),
            ("*decode *loads run", "*decode run"),
            (
                "*strings.Repeat p.parse p.FuzzParse main.LLVMFuzzerTestOneInput",
                "p.parse p.FuzzParse main.LLVMFuzzerTestOneInput",
            ),
            (
                "*gif.read *gif.Decode p.FuzzGif main.LLVMFuzzerTestOneInput",
                "*gif.read p.FuzzGif main.LLVMFuzzerTestOneInput",
            ),
            ("callback *sort run", "callback run"),
            ("*http.serve *http.loop", "*http.serve"),
            ("run", "run"),
        ] {
            let call = |function| Call {
                function,
                file: "",
                line: 1,
                code: None,
                is_standard: str::starts_with(function, '*'),
            };
            let calls = Vec::from_iter(stack.split(' ').map(call));
            assert_eq!(
                Vec::from_iter(own_calls(&calls).iter().map(|call| call.function)).join(" "),
                expected
            );
        }
    }

    #[test]
    fn a_line_of_python_keeps_its_site_when_it_moves_and_shares_it_with_no_other() {
        let method = "  def f(self):\n    if a:\n      raise Bad\n    raise Bad\n";
        let source = format!("class A:\n{method}class B:\n{method}");
        let sites = [4, 5, 9, 10].map(|line| python_site(&source, line).unwrap());
        assert_eq!(std::collections::HashSet::<&String>::from_iter(&sites).len(), 4);
        let moved = format!("\u{feff}import os\n{}", source.replace("if a:", "b = 1\n    if a:"))
            .replace('\n', "\r\n");
        assert_eq!(python_site(&moved, 7).unwrap(), sites[1]);
        assert_eq!([0, 11].map(|line| python_site(&source, line)), [None, None]);
    }

    #[test]
    fn a_name_gets_its_letters_back() {
        assert_eq!(unescaped(r"/t\xebst\u4e00\x.py"), r"/tëst一\x.py");
    }
}
