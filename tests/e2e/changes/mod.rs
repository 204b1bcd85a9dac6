//! Judging a change, the states of findings, and when to stop.

mod action;
mod base;
mod bisect;
mod hidden;
mod lines;
mod show;
mod states;
mod steering;
mod stopping;

use crate::support::{Sandbox, expect};

/// It has a bug for each macro that is defined.
const TWO_BUGS: &str = r#"
FUNCTION void first(void) {
#ifdef FIRST
  abort();
#endif
  sink = 1;
}
FUNCTION void second(void) {
#ifdef SECOND
  *(volatile int *)kept = 2;
#endif
  sink = 2;
}
HARNESS {
  if (BEGINS("one")) first();
  if (BEGINS("two")) second();
  return 0;
}"#;

/// Builds [`TWO_BUGS`] as `path`, with `flags` that choose its bugs.
fn build(sandbox: &Sandbox, path: &str, flags: &str) {
    std::fs::create_dir_all(sandbox.path(path).parent().unwrap()).unwrap();
    sandbox.build("bugs.c", &format!("-fsanitize=fuzzer {flags} -o {path}"), TWO_BUGS);
}

/// A sandbox whose seeds reach both bugs.
fn seeded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.seed(&["one", "two"]);
    sandbox
}

/// Each finding's kind and its value for `key`, sorted.
fn each(sandbox: &Sandbox, key: &str) -> String {
    let findings = sandbox.findings();
    let pairs = findings.items().iter().map(|finding| format!("{}={}", finding["kind"].text(), finding[key]));
    let mut pairs = Vec::from_iter(pairs.map(|pair| pair.replace('"', "")));
    pairs.sort();
    pairs.join(" ")
}

#[track_caller]
fn git(sandbox: &Sandbox, arguments: &str) -> String {
    let mut command =
        sandbox.command("git", &format!("-c user.name=test -c user.email=test@localhost {arguments}"));
    expect(0, command.env("GIT_CONFIG_GLOBAL", "/dev/null"))
}
