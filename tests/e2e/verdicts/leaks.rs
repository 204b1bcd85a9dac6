//! A known leak costs little, and hides no other.

use super::{ASAN, sandbox};
use crate::support::FINDING;

const TWO_LEAKS: &str = "FUNCTION void shallow(void) { kept = malloc(40); sink = 1; kept = 0; }
                         FUNCTION void deep(void) { kept = malloc(20); sink = 2; kept = 0; }";

#[test]
fn a_leak_behind_one_that_always_fires_is_found_at_full_speed() {
    for workers in [1, 2] {
        let source = format!(
            r#"{TWO_LEAKS} HARNESS {{ shallow(); if (size > 9 && BEGINS("DEEP")) deep(); return 0; }}"#
        );
        let sandbox = sandbox("t.c", ASAN, &source, &["a"]);
        sandbox.fuzz(FINDING, &format!("-i seeds -j {workers} --parallelism fixed --runs 200000"));
        assert_eq!(sandbox.places(), ["leak deep", "leak shallow"]);
        assert_eq!(sandbox.count("executions"), 200_000);
        for finding in sandbox.findings().items() {
            assert!(finding["hits"].count() < 20, "each hit ends a worker: {finding}");
            assert_eq!(finding["reproduces"].text(), "always");
        }
        // The input of the deep leak also shows the shallow one, which is the larger and comes first in the report.
        sandbox.build("t.c", ASAN, &source.replace("malloc(20)", "0"));
        let rechecked = sandbox.json("findings work --recheck --json");
        for finding in rechecked.items() {
            let is_deep = finding["frames"][0]["function"].text() == "deep";
            assert_eq!(finding["recheck"].text(), if is_deep { "gone" } else { "present" });
        }
    }
}

#[test]
fn memory_that_stays_reachable_hides_no_leak() {
    let source = format!(
        r#"{TWO_LEAKS} static void *cache;
        HARNESS {{ void **entry = malloc(16); *entry = cache; cache = entry; static int runs;
                   if (++runs > 5000 && BEGINS("DEEP")) deep(); return 0; }}"#
    );
    let sandbox = sandbox("t.c", ASAN, &source, &["DEEP"]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --stop-on-finding");
    assert_eq!(sandbox.places(), ["leak deep"]);
}

#[test]
fn a_leak_is_shown_at_the_caller_of_an_allocation_wrapper() {
    let source = r#"FUNCTION void *xmalloc(size_t n) { void *p = malloc(n); if (!p) abort(); return p; }
        FUNCTION void header(void) { kept = xmalloc(8); sink = 1; kept = 0; }
        FUNCTION void footer(void) { kept = xmalloc(8); sink = 2; kept = 0; }
        HARNESS { if (BEGINS("h")) header(); if (BEGINS("f")) footer(); return 0; }"#;
    let sandbox = sandbox("t.c", ASAN, source, &["h", "f"]);
    sandbox.run_seeds(FINDING, "");
    assert_eq!(sandbox.places(), ["leak footer", "leak header"]);
}

#[test]
fn a_leak_whose_pointers_linger_on_the_stack_is_blamed_on_its_own_input() {
    let source = r#"#include <map>
        #include <string>
        #include <vector>
        FUNCTION void strings() { kept = new std::vector<std::string>(3, std::string(99, 'a')); kept = 0; }
        FUNCTION void table() { auto *map = new std::map<int, int>; (*map)[1] = 2; kept = map; kept = 0; }
        HARNESS { if (BEGINS("a")) strings(); if (BEGINS("b")) table(); return 0; }"#;
    let sandbox = sandbox("t.cc", ASAN, source, &["a", "b", "z"]);
    for seed in 0..2 {
        sandbox.kraken(FINDING, &format!("repro seeds/{seed} --target ./target"));
    }
    sandbox.run_seeds(FINDING, "--seed 1");
    assert_eq!(sandbox.places(), ["leak strings", "leak table"]);
    assert!(sandbox.findings().items().iter().all(|finding| finding["reproduces"].text() == "always"));
}
