//! Kraken finds the kinds of bug that libFuzzer finds. Each campaign is seeded, and counts executions.

use crate::support::{FINDING, Sandbox, assert_has};

#[track_caller]
fn assert_found(sandbox: &Sandbox, runs: u32, arguments: &str, kind: &str) {
    sandbox.fuzz(FINDING, &format!("-j 1 --seed 1 --stop-on-finding --runs {runs} {arguments}"));
    assert_eq!(sandbox.kinds(), [kind]);
}

#[test]
fn unbounded_recursion_is_found_by_the_depth_of_the_stack() {
    let parser = "FUNCTION int value(const uint8_t *data, size_t size) { volatile char name[4096]; name[size % 4096] = 1;
        return size && *data == '[' ? value(data + 1, size - 1) + name[size % 4096] : 0; }";
    let declared = "int value(const uint8_t *, size_t);";
    let harness = "HARNESS { sink = value(data, size); return 0; }";
    let program = "int main(void) { static uint8_t data[1 << 16]; while (__AFL_LOOP(9999)) sink = value(data, read(0, data, 1 << 16)); }";
    for (flags, source) in [
        ("-fsanitize=fuzzer", format!("{parser} {harness}")),
        ("-fsanitize=fuzzer ./library.so", format!("{declared} {harness}")),
        ("", format!("{parser} {program}")),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build("library.c", "-shared -fPIC -o library.so", parser);
        sandbox.build("t.c", flags, &source);
        assert_found(&sandbox, 1_000_000, "", "stack-overflow");
    }
}

#[test]
fn comparisons_in_code_that_the_plugin_did_not_compile_are_solved() {
    let source = r#"#include <string>
        static std::string key;
        INITIALIZE { for (int i = 0; i < 12; i++) key += char('a' + (i * 7 + *argc) % 26); return 0; }
        HARNESS { if (size > 13 && std::string((const char *)data, size).compare(1, 12, key) == 0) abort(); return 0; }"#;
    for flags in ["-fsanitize=fuzzer", "-fsanitize=fuzzer,address"] {
        let sandbox = Sandbox::new();
        sandbox.build("t.cc", &format!("{flags} -fno-inline"), source);
        assert_found(&sandbox, 300_000, "", "sigabrt");
    }
}

#[test]
fn a_needle_is_put_in_the_haystack() {
    for search in ["memmem(data, size, key, 12)", "strstr(text, key)", "strcasestr(text, key)"] {
        for flags in ["-fsanitize=fuzzer", "-fsanitize=fuzzer,address"] {
            let source = format!(
                "static char key[13]; INITIALIZE {{ for (int i = 0; i < 12; i++) key[i] = 'a' + (i * 7 + *argc) % 26; return 0; }}
                 HARNESS {{ char *text = strndup((const char *)data, size); if (size > 3 && {search}) abort(); free(text); return 0; }}"
            );
            let sandbox = Sandbox::new();
            sandbox.build("t.c", &format!("{flags} -D_GNU_SOURCE"), &source);
            assert_found(&sandbox, 300_000, "", "sigabrt");
        }
    }
}

#[test]
fn a_comparison_in_a_library_that_an_input_loads_is_solved() {
    let sandbox = Sandbox::new();
    sandbox.build(
        "late.c",
        "-shared -fPIC -o late.so",
        "void parse(const int *word) { if (*word == 0x5eed1e55) abort(); }",
    );
    let source = r#"int main(void) { int word = 0; read(0, &word, 4); ((void (*)(int *))dlsym(dlopen("./late.so", RTLD_NOW), "parse"))(&word); }"#;
    sandbox.build("t.c", "", source);
    sandbox.seed(&["0123"]);
    assert_found(&sandbox, 20_000, "-i seeds", "sigabrt");
}

#[test]
fn an_edge_that_runs_256_times_is_reached() {
    let sandbox = Sandbox::new();
    let source = "FUNCTION void cell(int i) { sink = i; } HARNESS { for (int i = 0; i < 256 * size; i++) cell(i); return 0; }";
    sandbox.build("t.c", "-fsanitize=fuzzer", source);
    sandbox.seed(&["a"]);
    sandbox.run_seeds(0, "");
    assert_has(&sandbox.kraken(0, "report work --lcov"), "FNDA:1,cell");
}

#[test]
fn a_harness_that_rejects_most_lengths_is_fuzzed() {
    for rejected in ["size < 600", "size < 70000", "size != 3001"] {
        let sandbox = Sandbox::new();
        let source =
            format!("HARNESS {{ if ({rejected}) return -1; if (data[1] == 'B') abort(); return 0; }}");
        sandbox.build("t.c", "-fsanitize=fuzzer", &source);
        assert_found(&sandbox, 1_000_000, "", "sigabrt");
    }
}

#[test]
fn files_that_a_program_leaves_beside_its_input_are_removed() {
    let source = r#"int main(int count, char **words) { char name[4096], text[8] = {0};
        snprintf(name, sizeof name, "%s.z", words[1]);
        if (!fopen(name, "wx")) return 1;
        fread(text, 1, 7, fopen(words[1], "r"));
        if (!memcmp(text, "pack", 4)) abort(); }"#;
    let sandbox = Sandbox::new();
    sandbox.build("t.c", "", source);
    sandbox.seed(&["hello"]);
    assert_found(&sandbox, 20_000, "-i seeds -- @@", "sigabrt");
}

#[test]
fn the_input_before_the_most_unreached_code_gets_the_most_executions() {
    // Each of 32 cases has a side that no input can take. The harness aborts if case 5 has had far more than its share.
    let cases = String::from_iter((0..32).map(|n| {
        let side = if n == 5 { "behind(data)" } else { "sink--" };
        format!("case {n}: if (never) {side}; else sink += {n}; break;\n")
    }));
    // The loops make an execution costly, so that there are many short rounds.
    let loops = "for (volatile int i = 0; i < 130; i++) sink++;".repeat(30);
    for (branches, status) in [(0, 0), (100, FINDING)] {
        let behind = String::from_iter((0..branches).map(|n| format!("if (never == {n}) sink = data[{n}];")));
        let source = format!(
            "static volatile int never; static int all, hits[32]; FUNCTION void behind(const uint8_t *data);
             FUNCTION void parse(const uint8_t *data) {{ switch (data[0] % 32) {{ {cases} }} }}
             HARNESS {{ if (size < 16) return 0; hits[data[0] % 32]++; parse(data); {loops}
               if (++all == 100000 && hits[5] > 2 * all / 32) abort(); return 0; }}
             FUNCTION void behind(const uint8_t *data) {{ {behind} }}"
        );
        let sandbox = Sandbox::new();
        sandbox.build("t.c", "-fsanitize=fuzzer", &source);
        sandbox.seed(&["0123456789abcdefghij"]);
        sandbox.fuzz(status, "-i seeds -j 1 --seed 1 --roles plain --runs 200000 --stop-on-finding");
    }
}
