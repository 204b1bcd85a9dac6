//! One process runs many inputs, each of which sees it as a fork would be. A program that does not allow that is forked.

use std::collections::BTreeSet;

use crate::safety::has_namespace;
use crate::support::{FINDING, Sandbox, assert_has, report_skip};

const RUNS: usize = 1500;

fn is_possible() -> bool {
    cfg!(target_arch = "x86_64") || {
        report_skip("only x86-64 has rewinding");
        false
    }
}

/// Runs a campaign on `programs/untidy.cc`. Returns the number of processes that took inputs, and the states that they saw.
fn states_seen(sandbox: &Sandbox, options: &str) -> (usize, BTreeSet<String>) {
    sandbox.write("log", "");
    sandbox.fuzz(0, &format!("-j 1 --runs {RUNS} --timeout 20s --allow-write log {options}"));
    let log = sandbox.read("log");
    assert!(log.lines().count() >= RUNS, "{log}");
    let (processes, states): (BTreeSet<_>, BTreeSet<_>) =
        log.lines().map(|line| line.split_once(' ').unwrap()).map(|(id, state)| (id, state.into())).unzip();
    (processes.len(), states)
}

#[test]
fn each_input_sees_the_state_that_a_fork_would_have() {
    if !is_possible() {
        return;
    }
    for (flags, arguments) in [("", "-- -v @@"), ("-fsanitize=address,undefined", "")] {
        let sandbox = Sandbox::new();
        let library = format!("{flags} -DLIBRARY -shared -fPIC -o libuntidy.so");
        sandbox.compile("kraken-cxx", "programs/untidy.cc", &library);
        let program = format!("{flags} -L. -luntidy -Wl,-rpath,$ORIGIN -o target");
        sandbox.compile("kraken-cxx", "programs/untidy.cc", &program);

        let (processes, forked) = states_seen(&sandbox, &format!("--executor fork {arguments}"));
        assert!(processes >= RUNS && forked.len() == 1, "{processes} processes saw {forked:#?}");
        assert_eq!(sandbox.status()["executor"], "fork");
        let (processes, rewound) = states_seen(&sandbox, arguments);
        assert_eq!(rewound, forked);
        assert!(processes < RUNS / 10, "it took {processes} processes");
        assert_has(&sandbox.kraken(0, "status work"), "executor       rewind");
    }
}

#[test]
fn the_files_that_one_input_has_made_are_gone_for_the_next() {
    let sandbox = Sandbox::new();
    if !has_namespace(&sandbox) {
        return report_skip("this machine refuses a mount namespace");
    }
    let source = r#"#include <sys/stat.h>
        int main(void) { return mkdir("made", 0700) || !fopen("made/file", "wx") || !fopen("/tmp/kraken made", "wx") ? abort(), 1 : 0; }"#;
    sandbox.build("t.c", "", source);
    for executor in ["auto", "fork"] {
        sandbox.fuzz(0, &format!("-j 1 --runs 300 --executor {executor}"));
        assert_eq!(sandbox.list_if_there("work/suspects"), [""; 0]);
    }
}

#[test]
fn a_program_is_forked_if_it_cannot_be_rewound_as_a_rule() {
    if !is_possible() {
        return;
    }
    let thread = "pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0);";
    // A rewound process keeps its id, and `ids` is real.
    let same_id = r#"int last = 0; FILE *ids = fopen("ids", "r+"); fscanf(ids, "%d", &last);
        if (last == getpid()) puts("again");
        rewind(ids); fprintf(ids, "%d ", getpid());"#;
    for (body, reason) in [
        (thread.into(), Some("it starts threads or processes, or checks for leaks")),
        ("nice(1);".into(), Some("it makes a system call that cannot be undone: setpriority")),
        ("int ends[2]; if (pipe(ends) || ends[1] > 9) abort();".into(), None),
        (same_id.into(), Some("it behaves otherwise when its process is rewound")),
        (
            format!(
                r#"char text[99]; unsigned sum = 0; for (int i = read(0, text, 99); i--;) sum = sum * 31 + text[i];
            if (sum % 61 == 'T' % 61) {{ {thread} }}"#
            ),
            None,
        ),
    ] {
        let sandbox = Sandbox::new();
        let source = format!("static void *work(void *none) {{ return none; }}\nint main(void) {{ {body} }}");
        sandbox.build("t.c", "", &source);
        sandbox.write("ids", "");
        sandbox.seed(&["T"]);
        let output = sandbox.fuzz(0, "-i seeds -j 1 --runs 1000 --timeout 20s --allow-write ids");
        let told =
            output.lines().filter_map(|line| Some(line.split_once("is forked for each input, since ")?.1));
        assert_eq!(Vec::from_iter(told), Vec::from_iter(reason), "{output}");
        assert_eq!(sandbox.status()["executor"], if reason.is_some() { "fork" } else { "rewind" });
    }
}

#[test]
fn memory_that_an_input_has_given_back_or_never_had_is_not_there() {
    let sandbox = Sandbox::new();
    let source = r#"#include <sys/mman.h>
        FUNCTION void freed(void) { char *volatile block = malloc(1 << 20); free(block); block[5000] = 1; }
        FUNCTION void unmapped(void) { char *pages = mmap(0, 8192, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); munmap(pages, 8192); *pages = 1; }
        FUNCTION void past_heap(void) { char *volatile block = malloc(16); block[1 << 20] = 1; }
        int main(void) {
            const int letter = getchar();
            for (int i = 0; letter == 'g' && i < 100; i++) kept = calloc(1, 50000);
            if (letter == 'f') freed();
            if (letter == 'u') unmapped();
            if (letter == 'p') past_heap(); }"#;
    sandbox.build("t.c", "", source);
    sandbox.seed(&["g", "p1", "f22", "u333"]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --runs 5");
    assert_eq!(sandbox.places(), ["sigsegv freed", "sigsegv past_heap", "sigsegv unmapped"]);
}

#[test]
fn a_hang_in_a_system_call_has_the_place_that_it_has_in_a_fork() {
    let source = r#"FUNCTION void first(void) { sleep(100); sink++; }
        FUNCTION void second(void) { sleep(200); sink++; }
        int main(void) { const int letter = getchar(); if (letter == 'A') first(); if (letter == 'B') second(); }"#;
    for flags in ["", "-fsanitize=address"] {
        let sandbox = Sandbox::new();
        sandbox.build("t.c", flags, source);
        sandbox.seed(&["A", "B"]);
        sandbox.fuzz(FINDING, "-i seeds -j 1 --runs 3 --timeout 1s");
        assert_eq!(sandbox.places(), ["timeout first", "timeout second"], "{flags}");
    }
}

#[test]
fn a_crash_counts_only_as_a_fresh_process_shows_it() {
    let sandbox = Sandbox::new();
    let source = r#"int main(void) {
        int last = 0; FILE *ids = fopen("ids", "r+"); fscanf(ids, "%d", &last);
        if (last == getpid()) abort();
        rewind(ids); fprintf(ids, "%d ", getpid());
        if (getchar() == 'A' && getchar() == 'B') { fputs("its last words\n", stderr); __builtin_trap(); } }"#;
    sandbox.build("t.c", "", source);
    sandbox.write("ids", "");
    sandbox.seed(&["1", "2", "3", "AB"]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --runs 200 --allow-write ids");
    assert_eq!(sandbox.kinds().len(), 1, "{:?}", sandbox.kinds());
    assert_eq!(sandbox.list_if_there("work/suspects"), [""; 0]);
    let report = sandbox.read(&format!("work/findings/{}/report.txt", sandbox.list("work/findings")[0]));
    assert_has(&report, "its last words");
}
