//! The stacks of a finding, with the source of their lines.

use std::path::Path;
use std::sync::LazyLock;

use kraken_os::files::read_within;
use kraken_workdir::source_paths::is_toolchain_file;
use kraken_workdir::{Finding, Frame};
use regex::Regex;

use crate::dedup::hash_of_line;

const MAX_SOURCE_MB: u64 = 16;
/// The words before each further stack in a sanitizer's report, and its title.
const FURTHER: [(&str, &str); 7] = [
    ("freed by thread", "The memory was freed"),
    ("allocated by thread", "The memory was allocated"),
    ("is located in stack of thread", "The variable's function begins"),
    ("Uninitialized value was created", "The value was made"),
    ("Previous write", "The other thread wrote"),
    ("Previous read", "The other thread read"),
    ("Previous atomic", "The other thread used it"),
];

/// One stack, innermost first.
#[derive(Debug)]
pub struct Stack {
    /// What happened there.
    pub title: &'static str,
    /// Each frame, and its line of source if that is still as it was.
    pub frames: Vec<(Frame, Option<String>)>,
}

/// The title and the target's own frames of each stack in a symbolised `report` but the first.
pub fn further_stacks(report: &str) -> Vec<(&'static str, Vec<Frame>)> {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\s*#\d+ \S+ in (.+?) (/.+?|\S+?):(\d+)(:\d+)?$").expect("the pattern is valid")
    });
    let frame = |line: &str| {
        let found = FRAME.captures(line)?;
        Some(Frame { function: found[1].into(), file: found[2].into(), line: found[3].parse().ok()? })
    };
    let is_own = |frame: &Frame| !is_toolchain_file(&frame.file) && !frame.file.contains("/sysdeps/");
    let is_entry = |frame: &Frame| ["LLVMFuzzerTestOneInput", "main"].contains(&frame.name());
    let stack = |&(words, title): &(&str, &'static str)| {
        let lines =
            report.split_once(words)?.1.lines().skip(1).take_while(|line| line.trim_start().starts_with('#'));
        let mut frames = Vec::from_iter(lines.filter_map(frame).filter(is_own));
        frames.truncate(frames.iter().position(is_entry).map_or(usize::MAX, |entry| entry + 1));
        (!frames.is_empty()).then_some((title, frames))
    };
    FURTHER.iter().filter_map(stack).collect()
}

/// The line of `frame`, if its file is known to be the one that has shown `finding`.
fn source_of(frame: &Frame, finding: &Finding) -> Option<String> {
    let path = Some(Path::new(&frame.file)).filter(|path| path.is_absolute() && path.is_file())?;
    let source = read_within(MAX_SOURCE_MB, path).ok()?;
    let line = |number: u32| source.split(|&byte| byte == b'\n').nth((number as usize).checked_sub(1)?);
    let signature = finding.signature();
    let hashed = signature.frames.iter().zip(&signature.sites).filter(|(own, _)| own.file == frame.file);
    let agreements = Vec::from_iter(
        hashed.filter_map(|(own, site)| Some(Some(site.text?) == line(own.line).map(hash_of_line))),
    );
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    // A store's findings can name any file, and have no target.
    let target = finding.conditions().map(|conditions| conditions.target).unwrap_or_default();
    let is_own = !target.is_empty();
    let is_older = finding.is_from_present_build() && modified(path) <= modified(target.as_ref());
    let is_same = if agreements.is_empty() {
        is_older
    } else {
        !agreements.contains(&false)
            && (is_own
                || signature.frames[..signature.sites.len().min(signature.frames.len())].contains(frame))
    };
    Some(String::from_utf8_lossy(line(frame.line).filter(|_| is_same)?).trim().into())
}

/// The stacks of `finding`.
pub fn stacks_of(finding: &Finding) -> Vec<Stack> {
    let own = ("It failed", finding.details.frames.clone());
    let with_source = |frame: Frame| (frame.clone(), source_of(&frame, finding));
    let stacks =
        [own].into_iter().chain(further_stacks(&finding.report())).filter(|(_, frames)| !frames.is_empty());
    stacks
        .map(|(title, frames)| Stack { title, frames: frames.into_iter().map(with_source).collect() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_further_stack_has_the_targets_own_frames() {
        let report = "freed by thread T0 here:\n    #0 0x1 in free (/t+0x1)\n    #1 0x2 in A::drop(int, char) /my src/a.cc:7\n    \
            #2 0x3 in LLVMFuzzerTestOneInput h.c:3:9\n    #3 0x4 in engine /e.rs:1\n\npreviously allocated by thread T0 here:\n";
        let stacks = further_stacks(report);
        assert_eq!(stacks.len(), 1);
        assert_eq!(
            Vec::from_iter(stacks[0].1.iter().map(Frame::to_string)),
            ["A::drop(int, char) at /my src/a.cc:7", "LLVMFuzzerTestOneInput at h.c:3"]
        );
    }
}
