//! `--also`: one target, whose inputs are checked on its other builds.

use nix::sys::signal::Signal;

use super::{add_targets, start, words};
use crate::support::{FINDING, Sandbox, assert_has, wait_until};

/// Builds `source` twice: as `plain`, and as `blind`, which has a sanitizer, gets no coverage from it, and has `CHECK` on.
/// So only an input from the plain build can lead the blind one to its bug.
fn plain_and_blind(source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let source = format!(
        "FUNCTION ATTRIBUTE void parse(const uint8_t *data, size_t size) {{ {source} }}\nHARNESS {{ parse(data, size); return 0; }}"
    );
    sandbox.build("plain.c", "-fsanitize=fuzzer -DATTRIBUTE= -DCHECK=0 -o plain", &source);
    let blind = "-DATTRIBUTE=__attribute__((no_sanitize(\"coverage\")))";
    sandbox.build("blind.c", &format!("-fsanitize=fuzzer,undefined {blind} -DCHECK=1 -o blind"), &source);
    sandbox
}

#[test]
fn a_kept_input_is_checked_on_the_other_builds_which_repro_then_uses() {
    let sandbox = plain_and_blind(
        "if (size >= 8 && *(uint64_t *)data == 0x8badf00d5eed1e55) { sink = 1; if (CHECK) abort(); }",
    );
    sandbox.kraken(FINDING, "fuzz ./blind --also ./plain -o work -j 1 --time 3m --stop-on-finding");
    let status = sandbox.status();
    assert!(status["target"].text().ends_with("/plain") && !sandbox.corpus().is_empty(), "{status}");
    assert_eq!(words(&sandbox.findings()[0]["builds"]), "undefined");
    sandbox.kraken(FINDING, &format!("repro work/findings/{}", sandbox.list("work/findings")[0]));
    assert_has(&sandbox.kraken(FINDING, "findings work --recheck"), "0 of 1 gone");

    // The folder is still that of a single target.
    sandbox.kraken(0, "fuzz ./plain -o work -j 1 --runs 1000");
    assert_eq!(
        [sandbox.count("findings"), sandbox.count("executions")],
        [1, status["executions"].count() + 1000]
    );
}

#[test]
fn an_execution_with_a_new_set_of_edges_is_checked_though_it_is_not_kept() {
    let sandbox = plain_and_blind(
        "if (size < 16) return;
         volatile int both = 0;
         if (*(uint64_t *)data == 0x8badf00d5eed1e55) both += 1; else sink = 3;
         if (*(uint64_t *)(data + 8) == 0x0ddba11c0ffee123) both += 2; else sink = 4;
         if (CHECK && both == 3) abort();",
    );
    // These have all the edges. They are run, but the blind build keeps neither to start from.
    let halves = [[0x8badf00d5eed1e55u64, 0], [0, 0x0ddba11c0ffee123]]
        .map(|words| words.map(u64::to_le_bytes).concat());
    sandbox.write("work/corpus/first", &halves[0]);
    sandbox.write("work/corpus/second", &halves[1]);
    sandbox.kraken(
        FINDING,
        "fuzz ./plain --also ./blind -o work -j 2 --roles plain --time 3m --stop-on-finding",
    );
    let both = [&halves[0][..8], &halves[1][8..]].concat();
    assert!(!sandbox.corpus().iter().any(|input| input.starts_with(&both)));
}

#[test]
fn a_crash_without_a_sanitizer_is_one_finding_with_the_sanitizers_report_of_it() {
    let sandbox = Sandbox::new();
    let source = "FUNCTION void release(void *block) { free(block); }
                  HARNESS { if (BEGINS(\"twice\")) { kept = malloc(8); release(kept);
                  release(kept); } return 0; }";
    sandbox.build("bug.c", "-fsanitize=fuzzer -o plain", source);
    sandbox.build("bug.c", "-fsanitize=fuzzer,address -o asan", source);
    let campaign = start(&sandbox, "./plain --also ./asan -j 1");
    wait_until("both builds have the finding", || {
        ["work/findings", "work/builds/address/findings"]
            .iter()
            .all(|folder| !sandbox.list_if_there(folder).is_empty())
            && sandbox.kinds().contains(&"sigabrt".into())
            && sandbox.findings().items().len() == 1
    });
    assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
    let finding = &sandbox.findings()[0];
    assert_eq!((finding["kind"].text(), &*words(&finding["builds"])), ("double-free", "address none"));
    assert_eq!(sandbox.read("stderr").matches("new finding").count(), 1, "{}", sandbox.read("stderr"));
}

#[test]
fn a_wrong_build_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    add_targets(&sandbox, &["one", "two", "out/three"]);
    for (arguments, reason) in [
        ("./one --also ./absent", "cannot open the target ./absent"),
        ("./one --also one", "named twice"),
        ("./one --also ./two --input-file here --unconfined", "only one build"),
        ("./one --also ./two -i absent", "cannot read the seeds in absent"),
        ("./one --only one", "are for a project"),
        ("out --also ./two", "--also is for one target"),
    ] {
        assert_has(&sandbox.kraken(2, &format!("fuzz -o work {arguments}")), reason);
        assert!(!sandbox.path("work").exists());
    }
}
