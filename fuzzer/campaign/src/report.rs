//! Tells failures apart by what the dying process printed.

use libafl_kraken::launcher::Cause;
use nix::sys::signal::Signal;

/// How many frames identify a failure: enough to see past `memcpy` or an assertion helper.
const FRAMES: usize = 3;
/// The runtime's and the sanitizer's frames, which come before the target's and are always the same.
const FRAMES_IN_EXIT: usize = 3;
const FRAMES_IN_MALLOC: usize = 7;
/// The function that calls the harness is shorter than this.
const CALLER_LEN: u64 = 64;
const SYSTEM_LIBRARIES: [&str; 6] = ["libc.", "libc-", "libc++", "libstdc++", "libgcc_s", "libpthread"];

/// What makes a failure distinct, within one build of a target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature {
    /// Such as `heap-buffer-overflow` or `timeout`. Safe in a file name.
    pub kind: String,
    /// The kind and a hash of the place.
    pub id: String,
}

impl Signature {
    /// From what the process printed, with its frames as addresses.
    pub fn of(cause: Cause, output: &str, harness_caller: u64) -> Self {
        let (report, kind) = (last_report(output).unwrap_or_default(), kind(cause, output));
        let mut frames = first_stack(report, harness_caller);
        let mut depth = FRAMES;
        if let Some(place) = panic_place(cause, output) {
            frames = vec![(place, 0)];
        } else if matches!(cause, Cause::Timeout | Cause::OutOfMemory) {
            // The innermost frames are wherever the process happened to be stopped.
            frames = frames.into_iter().skip(1).rev().collect();
        } else if kind == "stack-overflow" {
            // So is the point in the recursion at which the stack ran out.
            let recurs = |frame: &&(&str, u64)| frames.iter().filter(|other| other == frame).count() > 2;
            frames = frames.iter().filter(recurs).min().copied().into_iter().collect();
        } else if report.contains("SUMMARY: libFuzzer:") {
            // The runtime reports from inside `exit` or `malloc`, or after the harness has returned.
            depth = match kind.as_str() {
                "exit" => FRAMES + FRAMES_IN_EXIT,
                "out-of-memory" => FRAMES + FRAMES_IN_MALLOC,
                _ => 0,
            };
        }
        frames.truncate(depth);
        let place: String = frames.iter().map(|(module, offset)| format!("{module}+{offset:x} ")).collect();
        let hash = sha1_smol::Sha1::from(if frames.is_empty() { cause.to_string() } else { place })
            .digest()
            .to_string();
        Self { id: format!("{kind}-{}", &hash[..8]), kind }
    }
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

/// The file, line and column of the Rust panic that ended the process.
fn panic_place(cause: Cause, output: &str) -> Option<&str> {
    let line = output.lines().rfind(|line| line.starts_with("thread '") && line.contains(" panicked at "))?;
    line.split_once(" panicked at ")
        .map(|(_, place)| place)
        .filter(|_| cause == Cause::Signal(Signal::SIGABRT as i32))
}

pub(crate) fn kind(cause: Cause, output: &str) -> String {
    if panic_place(cause, output).is_some() {
        return "panic".into();
    }
    let summary = last_report(output).and_then(|report| report.split_once("SUMMARY: ")?.1.split_once(": "));
    let word = summary.and_then(|(_, rest)| rest.split_whitespace().next());
    let kind = match (cause, word.filter(|word| word.contains(|c: char| c.is_ascii_alphanumeric()))) {
        (Cause::Timeout | Cause::OutOfMemory | Cause::WildWrite, _) | (Cause::Signal(_), None) => {
            cause.to_string()
        }
        (_, Some(signal @ ("SEGV" | "ABRT" | "ILL" | "FPE" | "BUS" | "TRAP"))) => format!("sig{signal}"),
        // LeakSanitizer's summary begins with a number of bytes.
        (_, Some(bytes)) if bytes.parse::<u64>().is_ok() => "leak".into(),
        // The runtime's "fuzz target exited".
        (_, Some("fuzz")) | (Cause::Exit(_), None) => "exit".into(),
        (_, Some(kind)) => kind.into(),
    };
    kind.trim_start_matches(|c: char| !c.is_ascii_alphanumeric())
        .chars()
        .take(48)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect()
}

/// The target's own frames in the report's first stack, innermost first, as module and offset.
fn first_stack(report: &str, harness_caller: u64) -> Vec<(&str, u64)> {
    let is_frame = |line: &&str| line.trim_start().starts_with('#');
    let lines = report.lines().skip_while(|line| !is_frame(line)).take_while(is_frame);
    let frames = lines.filter_map(|line| {
        let (module, rest) = line.rsplit_once("+0x")?;
        let offset = u64::from_str_radix(rest.split(')').next()?, 16).ok()?;
        Some((module.trim_end_matches(" (deleted)").rsplit(['/', '(']).next()?, offset))
    });
    frames
        .filter(|(module, _)| !SYSTEM_LIBRARIES.iter().any(|library| module.starts_with(library)))
        .take_while(|(_, offset)| offset.wrapping_sub(harness_caller) >= CALLER_LEN)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: u64 = 0x9000;

    fn signature(cause: Cause, kind: &str, offsets: &[u64]) -> Signature {
        let frames: String =
            offsets.iter().map(|at| format!("    #0 0x55 (/a b/t+{at:#x}) (BuildId: 1f)\n")).collect();
        let report = format!(
            "noise\n==1==ERROR: AddressSanitizer: {kind} on address 0x1\n    #0 0x7f (/lib/libc.so.6+0x{:x})\n{frames}\n\
             freed by:\n    #0 0x55 (/t+0x77)\nSUMMARY: AddressSanitizer: {kind} (/t+0x1)\n",
            offsets.len()
        );
        Signature::of(cause, &report, CALLER)
    }

    #[test]
    fn a_crash_is_known_by_its_kind_and_its_own_top_frames() {
        let crash = |kind, offsets| signature(Cause::Exit(1), kind, offsets);
        assert_eq!(crash("SEGV", &[1]).kind, "sigsegv");
        assert_eq!(crash("double-free", &[1, 2, 3, 4]), crash("double-free", &[1, 2, 3, 5, 6]));
        assert_eq!(crash("SEGV", &[1, CALLER + 9, 4]), crash("SEGV", &[1, CALLER + 9, 5]));
        assert_ne!(crash("SEGV", &[1, 2, 3]).id, crash("SEGV", &[1, 2, 4]).id);
        assert_ne!(crash("SEGV", &[1]).id, crash("ABRT", &[1]).id);
    }

    #[test]
    fn hangs_and_overflows_do_not_depend_on_where_they_were_stopped() {
        let hang = |offsets| signature(Cause::Timeout, "ABRT", offsets);
        assert_eq!(hang(&[1]).kind, "timeout");
        assert_eq!(hang(&[1, 7, CALLER]), hang(&[2, 7, CALLER]));
        assert_ne!(hang(&[1, 7, CALLER]), hang(&[1, 8, CALLER]));
        let overflow = |offsets| signature(Cause::Exit(1), "stack-overflow", offsets);
        assert_eq!(overflow(&[1, 5, 6, 5, 6, 5, 6]), overflow(&[2, 6, 5, 6, 5, 6, 5]));
    }

    #[test]
    fn exits_below_the_same_callers_are_told_apart() {
        let exit = |site: u64| {
            let frames = [1, 2, 3, site, 5, 6, 7].map(|at| format!("    #0 0x55 (/t+{at:#x})\n")).concat();
            let report = format!(
                "==1== ERROR: libFuzzer: fuzz target exited\n{frames}SUMMARY: libFuzzer: fuzz target exited"
            );
            Signature::of(Cause::Exit(77), &report, CALLER)
        };
        assert_eq!(exit(8).kind, "exit");
        assert_ne!(exit(8).id, exit(9).id);
    }

    #[test]
    fn a_panic_is_known_by_its_place() {
        let panic = |place| {
            Signature::of(Cause::Signal(6), &format!("thread '<unnamed>' (7) panicked at {place}:\nno"), 0)
        };
        assert_eq!(panic("src/lib.rs:5:9").kind, "panic");
        assert_ne!(panic("src/lib.rs:5:9").id, panic("src/lib.rs:8:9").id);
    }

    #[test]
    fn without_a_report_the_cause_decides_and_a_forged_kind_stays_a_name() {
        assert_eq!(Signature::of(Cause::Signal(9), "", CALLER).kind, "sigkill");
        assert_ne!(Signature::of(Cause::Exit(0), "", CALLER), Signature::of(Cause::Exit(2), "", CALLER));
        assert_eq!(signature(Cause::Exit(1), "../x/\x1by", &[]).kind, "x--y");
        assert_eq!(signature(Cause::Exit(1), ":", &[]).kind, "exit");
    }
}
