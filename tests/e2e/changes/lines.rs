//! `--diff`, and what it says of each changed line.

use super::git;
use crate::support::{FINDING, Sandbox, assert_has, expect};

const HARNESS: &str = "#include <stddef.h>\nint parse(const unsigned char *, size_t);\n\
    int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) { parse(data, size); return 0; }\n";
/// The change adds the lines that begin with `+`.
const PARSER: &str = r#"#include <stddef.h>
#include "limit.h"
volatile int sink, option;
int parse(const unsigned char *data, size_t size) {
  if (size == 0)
    return 0;
+ // A comment has no code.
+ sink = limit(data[0]);
  if (option == 77) {
+   sink = 2;
  }
  sink = 3;
  sink = 4;
  sink = 5;
  return 1;
}
void unused(void) {
+ sink = 6;
}
"#;
const HEADER: &str = "static inline int limit(int value) {\n  extern volatile int sink;\n+ sink = value;\n  return value;\n}\n";

/// A repository whose working tree has the change, in which the parser has also been renamed. Its lines end with `end`.
fn changed_repository(end: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let before = |text: &str| {
        String::from_iter(
            text.lines().filter(|line| !line.starts_with('+')).map(|line| format!("{line}{end}")),
        )
    };
    let after = |text: &str| text.replace("\n+", "\n ").replace('\n', end);
    sandbox.write("harness.c", HARNESS);
    sandbox.write("old.c", before(PARSER));
    sandbox.write("limit.h", before(HEADER));
    sandbox.write("notes.txt", "");
    for arguments in ["init -q", "add .", "commit -qm before"] {
        git(&sandbox, arguments);
    }
    expect(0, sandbox.command("git", "mv old.c").arg("the parser.c"));
    sandbox.write("the parser.c", after(PARSER));
    sandbox.write("limit.h", after(HEADER));
    sandbox.write("notes.txt", "a note\n");
    expect(
        0,
        sandbox.command("kraken-cc", "-g -O1 -fsanitize=fuzzer -o target harness.c").arg("the parser.c"),
    );
    sandbox
}

#[test]
fn each_changed_line_has_its_state_by_a_revision_or_a_patch() {
    for end in ["\n", "\r\n"] {
        let sandbox = changed_repository(end);
        let patch = git(&sandbox, "diff -M HEAD");
        sandbox.write("plain.patch", &patch);
        sandbox
            .write("saved.patch", format!("\u{feff}{}", patch.replace("\r\n", "\n").replace('\n', "\r\n")));
        let summary = sandbox.fuzz(0, "-j 1 --runs 2000 --diff HEAD");
        assert_has(&summary, "favouring the inputs");
        assert_has(&summary, "2 of 4 changed lines with code were reached");
        assert_has(&summary, "the parser.c:10  blocked at the parser.c:9, if (option == 77) {");
        assert_has(&summary, "the parser.c:18  no input gets to a call of unused");
        for change in ["HEAD", "plain.patch", "saved.patch"] {
            let report = sandbox.json(&format!("report work --diff {change} --json"));
            let lines = report["lines"].items().iter();
            let states = lines
                .map(|line| format!("{}:{} {}", line["file"].text(), line["line"], line["state"].text()));
            assert_eq!(
                Vec::from_iter(states).join(", "),
                "limit.h:3 reached, notes.txt:1 not-built, the parser.c:7 no-code, the parser.c:8 reached, \
                 the parser.c:10 unreached, the parser.c:18 unreached",
                "{change}"
            );
        }
        assert_has(
            &sandbox.kraken(0, "report work --diff HEAD --markdown"),
            "- ` the parser.c:10 `  blocked at",
        );
    }
}

#[test]
fn a_change_that_cannot_be_read_is_refused_with_its_cause() {
    let sandbox = changed_repository("\n");
    assert_has(&sandbox.fuzz(2, "--diff nothing"), "neither a patch file nor one revision");
    assert_has(&sandbox.fuzz(2, "--diff harness.c"), "harness.c");
    git(&sandbox, "commit -qam after");
    git(&sandbox, "clone -q --no-local --depth 1 . shallow");
    let mut command = sandbox.command("kraken", "fuzz ../target --diff HEAD~1");
    assert_has(&expect(2, command.current_dir(sandbox.path("shallow"))), "this clone is shallow");
    assert!(!sandbox.path("work").exists());
}

#[test]
fn a_projects_time_goes_to_the_targets_that_can_reach_the_change() {
    let sandbox = changed_repository("\n");
    expect(0, &mut sandbox.command("install", "-D target out/near"));
    // This target has the changed code too, but does not call it.
    sandbox.write("away.c", HARNESS.replace("parse(data, size); ", ""));
    expect(
        0,
        sandbox.command("kraken-cc", "-g -O1 -fsanitize=fuzzer -o out/away away.c").arg("the parser.c"),
    );
    std::fs::remove_file(sandbox.path("away.c")).unwrap();
    let summary = sandbox.kraken(0, "fuzz out -o work -j 1 --time 15s --diff HEAD");
    assert_has(&summary, "2 of 4 changed lines with code were reached");
    let status = sandbox.status();
    let [away, near] = [0, 1].map(|index| status["targets"][index]["worker_seconds"].number());
    assert!(near > 2.0 * away, "{near} and {away}");
}

#[test]
fn a_failure_reaches_its_own_line_and_no_later_one_and_a_stale_build_is_named() {
    let sandbox = Sandbox::new();
    let source = "volatile int sink, *nothing;\nint LLVMFuzzerTestOneInput(const char *data, unsigned long size) {\n\
        if (size == 3) {\n*nothing = 4;\nsink = 5;\n}\nreturn 0; }\n";
    sandbox.write("a.c", source);
    expect(0, &mut sandbox.command("kraken-cc", "-g -O1 -fsanitize=fuzzer -o target a.c"));
    // Line 3 has changed only in its ending.
    sandbox.write(
        "patch",
        "+++ a.c\n@@ -3 +3,3 @@\n-if (size == 3) {\r\n+if (size == 3) {\n+*nothing = 4;\n+sink = 5;\n",
    );
    sandbox.seed(&["one", "four"]);
    let summary = sandbox.run_seeds(FINDING, "--diff patch");
    assert_has(&summary, "1 of 2 changed lines with code were reached");
    assert_has(&summary, "a.c:5  blocked at a.c:4");
    assert!(!summary.contains("is newer"));
    sandbox.write("a.c", source);
    assert_has(&sandbox.kraken(0, "report work --diff patch"), "a.c is newer than a target");
}
