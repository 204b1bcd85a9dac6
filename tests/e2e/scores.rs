//! The inputs that are kept for their best scores: how many, and for how long.

use crate::support::{Sandbox, checkout, expect};

/// The sum of an input's first bytes is to be maximised, and no edge depends on it.
const ANNOTATED: &str = r#"
#include "kraken.h"
static void score(const uint8_t *data, size_t size) {
  if (size >= 2)
    KRAKEN_MAXIMIZE(data[0] + data[1]);
}"#;
const AS_HARNESS: &str = "HARNESS { score(data, size); return 0; }";
const AS_PROGRAM: &str = "int main(void) { uint8_t data[2]; score(data, read(0, data, 2)); }";

fn annotated(flags: &str, entry: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("kraken.h", std::fs::read(checkout().join("include/kraken.h")).unwrap());
    sandbox.build("target.c", flags, &format!("{ANNOTATED}\n{entry}"));
    sandbox
}

fn files(sandbox: &Sandbox, folder: &str) -> Vec<Vec<u8>> {
    sandbox.list(folder).iter().map(|name| std::fs::read(sandbox.path(folder).join(name)).unwrap()).collect()
}

#[track_caller]
fn assert_has_the_best(sandbox: &Sandbox, folder: &str) {
    let inputs = files(sandbox, folder);
    assert!(inputs.len() <= 4 && inputs.iter().any(|input| input.starts_with(b"\xff\xff")), "{inputs:?}");
}

#[test]
fn only_the_best_input_stays_and_it_survives_resuming_merging_and_a_store() {
    for (flags, entry) in [("-fsanitize=fuzzer", AS_HARNESS), ("", AS_PROGRAM)] {
        let sandbox = annotated(flags, entry);
        let store = format!("file://{}", sandbox.path("store").display()).replace(' ', "%20");
        sandbox.fuzz(0, &format!("-j 1 --seed 1 --runs 5000 --sync {store}"));
        assert_has_the_best(&sandbox, "work/corpus");
        for _ in 0..3 {
            sandbox.fuzz(0, "-j 1 --runs 6");
        }
        assert_has_the_best(&sandbox, "work/corpus");
        sandbox.kraken(0, &format!("merge ./target --sync {store}"));
        for (source, folder) in [("work", "merged"), (&store, "fetched")] {
            sandbox.kraken(0, &format!("merge ./target -i {source} -o {folder}"));
            assert_has_the_best(&sandbox, folder);
        }
    }
}

#[test]
fn annotations_are_not_evaluated_under_another_compiler() {
    let sandbox = Sandbox::new();
    let body = "int calls = 0; KRAKEN_MAXIMIZE(calls++); KRAKEN_MINIMIZE(calls++); KRAKEN_STATE(calls++);";
    for (name, compiler, calls) in [("a.c", "cc", 0), ("a.cc", "c++", 0), ("a.cc", "kraken-cxx", 3)] {
        sandbox.write(name, format!("#include <kraken.h>\nint main(void) {{ {body} return calls; }}"));
        let mut compile = sandbox.command(compiler, &format!("-Wall -Wextra -pedantic {name} -o program -I"));
        expect(0, compile.arg(checkout().join("include")));
        expect(calls, &mut sandbox.command("./program", ""));
    }
}

#[test]
fn an_input_that_is_slow_only_while_it_is_traced_is_no_finding() {
    let sandbox = Sandbox::new().shared();
    let source = r#"extern void *volatile kraken_log;
        HARNESS { if (BEGINS("slow") && kraken_log && access("slept", F_OK)) { fopen("slept", "w"); sleep(100); } return 0; }"#;
    sandbox.build("target.c", "-fsanitize=fuzzer", source);
    sandbox.seed(&["slow"]);
    sandbox.fuzz(0, "-i seeds -j 1 --seed 1 --runs 100");
    assert!(sandbox.path("slept").exists());
}
