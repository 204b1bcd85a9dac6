//! The tracebacks of Atheris, and those of Python's `faulthandler`.

use super::{Call, Traceback, Uncaught};
use crate::facts::Language;

const EXCEPTION_HEADER: &str = "=== Uncaught Python exception: ===";
const TRACEBACK_HEADER: &str = "\nTraceback (most recent call last):\n";
pub(super) const STACK_HEADER: &str = "Stack (most recent call first):\n";

/// Reads a line such as `  File "a.py", line 3, in parse`. `faulthandler` leaves out the last comma.
fn call(line: &str) -> Option<Call<'_>> {
    let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (line, function) = rest.split_once(" in ")?;
    let is_installed = ["/lib/python3.", "/lib64/python3."].iter().any(|folder| file.contains(folder));
    let is_standard = is_installed && !file.contains("-packages/") || file.starts_with("<frozen ");
    let call =
        Call { function, file, line: line.trim_end_matches(',').parse().ok()?, code: None, is_standard };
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

pub(super) fn uncaught(output: &str) -> Option<Uncaught<'_>> {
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
    let traceback = Traceback { language: Language::Python, calls };
    Some(Uncaught {
        kind: "exception",
        message: message.trim_end_matches(": <EMPTY MESSAGE>"),
        class,
        start,
        traceback,
    })
}

pub(super) fn requested(text: &str) -> Option<Traceback<'_>> {
    let lines = text.split_once(STACK_HEADER)?.1.lines().take_while(is_indented);
    Some(Traceback { language: Language::Python, calls: lines.filter_map(call).collect() })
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
            assert_eq!(uncaught(other), None);
        }
    }

    #[test]
    fn a_requested_stack_begins_with_its_innermost_frame() {
        let text =
            format!("{STACK_HEADER}  File \"/b.py\", line 3 in spin\n  File \"/a.py\", line 8 in run\nafter");
        let traceback = requested(&text).unwrap();
        assert_eq!((&*traceback.summary(), traceback.calls[0].file), ("spin:3 run:8", "/b.py"));
    }
}
