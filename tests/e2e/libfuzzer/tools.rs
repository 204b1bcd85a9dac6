//! Merging, minimising and cleansing.

use super::{Twins, between};
use crate::support::{FINDING, Sandbox, assert_has, expect};

#[test]
fn a_merge_takes_the_same_files_and_survives_a_crash() {
    let twins = Twins::of("programs/faults.c", "-fsanitize=address");
    for (name, input) in [
        ("kept/a", "a"),
        ("in/1", "a longer"),
        ("in/2", "b"),
        ("in/3", "b longer"),
        ("more/4", "c"),
        ("more/5", "passworda"),
    ] {
        twins.write(name, input);
    }
    let [theirs, ours] =
        twins.agree(0, "-merge=1 -artifact_prefix=out/ -merge_control_file=control kept in more");
    for text in [&theirs, &ours] {
        assert_has(text, "MERGE-OUTER: 6 files, 1 in the initial corpus");
        assert_has(text, "MERGE-OUTER: 2 new files with ");
    }
    let edges = |text| between(text, "new features added; ", " new coverage edges");
    assert_eq!((twins.oracle.list("kept"), edges(&theirs)), (twins.ours.list("kept"), edges(&ours)));

    let again =
        expect(0, &mut twins.ours.command("./target", "-merge=1 -merge_control_file=control kept in more"));
    assert!(again.contains("0 new files") && !again.contains("deadly signal"), "{again}");
}

#[test]
fn a_merge_works_in_paths_with_spaces() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    sandbox.write("thë inputs/1", "k1");
    sandbox.write("thë inputs/rejected", "x2");
    let mut command = sandbox.command("./target", "-merge=1 -create_missing_dirs=1");
    expect(0, command.args(["work/corpus", "thë inputs"].map(|name| sandbox.path(name))));
    assert_eq!(sandbox.corpus(), [b"k1"]);
}

#[test]
fn a_crash_is_minimised_and_cleansed() {
    let twins = Twins::of("programs/one_bug.c", "");
    twins.write("crash", "passworda, private");
    twins.write("harmless", "nothing");
    for sandbox in [&twins.oracle, &twins.ours] {
        let run = |status, flags: &str| {
            expect(status, sandbox.command("./target", flags).env("UBSAN_OPTIONS", "symbolize=0"))
        };
        let output = run(0, "-minimize_crash=1 -runs=20000 -exact_artifact_path=least crash");
        assert_has(&output, "CRASH_MIN: failed to minimize beyond least (9 bytes)");
        assert_eq!(sandbox.read("least"), "passworda");
        run(FINDING, "least");
        run(0, "-cleanse_crash=1 -exact_artifact_path=clean crash");
        assert_eq!(sandbox.read("clean"), "passworda         ");
        assert_has(&run(1, "-minimize_crash=1 -runs=10 harmless"), "did not crash");
    }
}

#[test]
fn a_set_cover_merge_adds_fewer_files_than_a_plain_one() {
    let sandbox = Sandbox::with("programs/letters.c", "");
    for input in ["aa", "bb", "cc", "dd", "xx", "xabcd", "R\x01!"] {
        sandbox.write(&format!("in/{input}"), input);
    }
    let merge = |flag: &str, folder: &str| {
        let output = expect(
            0,
            &mut sandbox.command("./target", &format!("{flag} -create_missing_dirs=1 {folder} in")),
        );
        assert_has(&output, "deadly signal");
        (sandbox.list(folder).len(), between(&output, "new files with ", " new coverage edges").to_owned())
    };
    let (plain_files, plain_coverage) = merge("-merge=1", "plain");
    let (files, coverage) = merge("-set_cover_merge=1", "work/corpus");
    assert_eq!(coverage, plain_coverage);
    assert!(files <= 3 && files < plain_files, "{files} and {plain_files} files");
    assert!(sandbox.corpus().contains(&b"xabcd".to_vec()));
    assert_eq!(merge("-set_cover_merge=1", "work/corpus").0, files);
}

#[test]
fn minimising_a_crash_shortens_a_field_together_with_its_length() {
    let sandbox = Sandbox::with("programs/letters.c", "");
    sandbox.write("crash", "R\x08....!...");
    expect(0, &mut sandbox.command("./target", "-minimize_crash=1 -exact_artifact_path=least crash"));
    assert_eq!(sandbox.read("least"), "R\x01!");
}
