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
