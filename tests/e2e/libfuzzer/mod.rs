//! A target under libFuzzer's flags. Clang's libFuzzer is the oracle wherever the two are to agree.

mod failures;
mod fuzzing;
mod parallel;
mod tools;

use std::collections::BTreeSet;

use crate::support::Sandbox;

/// The lines that tools read.
const PARSED: [&str; 17] = [
    "INFO: Seed: ",
    "inline 8-bit counters)",
    "INFO: seed corpus: ",
    "INFO: A corpus is not provided",
    "\tINITED cov: ",
    "\tDONE   cov: ",
    "Dictionary: ",
    "stat::number_of_executed_units: ",
    "stat::peak_rss_mb: ",
    "Test unit written to ",
    "ERROR: libFuzzer: deadly signal",
    "ERROR: libFuzzer: timeout after ",
    "ERROR: libFuzzer: fuzz target exited",
    "ERROR: libFuzzer: fuzz target overwrites its const input",
    "libFuzzer: out-of-memory (",
    "Sanitizer: ",
    "WARNING: unrecognized flag",
];

/// One harness built with each engine, as `./target` in a folder of its own.
struct Twins {
    oracle: Sandbox,
    ours: Sandbox,
}

/// What a run did that both engines must do alike.
#[derive(Debug, PartialEq)]
struct Behaviour {
    status: Option<i32>,
    artifacts: Vec<String>,
    lines: BTreeSet<&'static str>,
}

impl Twins {
    fn of(source: &str, flags: &str) -> Self {
        let oracle = Sandbox::without_spaces();
        oracle.compile("clang", source, &format!("-fsanitize=fuzzer {flags} -o target"));
        Self { oracle, ours: Sandbox::with(source, flags) }
    }

    fn write(&self, name: &str, content: &str) {
        [&self.oracle, &self.ours].iter().for_each(|sandbox| sandbox.write(name, content));
    }

    /// Runs both with standard input closed and an empty folder `out`, and checks that they agree and end with
    /// `status`. Returns libFuzzer's output and ours.
    #[track_caller]
    fn agree(&self, status: i32, arguments: &str) -> [String; 2] {
        let [(theirs, their_text), (ours, our_text)] = [&self.oracle, &self.ours].map(|sandbox| {
            _ = std::fs::remove_dir_all(sandbox.path("out"));
            std::fs::create_dir(sandbox.path("out")).unwrap();
            let output =
                sandbox.command("sh", "-c").arg(format!("exec ./target {arguments} <&-")).output().unwrap();
            let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let lines = PARSED.into_iter().filter(|line| text.contains(line)).collect();
            (Behaviour { status: output.status.code(), artifacts: sandbox.list("out"), lines }, text)
        });
        assert_eq!(
            theirs, ours,
            "{arguments}\nlibFuzzer printed:\n{their_text}\nKraken printed:\n{our_text}"
        );
        assert_eq!(ours.status, Some(status), "{arguments}\n{our_text}");
        [their_text, our_text]
    }
}

/// What follows `start` in `text`, up to `end`.
#[track_caller]
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("{start:?} is not in:\n{text}"));
    rest.split_once(end).unwrap().0
}
