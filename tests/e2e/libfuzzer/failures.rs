//! Each kind of failure, as a seed and as a file to reproduce.

use super::Twins;
use crate::support::assert_has;

/// `faults` holds the byte that chooses each, its flags, the status, and the start of its artifact's name.
fn fail_alike(sanitizer: &str, faults: &[(char, &str, i32, &str)]) {
    let twins = Twins::of("programs/faults.c", sanitizer);
    for &(fault, flags, status, artifact) in faults {
        twins.write("seeds/one", &format!("password{fault}"));
        twins.agree(status, &format!("-artifact_prefix=out/ -runs=2 {flags} seeds"));
        let [name] = &twins.ours.list("out")[..] else { panic!("not one artifact for {fault}") };
        assert!(name.starts_with(artifact), "{name} is not {artifact}");
        assert_eq!(twins.ours.read(&format!("out/{name}")), format!("password{fault}"));
        if status != 0 {
            twins.agree(status, &format!("-- -runs=100 {flags} seeds/one"));
        }
    }
}

#[test]
fn without_a_sanitizer() {
    fail_alike(
        "",
        &[
            ('a', "", 77, "crash-"),
            ('a', "-error_exitcode=9 -exact_artifact_path=out/exact", 9, "exact"),
            ('a', "-close_fd_mask=3", 77, "crash-"),
            ('s', "", 1, "crash-"),
            ('e', "", 77, "crash-"),
            ('w', "", 77, "crash-"),
        ],
    );
}

#[test]
fn past_a_limit() {
    fail_alike("", &[('h', "-timeout=1", 70, "timeout-"), ('m', "-rss_limit_mb=200", 71, "oom-")]);
}

#[test]
fn under_asan() {
    fail_alike(
        "-fsanitize=address",
        &[
            ('o', "", 1, "crash-"),
            ('o', "-close_fd_mask=2", 1, "crash-"),
            ('l', "", 77, "leak-"),
            ('b', "-malloc_limit_mb=100", 71, "oom-"),
        ],
    );
}

#[test]
fn under_msan_and_ubsan() {
    fail_alike("-fsanitize=memory", &[('i', "", 1, "crash-"), ('a', "", 77, "crash-")]);
    fail_alike("-fsanitize=undefined -fno-sanitize-recover=all", &[('u', "", 1, "crash-")]);
}

#[test]
fn a_slow_input_is_saved_and_is_no_failure() {
    let twins = Twins::of("programs/faults.c", "");
    twins.write("seeds/one", "passwordz");
    twins.agree(0, "-artifact_prefix=out/ -runs=2 -report_slow_units=1 seeds");
    assert_has(&twins.ours.list("out")[0], "slow-unit-");
}
