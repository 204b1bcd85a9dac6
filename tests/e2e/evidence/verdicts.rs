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
    for (before, after, flags, lost) in [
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
