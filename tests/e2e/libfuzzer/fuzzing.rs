//! Runs that find nothing, and the harness's API.

use std::fs::File;

use nix::sys::signal::Signal;

use super::{Twins, between};
use crate::support::{Campaign, FINDING, Sandbox, assert_has, expect, wait_until};

#[test]
fn the_command_lines_of_oss_fuzz_and_clusterfuzz_work() {
    for sanitizer in ["-fsanitize=address", "-fsanitize=memory"] {
        let twins = Twins::of("programs/faults.c", sanitizer);
        twins.write("seeds/a", "abc");
        twins.write("seeds/deep/b", "defgh");
        twins.write("words", "a=\"x\"\n# none\n\"y\\x00\"\n");
        for text in twins.agree(0, "-- -seed=1337 -runs=4") {
            assert_has(&text, "Done 4 runs");
        }
        for text in twins.agree(0, "seeds -runs=0 -dict=words -turbo=1") {
            assert_eq!(between(&text, "seed corpus: ", " rss"), "files: 2 min: 3b max: 5b total: 8b");
            assert_has(&text, "Dictionary: 2 entries");
            assert_has(&text, "Done 3 runs");
        }
        let fuzz = "-artifact_prefix=out/ -runs=20000 -max_total_time=100 -print_final_stats=1 -max_len=8";
        twins.write("new/.keep", "");
        let [_, ours] = twins.agree(0, &format!("{fuzz} -use_value_profile=1 new seeds"));
        assert_has(&ours, "stat::number_of_executed_units: 20000\n");
        assert_has(&ours, "-use_value_profile is accepted, but has no effect");
        assert_has(&ours, "\tNEW    cov: ");
        assert_eq!(twins.ours.list("seeds"), ["a", "deep"]);
        let sums = expect(0, twins.ours.command("sh", "-c").arg("cd new && sha1sum *"));
        assert!(sums.lines().count() > 10 && sums.lines().all(|line| line[..40] == line[42..]), "{sums}");
        for text in twins.agree(0, "-- -rss_limit_mb=2560 -timeout=25 -runs=100 seeds/a seeds/deep/b") {
            assert_has(&text, "Running 2 inputs 100 time(s) each");
            assert_has(&text, "Executed seeds/deep/b in ");
        }
    }
}

#[test]
fn mistakes_end_with_status_1_and_name_the_cause() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    for (arguments, message) in [
        ("absent", "The required directory \"absent\" does not exist"),
        ("-artifact_prefix=absent/", "The required directory \"absent\" does not exist"),
        ("-dict=absent", "cannot read the dictionary absent"),
        ("-runs=many", "-runs needs a whole number"),
        ("-fork=5000", "the limit is 1024"),
    ] {
        assert_has(&expect(1, &mut sandbox.command("./target", arguments)), message);
    }
    expect(
        0,
        &mut sandbox
            .command("./target", "-create_missing_dirs=1 -artifact_prefix=a/b/ -runs=5000 -seed=1 c/d"),
    );
    assert!(sandbox.path("a/b").is_dir() && !sandbox.list("c/d").is_empty());
    assert_has(&expect(0, &mut sandbox.command("./target", "-help=1")), "-max_total_time=0");
}

#[test]
fn the_targets_streams_stay_apart_and_can_be_closed() {
    let sandbox = Sandbox::with("programs/faults.c", "");
    sandbox.write("seeds/one", "passwordp");
    for mask in 0..4 {
        let output =
            sandbox.command("./target", &format!("-runs=0 -close_fd_mask={mask} seeds")).output().unwrap();
        assert_eq!(output.stdout == b"to output\n", mask & 1 == 0);
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("to errors"), mask & 2 == 0);
    }
}

#[test]
fn a_seed_repeats_a_run_and_only_ascii_is_kept_to() {
    let sandbox = Sandbox::with("programs/faults.c", "");
    let corpus = |flags: &str, folder: &str| {
        expect(
            0,
            &mut sandbox.command("./target", &format!("-create_missing_dirs=1 -runs=20000 {flags} {folder}")),
        );
        sandbox.list(folder)
    };
    let first = corpus("-seed=7", "first");
    assert_eq!(corpus("-seed=7", "again"), first);
    assert_ne!(corpus("-seed=8", "other"), first);
    assert!(corpus("-only_ascii=1", "work/corpus").len() > 10);
    assert!(sandbox.corpus().concat().iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t'..=b'\r')));
}

#[test]
fn time_a_stop_file_and_signals_end_a_run_as_they_do_libfuzzers() {
    let twins = Twins::of("programs/picky.c", "");
    twins.write("seeds/one", "k1");
    twins.agree(0, "-max_total_time=1 seeds");
    twins.write("stop", "now");
    twins.agree(0, "-stop_file=stop seeds");
    for (signal, status) in [(Signal::SIGTERM, 72), (Signal::SIGINT, 72), (Signal::SIGUSR1, 0)] {
        for sandbox in [&twins.oracle, &twins.ours] {
            let log = File::create(sandbox.path("log")).unwrap();
            let run = Campaign(
                sandbox.command("./target", "-print_final_stats=1 seeds").stderr(log).spawn().unwrap(),
            );
            wait_until("it has begun", || sandbox.read("log").contains("INITED"));
            assert_eq!(run.end(signal), Some(status));
            assert_has(&sandbox.read("log"), "stat::number_of_executed_units");
            wait_until("no process is left", || sandbox.processes().is_empty());
        }
    }
}

#[test]
fn a_custom_mutator_and_crossover_make_every_input() {
    let twins = Twins::of("programs/mutator.c", "");
    twins.agree(FINDING, "-seed=1 -runs=5000000 -exact_artifact_path=out/crash");
    assert!(twins.ours.counted_arrivals() > 0, "the crossover was not called");
    // libFuzzer cannot be the oracle under MSan, which takes what its `LLVMFuzzerMutate` wrote for uninitialised.
    for sandbox in [twins.ours, Sandbox::with("programs/mutator.c", "-fsanitize=memory")] {
        sandbox.fuzz(FINDING, "--stop-on-finding");
        assert_eq!(sandbox.kinds(), ["sigabrt"]);
    }
}

#[test]
fn the_engines_mutations_replace_a_librarys_weak_stand_in() {
    let sandbox = Sandbox::new();
    // libprotobuf-mutator has such a function.
    sandbox.write_source(
        "weak.c",
        "__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *a, size_t b, size_t c) { return 0; }",
    );
    sandbox.compile("kraken-cc", "programs/mutator.c", "weak.c -w -fsanitize=fuzzer -o target");
    sandbox.fuzz(FINDING, "-j 1 --seed 1 --runs 5000000 --stop-on-finding");
}

#[test]
fn a_main_of_its_own_extra_counters_and_changed_flags_work() {
    let sandbox = Sandbox::with("programs/driver.c", "");
    sandbox.write("inside/file", "");
    let output = expect(0, &mut sandbox.command("./target", "inside --briefly"));
    assert_has(&output, "Done 7 runs");
    assert_has(&output, "INFO: 8 Extra Counters");
    for flags in ["-seed=1", "-fork=2"] {
        let output =
            expect(FINDING, &mut sandbox.command("./target", &format!("inside {flags} -max_total_time=170")));
        assert_has(&output, "deadly signal");
    }
    assert_has(&sandbox.list("inside")[0], "crash-");
    sandbox.fuzz(FINDING, "--stop-on-finding -- inside");
}

#[test]
fn the_data_provider_is_there() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.cc",
        "#include <fuzzer/FuzzedDataProvider.h>
        extern \"C\" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
          FuzzedDataProvider provider(data, size);
          if (provider.ConsumeIntegral<uint32_t>() == 0xfeedc0de) __builtin_abort();
          return 0;
        }",
    );
    expect(0, &mut sandbox.command("kraken-cxx", "-O1 -fsanitize=fuzzer a.cc -o target"));
    expect(FINDING, &mut sandbox.command("./target", "-seed=1 -runs=5000000"));
}
