//! `--diff` gives the inputs that reach a change more of the executions, in whichever module the change is.

use crate::support::{Sandbox, checkout, expect};

/// Each of sixteen seeds takes a branch of its own. The one on line 4 counts its executions.
const LIBRARY: &str = r#"#include "common.h"
void work(const uint8_t *data, size_t size) {
  if (size >= 32 && data[0] == 'z')
    count(EXECUTIONS);
  else if (size >= 32) { SIXTEEN_BRANCHES(data[0] - 'a'); }
}
"#;
const PATCH: &str = "--- a/library.c\n+++ b/library.c\n@@ -4 +4 @@\n-    ;\n+    count(EXECUTIONS);\n";
const LINKED: &str = "void work(const uint8_t *, size_t);";
const LOADED: &str = r#"static void work(const uint8_t *data, size_t size) {
    ((void (*)(const uint8_t *, size_t))dlsym(dlopen("./library.so", RTLD_NOW), "work"))(data, size); }"#;
/// The empty input does not load the library.
const PICKY_HARNESS: &str = "HARNESS { if (size == 32) work(data, size); return 0; }";
const HARNESS: &str = "HARNESS { work(data, size); return 0; }";
const PROGRAM: &str = "int main(void) { uint8_t data[99]; work(data, read(0, data, 99)); }";

fn built(declaration: &str, entry: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new().shared();
    sandbox.write("library.c", LIBRARY);
    sandbox.write("change.patch", PATCH);
    for output in ["-c -o library.o", "-shared -o library.so"] {
        let mut compile = sandbox.command("kraken-cc", &format!("-g -O1 -w -fPIC library.c {output} -I"));
        expect(0, compile.arg(checkout().join("tests/programs")));
    }
    sandbox.build("t.c", flags, &format!("{declaration}\n{entry}"));
    sandbox
}

#[test]
fn a_library_is_said_to_be_absent_until_the_corpus_loads_it() {
    let sandbox = built(LOADED, PICKY_HARNESS, "-fsanitize=fuzzer");
    let run = |options| sandbox.fuzz(0, &format!("-j 1 --seed 1 --runs 100 {options}"));
    let absent = "the target has no code from library.c";
    let first = run("--diff change.patch --max-len 8");
    assert!(first.contains(absent) && !first.contains("favouring"), "{first}");
    sandbox.seed(&[&"z".repeat(32)]);
    run("-i seeds");
    let last = run("--diff change.patch");
    assert!(last.contains("favouring") && !last.contains(absent), "{last}");
}

#[test]
fn a_change_gets_more_executions_wherever_its_code_is() {
    for (declaration, entry, flags) in [
        (LINKED, HARNESS, "-fsanitize=fuzzer library.o"),
        (LINKED, HARNESS, "-fsanitize=fuzzer ./library.so"),
        (LOADED, HARNESS, "-fsanitize=fuzzer"),
        (LOADED, PICKY_HARNESS, "-fsanitize=fuzzer"),
        (LINKED, PROGRAM, "./library.so"),
        (LOADED, PROGRAM, ""),
    ] {
        let sandbox = built(declaration, entry, flags);
        "abcdefghijklmnoz".chars().for_each(|letter| sandbox.seed(&[&letter.to_string().repeat(32)]));
        let [plain, steered] = ["", "--diff change.patch"].map(|option| {
            expect(0, &mut sandbox.command("rm", "-rf work counts"));
            sandbox.fuzz(0, &format!("-i seeds -j 1 --seed 1 --roles plain --runs 100000 {option}"));
            sandbox.counted_executions()
        });
        assert!(steered > 2 * plain, "{steered} against {plain}, for {entry} with {flags:?}");
    }
}
