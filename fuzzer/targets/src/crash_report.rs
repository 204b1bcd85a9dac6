//! Reads what a dying process printed.

use libafl_kraken::launcher::failure::Cause;
use nix::sys::signal::Signal;

use crate::FailureKind;
use crate::languages::Language;
use crate::traceback::Uncaught;

/// The function that calls the harness is shorter than this.
pub const CALLER_LEN: u64 = 64;
const SYSTEM_LIBRARIES: [&str; 9] = [
    "libc.",
    "libc-",
    "libc++",
    "libstdc++",
    "libgcc_s",
    "libpthread",
    "libclang_rt",
    "linux-vdso",
    "ld-linux",
];
/// What `crashes.c` prints before each stack of a process that goes on.
const SAMPLE: &str = "\nKraken: sample\n";
/// What it prints after that if the stack is not that of the harness's thread.
const OTHER_THREAD: &str = "Kraken: another thread\n";
/// What `exceptions.c` prints before the stack at which an uncaught exception was thrown, and before that of each cause.
const THROWN: &str = "\nKraken: thrown at\n";
/// What `crashes.c` prints if a call has led to where there is no code.
pub const WILD_CALL: &str = "Kraken: a call through a wild pointer\n";
/// How the C library says that it has found its heap or the stack written over.
const CORRUPTION_MESSAGES: [&str; 10] = [
    "free(): ",
    "malloc(): ",
    "realloc(): ",
    "munmap_chunk(): ",
    "malloc_consolidate(): ",
    "double free or corruption",
    "corrupted size",
    "corrupted double-linked list",
    "stack smashing detected",
    "buffer overflow detected",
];
/// So many of the last lines before a report may be the target's own words about the failure.
const LAST_WORDS: usize = 4;

/// A frame as a sanitizer prints it when it does not symbolise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address<'a> {
    /// The path of a program or library.
    pub module: &'a str,
    /// The place in it.
    pub offset: u64,
}

impl<'a> Address<'a> {
    /// That of a line such as `#1 0x55 (/a/b+0x12) (BuildId: 1f)`.
    pub fn in_line(line: &'a str) -> Option<Self> {
        let (module, rest) = line.rsplit_once("+0x")?;
        let offset = u64::from_str_radix(rest.split_once(')')?.0, 16).ok()?;
        // No code lies there, and the symboliser would overflow.
        (offset < 1 << 63).then_some(())?;
        Some(Self { module: module.split_once(" (")?.1.trim_end_matches(" (deleted)"), offset })
    }

    /// The last part of its module's path.
    pub fn module_name(&self) -> &'a str {
        self.module.rsplit('/').next().unwrap_or_default()
    }

    fn is_systems(&self) -> bool {
        SYSTEM_LIBRARIES.iter().any(|library| self.module_name().starts_with(library))
    }
}

/// What must stay the same while a failure is minimised, where there are no symbols to go by: the kind, and the
/// innermost frames.
pub fn fingerprint(cause: Cause, output: &str, harness_caller: u64) -> String {
    /// Enough to see past `memcpy` or an assertion helper. The runtime's own reports begin deeper.
    const FRAMES: usize = 3;
    const FRAMES_IN_RUNTIME: usize = 10;
    let (report, kind) = (last_report(output).unwrap_or_default(), kind(cause, output));
    if let Some(uncaught) = uncaught(cause, output) {
        let depth = if uncaught.is_overflow { 0 } else { FRAMES };
        let calls = uncaught.traceback.calls.iter().take(depth).map(|call| (call.function, call.line));
        return format!("{kind} {} {:?}", uncaught.class, Vec::from_iter(calls));
    }
    let depth = match kind {
        // The process was stopped wherever it happened to be.
        FailureKind::Timeout | FailureKind::OutOfMemory | FailureKind::StackOverflow => 0,
        _ if report.contains("SUMMARY: libFuzzer:") => FRAMES_IN_RUNTIME,
        _ => FRAMES,
    };
    let frames = first_stack(report, harness_caller).into_iter().take(depth);
    let frames: Vec<_> = frames.map(|frame| (frame.module_name(), frame.offset)).collect();
    format!("{kind} {:?} {frames:?}", panic_place(cause, output))
}

/// The last sanitizer report in `output`, from its first line on.
pub fn last_report(output: &str) -> Option<&str> {
    let opens = |line: &str| {
        [": runtime error: ", "ERROR: libFuzzer: ", "ERROR: Kraken: "].iter().any(|mark| line.contains(mark))
            || (line.contains("ERROR: ") || line.contains("WARNING: ")) && line.contains("Sanitizer:")
    };
    let line = output.lines().rfind(|line| opens(line))?;
    Some(&output[line.as_ptr().addr() - output.as_ptr().addr()..])
}

/// Whether `report` is of a fault in the arithmetic of the code that made it, and not in a pointer or an index that
/// the code was given.
pub fn is_arithmetic(kind: &FailureKind, report: &str) -> bool {
    let check = report.lines().next().and_then(|line| line.split_once(": runtime error: "));
    let is_about_memory = |text: &str| {
        ["null pointer", "out of bounds", "insufficient space"].iter().any(|part| text.contains(part))
    };
    *kind == FailureKind::Sigfpe || check.is_some_and(|(_, text)| !is_about_memory(text))
}

/// The parts of LeakSanitizer's `report` that each begin with the stack of one leak. A block that only a leaked block
/// points to is left out, unless all are so, as in a cycle.
pub fn leaks(report: &str) -> Vec<&str> {
    let mark = if report.contains("\nDirect leak of ") { "\nDirect leak of " } else { "\nIndirect leak of " };
    report.split(mark).skip(1).collect()
}

/// The file, line and column of the panic that ended the process, if that has a native stack.
pub fn panic_place(cause: Cause, output: &str) -> Option<&str> {
    Language::all().find_map(|language| (language.panic_place)(output)).filter(|_| has_aborted(cause, output))
}

/// The line with which a language's runtime has aborted the process, since the system refused it memory.
fn failed_allocation(cause: Cause, output: &str) -> Option<&str> {
    let is_one = |line: &&str| Language::all().any(|language| (language.is_failed_allocation)(line));
    before_report(output).lines().rfind(is_one).filter(|_| has_aborted(cause, output))
}

fn first_line_of_report(output: &str) -> &str {
    last_report(output).and_then(|report| report.lines().next()).unwrap_or_default()
}

/// Whether the process has ended by SIGABRT. A sanitizer reports that, and then exits.
fn has_aborted(cause: Cause, output: &str) -> bool {
    cause == Cause::Signal(Signal::SIGABRT as i32) || first_line_of_report(output).contains("Sanitizer: ABRT")
}

/// How a process has ended, as far as that tells whether a panic or an exception can have done it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It has passed its limit of time or of memory.
    OverLimit,
    /// The harness has called `exit`.
    Exited,
    /// By SIGABRT.
    Aborted,
    /// By a signal that the engine has reported.
    DeadlySignal,
    /// In any other way.
    Other,
}

/// The panic or the exception that ended the process, if its language's runtime has printed a traceback.
pub fn uncaught(cause: Cause, output: &str) -> Option<Uncaught<'_>> {
    let ending = match first_line_of_report(output) {
        _ if matches!(cause, Cause::Timeout | Cause::OutOfMemory) => Ending::OverLimit,
        report if report.ends_with("libFuzzer: fuzz target exited") => Ending::Exited,
        report if report.ends_with("libFuzzer: deadly signal") => Ending::DeadlySignal,
        _ if has_aborted(cause, output) => Ending::Aborted,
        _ => Ending::Other,
    };
    Language::all().find_map(|language| (language.uncaught)(ending, output))
}

/// The usual word for a fault that a sanitizer's `report` calls `word`. ASan says `unknown-crash` if the shadow memory beside
/// the address tells it nothing, as after the last block that it has mapped. That depends on the heap's state and not on the bug.
fn usual_word<'a>(word: &'a str, report: &str) -> &'a str {
    let says = |words: [&str; 2]| report.lines().any(|line| words.iter().all(|part| line.contains(part)));
    let overflows = [
        ([" bytes after ", "-byte region "], "heap-buffer-overflow"),
        ([" bytes after ", " global variable "], "global-buffer-overflow"),
        (["<== Memory access at offset ", " overflows this variable"], "stack-buffer-overflow"),
    ];
    let found = overflows.into_iter().find(|(words, _)| word == "unknown-crash" && says(*words));
    found.map_or(word, |(_, usual)| usual)
}

/// The kind of a failure, with which its finding's id begins.
pub fn kind(cause: Cause, output: &str) -> FailureKind {
    if panic_place(cause, output).is_some() {
        return FailureKind::Panic;
    }
    if let Some(uncaught) = uncaught(cause, output) {
        return uncaught.kind;
    }
    if failed_allocation(cause, output).is_some() {
        return FailureKind::OutOfMemory;
    }
    let report = last_report(output).unwrap_or_default();
    let summary = report.split_once("SUMMARY: ").and_then(|(_, summary)| summary.split_once(": "));
    let word = summary.and_then(|(tool, rest)| {
        let mut words = rest.lines().next()?.split_whitespace();
        let first = words.next()?;
        // ThreadSanitizer's kinds have several words, such as "data race". A place or a remark in brackets follows.
        let is_plain = |word: &&str| {
            tool == "ThreadSanitizer" && *word != "in" && word.chars().all(|c| c.is_ascii_lowercase())
        };
        Some(words.take_while(is_plain).fold(first.to_owned(), |kind, word| kind + "-" + word))
    });
    let kind =
        match (cause, word.as_deref().filter(|word| word.contains(|c: char| c.is_ascii_alphanumeric()))) {
            (Cause::Timeout | Cause::OutOfMemory | Cause::WildWrite, _) | (Cause::Signal(_), None) => {
                cause.to_string()
            }
            (_, Some(signal @ ("SEGV" | "ABRT" | "ILL" | "FPE" | "BUS" | "TRAP"))) => format!("sig{signal}"),
            // LeakSanitizer's summary begins with a number of bytes.
            (_, Some(bytes)) if bytes.parse::<u64>().is_ok() => "leak".into(),
            // The runtime's "fuzz target exited".
            (_, Some("fuzz")) | (Cause::Exit(_), None) => "exit".into(),
            (_, Some(word)) => usual_word(word, report).into(),
        };
    kind.trim_start_matches(|c: char| !c.is_ascii_alphanumeric())
        .chars()
        .take(48)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect::<String>()
        .into()
}

/// Finds where the message of a failed assertion begins in `line`.
fn assertion_start(line: &str) -> Option<usize> {
    let lower = line.to_ascii_lowercase();
    line.find("Assertion").or_else(|| {
        ["assertion failed", "assert failed", "check failed"].iter().find_map(|words| lower.find(words))
    })
}

/// Whether a [`headline`] is the message of a failed assertion.
pub fn is_assertion(headline: &str) -> bool {
    assertion_start(headline) == Some(0)
}

/// What the target printed before its last report.
fn before_report(output: &str) -> &str {
    &output[..output.len() - last_report(output).map_or(0, str::len)]
}

/// The last lines that the target itself has printed, the latest first.
pub fn last_words(output: &str) -> Vec<String> {
    let before = without_samples(before_report(output));
    before.lines().rev().filter(|line| !line.is_empty()).take(LAST_WORDS).map(String::from).collect()
}

/// Whether the C library has ended the process, since it has found its memory written over, or a sanitizer could not even
/// walk its stack.
pub fn tells_of_corruption(output: &str) -> bool {
    let opens = |line: &str| {
        CORRUPTION_MESSAGES.iter().any(|words| line.trim_start_matches(['*', ' ']).starts_with(words))
    };
    output.contains("Sanitizer: nested bug in the same thread")
        || last_words(output).iter().any(|line| opens(line) || line.contains("Fatal glibc error: malloc"))
}

/// The type of the C++ exception that has ended the process.
pub fn thrown_type(output: &str) -> Option<&str> {
    let marks = ["terminate called after throwing an instance of '", "uncaught exception of type "];
    let line = before_report(output)
        .lines()
        .rev()
        .take(LAST_WORDS)
        .find_map(|line| marks.iter().find_map(|mark| line.split_once(mark)))?
        .1;
    line.split('\'').next()?.split(": ").next()
}

/// The text of the stack at which that exception was thrown, and then that of each exception which was being handled then.
pub fn throws(output: &str) -> impl Iterator<Item = &str> {
    before_report(output).split(THROWN).skip(1)
}

/// One line on what went wrong: the message of a panic, an exception or an assertion, or else the first of the report.
pub fn headline(cause: Cause, output: &str) -> String {
    const MAX_CHARS: usize = 200;
    let report = last_report(output).unwrap_or_default();
    let before = without_samples(before_report(output));
    let panic = panic_place(cause, output).and_then(|place| output.rsplit_once(place)?.1.lines().nth(1));
    let thrown =
        || before.rsplit_once("'\n  what():  ").filter(|_| has_aborted(cause, output))?.1.lines().next();
    let panic = panic.or_else(|| Some(uncaught(cause, output)?.message)).or(failed_allocation(cause, output));
    let assertion =
        before.lines().rev().take(LAST_WORDS).find_map(|line| assertion_start(line).map(|at| &line[at..]));
    let first = report.lines().next().filter(|line| !line.contains("ERROR: Kraken: ")).and_then(|line| {
        let line = ["runtime error: ", "Sanitizer: ", "libFuzzer: "]
            .iter()
            .find_map(|mark| line.split_once(mark))?
            .1;
        // Addresses differ from run to run.
        [" on address", " on unknown address", " on 0x", " at pc"]
            .iter()
            .try_fold(line, |line, mark| line.split(mark).next())
            .map(|word| usual_word(word, report))
    });
    let access = report
        .lines()
        .nth(1)
        .filter(|line| line.contains(" of size "))
        .and_then(|line| line.split(" at ").next());
    let text = match (cause, panic.or(assertion).or_else(thrown), first, access) {
        (Cause::Timeout | Cause::OutOfMemory, ..) | (_, None, None, _) => cause.to_string(),
        (_, Some(line), ..) | (_, _, Some(line), None) => line.into(),
        (_, _, Some(line), Some(access)) => format!("{line}: {access}"),
    };
    text.chars().take(MAX_CHARS).collect()
}

fn is_frame(line: &str) -> bool {
    line.trim_start().starts_with('#')
}

/// The lines of `text`, with one frame for each address. A sanitizer that symbolises also prints one for each inlined
/// function, and ends each in ` @LINE:COLUMN`. Recursion repeats an address too, but then the same ending comes again.
pub fn without_inlined_frames(text: &str) -> impl Iterator<Item = &str> {
    let mut innermost = None;
    text.split_inclusive('\n').filter(move |line| {
        let frame = Address::in_line(line)
            .filter(|_| is_frame(line))
            .zip(line.rsplit_once(") @").map(|(_, place)| place));
        let is_inlined = innermost
            .zip(frame)
            .is_some_and(|(first, next): ((Address, &str), _)| first.0 == next.0 && first.1 != next.1);
        if !is_inlined {
            innermost = frame;
        }
        !is_inlined
    })
}

/// The first stack in `text`, innermost first, without the system's libraries and what calls the harness.
pub fn first_stack(text: &str, harness_caller: u64) -> Vec<Address<'_>> {
    let lines =
        without_inlined_frames(text).skip_while(|line| !is_frame(line)).take_while(|line| is_frame(line));
    lines
        .filter_map(Address::in_line)
        .filter(|frame| !frame.is_systems())
        .take_while(|frame| frame.offset.wrapping_sub(harness_caller) >= CALLER_LEN)
        .collect()
}

/// Whether the first stack in `text` begins in one of the system's libraries.
pub fn is_in_library(text: &str) -> bool {
    text.lines()
        .find(|line| is_frame(line))
        .and_then(Address::in_line)
        .is_some_and(|frame| frame.is_systems())
}

/// The text of each stack that was sampled while the process hung, in the harness's thread or else `in_other_thread`.
pub fn samples(output: &str, in_other_thread: bool) -> impl Iterator<Item = &str> {
    output.split(SAMPLE).skip(1).filter(move |sample| sample.starts_with(OTHER_THREAD) == in_other_thread)
}

/// `output` without those, but for the last of another thread.
pub fn without_samples(output: &str) -> String {
    let shown = samples(output, true).last().map(str::as_ptr);
    let mut parts = output.split(SAMPLE);
    let first = parts.next().unwrap_or_default();
    let is_sampled = |line: &str| {
        is_frame(line)
            || line == OTHER_THREAD
            || Language::all().any(|language| (language.is_sampled_line)(line))
    };
    let rest = |part| {
        str::split_inclusive(part, '\n')
            .skip_while(move |line| Some(part.as_ptr()) != shown && is_sampled(line))
    };
    parts.flat_map(rest).fold(first.into(), |text, line| text + line)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: u64 = 0x9000;

    fn report(kind: &str, offsets: &[u64]) -> String {
        let frames: String =
            offsets.iter().map(|at| format!("    #0 0x55  (/a (b)/t+{at:#x}) (BuildId: 1f)\n")).collect();
        format!(
            "noise\n==1==ERROR: AddressSanitizer: {kind} on address 0x1\nREAD of size 4 at 0x1\n    \
             #0 0x7f (/lib/libc.so.6+0x{:x})\n{frames}\nfreed by:\n    #0 0x55 (/t+0x77)\n\
             SUMMARY: AddressSanitizer: {kind} (/t+0x1)\n",
            offsets.len()
        )
    }

    #[test]
    fn a_fingerprint_has_the_kind_and_the_targets_top_frames() {
        let crash = |kind, offsets| fingerprint(Cause::Exit(1), &report(kind, offsets), CALLER);
        assert_eq!(crash("double-free", &[1, 2, 3, 4]), crash("double-free", &[1, 2, 3, 5, 6]));
        assert_eq!(crash("SEGV", &[1, CALLER + 9, 4]), crash("SEGV", &[1, CALLER + 9, 5]));
        assert_ne!(crash("SEGV", &[1, 2, 3]), crash("SEGV", &[1, 2, 4]));
        assert_ne!(crash("SEGV", &[1]), crash("ABRT", &[1]));
        assert_eq!(first_stack(&report("SEGV", &[1]), CALLER), [Address { module: "/a (b)/t", offset: 1 }]);
    }

    #[test]
    fn inlined_frames_are_dropped_and_recursive_ones_stay() {
        let frames = [(1, 5), (1, 9), (2, 5), (2, 7), (2, 5), (2, 7), (3, 0), (3, 0)];
        let text: String = frames.map(|(at, line)| format!("    #0 0x55  (/t+{at:#x}) @{line}:3\n")).concat();
        assert_eq!(
            Vec::from_iter(first_stack(&text, CALLER).iter().map(|frame| frame.offset)),
            [1, 2, 2, 3, 3]
        );
    }

    #[test]
    fn a_kind_of_thread_sanitizer_has_all_its_words() {
        for (summary, expected) in [
            ("data race (/t+0x1) (BuildId: 1f)", "data-race"),
            ("data race /src/a.c:3:7 in f", "data-race"),
            ("lock-order-inversion (potential deadlock) (/t+0x1)", "lock-order-inversion"),
            ("thread leak (/t+0x1)", "thread-leak"),
            ("ABRT nptl/pthread_kill.c:44 in kill", "sigabrt"),
        ] {
            let output = format!("WARNING: ThreadSanitizer: x\nSUMMARY: ThreadSanitizer: {summary}\n=====\n");
            assert_eq!(kind(Cause::Exit(66), &output).word(), expected);
        }
    }

    #[test]
    fn an_unknown_crash_is_named_by_what_it_has_overflowed() {
        let after_block = "0x19 is located 0 bytes after 9-byte region [0x10,0x19)";
        for (word, place, expected) in [
            ("unknown-crash", after_block, "heap-buffer-overflow"),
            ("unknown-crash", "0x19 is located 0 bytes after global variable 'g'", "global-buffer-overflow"),
            (
                "unknown-crash",
                "[32, 52) 's' <== Memory access at offset 40 partially overflows this variable",
                "stack-buffer-overflow",
            ),
            (
                "unknown-crash",
                "0x18 is located 8 bytes inside of 64-byte region [0x10,0x50)",
                "unknown-crash",
            ),
            (
                "unknown-crash",
                "Address 0x1 is a wild pointer inside of access range of size 0x4.",
                "unknown-crash",
            ),
            ("heap-use-after-free", after_block, "heap-use-after-free"),
        ] {
            let output = report(word, &[1]).replace("freed by:", place);
            assert_eq!(kind(Cause::Exit(1), &output).word(), expected);
            assert_eq!(headline(Cause::Exit(1), &output), format!("{expected}: READ of size 4"));
        }
    }

    #[test]
    fn the_last_address_is_no_frame() {
        assert_eq!(first_stack(&report("SEGV", &[u64::MAX]), CALLER), []);
    }

    #[test]
    fn the_headline_is_the_most_telling_line() {
        let abort = |output: &str| headline(Cause::Signal(6), output);
        assert_eq!(abort(&report("use-after-poison", &[])), "use-after-poison: READ of size 4");
        assert_eq!(
            abort(&format!("t: a.c:1: f: Assertion `n' failed.\n{}", report("ABRT", &[]))),
            "Assertion `n' failed."
        );
        assert_eq!(abort("thread '<unnamed>' (7) panicked at src/lib.rs:5:9:\nno way\n"), "no way");
        assert_eq!(
            abort("terminate called after throwing an instance of 'E'\n  what():  too long\n"),
            "too long"
        );
        assert_eq!(abort("\nERROR: Kraken: deadly signal\n"), "SIGABRT");
    }

    #[test]
    fn samples_are_read_and_can_be_left_out() {
        let output = format!("before{SAMPLE}    #0 0x1 (/t+0x1)\n{SAMPLE}    #0 0x2 (/t+0x2)\nafter\n");
        assert_eq!(
            samples(&output, false).map(|text| first_stack(text, CALLER)[0].offset).collect::<Vec<_>>(),
            [1, 2]
        );
        assert_eq!(without_samples(&output), "beforeafter\n");
    }

    #[test]
    fn without_a_report_the_cause_decides_and_a_forged_kind_stays_a_name() {
        assert_eq!(kind(Cause::Signal(9), "").word(), "sigkill");
        assert_eq!(kind(Cause::Timeout, &report("ABRT", &[1])).word(), "timeout");
        assert_eq!(kind(Cause::Exit(1), &report("SEGV", &[1])).word(), "sigsegv");
        assert_eq!(kind(Cause::Exit(1), &report("../x/\x1by", &[])).word(), "x--y");
        assert_eq!(kind(Cause::Exit(1), &report(":", &[])).word(), "exit");
    }
}
