//! Targets that have threads of their own.

use super::{ASAN, PLAIN, sandbox};
use crate::support::{FINDING, assert_has, expect};

/// A thread that a constructor starts, and that every input waits for.
const POOL: &str = "static _Atomic int job;
    static void *serve(void *unused) { for (;;) { job = 0; usleep(50); } }
    __attribute__((constructor)) static void start(void) { pthread_t thread; pthread_create(&thread, 0, serve, 0); }
    static void await_pool(void) { for (job = 1; job;) usleep(20); }";

#[test]
fn a_thread_from_a_constructor_is_there_in_every_process_of_a_harness() {
    let source = format!(
        r#"{POOL} HARNESS {{ await_pool(); if (BEGINS("a")) abort(); if (BEGINS("trap")) __builtin_trap(); return 0; }}"#
    );
    for flags in [PLAIN, ASAN] {
        let sandbox = sandbox("t.c", flags, &source, &["a", "bb", "trap"]);
        sandbox.fuzz(FINDING, "-i seeds -j 2 --parallelism fixed --runs 300");
        assert_eq!(sandbox.kinds(), ["sigabrt", "sigill"]);
        assert!(sandbox.findings().items().iter().all(|finding| finding["reproduces"].text() == "always"));
        assert_has(&sandbox.kraken(0, "report work --lcov"), "FNDA:");
        sandbox.write("more/b", "bb");
        sandbox.kraken(0, "merge ./target -i more -o merged");
        assert_eq!(sandbox.list("merged").len(), 1);
        assert_has(&expect(FINDING, &mut sandbox.command("./target", "-timeout=20 more")), "deadly signal");
    }
}

#[test]
fn a_thread_from_a_constructor_is_there_in_every_process_of_a_program() {
    let source = format!("{POOL} int main(void) {{ await_pool(); if (getchar() == 'a') abort(); }}");
    let sandbox = sandbox("t.c", "", &source, &["b"]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --stop-on-finding");
    assert_eq!(sandbox.kinds(), ["sigabrt"]);
}

#[test]
fn a_helper_thread_that_waits_for_a_cpu_is_no_hang() {
    let source = "static void *work(void *unused) {
          for (struct timespec used = {0}; used.tv_nsec < 200000000;) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
          return 0; }
        HARNESS { pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0); return 0; }";
    let sandbox = sandbox("t.c", PLAIN, source, &["a", "b", "c", "d", "e", "f", "g", "h"]);
    let cpu = nix::sched::sched_getcpu().unwrap();
    let mut command = sandbox.command("taskset", &format!("-c {cpu}"));
    command.arg(crate::support::program("kraken"));
    expect(0, command.args("fuzz ./target -o work -i seeds -j 8 --parallelism fixed --runs 9".split(' ')));
}
