//! `--base` tells a change's failures from old ones.

use super::{build, each, seeded};
use crate::support::{FINDING, assert_has};

#[test]
fn only_a_failure_that_the_base_lacks_fails_the_run_and_does_so_every_time() {
    for (path, named) in [("target", "./target"), ("out/a", "out")] {
        let sandbox = seeded();
        let base = named.replace("./", "");
        let fuzz = |status| {
            sandbox.kraken(status, &format!("fuzz {named} -o work -j 1 -i seeds --runs 9 --base base/{base}"))
        };
        build(&sandbox, &format!("base/{path}"), "-DFIRST");
        build(&sandbox, path, "-DFIRST -O2");
        assert_has(&fuzz(0), "old");
        assert_eq!(each(&sandbox, "old"), "sigabrt=true");

        build(&sandbox, path, "-DFIRST -DSECOND -O2");
        for _ in 0..2 {
            assert_has(&fuzz(FINDING), "sigsegv");
            assert_eq!(each(&sandbox, "old"), "sigabrt=true sigsegv=false");
        }
        build(&sandbox, path, "-DFIRST -O2");
        fuzz(0);
    }
}

#[test]
fn a_base_that_cannot_serve_is_refused() {
    let sandbox = seeded();
    build(&sandbox, "target", "");
    assert_has(&sandbox.fuzz(2, "--base ./target"), "names the target itself");
    assert_has(&sandbox.fuzz(2, "--base nothing"), "cannot use the base");
    assert!(!sandbox.path("work").exists());
}

#[test]
fn a_bug_is_old_when_it_is_renamed_and_new_when_it_hides_behind_an_old_one() {
    let source = |name: &str, body: &str| {
        format!(
            "FUNCTION void other(void) {{ kept = malloc(2); kept = 0; }}\nFUNCTION void {name}(int first) {{\n{body}\n}}\nHARNESS {{ if (size == 3) {name}(*data); return 0; }}"
        )
    };
    let (crash, leak) = ("if (first == 'o') abort();", "kept = malloc(70); kept = 0;");
    for (before, name, after, status) in [
        (crash, "renamed", crash, 0),
        (crash, "parse", "if (first == 'o' || first == 't') abort();", FINDING),
        (leak, "renamed", leak, 0),
        (leak, "parse", &format!("{leak} other();"), FINDING),
    ] {
        let sandbox = seeded();
        sandbox.build("a.c", "-fsanitize=fuzzer,address -o base", &source("parse", before));
        sandbox.build("a.c", "-fsanitize=fuzzer,address", &source(name, after));
        sandbox.run_seeds(status, "--base ./base");
        sandbox.run_seeds(status, "--base ./base");
        sandbox.run_seeds(0, "");
        assert!(each(&sandbox, "old").ends_with("=null"));
    }
}

#[test]
fn a_new_targets_bug_fails_every_run() {
    let sandbox = seeded();
    build(&sandbox, "base/a", "");
    build(&sandbox, "out/b", "-DFIRST");
    for _ in 0..2 {
        let output = sandbox.kraken(FINDING, "fuzz out -o work -j 1 -i seeds --runs 3 --base base");
        assert_has(&output, "base has no build of b");
    }
}
