//! Slow inputs, known failures and earlier runs' work do not take a campaign's time. The tests count, and do not time.

use nix::sys::signal::Signal;

use crate::json::Json;
use crate::support::{FINDING, Sandbox, assert_has, wait_until};

const PLAIN: &str = "-fsanitize=fuzzer";
/// Without these branches the corpus would have only one input.
const BRANCHES: &str = "if (size > 2 && data[1] == 'b') sink++;";

fn time_count(sandbox: &Sandbox, key: &str) -> u64 {
    sandbox.status()["time_use"][key].count()
}

#[test]
fn known_hangs_are_cut_short_and_avoided_and_each_hang_is_still_found() {
    let hangs = "FUNCTION void common(void) { for (;;) sleep(1); } FUNCTION void rare(void) { for (;;) sink++; }
        static void parse(const uint8_t *data, size_t size) { if (BEGINS(\"A\")) common(); if (BEGINS(\"rare\")) rare(); ";
    for (flags, entry) in [
        (PLAIN, "HARNESS { parse(data, size); return 0; }"),
        ("", "int main(void) { uint8_t data[99]; while (__AFL_LOOP(9999)) parse(data, read(0, data, 99)); }"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build("t.c", flags, &format!("{hangs} {BRANCHES} }} {entry}"));
        let campaign = sandbox.start("-j 1 --timeout 500ms");
        wait_until("both hangs are found, and most known ones are avoided", || {
            sandbox.count("findings") == 2
                && time_count(&sandbox, "inputs_avoided") > 10 * time_count(&sandbox, "inputs_cut_short")
        });
        assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
        assert_eq!(sandbox.places(), ["timeout common", "timeout rare"]);
        assert!(sandbox.path("work/slow-input").exists());
        assert_has(&sandbox.kraken(0, "status work"), "slow inputs");
    }
}

#[test]
fn a_bug_is_found_behind_a_header_that_nearly_always_leads_to_a_hang() {
    // Each of three sizes makes it hang, unless that is small. No comparison tells the limit.
    let parser = r#"FUNCTION void spin(uint64_t size) { while (size >> 8) sink++; }
        static void parse(const uint8_t *data, size_t size) {
          uint64_t sizes[3];
          if (size != 32 || !BEGINS("head")) return;
          memcpy(sizes, data + 4, sizeof sizes);
          for (int i = 0; i < 3; i++) spin(sizes[i]);
          if (!memcmp(data + 28, "tail", 4)) __builtin_trap();
        }"#;
    let program = "int main(void) { uint8_t data[99]; parse(data, read(0, data, 99)); }";
    // Mutation has to find the header in the first two, and in the last it is in a seed that hangs.
    for (flags, entry, seed) in [
        (PLAIN, "HARNESS { parse(data, size); return 0; }", "none"),
        ("", program, "none"),
        (PLAIN, "HARNESS { parse(data, size); return 0; }", "head"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build("t.c", flags, &format!("{parser} {entry}"));
        sandbox.seed(&[&format!("{seed}abcdefghijklmnopqrstuvwxyz01")]);
        let campaign = sandbox.start("-i seeds -j 1 --timeout 300ms");
        wait_until("the hang and the bug are found", || sandbox.count("findings") >= 2);
        assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
        assert_eq!(sandbox.kinds(), ["sigill", "timeout"]);
    }
}

#[test]
fn a_slow_path_under_the_timeout_is_no_finding_and_is_explored() {
    let sandbox = Sandbox::new();
    let source =
        r#"HARNESS { if (BEGINS("slow")) { usleep(40000); if (size > 4) __builtin_trap(); } return 0; }"#;
    sandbox.build("t.c", PLAIN, source);
    sandbox.fuzz(FINDING, "-j 1 --timeout 10s --stop-on-finding");
    assert_eq!(sandbox.kinds(), ["sigill"]);
    assert!(time_count(&sandbox, "inputs_cut_short") > 0);
}

#[test]
fn a_slow_initialisation_is_repeated_only_if_it_leaves_a_thread() {
    for (thread, expected) in
        [("", 2), ("pthread_t thread; pthread_create(&thread, 0, (void *)pause, 0);", 6)]
    {
        let source = format!(
            r#"INITIALIZE {{ usleep(50000); {thread}
                 FILE *file = fopen("starts", "a"); fprintf(file, "%d\n", getpgrp()); fclose(file);
                 return 0; }}
               HARNESS {{ if (size == 1) abort(); return 0; }}"#
        );
        let sandbox = Sandbox::new().shared();
        sandbox.build("t.c", PLAIN, &source);
        sandbox.seed(&["a", "b", "c", "d", "e", "ff"]);
        sandbox.run_seeds(FINDING, "");
        // Replays start too, each in a process group of its own.
        let starts = sandbox.read("starts");
        assert_eq!(
            starts.lines().filter(|group| Some(*group) == starts.lines().next()).count(),
            expected,
            "{starts}"
        );
    }
}

#[test]
fn a_resumed_run_solves_nothing_again_unless_the_code_has_changed() {
    let sandbox = Sandbox::new();
    let solved = |constant: u32| {
        sandbox.build("t.c", PLAIN, &format!("HARNESS {{ sink = {constant}; {BRANCHES} return 0; }}"));
        sandbox.fuzz(0, "-j 1 --seed 1 --runs 500000 --roles plain");
        sandbox.status()["strategies"]["solve"]["executions"].count()
    };
    let first = solved(1);
    assert!(first > 0);
    assert_eq!(solved(1), first);
    assert!(solved(2) > first);
}

#[test]
fn a_resumed_run_keeps_its_pheromones_unless_the_code_has_changed() {
    let sandbox = Sandbox::new();
    let highest_pheromone = |constant: u32, runs: u32| {
        sandbox.build("t.c", PLAIN, &format!("HARNESS {{ sink = {constant}; {BRANCHES} return 0; }}"));
        sandbox.fuzz(0, &format!("-j 1 --seed 1 --runs {runs}"));
        let progress = Json::parse(sandbox.read("work/progress.json"));
        let pheromones = progress["pheromones"].fields().values();
        pheromones.map(|bits| f32::from_bits(bits.count() as u32)).reduce(f32::max).unwrap()
    };
    assert!(highest_pheromone(1, 1_000_000) < 0.1);
    assert!(highest_pheromone(1, 20_000) < 0.1);
    assert!(highest_pheromone(2, 20_000) > 0.3);
}

#[test]
fn an_input_whose_search_for_size_fields_crashes_is_not_searched_again() {
    // The search raises each byte by 16, which hardly any mutation does while it leaves all else as it is.
    let source = r#"__attribute__((no_sanitize("coverage"), noinline)) static int is_raised(const uint8_t *data) {
          unsigned sum = 0; for (int i = 0; i < 32; i++) sum |= data[i] ^ (i == 20 ? 33 : 17); return !sum; }
        HARNESS { if (size == 32 && is_raised(data)) abort(); if (size == 32) sink++; return 0; }"#;
    let sandbox = Sandbox::new();
    sandbox.build("t.c", PLAIN, source);
    sandbox.seed(&[&"\x11".repeat(32)]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --seed 1 --roles plain --runs 20000");
    assert_eq!(sandbox.findings()[0]["hits"], 1);
}

#[test]
fn a_comparison_is_solved_even_if_random_bytes_crash_the_input() {
    // Nearly any change to the word fails, so colorizing the input does too.
    let source = r#"HARNESS { uint32_t word; if (size != 8) return 0; memcpy(&word, data + 4, 4);
        if (word == 0x5eedf00d) __builtin_trap();
        if (word != 0x64636261) abort();
        return 0; }"#;
    let sandbox = Sandbox::new();
    sandbox.build("t.c", PLAIN, source);
    sandbox.seed(&["0123abcd"]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --seed 1 --runs 300");
    assert_eq!(sandbox.kinds(), ["sigabrt", "sigill"]);
}

#[test]
fn cuts_go_on_after_a_process_has_begun_with_a_slow_input() {
    let sandbox = Sandbox::new();
    let source = format!("HARNESS {{ if (size && data[0] > 128) usleep(300000); {BRANCHES} return 0; }}");
    sandbox.build("t.c", PLAIN, &source);
    sandbox.seed(&["abc"]);
    let campaign = sandbox.start("-i seeds -j 1");
    wait_until("several inputs are cut short", || {
        sandbox.count("executions") > 0 && time_count(&sandbox, "inputs_cut_short") > 3
    });
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
}
