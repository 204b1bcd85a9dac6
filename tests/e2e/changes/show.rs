//! Severities, `kraken show`, and what takes a finding to people who do not have Kraken.

use super::{each, git};
use crate::support::{FINDING, Sandbox, assert_has, expect};

const BUGS: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
char *volatile kept;
__attribute__((noinline)) static void release(char *block) {
  free(block);
  kept = 0;
}
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  char *block = kept = malloc(4);
  if (size == 1 && data[0] == 'l') return kept = 0, 0;
  if (size == 1 && data[0] == 'n') *(volatile char *)8 = 1;
  if (size == 1 && data[0] == 'r') putchar(block[4]);
  if (size == 1 && data[0] == 'w') kept[5] = 1;
  release(block);
  if (size > 3 && !memcmp(data, "```", 3)) fprintf(stderr, "\n```\n# \x1b[2J\n"), putchar(*block);
  return 0;
}
"#;

fn fuzzed() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("bugs.c", BUGS);
    for arguments in ["init -q", "add .", "commit -qm bugs"] {
        git(&sandbox, arguments);
    }
    expect(0, &mut sandbox.command("kraken-cc", "-g -O1 -fsanitize=fuzzer,address bugs.c -o target"));
    sandbox.seed(&["l", "n", "r", "w", "```@"]);
    sandbox.run_seeds(FINDING, "");
    sandbox
}

#[test]
fn findings_have_severities_and_the_worst_come_first() {
    let sandbox = fuzzed();
    assert_eq!(
        each(&sandbox, "cwe"),
        "heap-buffer-overflow=125 heap-buffer-overflow=787 heap-use-after-free=416 leak=401 sigsegv=476"
    );
    let table = sandbox.kraken(0, "findings work");
    let column =
        |row: &str| row.split("  ").filter(|cell| !cell.is_empty()).nth(1).unwrap().trim().to_owned();
    let mut severities = Vec::from_iter(table.lines().skip(1).map(column));
    severities[..2].sort();
    assert_eq!(severities, ["high READ", "high WRITE", "medium READ", "low WRITE", "none"]);

    let sarif = sandbox.json("findings work --sarif");
    let rules = sarif["runs"][0]["tool"]["driver"]["rules"].items().iter();
    let rules = Vec::from_iter(
        rules.map(|rule| format!("{} {}", rule["id"].text(), rule["properties"].to_string().contains("8.0"))),
    );
    assert_eq!(
        rules,
        [
            "heap-buffer-overflow false",
            "heap-buffer-overflow/high true",
            "heap-use-after-free true",
            "leak false",
            "sigsegv/low false"
        ]
    );
    assert!(
        sarif["runs"][0]["results"][0]["partialFingerprints"]["primaryLocationLineHash"]
            .text()
            .ends_with(":1")
    );

    sandbox.kraken(0, "report work -o report.html");
    let page = sandbox.read("report.html");
    let order = [
        ">2 high<",
        "Lines covered",
        "kraken show work/findings/heap-",
        "<h2>Findings",
        ">none<",
        "<h2>Course",
    ];
    assert!(order.map(|part| page.find(part).unwrap()).is_sorted());
    assert_has(&sandbox.kraken(FINDING, "findings work --recheck leak sigsegv"), "0 of 2 gone");
    assert_has(&sandbox.kraken(2, "findings work --recheck nothing"), "nothing");
}

#[test]
fn a_finding_is_shown_with_the_source_that_has_shown_it() {
    let sandbox = fuzzed();
    let page = sandbox.kraken(0, "show heap-use -o work");
    let revision = git(&sandbox, "rev-parse --short=12 HEAD");
    let parts = [
        "uses memory that has been freed in LLVMFuzzerTestOneInput at bugs.c:16.",
        "high READ, CWE-416",
        &revision,
    ];
    let stack = "The memory was freed here:\n  release at bugs.c:6\n      free(block);";
    parts
        .into_iter()
        .chain([stack, "kraken repro work/findings/heap-use"])
        .for_each(|part| assert_has(&page, part));
    sandbox.write("bugs.c", format!("\n{BUGS}"));
    assert_has(&sandbox.kraken(0, "show heap-use -o work"), "  release at bugs.c:6\n  LLVM");
}

#[test]
fn an_issue_reproduces_its_bug_with_plain_clang_and_keeps_the_targets_text_in_its_blocks() {
    let sandbox = fuzzed();
    let issue = sandbox.kraken(0, "show heap-use -o work --markdown");
    assert!(!issue.contains('\x1b'));
    assert_has(&issue, "printed</summary>\n\n````\n");
    let script = issue.split_once("### To reproduce it\n\n```\n").unwrap().1.split_once("\n```").unwrap().0;
    assert!(!script.contains("kraken"), "{script}");
    let clang = expect(0, &mut sandbox.command("kraken-cc", "-print-prog-name=clang"));
    let script = script.replace("\nclang ", &format!("\n{} ", clang.trim()));
    assert_has(
        &expect(1, sandbox.command("bash", "-ec").arg(script)),
        "AddressSanitizer: heap-use-after-free",
    );
}

#[test]
fn exported_inputs_run_under_gcc_with_the_exported_main() {
    let sandbox = fuzzed();
    sandbox.kraken(0, "findings work --export inputs --main main.c");
    expect(0, &mut sandbox.command("gcc", "-std=c99 -Wall -Wextra -Werror -c main.c"));
    expect(0, &mut sandbox.command("g++", "-Wall -Wextra -Werror -fsyntax-only main.c"));
    expect(0, &mut sandbox.command("gcc", "-fsanitize=address main.o bugs.c -o regressions"));
    sandbox.write("inputs/passing", "");
    assert_has(&expect(1, &mut sandbox.command("./regressions", "inputs")), "5 of 6 inputs fail");
    assert_has(&expect(0, &mut sandbox.command("./regressions", "inputs/passing")), "0 of 1 inputs fail");
    expect(2, &mut sandbox.command("./regressions", "missing"));
}

#[test]
fn a_wild_call_and_a_smashed_stack_are_severe_without_asan() {
    let sandbox = Sandbox::new();
    let source = r#"FUNCTION void smash(void) { char room[8]; kept = room; memset(kept, 'A', 200); }
        HARNESS { if (BEGINS("c")) ((void (*)(void))0x41414141)(); if (BEGINS("s")) smash(); return sink = 0; }"#;
    sandbox.build("t.c", "-fsanitize=fuzzer -fstack-protector-all", source);
    sandbox.seed(&["c", "s"]);
    sandbox.run_seeds(FINDING, "");
    assert_eq!(
        each(&sandbox, "severity").matches("=high").count(),
        2,
        "{}",
        sandbox.kraken(0, "findings work")
    );
}

#[test]
fn a_source_in_a_folder_with_a_space_keeps_its_path() {
    let sandbox = Sandbox::new();
    sandbox.write("bugs.c", BUGS);
    sandbox.write("build.sh", "$CC $CFLAGS $LIB_FUZZING_ENGINE $SRC/bugs.c -o $OUT/bugs");
    sandbox.seed(&["w"]);
    sandbox.kraken(0, "build build.sh --sanitizer address,none");
    sandbox.kraken(FINDING, "fuzz out/address/bugs -o work -i seeds -j 1 --runs 2");
    assert_has(&sandbox.kraken(0, "show heap -o work"), " at bugs.c:14\n      if (size == 1");
}
