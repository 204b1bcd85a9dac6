//! `fixed`, `gone` and `old` each need an experiment that could have shown the opposite.

use std::fs;

use crate::support::{FINDING, Sandbox, assert_has, expect};
use crate::verdicts::{ASAN, PLAIN, sandbox};

/// Each finding's top function and its value for `key`, sorted.
fn each(sandbox: &Sandbox, key: &str) -> String {
    let findings = sandbox.findings();
    let pair = |one: &crate::json::Json| {
        format!("{}={}", one["frames"][0]["function"].text(), one[key]).replace('"', "")
    };
    let mut pairs = Vec::from_iter(findings.items().iter().map(pair));
    pairs.sort();
    pairs.join(" ")
}

#[test]
fn a_bug_is_not_fixed_by_losing_the_check_that_showed_it() {
    let read = "int parse(const char *d, size_t n) { return d[n]; }";
    let exempt = format!("__attribute__((no_sanitize(\"address\"))) {read}");
    let assertion = "int parse(const char *d, size_t n) { assert(n != 2); return 0; }";
    let scope =
        "int parse(const char *d, size_t n) { volatile char *p; { char b[8]; kept = b; p = b; } return *p; }";
    let leak = "int parse(const char *d, size_t n) { kept = malloc(40); kept = 0; return 0; }";
    let silenced = format!("{leak}\nint __lsan_is_turned_off(void) {{ return 1; }}");
    for (before, after, flags, lost) in [
        (scope, scope, "-fsanitize=address -fno-sanitize-address-use-after-scope", "use-after-scope"),
        (leak, &silenced, "-fsanitize=address", "leak"),
        (read, read, "", "address"),
        (read, &exempt, "-fsanitize=address", "address"),
        (read, read, "-fno-sanitize=fuzzer-no-link", "address"),
        (assertion, assertion, "-fsanitize=address -DNDEBUG", "assert"),
    ] {
        let sandbox = sandbox("lib.c", "-fsanitize=address -c -o lib.o", before, &["hi"]);
        let link = || {
            sandbox.build(
                "t.c",
                &format!("{ASAN} lib.o"),
                "int parse(); HARNESS { if (size == 2) sink = parse(data, size); return 0; }",
            )
        };
        link();
        sandbox.run_seeds(FINDING, "");
        sandbox.build("lib.c", &format!("{flags} -c -o lib.o"), after);
        link();
        assert_has(&sandbox.run_seeds(0, ""), &format!("is built without these checks: {lost}"));
        assert_eq!(each(&sandbox, "state"), "parse=open");
        assert_has(&sandbox.kraken(1, "findings work --recheck"), "1 of 1 findings could not be judged");
    }
}

#[test]
fn a_bug_is_not_fixed_by_another_program_but_by_a_build_elsewhere() {
    let source = |name: &str, body: &str| {
        format!(
            "FUNCTION void {name}(void) {{ {body} sink++; }}\nHARNESS {{ if (BEGINS(\"x\")) {name}(); return 0; }}"
        )
    };
    let sandbox = sandbox("t.c", PLAIN, &source("json", "abort();"), &["x"]);
    sandbox.run_seeds(FINDING, "");
    let fuzz = |folder: &str, source: &str| {
        fs::create_dir(sandbox.path(folder)).unwrap();
        sandbox.build("t.c", &format!("{PLAIN} -o {folder}/target"), source);
        sandbox.kraken(0, &format!("fuzz {folder}/target -o work -j 1 --runs 1"))
    };
    assert_has(&fuzz("other", &source("xml", "")), "seems to be another program");
    assert_has(&fuzz("later", &source("json", "")), "fixed: sigabrt");
    assert_has(&each(&sandbox, "evidence"), "ran to their end on ");
    sandbox.kraken(0, "findings work --recheck");
}

#[test]
fn a_bug_that_has_only_stopped_showing_is_not_gone() {
    let source = r#"HARNESS { if (BEGINS("x") && !access(ARMED, F_OK)) abort(); return 0; }"#;
    let outside = Sandbox::without_spaces();
    outside.write("armed", "");
    let sandbox =
        sandbox("t.c", &format!("{PLAIN} -DARMED=\"{}\"", outside.path("armed").display()), source, &["x"]);
    sandbox.run_seeds(FINDING, "--unconfined");
    fs::remove_file(outside.path("armed")).unwrap();
    assert_has(
        &sandbox.kraken(1, "findings work --recheck --unconfined"),
        "has the very code that has shown it",
    );
}

#[test]
fn a_finding_is_split_when_a_base_or_a_fix_treats_its_signatures_differently() {
    let source = "FUNCTION void store(int size) {\nchar *p = kept = malloc(8);\nsink++;\nsink--;\np[size] = 1;\nsink = size;\nfree(p);\n}
        HARNESS { if (BEGINS(\"old\")) store(OLD + sink * 0);
                  if (BEGINS(\"new\")) store(NEW + size * 0), sink++;
                  return 0; }";
    for has_base in [false, true] {
        let sandbox = sandbox("t.c", &format!("{ASAN} -DOLD=9 -DNEW=8"), source, &["old", "new"]);
        sandbox.build("t.c", &format!("{ASAN} -DOLD=9 -DNEW=1 -o base"), source);
        sandbox.run_seeds(FINDING, if has_base { "--base ./base" } else { "" });
        assert_eq!(each(&sandbox, "old"), if has_base { "store=false store=true" } else { "store=null" });
        fs::rename(sandbox.path("base"), sandbox.path("target")).unwrap();
        sandbox.run_seeds(0, "");
        assert_eq!(each(&sandbox, "state"), "store=fixed store=open");
    }
}

#[test]
fn a_slow_input_that_no_replay_repeats_is_a_suspect() {
    let source = r#"HARNESS { if (BEGINS("x") && access("slept", F_OK)) fclose(fopen("slept", "w")), sleep(9); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["x"]).shared();
    assert_has(&sandbox.run_seeds(0, "--timeout 200ms"), "It is no finding");
    assert_eq!([sandbox.list("work/findings").len(), sandbox.list("work/suspects").len()], [0, 1]);
}

#[test]
fn what_is_present_is_reproduced_and_exported_by_an_input_that_fails_now() {
    let source = r#"HARNESS { if (size && getenv("MODE") && *data >= LOWEST) abort(); return 0; }"#;
    let sandbox = sandbox("t.c", &format!("{PLAIN} -DLOWEST=97"), source, &["a", "zz"]);
    sandbox.run_seeds(FINDING, "--env MODE=1");
    sandbox.write(&format!("work/findings/{}/input", sandbox.list("work/findings")[0]), "a");
    sandbox.build("t.c", &format!("{PLAIN} -DLOWEST=122"), source);
    assert_has(&sandbox.kraken(FINDING, "repro sigabrt -o work"), "another input of the finding");
    assert_has(&sandbox.kraken(0, "findings work --export kept"), "shows only with these variables or files");
    expect(FINDING, sandbox.command("kraken", "repro kept --target ./target").env("MODE", "1"));
    assert_has(&sandbox.kraken(0, "minimize sigabrt -o work"), "are now 1 in");
    sandbox.write("t.c", "");
    assert_has(&sandbox.kraken(FINDING, "findings work --recheck"), "is older than its source");
}

#[test]
fn a_build_that_an_earlier_run_has_left_is_named() {
    let sandbox = Sandbox::without_spaces();
    sandbox.write_source("t.c", "HARNESS { return 0; }");
    sandbox.write("build.sh", "$CC $CFLAGS -w $SRC/t.c $LIB_FUZZING_ENGINE -o $OUT/t");
    assert!(!sandbox.kraken(0, "build build.sh --sanitizer none,undefined").contains("earlier build"));
    assert_has(
        &sandbox.kraken(0, "build build.sh --sanitizer none"),
        "out/undefined are from an earlier build",
    );
}

/// Two callers can each overflow a buffer on one line. `A` and `B` say which of them are fixed.
const TWO_CALLERS: &str = "FUNCTION void copy(char *to) {\nsink = 1;\nsink = 2;\nsink = 3;\nsink = 4;\nsink = 5;\n\
    for (int i = 0; i < 8; i++) ((volatile char *)to)[i] = 1;\nsink = 6;\nsink = 7;\nsink = 8;\nsink = 9;\nsink = 10;\n}\n\
    FUNCTION void a(void) { char *to = malloc(A ? 8 : 4); copy(to); free(to); }\n\
    FUNCTION void b(void) { char *to = malloc(B ? 8 : 5); copy(to); free(to); }\n\
    HARNESS { if (BEGINS(\"a\")) a(); if (BEGINS(\"bbb\")) b(); return 0; }";

#[test]
fn a_bug_that_is_ignored_in_one_target_hides_none_of_another() {
    let sandbox = Sandbox::new();
    sandbox.seed(&["a", "bbb", "z"]);
    fs::create_dir(sandbox.path("out")).unwrap();
    let build = |flags: &str| sandbox.build("t.c", &format!("{ASAN} {flags}"), TWO_CALLERS);
    let fuzz = || sandbox.kraken(FINDING, "fuzz out -o work -i seeds -j 1 --runs 8");
    build("-DA=0 -DB=1 -o out/p");
    fuzz();
    sandbox.kraken(0, "findings work --ignore heap");
    build("-DA=1 -DB=0 -o out/q");
    fuzz();
    assert_eq!(each(&sandbox, "state"), "copy=ignored copy=open");
}

#[test]
fn minimising_after_a_partial_fix_keeps_the_fixed_bugs_input() {
    let sandbox = sandbox("t.c", &format!("{ASAN} -DA=0 -DB=0"), TWO_CALLERS, &["a"]);
    sandbox.run_seeds(FINDING, "");
    sandbox.seed(&["bbb"]);
    sandbox.run_seeds(0, "");
    sandbox.build("t.c", &format!("{ASAN} -DA=1 -DB=0"), TWO_CALLERS);
    sandbox.kraken(0, "minimize heap -o work");
    sandbox.run_seeds(0, "");
    assert_eq!(each(&sandbox, "state"), "copy=fixed copy=open");
}

#[test]
fn a_base_whose_source_has_gone_makes_no_other_line_old() {
    let source = |added: &str| {
        format!(
            "FUNCTION void parse(void) {{\nvolatile char *a = malloc(4);\n{added}\nsink = 1;\nsink = 2;\na[4] = 1;\n}}\nHARNESS {{ if (size == 1) parse(); return 0; }}"
        )
    };
    let sandbox = sandbox("t.c", &format!("{ASAN} -o base"), &source(""), &["x"]);
    for (added, status) in [("sink = 0;\n", 0), ("a[9] = 7;", FINDING)] {
        sandbox.build("t.c", ASAN, &source(added));
        _ = fs::remove_dir_all(sandbox.path("work"));
        sandbox.run_seeds(status, "--base base");
    }
}
