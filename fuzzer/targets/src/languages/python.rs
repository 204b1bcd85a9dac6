//! Python, by way of Atheris. `kraken build` makes a program that runs a script in Python's shared library.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use kraken_os::files::read_within;
use regex_lite::{Captures, Regex};

use super::{Owner, Profile, c};
use crate::FailureKind;
use crate::crash_report::Ending;
use crate::target_file::has_section;
use crate::traceback::{Call, Traceback, Uncaught};

/// The section of such a program that names the interpreter and the script.
pub const SECTION: &str = ".kraken_python";

pub(super) const PROFILE: Profile = Profile {
    name: "Python",
    extension: Some(".py"),
    plain_commands: |run| {
        format!("pip install atheris\npython3 {} {}", run.sources.first().unwrap_or(&run.name), run.arguments)
    },
    recognises: |path| has_section(path, SECTION),
    script_section: Some(SECTION),
    how_to_instrument: "import the code under test within `with atheris.instrument_imports():`",
    has_plugin: false,
    // Atheris instruments a script's imports at each start.
    start_time: Some(Duration::from_mins(5)),
    // Such files would be refused, or would fill the scratch area anew at each start.
    confined_variables: &[("PYTHONDONTWRITEBYTECODE", "1")],
    report_mark: Some(EXCEPTION_HEADER),
    uncaught: |ending, output| if ending == Ending::Exited { uncaught(output) } else { None },
    requested_stack: requested,
    is_sampled_line: |line| line == STACK_HEADER || line.starts_with("  File \"") || line == "  ...\n",
    // Only an instrumented extension can be told from the interpreter, whose frames say nothing.
    owner: |_, _, is_instrumented| if is_instrumented { Owner::AsInC } else { Owner::Runtime },
    is_hidden: |frame| frame.module_name().starts_with("libpython") || frame.module.contains("/atheris/"),
    unescape,
    site_in_source: |path, line| {
        let source = path.is_file().then(|| read_within(MAX_SOURCE_MB, path))?.ok()?;
        site(&String::from_utf8_lossy(&source), line)
    },
    ..c::PROFILE
};

/// The largest source file that is read, in MiB.
const MAX_SOURCE_MB: u64 = 16;
const EXCEPTION_HEADER: &str = "=== Uncaught Python exception: ===";
const TRACEBACK_HEADER: &str = "\nTraceback (most recent call last):\n";
const STACK_HEADER: &str = "Stack (most recent call first):\n";

/// Whether `path` has the name of a script.
pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py"))
}

/// Undoes the escapes with which `faulthandler` keeps a name to ASCII.
fn unescape(name: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))").expect("the pattern is valid")
    });
    let character = |escape: &Captures| {
        let (_, [digits]) = escape.extract();
        String::from_iter(u32::from_str_radix(digits, 16).ok().and_then(char::from_u32))
    };
    ESCAPE.replace_all(name, character).into()
}

/// Identifies `line` of a `source` even after it has moved: by its text, and by how often that has occurred since the
/// last `class` or `def`.
fn site(source: &str, line: u32) -> Option<String> {
    let lines = Vec::from_iter(source.lines().take(line as usize).map(str::trim));
    let (text, above) = lines.split_last().filter(|_| lines.len() == line as usize)?;
    let opens = |line: &&str, words: &[&str]| words.iter().any(|word| line.starts_with(word));
    let function = above.iter().rev().take_while(|line| !opens(line, &["def ", "async def "]));
    // A frame has only a method's own name, which several classes in the file may have.
    let class = above.iter().rfind(|line| opens(line, &["class "])).unwrap_or(&"");
    Some(format!("{class} {} {text}", function.filter(|other| *other == text).count()))
}

/// Reads a line such as `  File "a.py", line 3, in parse`. `faulthandler` leaves out the last comma.
fn call(line: &str) -> Option<Call<'_>> {
    let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (line, function) = rest.split_once(" in ")?;
    let is_installed = ["/lib/python3.", "/lib64/python3."].iter().any(|folder| file.contains(folder));
    let is_standard = is_installed && !file.contains("-packages/") || file.starts_with("<frozen ");
    let call = Call {
        function,
        file,
        line: line.trim_end_matches(',').parse().ok()?,
        code: None,
        is_standard,
        is_harness: false,
    };
    // The second is the code by which `kraken build` starts a script.
    let is_runtimes = file.contains("-packages/atheris/")
        || file == "<string>" && ["_start", "_run_input", "<module>"].contains(&function);
    (!is_runtimes).then_some(call)
}

fn is_indented(line: &&str) -> bool {
    line.starts_with("  ")
}

/// The text from the first frame of an `exception` on. Its message comes before and after the frames, and may itself hold a
/// traceback, such as that of another process.
fn from_first_frame(exception: &str) -> Option<&str> {
    let mut splits = exception
        .match_indices(TRACEBACK_HEADER)
        .map(|(at, header)| (exception[..at].trim_start(), &exception[at + header.len()..]));
    let is_repeated = |(message, rest): &(&str, &str)| {
        let frames_len: usize = rest.split_inclusive('\n').take_while(is_indented).map(str::len).sum();
        rest[frames_len..].starts_with(message)
    };
    // Another thread may have printed in between.
    let first = splits.clone().next();
    splits.find(is_repeated).or(first).map(|(_, rest)| rest)
}

fn uncaught(output: &str) -> Option<Uncaught<'_>> {
    let header = output.rfind(EXCEPTION_HEADER);
    let (start, frames) = match header {
        Some(start) => (start, from_first_frame(&output[start + EXCEPTION_HEADER.len()..])?),
        // A deep stack is longer than the part of the output that is kept, which then begins within a line.
        None => (0, output.split_once('\n')?.1),
    };
    let mut calls = Vec::from_iter(frames.lines().take_while(is_indented).filter_map(call));
    calls.reverse();
    let message = frames.lines().find(|line| !is_indented(line))?;
    let class = message.split_once(": ").filter(|_| header.is_some() || !calls.is_empty())?.0;
    let traceback = Traceback { language: &PROFILE, has_native_frames: false, calls };
    Some(Uncaught {
        kind: FailureKind::Exception,
        message: message.trim_end_matches(": <EMPTY MESSAGE>"),
        class,
        is_overflow: class == "RecursionError",
        start,
        traceback,
    })
}

fn requested(text: &str) -> Option<Traceback<'_>> {
    let lines = text.split_once(STACK_HEADER)?.1.lines().take_while(is_indented);
    Some(Traceback { language: &PROFILE, has_native_frames: false, calls: lines.filter_map(call).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAMES: &str = r#"  File "/p/fuzz.py", line 9, in run
    parse(data)
  File "/v/lib/python3.11/site-packages/atheris/function_hooks.py", line 1, in hook
  File "/v/lib/python3.11/site-packages/lib/a.py", line 5, in parse
    json.loads(text)
    ^^^^^^^^^^^^^^^^
  File "/usr/lib/python3.11/json/decoder.py", line 2, in decode
"#;

    #[test]
    fn an_exception_has_its_type_its_message_and_its_frames() {
        let whole =
            |what: &str| format!("noise\n {EXCEPTION_HEADER}\n{what}{TRACEBACK_HEADER}{FRAMES}{what}\n\n");
        for (output, expected) in [
            (whole("ValueError: bad: value"), "ValueError | ValueError: bad: value"),
            (whole("Error: first\n  File \"/b.py\", line 1, in other"), "Error | Error: first"),
            (
                whole(&format!(
                    "Error: remote{TRACEBACK_HEADER}  File \"/b.py\", line 1, in other\nKeyError: 1"
                )),
                "Error | Error: remote",
            ),
            (whole("AssertionError: <EMPTY MESSAGE>"), "AssertionError | AssertionError"),
            (
                format!("ne 1, in cut\n{FRAMES}RecursionError: deep\n"),
                "RecursionError | RecursionError: deep",
            ),
        ] {
            let Uncaught { class, message, traceback, .. } = uncaught(&output).unwrap();
            assert_eq!(format!("{class} | {message}"), expected);
            assert_eq!(traceback.summary(), "decode:2* parse:5 run:9");
        }
        for other in ["a\nerror: no frames\n", &format!("a\nlogged{TRACEBACK_HEADER}{FRAMES}Error: caught\n")]
        {
            assert!(uncaught(other).is_none());
        }
    }

    #[test]
    fn a_requested_stack_begins_with_its_innermost_frame() {
        let text =
            format!("{STACK_HEADER}  File \"/b.py\", line 3 in spin\n  File \"/a.py\", line 8 in run\nafter");
        let traceback = requested(&text).unwrap();
        assert_eq!((&*traceback.summary(), traceback.calls[0].file), ("spin:3 run:8", "/b.py"));
    }

    #[test]
    fn a_line_keeps_its_site_when_it_moves_and_shares_it_with_no_other() {
        let method = "  def f(self):\n    if a:\n      raise Bad\n    raise Bad\n";
        let source = format!("class A:\n{method}class B:\n{method}");
        let sites = [4, 5, 9, 10].map(|line| site(&source, line).unwrap());
        assert_eq!(std::collections::HashSet::<&String>::from_iter(&sites).len(), 4);
        let moved = format!("\u{feff}import os\n{}", source.replace("if a:", "b = 1\n    if a:"))
            .replace('\n', "\r\n");
        assert_eq!(site(&moved, 7).unwrap(), sites[1]);
        assert_eq!([0, 11].map(|line| site(&source, line)), [None, None]);
    }

    #[test]
    fn a_name_gets_its_letters_back() {
        assert_eq!(unescape(r"/t\xebst\u4e00\x.py"), r"/tëst一\x.py");
    }
}
