//! What is no bug of the target's is no finding.

use super::{ASAN, PLAIN, UBSAN, sandbox};
use crate::support::{FINDING, Sandbox, assert_has, expect};

/// Each fault is in a function of a vendor's, which is inlined into its caller if it can be.
const VENDOR: &str = r#"static int shared;
    FUNCTION void vendor_leak(void) { kept = malloc(40); kept = 0; }
    static void vendor_add(int x) { sink = x + 2147483647; }
    FUNCTION void *vendor_race(void *unused) { shared++; return 0; }
    FUNCTION void vendor_read(void) { char *volatile p = malloc(4); memset(p, 1, 4); sink = strlen(p); free(p); }
    static void own_inner(void) { sink = 1; abort(); }
    HARNESS {
      pthread_t a, b;
      if (BEGINS("leak")) vendor_leak();
      if (BEGINS("add")) vendor_add(size);
      if (BEGINS("read")) vendor_read();
      if (BEGINS("race")) pthread_create(&a, 0, vendor_race, 0), pthread_create(&b, 0, vendor_race, 0),
                          pthread_join(a, 0), pthread_join(b, 0), sink = shared;
      if (BEGINS("own")) own_inner();
      return 0; }"#;

#[test]
fn a_suppressed_fault_is_no_finding_and_other_ids_stay_the_same() {
    for (flags, variable, rule, seed) in [
        (ASAN, "LSAN_OPTIONS", "leak:vendor_leak", "leak"),
        (ASAN, "ASAN_OPTIONS", "interceptor_via_fun:vendor_read", "read"),
        (UBSAN, "UBSAN_OPTIONS", "signed-integer-overflow:vendor_add", "add"),
        ("-fsanitize=fuzzer,thread", "TSAN_OPTIONS", "race:t.c", "race"),
    ] {
        let sandbox = sandbox("t.c", flags, VENDOR, &[seed, "own"]);
        sandbox.run_seeds(FINDING, "");
        let unsuppressed = sandbox.list("work/findings");
        assert_eq!(unsuppressed.len(), 2, "{rule}");
        sandbox.write("rules", rule);
        let mut command = sandbox.command("kraken", "fuzz ./target -o second -i seeds -j 1 --runs 3");
        expect(FINDING, command.env(variable, "suppressions=rules"));
        let own = unsuppressed.iter().find(|id| id.starts_with("sigabrt")).unwrap();
        assert_eq!(sandbox.list("second/findings"), [own.as_str()], "{rule}");
        let report = sandbox.read(&format!("second/findings/{own}/report.txt"));
        assert_eq!(
            report.lines().filter(|line| line.contains('#') && line.contains("own_inner")).count(),
            1,
            "{report}"
        );
    }
}

#[test]
fn suppressions_may_be_built_in_or_named_by_an_options_file() {
    for (addition, options) in [
        (r#"const char *__lsan_default_suppressions(void) { return "leak:vendor_leak"; }"#, &b""[..]),
        (r#"const char *__lsan_default_options(void) { return "suppressions=rules"; }"#, b""),
        ("", b"# caf\xe9\n[lsan]\nsuppressions = rules\n"),
    ] {
        let sandbox = sandbox("t.c", ASAN, &format!("{VENDOR} {addition}"), &["leak"]);
        sandbox.write("rules", "leak:vendor_leak");
        sandbox.write("target.options", options);
        sandbox.run_seeds(0, "");
        sandbox.kraken(0, "repro seeds/0 -o work");
    }
}

#[test]
fn workers_that_share_a_real_file_give_a_warning_and_then_only_real_findings() {
    let check = r#"static void check(const uint8_t *data, size_t size) {
          FILE *file = fopen("scratch", "wb"); fwrite(data, 1, size, file); fclose(file);
          file = fopen("scratch", "rb"); fseek(file, 0, SEEK_END);
          if (ftell(file) != size) abort();
          fclose(file);
          if (size > 2 && data[0] == 'a' && data[1] == 'b') sink++;
          if (size && !access("armed", F_OK)) __builtin_trap(); }"#;
    for (flags, entry) in [
        (PLAIN, "HARNESS { check(data, size); return 0; }"),
        (
            "",
            "int main(void) { uint8_t data[99]; size_t size = read(0, data, 99); for (int i = 0; i < 9; i++) check(data, size); }",
        ),
    ] {
        let sandbox = sandbox("t.c", flags, &format!("{check} {entry}"), &["abc"]).shared();
        let mut campaign = sandbox.start("-i seeds -j 3 --parallelism fixed --stop-on-finding");
        sandbox.await_text("fails only beside other copies of itself");
        crate::support::wait_until("one worker is left", || sandbox.count("workers") == 1);
        sandbox.write("armed", "");
        assert_eq!(campaign.0.wait().unwrap().code(), Some(FINDING));
        assert_eq!(sandbox.kinds(), ["sigill"]);
    }
}

#[test]
fn workers_that_break_each_other_from_their_first_input_on_give_no_finding() {
    let reads_too_much = r#"FILE *file = fopen("scratch", "wb"); fwrite(data, 1, size, file); fclose(file);
        usleep(100);
        char *copy = malloc(size + 1); file = fopen("scratch", "rb");
        for (int at = 0, byte; (byte = fgetc(file)) != EOF; at++) copy[at] = byte;
        kept = copy; fclose(file); free(copy);"#;
    let source = format!("HARNESS {{ {reads_too_much} return 0; }}");
    let sandbox = sandbox("t.c", ASAN, &source, &["a", "longer", "the longest seed"]).shared();
    let campaign = sandbox.start("-i seeds -j 3 --parallelism fixed");
    sandbox.await_text("fails only beside other copies of itself");
    assert_eq!(campaign.end(nix::sys::signal::Signal::SIGINT), Some(0));
}

#[test]
fn memory_that_grows_with_every_input_is_one_warning_and_a_greedy_input_is_still_a_finding() {
    let source = r#"HARNESS { size_t len = size == 99 && BEGINS("greedy") ? 1 << 28 : 4096;
        void **entry = malloc(len); memset(entry, 1, len); *entry = kept; kept = entry; if (len > 4096) sleep(1); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["a"]);
    let said = sandbox.fuzz(0, "-i seeds -j 1 --max-len 50 --rss-limit 100 --runs 200000");
    assert_eq!(said.matches("memory grows from input to input").count(), 1, "{said}");
    sandbox.seed(&[&format!("{:99}", "greedy")]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --rss-limit 100 --timeout 20s --stop-on-finding");
    assert_eq!(sandbox.kinds(), ["out-of-memory"]);
}

#[test]
fn an_input_that_only_just_exceeds_the_timeout_is_not_said_to_fail_always() {
    let sandbox = sandbox("t.c", PLAIN, r#"HARNESS { if (BEGINS("x")) usleep(1300000); return 0; }"#, &["x"]);
    sandbox.run_seeds(FINDING, "--timeout 1s");
    assert_eq!(sandbox.findings()[0]["reproduces"].text(), "sometimes");
}

#[test]
fn a_checked_huge_allocation_is_no_finding_in_a_program() {
    let source = "int main(void) { if (getchar() == 'x' && !(kept = malloc((size_t)1 << 50))) return 1; }";
    sandbox("t.c", "-fsanitize=address", source, &["x"]).run_seeds(0, "");
}

#[test]
fn what_is_clean_on_oss_fuzz_is_clean_after_kraken_build() {
    let source = r#"int LLVMFuzzerTestOneInput(const char *data, unsigned long size) {
        volatile unsigned wraps = size; wraps -= 99; volatile float large = 1e20f; volatile int cast = large;
        if (size > 8) cast = *(const int *)(data + 1) == getpid();
        if (size == 1) cast = size + 2147483646, cast = cast + 1;
        return 0; }"#;
    let sandbox = Sandbox::new();
    sandbox.write("t.c", source);
    sandbox.write(
        "build.sh",
        "$CC $CFLAGS -c $SRC/t.c -o $WORK/t.o\n$CXX $CXXFLAGS $LIB_FUZZING_ENGINE $WORK/t.o -o $OUT/target",
    );
    sandbox.kraken(0, "build build.sh --sanitizer undefined -o .");
    sandbox.seed(&["0123456789"]);
    sandbox.run_seeds(0, "");
    sandbox.seed(&["x"]);
    sandbox.run_seeds(FINDING, "");
}

#[test]
fn doctor_passes_a_target_that_is_slow_to_start() {
    let source =
        "INITIALIZE { sleep(4); return 0; } HARNESS { if (size > 2 && data[0] == 'a') sink++; return 0; }";
    assert_has(&sandbox("t.c", ASAN, source, &[]).kraken(0, "doctor ./target"), "it affects coverage");
}

#[test]
fn a_crash_keeps_its_report_after_an_input_that_ends_at_the_timeout() {
    // The slow input ends at the first signal that samples its stack.
    let source = r#"#include <signal.h>
        static void on_sample(int unused) { sink = 1; }
        HARNESS {
          if (BEGINS("slow")) for (signal(SIGURG, on_sample); !sink;);
          if (BEGINS("then a crash")) abort();
          return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["slow", "then a crash"]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --runs 3 --timeout 500ms");
    let kinds = sandbox.kinds();
    assert!(
        kinds.iter().any(|kind| kind == "sigabrt") && kinds.iter().all(|kind| kind != "exit"),
        "{kinds:?}"
    );
}
