//! Go, as an archive that is built for libFuzzer.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{Owner, Profile, c, go_test};
use crate::FailureKind;
use crate::crash_report::Ending;
use crate::target_file::{has_section, sections};
use crate::traceback::{Call, Traceback, Uncaught};

pub(super) const PROFILE: Profile = Profile {
    name: "Go",
    extension: Some(".go"),
    plain_commands: |run| {
        let build = "go build -buildmode=c-archive -tags=libfuzzer -gcflags=all=-d=libfuzzer -o harness.a .";
        format!(
            "# Run this in the harness's package.\n{build}\nclang++ -fsanitize=fuzzer harness.a -o repro\n./repro {}",
            run.arguments
        )
    },
    recognises: |path| has_section(path, ".go.buildinfo"),
    how_to_instrument: "give `go build` the flags -tags=libfuzzer -gcflags=all=-d=libfuzzer",
    has_plugin: false,
    report_mark: Some(" [running"),
    has_source_checksums: false,
    uncaught: |ending, output| match ending {
        Ending::Aborted | Ending::DeadlySignal => uncaught(output),
        // Go takes seconds to count the frames of a full stack.
        Ending::OverLimit => uncaught(output).filter(|uncaught| uncaught.is_overflow),
        Ending::Exited | Ending::Other => None,
    },
    complete_seeds: |_, seeds| {
        let count = seeds.iter().filter(|seed| go_test::has_header(seed)).count();
        if count > 0 {
            log::warn!(
                "{count} seeds have the format of go test, and this harness gets their text. Only a target of `kraken go` reads their values"
            );
        }
        Ok(())
    },
    find_source,
    requested_stack: requested,
    owner,
    ..c::PROFILE
};

/// The section in which a target that Kraken has built records its [`Origin`], as JSON.
pub const SECTION: &str = ".kraken_go";
/// The package that Kraken adds to a fuzz test.
pub const HARNESS_PACKAGE: &str = "krakenharness";

/// The kinds of Go function that can be fuzzed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// `func FuzzXxx(f *testing.F)` in a test file.
    Test,
    /// The same in another file, where OSS-Fuzz's scripts often put it.
    MovedTest,
    /// `func Fuzz(data []byte) int`, as for go-fuzz.
    Bytes,
    /// `LLVMFuzzerTestOneInput` in a package `main`.
    Export,
}

/// The function that a target was made from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The folder of its package.
    pub folder: String,
    /// Its name.
    pub function: String,
    /// See [`Form`].
    pub form: Form,
    /// The build tags that the user has chosen, separated by commas.
    pub tags: String,
}

impl Origin {
    /// The one that the program at `path` records.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        serde_json::from_slice(sections(path, SECTION).ok()?.split(|&byte| byte == 0).next()?).ok()
    }

    /// Whether it is a fuzz test, which has typed arguments.
    pub fn is_test(&self) -> bool {
        matches!(self.form, Form::Test | Form::MovedTest)
    }
}

/// The path that the text of a `go.mod` gives its module.
fn module_path(text: &str) -> Option<&str> {
    let mut lines = text.lines().map(|line| line.split_whitespace());
    Some(
        lines
            .find_map(|mut words| words.next().filter(|word| *word == "module").and(words.next()))?
            .trim_matches('"'),
    )
}

/// Under `-trimpath`, a file's path begins with that of its module. The module may lie around the current folder, or below it.
fn find_source(file: &str) -> Option<PathBuf> {
    const MAX_DEPTH: usize = 5;
    static MODULES: LazyLock<Vec<(String, PathBuf)>> = LazyLock::new(|| {
        let here = std::env::current_dir().unwrap_or_default();
        let below = WalkDir::new(&here).max_depth(MAX_DEPTH).into_iter();
        let below =
            below.filter_entry(|entry| entry.file_type().is_dir() && entry.file_name() != ".git").flatten();
        let module = |folder: PathBuf| {
            Some((module_path(&std::fs::read_to_string(folder.join("go.mod")).ok()?)?.into(), folder))
        };
        below
            .map(|entry| entry.into_path())
            .chain(here.ancestors().map(PathBuf::from))
            .filter_map(module)
            .collect()
    });
    let file = Some(Path::new(file)).filter(|path| path.is_relative() && file.ends_with(".go"))?;
    let mut places =
        MODULES.iter().filter_map(|(module, folder)| Some(folder.join(file.strip_prefix(module).ok()?)));
    places.find(|path| path.is_file())
}

const GOROUTINE: &str = "\n\ngoroutine ";
/// What `shim/go.c` prints before it has Go list the goroutines of a hang.
const REQUEST: &str = "only makes Go list its goroutines\n";
/// The first two are Go's. The harness of a fuzz test prints the others.
const OPENINGS: [&str; 4] = ["panic: ", "fatal error: ", "test failed: ", "os.Exit: "];
/// The first parts of the standard library's import paths. A module may have a path without a dot too.
const STANDARD: &str = "archive bufio bytes cmp compress container context crypto database debug embed encoding errors \
    expvar flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect regexp runtime \
    slices sort strconv strings sync syscall testing text time unicode unique vendor weak";

/// The first part of the import path of the package of `function`.
fn root_of(function: &str) -> &str {
    let path = function.split(['(', '[']).next().unwrap_or_default();
    path.split_once('/').or_else(|| path.split_once('.')).map_or(path, |(root, _)| root)
}

/// Whether `function` is a part of Go's runtime, of cgo or of Kraken.
fn is_runtime(function: &str) -> bool {
    function == "panic"
        || function.starts_with("_cgo")
        || function == "kraken_go_serve"
        || function.rsplit('/').next().is_some_and(|name| name.split('.').next() == Some(HARNESS_PACKAGE))
        || ["runtime", "internal"].contains(&root_of(function))
}

/// Whether `function` is in Go's standard library.
fn is_standard(function: &str) -> bool {
    STANDARD.split(' ').any(|root| root == root_of(function))
}

fn owner(function: &str, file: &str, is_instrumented: bool) -> Owner {
    let is_glue = ["", "<autogenerated>"].contains(&file) || file.contains("_cgo_") || file.contains("cgo-");
    match file.ends_with(".go") {
        true if is_runtime(function) || is_standard(function) => Owner::Runtime,
        true => Owner::Target,
        false if !is_instrumented && (is_glue || file.to_lowercase().ends_with(".s")) => Owner::Runtime,
        false => Owner::AsInC,
    }
}

/// Reads the two lines of a frame, such as `main.parse({0x1, 0x2})` and `\t/src/main.go:33 +0xdef`.
fn call<'a>(name: &'a str, place: &'a str) -> Option<Call<'a>> {
    let function = name.strip_suffix(')')?.rsplit_once('(')?.0;
    let place = place.strip_prefix('\t')?.split(" fp=0x").next()?;
    let (place, offset) = place.rsplit_once(" +0x").unwrap_or((place, ""));
    let (file, line) = place.rsplit_once(':')?;
    Some(Call {
        function,
        file,
        line: line.parse().ok()?,
        code: u64::from_str_radix(offset, 16).ok().map(|offset| (function, offset)),
        is_standard: is_standard(function),
        is_harness: function.contains(".Fuzz") || function.contains(".LLVMFuzzer"),
    })
}

/// Reads the stack of the goroutine with which `text` begins.
fn goroutine(text: &str) -> Traceback<'_> {
    let lines = Vec::from_iter(text.lines().take_while(|line| !line.is_empty()));
    let mut calls = Vec::from_iter(lines.windows(2).filter_map(|pair| call(pair[0], pair[1])));
    // An inlined function is in the machine code of its caller.
    for index in (1..calls.len()).rev() {
        calls[index - 1].code = calls[index - 1].code.or(calls[index].code);
    }
    // A deferred function may panic again, as the harnesses of go-118-fuzz-build do. The first panic is the bug.
    let deferred = calls.iter().rposition(|call| call.function == "panic");
    calls.drain(..deferred.unwrap_or(0));
    calls.retain(|call| !is_runtime(call.function) && call.file != "<autogenerated>");
    Traceback { language: &PROFILE, has_native_frames: true, calls }
}

fn uncaught(output: &str) -> Option<Uncaught<'_>> {
    // A line that begins with a tab goes on with an earlier panic's message.
    let opening_in = |line: &str| {
        OPENINGS.iter().filter_map(|opening| line.find(opening)).min().filter(|_| !line.starts_with('\t'))
    };
    let before = &output[..output.rfind(GOROUTINE)?];
    let line = before.lines().rev().find_map(|line| Some(&line[opening_in(line)?..]))?;
    let start = line.as_ptr().addr() - output.as_ptr().addr();
    let (opening, message) = line.split_once(": ")?;
    let kind = match (opening, message) {
        ("panic", _) => FailureKind::Panic,
        ("test failed", _) => FailureKind::TestFailure,
        ("os.Exit", _) => FailureKind::Exit,
        (_, "stack overflow") => FailureKind::StackOverflow,
        _ if message.contains("out of memory") => FailureKind::OutOfMemory,
        _ => FailureKind::FatalError,
    };
    let mut message = message.split(" [recovered").next()?;
    let mut traceback = goroutine(output[start..].split_once(GOROUTINE)?.1);
    let logging = traceback.calls.iter().take_while(|call| root_of(call.function) == "log").count();
    if kind == FailureKind::Exit && logging > 0 {
        traceback.calls.drain(..logging);
        message = output[..start].lines().next_back().map_or(message, without_time);
    }
    Some(Uncaught {
        is_overflow: kind == FailureKind::StackOverflow,
        kind,
        message,
        class: "",
        start,
        traceback,
    })
}

/// A `line` of the package `log`, without the date and the time with which that begins by default.
fn without_time(line: &str) -> &str {
    let mut words = line.splitn(3, ' ');
    let is_number = |word: Option<&str>, mark| {
        word.is_some_and(|word| word.split(mark).filter(|part| part.parse::<f64>().is_ok()).count() == 3)
    };
    (is_number(words.next(), '/') && is_number(words.next(), ':'))
        .then(|| words.next())
        .flatten()
        .unwrap_or(line)
}

/// The stack of the goroutine that runs the harness.
fn requested(text: &str) -> Option<Traceback<'_>> {
    let mut goroutines = text.split_once(REQUEST)?.1.split(GOROUTINE);
    // A test that has called `t.Run` only waits for its subtest.
    let runs_test =
        |stack: &&str| stack.contains("\ntesting.tRunner(") && !stack.contains("\ntesting.(*T).Run(");
    goroutines
        .clone()
        .find(runs_test)
        .or_else(|| goroutines.find(|stack| stack.contains("runtime.cgocallback")))
        .map(goroutine)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A goroutine whose frames are the words `FUNCTION:LINE`. That of an inlined function ends in `+`.
    fn stack(frames: &str) -> String {
        let frame = |word: &str| {
            let (function, line) = word.split_once(':').unwrap();
            match line.strip_suffix('+') {
                Some(line) => format!("{function}(...)\n\t/a b/main.go:{line}\n"),
                None => {
                    format!("{function}({{0x1, 0x2?}})\n\t/a b/main.go:{line} +0x1f fp=0x1 sp=0x2 pc=0x3\n")
                }
            }
        };
        format!(
            "\ngoroutine 17 [running, locked to thread]:\n{}",
            String::from_iter(frames.split(' ').map(frame))
        )
    }

    #[test]
    fn a_panic_has_its_kind_its_message_and_the_frames_of_its_first_cause() {
        for (opening, frames, expected) in [
            (
                "panic: no\n\tsecond line",
                "main.(*T).get:3+ main.parse:9",
                "panic | no | main.(*T).get:3 main.parse:9",
            ),
            ("unfinished linepanic: a panic: b", "main.f[...]:3", "panic | a panic: b | main.f[...]:3"),
            (
                "panic: old\npanic: new",
                "strings.Repeat:5 my/strings.f:3",
                "panic | new | strings.Repeat:5* my/strings.f:3",
            ),
            (
                "panic: a [recovered]\n\tpanic: b",
                "main.catch:1 panic:2 runtime.goPanicIndex:3 p.f:4",
                "panic | a | p.f:4",
            ),
            (
                "fatal error: concurrent map writes",
                "internal/runtime/maps.fatal:1 go.dev/x.f:2",
                "fatal-error | concurrent map writes | go.dev/x.f:2",
            ),
            (
                "fatal error: stack overflow\n\nruntime stack:\nx.throw()\n\ta.go:1",
                "p.f:2 _cgoexp_1_F:3",
                "stack-overflow | stack overflow | p.f:2",
            ),
            (
                "test failed: got panic: 1",
                "p.FuzzA.func1:7 testing.tRunner:1",
                "test-failure | got panic: 1 | p.FuzzA.func1:7 testing.tRunner:1*",
            ),
            (
                "2027/01/02 03:04:05 no such key\nos.Exit: exit status 1",
                "a.b/p/krakenharness.exit:1 log.Fatalf:2 p.f:3",
                "exit | no such key | p.f:3",
            ),
            ("noise\nos.Exit: exit status 3", "p.f:3", "exit | exit status 3 | p.f:3"),
            (
                "fatal error: runtime: out of memory",
                "runtime.makeslice:1 p.f:2",
                "out-of-memory | runtime: out of memory | p.f:2",
            ),
        ] {
            let output = format!(
                "noise\n{opening}\n{}created by p.g in goroutine 1\n\ta.go:7 +0x1\n{}",
                stack(frames),
                stack("p.other:1")
            );
            let Uncaught { kind, message, traceback, .. } = uncaught(&output).unwrap();
            assert_eq!(format!("{kind} | {message} | {}", traceback.summary()), expected);
        }
        assert!(uncaught("panic: only a word of the target's\n").is_none());
    }

    #[test]
    fn a_module_has_its_path_however_its_file_is_saved() {
        for text in ["module a.b/c\n", "// The module x.\r\nmodule\t\"a.b/c\" // why\r\ngo 1.19"] {
            assert_eq!(module_path(text), Some("a.b/c"));
        }
    }

    #[test]
    fn an_inlined_call_lies_in_the_code_of_its_caller() {
        let text = stack("p.inner:1+ p.outer:2 p.last:3+");
        let codes = Vec::from_iter(goroutine(text.trim()).calls.iter().map(|call| call.code));
        assert_eq!(codes, [Some(("p.outer", 0x1f)), Some(("p.outer", 0x1f)), None]);
    }

    #[test]
    fn a_hang_has_the_stack_of_the_harness() {
        let goroutines =
            [stack("p.helper:1"), stack("sync.(*Mutex).Lock:1 p.f:2 runtime.cgocallback:3")].concat();
        assert_eq!(
            requested(&format!("{REQUEST}{goroutines}")).unwrap().summary(),
            "sync.(*Mutex).Lock:1* p.f:2"
        );
        assert!(requested(&goroutines).is_none());
    }

    #[test]
    fn the_runtime_and_its_library_are_not_the_targets_own() {
        for (function, file, is_instrumented, expected) in [
            ("example.com/gcc.free", "/src/gcc/a.go", false, Owner::Target),
            ("parse", "", true, Owner::AsInC),
            ("runtime.mallocgc", "/go/src/runtime/malloc.go", false, Owner::Runtime),
            ("encoding/json.Valid", "encoding/json/scanner.go", false, Owner::Runtime),
            ("ret_sled", "runtime/libfuzzer_amd64.s", false, Owner::Runtime),
            ("LLVMFuzzerTestOneInput", "/tmp/go-build/_cgo_export.c", false, Owner::Runtime),
        ] {
            assert_eq!(owner(function, file, is_instrumented), expected, "{function}");
        }
    }
}
