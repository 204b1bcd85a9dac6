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
