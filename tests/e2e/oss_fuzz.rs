//! What a script may expect of OSS-Fuzz's image, beside the compilers.

use crate::support::{FINDING, Sandbox, assert_has, expect, report_skip};

/// As in FuzzTest, the program has its own `main`, and takes the name of a test.
const TESTS: &str = r#"#include <pthread.h>
#include <unistd.h>
EXPORT int LLVMFuzzerRunDriver(int *, char ***, int (*)(const uint8_t *, size_t));
FUNCTION int first(const uint8_t *data, size_t size) { if (BEGINS("a") && getenv("MODE")) abort(); return 0; }
FUNCTION int second(const uint8_t *data, size_t size) { if (BEGINS("b")) __builtin_trap(); return 0; }
static void *idle(void *nothing) { pause(); return nothing; }
int main(int count, char **words) {
  pthread_t thread;
  if (getenv("THREAD")) pthread_create(&thread, 0, idle, 0);
  if (count < 2) return 3;
  return LLVMFuzzerRunDriver(&count, &words, strcmp(words[1], "--fuzz=first") ? second : first);
}"#;

#[test]
fn scripts_choose_the_tests_of_a_program_that_links_libfuzzers_archive() {
    let sandbox = Sandbox::without_spaces();
    sandbox.write_source("tests.cc", TESTS);
    sandbox.write(
        "build.sh",
        r#"$CCC $CXXFLAGS $CXXFLAGS_EXTRA $FUZZER_LDFLAGS tests.cc /any/libclang_rt.fuzzer_no_main-x86_64.a -o $OUT/tests
        chmod -x $OUT/tests
        for name in first second; do
          printf '#!/bin/sh\n# LLVMFuzzerTestOneInput\nd=$(dirname "$0")\nchmod +x $d/tests\nMODE=1 $d/tests --fuzz=%s -- $@' $name >$OUT/$name
          chmod +x $OUT/$name
        done"#,
    );
    sandbox.kraken(0, "build build.sh");
    sandbox.seed(&["a", "b"]);
    let output = sandbox.kraken(FINDING, "fuzz out -i seeds -o work -j 1 --runs 6");
    assert_eq!(sandbox.places(), ["sigabrt first", "sigill second"], "{output}");
    assert_eq!(sandbox.list("work/targets"), ["first", "second"]);
    assert_has(&sandbox.kraken(FINDING, "findings work --recheck"), "0 of 2 gone");
    assert_has(&sandbox.kraken(0, "report work --lcov"), "tests.cc");

    // A harness that has threads is started by a supervisor.
    sandbox.kraken(FINDING, "fuzz out/first -i seeds -o threads -j 1 --runs 3 --env THREAD=1");
    sandbox.write("out/second", sandbox.read("out/second").replace("# LLVM", "# "));
    assert_has(
        &sandbox.kraken(0, "fuzz out -o fewer -j 1 --runs 1"),
        "out/second names a harness, but is left out",
    );

    sandbox.write("out/first", sandbox.read("out/first").replace('\n', "\r\n"));
    assert_has(&sandbox.kraken(2, "fuzz out/first -o other"), "CRLF");
}

#[test]
fn a_script_may_name_the_images_own_folders() {
    let sandbox = Sandbox::without_spaces();
    sandbox.write_source("t.c", "HARNESS { if (size) abort(); return 0; }");
    sandbox.write("build.sh", "cd /src\n$CC $CFLAGS $LIB_FUZZING_ENGINE t.c -o /out/t");
    let output = sandbox.command("kraken", "build build.sh").output().unwrap();
    if String::from_utf8_lossy(&output.stderr).contains("this machine refuses one: write $SRC") {
        return report_skip("it needs a mount namespace");
    }
    sandbox.kraken(FINDING, "fuzz out -o work -j 1 --stop-on-finding");
    assert_eq!(sandbox.findings()[0]["frames"][0]["file"].text(), sandbox.path("t.c").to_str().unwrap());
}

#[test]
fn a_project_for_the_jvm_is_refused_before_its_script_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("build.sh", "touch ran\njavac -cp $JAZZER_API_PATH A.java");
    let output = expect(2, &mut sandbox.command("kraken", "build build.sh"));
    assert_eq!(
        output,
        "kraken: error: this is a project for the JVM, and Kraken fuzzes only C, C++, Rust, Go and Python\n"
    );
    assert!(!sandbox.path("ran").exists());
}
