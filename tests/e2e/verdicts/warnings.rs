//! A campaign says so when it does less than it seems to.

use std::fs;

use super::{PLAIN, sandbox};
use crate::support::{FINDING, Sandbox, assert_has, expect};

const BRANCHES: &str = "HARNESS { if (size > 2 && data[0] == 'a' && data[1] == 'b') sink++; return 0; }";

#[test]
fn runs_that_end_before_their_seeds_say_so_and_between_them_run_every_seed() {
    let sandbox = sandbox(
        "t.c",
        PLAIN,
        r#"HARNESS { if (size > 20) abort(); return 0; }"#,
        &["a", "bb", "ccc", "dddd", "eeeee"],
    );
    sandbox.seed(&[&"z".repeat(30)]);
    for _ in 0..2 {
        assert_has(&sandbox.fuzz(0, "-i seeds -j 1 --runs 3"), "the run ended after 2 of its 6 seeds");
    }
    assert_eq!([sandbox.count("seeds_run"), sandbox.count("seeds")], [2, 6]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --runs 3");
    assert!(!sandbox.fuzz(0, "-i seeds -j 1 --runs 7").contains("of its 6 seeds"));
    assert!(!sandbox.path("work/seed-order").exists());
}

#[test]
fn a_forgotten_placeholder_draws_a_warning() {
    let source = "int main(int count, char **words) { if (count < 2) return 2; if (getc(fopen(words[1], \"r\")) > 99) sink++; }";
    let sandbox = sandbox("t.c", "", source, &["a", "z"]);
    assert_has(&sandbox.fuzz(0, "-i seeds -j 1 --runs 300"), "has had the same coverage: give @@");
    assert!(!sandbox.fuzz(0, "-i seeds -j 1 --runs 300 -- @@").contains("warning"));
}

#[test]
fn code_built_with_trace_pc_guard_draws_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.compile(
        "clang",
        "programs/project/library.c",
        "-fsanitize-coverage=trace-pc-guard -c -o guarded.o",
    );
    sandbox.build("t.c", &format!("{PLAIN} guarded.o"), BRANCHES);
    assert_has(&sandbox.fuzz(0, "-j 1 --runs 10"), "warning: some of its code was built with trace-pc-guard");
}

#[test]
fn a_library_that_is_loaded_late_counts_in_full() {
    let library = "void plug(int x) { sink = x; } void dead(int x) { while (x--) { if (x % 3) sink++; if (x % 5) sink--; } }";
    let load = r#"((void (*)(int))dlsym(dlopen("./late.so", RTLD_NOW), "plug"))(1)"#;
    for (flags, source) in
        [(PLAIN, format!("HARNESS {{ {load}; return 0; }}")), ("", format!("int main(void) {{ {load}; }}"))]
    {
        let sandbox = sandbox("t.c", flags, &source, &[]);
        sandbox.build("late.c", "-shared -fPIC -o late.so", library);
        sandbox.fuzz(0, "-j 1 --runs 50");
        assert!(
            sandbox.count("edges") >= 2 && sandbox.count("edges") + 5 < sandbox.count("total_edges"),
            "{}",
            sandbox.status()
        );
    }
}

#[test]
fn files_and_variables_that_have_no_effect_are_named_briefly() {
    let sandbox = sandbox("t.c", PLAIN, BRANCHES, &[]);
    sandbox.write("words", "word\n".repeat(5000) + "\"token\"\n");
    sandbox.write("seeds.tar.GZ", "abc");
    let mut command =
        sandbox.command("kraken", "fuzz ./target -o work -j 1 --runs 2 --dict words -i seeds.tar.GZ");
    let said = expect(0, command.env("AFL_NO_TRIM", "1").env("AFL_USE_ASAN", "1"));
    assert_has(&said, "5000 lines were skipped in all, and 1 tokens read");
    assert_has(&said, "seeds.tar.GZ is taken as one seed");
    assert_has(&said, "no effect on Kraken: AFL_NO_TRIM\n");
    assert!(said.matches("warning").count() < 10, "{said}");
}

#[test]
fn a_libtool_script_gets_a_hint() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "target",
        format!(
            "#! /bin/bash\n\n# target - temporary wrapper script for .libs/target\n{}",
            "#\n".repeat(900)
        ),
    );
    assert_has(&sandbox.fuzz(2, ""), "--disable-shared");
}

#[test]
fn the_corpus_and_the_findings_may_be_on_another_file_system() {
    let sandbox = sandbox("t.c", PLAIN, r#"HARNESS { if (BEGINS("x")) abort(); return 0; }"#, &["a"]);
    sandbox.run_seeds(0, "");
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    for part in ["corpus", "findings"] {
        fs::remove_dir_all(sandbox.path("work").join(part)).unwrap();
        fs::create_dir(elsewhere.path().join(part)).unwrap();
        std::os::unix::fs::symlink(elsewhere.path().join(part), sandbox.path("work").join(part)).unwrap();
    }
    assert!(!sandbox.fuzz(FINDING, "-i seeds -j 1 --stop-on-finding").contains("warning"));
    assert!(!sandbox.corpus().is_empty());
    assert_eq!(sandbox.kinds(), ["sigabrt"]);
}
