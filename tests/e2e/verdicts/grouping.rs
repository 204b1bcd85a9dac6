//! One bug is one finding, and its row tells it from the others.

use super::{ASAN, PLAIN, UBSAN, sandbox};
use crate::support::{FINDING, assert_has, expect};

#[test]
fn a_fault_in_a_helpers_own_arithmetic_is_one_finding() {
    for (flags, expression) in
        [(UBSAN, "p[0] << 30"), (UBSAN, "p[0] * 0x7000000"), (PLAIN, "sink / (p[0] - 'x')")]
    {
        let source = format!(
            r#"static int get_value(const uint8_t *p) {{ return {expression}; }}
            HARNESS {{ if (BEGINS("ax")) sink = get_value(data + 1);
                       if (BEGINS("bbx")) sink += get_value(data + 2);
                       return 0; }}"#
        );
        let sandbox = sandbox("t.c", flags, &source, &["ax", "bbx"]);
        sandbox.run_seeds(FINDING, "");
        assert_eq!(
            Vec::from_iter(sandbox.findings().items().iter().map(|one| one["hits"].count())),
            [2],
            "{expression}"
        );
    }
}

#[test]
fn deadlocks_are_placed_in_the_functions_that_take_the_locks() {
    let source = r#"#include <mutex>
        static std::mutex a, b;
        FUNCTION void parse() { std::lock_guard one(a); sink = 1; std::lock_guard two(a); sink = 2; }
        FUNCTION void flush() { std::unique_lock one(b); sink = 3; std::unique_lock two(b); sink = 4; }
        HARNESS { if (BEGINS("p")) parse(); if (BEGINS("f")) flush(); return 0; }"#;
    for flags in ["", "-stdlib=libc++", "-O0 -g0"] {
        let sandbox = sandbox("t.cc", &format!("{PLAIN} {flags}"), source, &["p", "f"]);
        sandbox.run_seeds(FINDING, "--timeout 200ms");
        assert_eq!(sandbox.places(), ["timeout flush", "timeout parse"], "{flags}");
    }
}

#[test]
fn a_row_shows_the_caller_that_tells_it_apart_and_an_assertions_message() {
    let source = r#"FUNCTION void check(int ok) { assert(ok && "too long"); }
        FUNCTION void header(int n) { check(n < 1); sink = 1; }
        FUNCTION void footer(int n) { check(n < 1); sink = 2; }
        HARNESS { if (BEGINS("h")) header(size); if (BEGINS("f")) footer(size); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["h", "f"]);
    assert_has(&sandbox.run_seeds(FINDING, ""), ", from header at ");
    let table = sandbox.kraken(0, "findings work");
    assert_has(&table, "check at t.c:1, from header at t.c:2");
    assert_has(&table, ": Assertion `ok && \"too long\"' failed.");
    assert_has(&table, "check at t.c:1, from footer at t.c:3");
}

#[test]
fn a_race_is_one_data_race_whichever_thread_comes_second() {
    let source = r#"static int shared;
        FUNCTION void *f(void *pause) { usleep((size_t)pause); shared = 1; return 0; }
        FUNCTION void *i(void *pause) { usleep((size_t)pause); shared = 2; return 0; }
        HARNESS { pthread_t a, b;
          if (size != 1) return 0;
          pthread_create(&a, 0, f, (void *)(BEGINS("f") ? 50000L : 0)), pthread_create(&b, 0, i, (void *)(BEGINS("i") ? 50000L : 0));
          pthread_join(a, 0), pthread_join(b, 0), sink = shared;
          return 0; }"#;
    let sandbox = sandbox("t.c", "-fsanitize=fuzzer,thread", source, &["f", "i"]);
    sandbox.run_seeds(FINDING, "");
    let places = sandbox.places();
    assert!(places == ["data-race f"] || places == ["data-race i"], "{places:?}");
}

#[test]
fn the_frames_just_below_a_harness_are_ones_that_clusterfuzz_ignores() {
    let sandbox =
        sandbox("t.c", ASAN, r#"HARNESS { if (BEGINS("x")) sink = data[size]; return 0; }"#, &["x"]);
    for arguments in ["seeds/0", "seeds"] {
        let said = expect(1, &mut sandbox.command("./target", arguments));
        let frames =
            said.lines().skip_while(|line| !line.contains("#0 ")).take_while(|line| line.contains('#'));
        let below: Vec<&str> =
            frames.skip(1).filter_map(|line| line.split_once(" in ")).map(|(_, rest)| rest).collect();
        let is_ignored = |frame: &&&str| {
            ["fuzzer::", "main", "__libc_start", "_start"].iter().any(|start| frame.starts_with(start))
        };
        assert_eq!(below.iter().find(|frame| !is_ignored(frame)), None, "{said}");
        assert!(below.len() > 1, "{said}");
    }
}
