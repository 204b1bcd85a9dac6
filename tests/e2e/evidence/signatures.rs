//! Each bug gets its own place, whatever passes its failure on.

use crate::support::FINDING;
use crate::verdicts::{ASAN, PLAIN, sandbox};

#[test]
fn a_logger_that_ends_the_process_is_not_the_place() {
    let filler = "sink++;\nsink--;\nsink++;\nsink--;\nsink++;\nsink--;\n";
    let loggers = [
        // It is known by the place in its message, by its variable arguments, and by never returning.
        (
            r#"void emit(int level, const char *file, int line) { fprintf(stderr, "%s(%d) bad\n", file, line); FILLER if (level) abort(); }"#,
            "emit(size, __FILE__, __LINE__)",
            "sigabrt height,sigabrt width",
        ),
        (
            "void emit(int level, ...) { FILLER if (level) abort(); }",
            "emit(size)",
            "sigabrt emit,sigabrt emit",
        ),
        ("void emit(void) { FILLER exit(3); }", "emit()", "exit emit,exit emit"),
    ];
    for (logger, call, expected) in loggers {
        let source = format!(
            "FUNCTION {}\nFUNCTION void width(int size) {{ {call}; sink = 1; }}\nFUNCTION void height(int size) {{ {call}; sink = 2; }}
            HARNESS {{ if (BEGINS(\"w\")) width(size); if (BEGINS(\"h\")) height(size); return 0; }}",
            logger.replace("FILLER", filler)
        );
        let sandbox = sandbox("t.c", PLAIN, &source, &["w", "h"]);
        sandbox.run_seeds(FINDING, "");
        assert_eq!(sandbox.places().join(","), expected, "{logger}");
    }
}

#[test]
fn an_exception_is_placed_where_it_was_first_thrown() {
    let source = |handler: &str| {
        format!(
            r#"#include <future>
            #include <stdexcept>
            #include <string>
            FUNCTION void name(int c) {{ if (c == 'n') sink = std::string("a").at(c); }}
            FUNCTION void date(int c) {{ if (c == 'd') sink = std::string("b").at(c); }}
            FUNCTION void both(int c) {{ try {{ throw 1; }} catch (int) {{}} name(c); date(c); sink = 0; }}
            HARNESS {{ if (size) {{ {handler} }} return 0; }}"#
        )
    };
    for (flags, handler) in [
        (PLAIN, "try { both(*data); } catch (...) { sink = 1; throw; }"),
        (ASAN, r#"try { both(*data); } catch (std::exception &) { throw std::runtime_error("wrapped"); }"#),
        (PLAIN, "std::async(std::launch::async, both, *data).get();"),
        ("-fsanitize=fuzzer -stdlib=libc++", "try { both(*data); } catch (...) { sink = 1; throw; }"),
    ] {
        let sandbox = sandbox("t.cc", flags, &source(handler), &["n", "d", "ok"]);
        sandbox.run_seeds(FINDING, "");
        assert_eq!(sandbox.places(), ["sigabrt date", "sigabrt name"], "{flags} {handler}");
    }
}

#[test]
fn a_hang_in_a_pool_is_placed_in_the_thread_that_has_the_job() {
    let source = r#"#include <semaphore.h>
        static sem_t work, done; static int job;
        FUNCTION void spin(void) { for (;;) sink++; }
        FUNCTION void nap(void) { sleep(99); sink = 1; }
        static void *serve(void *unused) { for (;;) { sem_wait(&work); if (job == 's') spin(); if (job == 'n') nap(); sem_post(&done); } }
        INITIALIZE { pthread_t thread; for (int i = 0; i < 3; i++) pthread_create(&thread, 0, serve, 0); return 0; }
        HARNESS { job = size ? *data : 0; sem_post(&work); sem_wait(&done); return 0; }"#;
    let sandbox = sandbox("t.c", ASAN, source, &["s", "n"]);
    sandbox.run_seeds(FINDING, "--timeout 400ms");
    assert_eq!(sandbox.places(), ["timeout nap", "timeout spin"]);
}

#[test]
fn a_call_through_a_wild_pointer_is_one_finding_at_the_call() {
    let source = "FUNCTION void jump(size_t to) { ((void (*)(void))to)(); sink++; }\nHARNESS { if (size) jump((size - 1) << 20); return 0; }";
    for flags in [PLAIN, ASAN] {
        let sandbox = sandbox("t.c", flags, source, &["a", "bb", "ccc"]);
        sandbox.run_seeds(FINDING, "");
        assert_eq!(sandbox.places(), ["sigsegv jump"], "{flags}");
    }
}

#[test]
fn a_report_gets_through_a_redirected_standard_error() {
    let bugs = "FUNCTION void far(void) { char *p = kept = malloc(4); sink = p[4]; }\nFUNCTION void stop(void) { abort(); }";
    let body = r#"freopen("log", "w", stderr); if (first == 'f') far(); if (first == 's') stop(); return 0;"#;
    for (flags, entry) in [
        (ASAN, "HARNESS { int first = size ? *data : 0;"),
        ("-fsanitize=address", "int main(void) { int first = getchar();"),
    ] {
        let sandbox = sandbox("t.c", flags, &format!("{bugs}\n{entry} {body} }}"), &["f", "s"]);
        sandbox.run_seeds(FINDING, "");
        assert_eq!(sandbox.places(), ["heap-buffer-overflow far", "sigabrt stop"], "{entry}");
    }
}

#[test]
fn a_hang_is_found_though_the_target_has_stopped_the_clock() {
    let source = r#"int clock_gettime(clockid_t clock, struct timespec *time) { *time = (struct timespec){7, 0}; return 0; }
        FUNCTION void spin(void) { for (;;) sink++; }
        HARNESS { if (BEGINS("s")) spin(); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["s"]);
    sandbox.run_seeds(FINDING, "--timeout 200ms");
    assert_eq!(sandbox.places(), ["timeout spin"]);
}

#[test]
fn functions_of_one_name_in_files_of_one_name_are_two_places() {
    let sandbox = sandbox("t.c", "-c", "", &["j", "x"]);
    for name in ["json", "xml"] {
        let source = format!(
            "FUNCTION static void parse(void) {{\nsink++;\nsink--;\nsink++;\n*(volatile int *)kept = 1;\nsink--;\n}}\nvoid {name}(void) {{ parse(); }}"
        );
        sandbox.write_source(&format!("{name}/parser.c"), &source);
    }
    let harness = r#"void json(void), xml(void); HARNESS { if (BEGINS("j")) json(); if (BEGINS("x")) xml(); return 0; }"#;
    sandbox.build("t.c", &format!("{PLAIN} json/parser.c xml/parser.c"), harness);
    sandbox.run_seeds(FINDING, "");
    assert_eq!(sandbox.places(), ["sigsegv parse"; 2]);
}

#[test]
fn a_sanitizer_build_explains_the_late_crashes_of_a_plain_one() {
    let source = r#"static char *first;
        FUNCTION void fill(void) { memset(first, 'A', 64 + sink); }
        HARNESS { if (!first) first = malloc(24), kept = malloc(24);
          if (BEGINS("f")) fill();
          if (BEGINS("later")) free(kept), kept = malloc(24);
          return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["f", "later"]);
    sandbox.build("t.c", &format!("{ASAN} -o asan"), source);
    let output = sandbox.fuzz(FINDING, "--also ./asan -i seeds -j 1 --runs 2000");
    assert_eq!(output.matches("new finding").count(), 1, "{output}");
    assert_eq!(sandbox.places(), ["heap-buffer-overflow fill"]);
}
