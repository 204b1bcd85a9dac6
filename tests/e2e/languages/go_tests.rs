//! Go's own fuzz tests, and the helpers for Go in OSS-Fuzz's scripts.

use super::named_places;
use crate::support::{FINDING, Sandbox, assert_has, expect};

fn with_module() -> Sandbox {
    Sandbox::without_spaces().filled_from("programs/go-tests")
}

/// The number of the line of `records.go` that ends in this `comment`.
fn line_of(sandbox: &Sandbox, comment: &str) -> usize {
    1 + sandbox.read("records.go").lines().position(|line| line.ends_with(comment)).unwrap()
}

#[test]
fn the_seeds_of_a_test_fail_as_under_go_test_and_its_corpus_has_lines() {
    let sandbox = with_module();
    sandbox.write("seeds/hang", "\u{feff}go test fuzz v1\r\n[]byte(\"spin\")\r\n");
    sandbox.write("seeds/passes", "go test fuzz v1\n[]byte(\"a\")\n");
    sandbox.write("seeds/other", "go test fuzz v1\nint(1)\n");
    let output = sandbox.kraken(FINDING, "go ./... --only FuzzParse -i seeds -o work -j 1 --runs 7");
    assert_has(&output, "skipped a seed in the format of go test: mismatched types");
    let expected = [
        "exit example.com/records.Parse exit",
        "panic example.com/records.Parse index",
        "test-failure example.com/records.FuzzParse.func1 helper",
        "timeout example.com/records.Parse",
    ];
    assert_eq!(named_places(&sandbox), expected);
    let listing = sandbox.kraken(0, "findings work");
    [": same is the same, on []byte(\"same\")", ": a planted exit, on"]
        .iter()
        .for_each(|text| assert_has(&listing, text));

    let lcov = sandbox.kraken(0, "report work --lcov");
    for (comment, count) in [("// usual", 1), ("// never", 0)] {
        assert_has(&lcov, &format!("DA:{},{count}\n", line_of(&sandbox, comment)));
    }
    let never = line_of(&sandbox, "// never");
    sandbox.write(
        "change",
        format!("--- a/records.go\n+++ b/records.go\n@@ -{never},0 +{never} @@\n+\t\treturn -1 // never\n"),
    );
    assert_has(
        &sandbox.kraken(0, "report work --diff change"),
        &format!("records.go:{never}  no input gets there"),
    );
    sandbox.kraken(0, "report work -o page.html");
    assert_has(&sandbox.read("page.html"), "return -1 // never");

    assert_has(&sandbox.kraken(2, "go --only FuzzSkipped -o skipped"), "FuzzSkipped skips itself");
    assert_has(&sandbox.kraken(2, "go --sanitizer thread"), "race detector");
    assert_has(&sandbox.kraken(2, "go errors"), "no test file of errors has a function such as");
}

#[test]
fn values_are_found_shown_and_exported_for_go_test() {
    let sandbox = with_module();
    let before = sandbox.list(".");
    sandbox.kraken(FINDING, "go --only FuzzValues -j 1 --time 170s --stop-on-finding");
    assert_eq!(Vec::from_iter(sandbox.list(".").into_iter().filter(|name| name != "kraken-work")), before);
    assert_eq!(sandbox.read("kraken-work/.gitignore"), "*\n");
    let output = sandbox.kraken(FINDING, "repro test-failure");
    ["string(\"key\")\nint16(-300)\n", "float32(-Inf)\nbool(true)"]
        .iter()
        .for_each(|text| assert_has(&output, text));

    sandbox.kraken(FINDING, "go --only FuzzEscapes -o escapes -j 1 --runs 2");
    let finding = std::fs::read_dir(sandbox.path("escapes/targets/FuzzEscapes/findings"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let first_input =
        ["original", "input"].map(|name| finding.join(name)).into_iter().find(|path| path.exists()).unwrap();
    let output = expect(FINDING, sandbox.command("kraken", "repro").arg(first_input));
    assert_has(
        &output,
        "string(\"\\xf6\\xf7\")\nuint8(200)\n[]byte(\"\\xf7\\xf6\")\nmath.Float64frombits(0x7ff0000000000005)",
    );

    expect(0, &mut sandbox.command("go", "test -run FuzzValues"));
    sandbox.kraken(0, "findings --export testdata/fuzz");
    assert_has(&expect(1, &mut sandbox.command("go", "test -run FuzzValues")), "all values are right");
}

#[test]
fn a_package_below_runs_in_its_folder_and_a_broken_one_fails_the_run() {
    let sandbox = with_module();
    sandbox.write(
        "below/a_test.go",
        r#"package below
        import ("os"; "testing")
        func FuzzBare(f *testing.F) {
            if _, err := os.Stat("a_test.go"); err != nil { f.Fatal(err) }
            f.Fuzz(func(t *testing.T, s string) {
                t.Log("a remark")
                if s == "first of two" { t.Fail() }
                if s == "second of two" { t.FailNow() }
            })
        }"#,
    );
    sandbox.write(
        "broken/a_test.go",
        "package broken\nimport \"testing\"\nfunc FuzzA(f *testing.F) { missing() }",
    );
    assert_has(
        &sandbox.kraken(1, "go ./below ./broken -o work -j 1 --runs 1"),
        "1 of the packages could not be used",
    );
    sandbox.seed(&["first of two", "second of two"]);
    let output = sandbox.kraken(FINDING, "go ./below -i seeds -o work -j 1 --runs 4");
    assert!(!output.contains("rebuilt"), "{output}");
    let listing = sandbox.kraken(0, "findings work");
    ["a_test.go:7", "a_test.go:8", "t.Fail, with the log: a remark"]
        .iter()
        .for_each(|text| assert_has(&listing, text));
    sandbox.write("below/a_test.go", sandbox.read("below/a_test.go").replace(" of two", " of all"));
    assert_has(&sandbox.kraken(0, "go ./below -o work -j 1 --runs 1"), "rebuilt");
}

#[test]
fn oss_fuzzs_helpers_build_each_form_of_function() {
    let sandbox = with_module();
    sandbox.write(
        "build.sh",
        "compile_go_fuzzer example.com/records Fuzz bytes
        compile_native_go_fuzzer_v2 example.com/records FuzzParse native
        printf 'package records\\nimport \"testing\"\\nfunc FuzzMoved(f *testing.F) { f.Fuzz(func(t *testing.T, b []byte) { Parse(b) }) }' >moved.go
        compile_native_go_fuzzer example.com/records FuzzMoved moved",
    );
    sandbox.kraken(0, "build build.sh");
    sandbox.write("long", "n".repeat(1000));
    for target in ["bytes", "moved"] {
        assert_has(
            &sandbox.kraken(FINDING, &format!("repro long --target out/{target}")),
            "index out of range [1000]",
        );
    }
    // This test runs in `$OUT`, and so does not find the file that it looks for.
    assert_has(
        &sandbox.kraken(FINDING, "repro long --target out/native"),
        "TestMain has not run in the package's folder",
    );
    sandbox.kraken(0, "fuzz out/bytes -o work -j 1 --runs 1");
    assert_has(
        &sandbox.kraken(0, "report work --lcov"),
        &format!("DA:{},1\n", line_of(&sandbox, "// usual")),
    );
}
