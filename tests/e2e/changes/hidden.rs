//! Changes that git or the build would hide, and lines whose counters would mislead.

use super::git;
use crate::support::{FINDING, Sandbox, assert_has, expect};

const HARNESS: &str = "int parse(const char *, long);\nint LLVMFuzzerTestOneInput(const char *d, long n) { parse(d, n); return 0; }\n";
const PARSER: &str = "volatile int sink;\nint parse(const char *data, long size) {\n  sink = 1;\n  if (size == 2) return 2;\n  sink = 3;\n  return sink;\n}\n";

/// A repository that has the harness and these `files`.
fn repository(files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    [("harness.c", HARNESS)].iter().chain(files).for_each(|(name, text)| sandbox.write(name, text));
    for arguments in ["init -q", "add .", "commit -qm before"] {
        git(&sandbox, arguments);
    }
    sandbox
}

fn edit(sandbox: &Sandbox, name: &str, from: &str, to: &str) {
    sandbox.write(name, sandbox.read(name).replace(from, to));
}

/// Builds the `sources`, and gives the summary of a short campaign on the change since `revision`.
fn fuzz(sandbox: &Sandbox, sources: &str, revision: &str) -> String {
    expect(
        0,
        &mut sandbox.command("kraken-cc", &format!("-g -w -fsanitize=fuzzer -o target harness.c {sources}")),
    );
    sandbox.fuzz(0, &format!("-j 1 --runs 500 --diff {revision}"))
}

/// `FILE:LINE STATE` for each entry in the list called `key`.
fn states(sandbox: &Sandbox, key: &str) -> String {
    let report = sandbox.json("report work --diff HEAD --json");
    let entries = report[key]
        .items()
        .iter()
        .map(|line| format!("{}:{} {}", line["file"].text(), line["line"], line["state"].text()));
    Vec::from_iter(entries).join(", ")
}

#[test]
fn a_change_is_seen_or_named_whatever_git_is_told() {
    let sandbox = repository(&[("p.c", PARSER), (".gitattributes", "p.c binary\n"), ("q.c", "int a;\n")]);
    git(&sandbox, "update-index --assume-unchanged q.c");
    edit(&sandbox, "p.c", "sink = 3", "sink = 4");
    edit(&sandbox, "q.c", "a", "b");
    assert_has(&fuzz(&sandbox, "p.c", "HEAD"), "q.c has changed, but git is told to assume that it has not");
    assert_eq!(states(&sandbox, "lines"), "p.c:5 reached");
}

#[test]
fn a_change_in_a_submodule_is_seen_or_named() {
    let inner = repository(&[("p.c", PARSER)]);
    let sandbox = repository(&[]);
    let mut add = sandbox.command("git", "-c protocol.file.allow=always submodule -q add");
    expect(0, add.arg(inner.path("")).arg("lib"));
    git(&sandbox, "commit -qm submodule");
    git(&sandbox, "config diff.ignoreSubmodules all");
    edit(&sandbox, "lib/p.c", "sink = 3", "sink = 4");
    git(&sandbox, "-C lib commit -qam after");
    assert_has(&fuzz(&sandbox, "lib/p.c", "HEAD"), "favouring");
    assert_eq!(states(&sandbox, "lines"), "lib/p.c:5 reached");
    git(&sandbox, &format!("update-index --cacheinfo 160000,{},lib", "1".repeat(40)));
    git(&sandbox, "-c diff.ignoreSubmodules=none commit -qm lost");
    assert_has(
        &sandbox.kraken(0, "report work --diff HEAD --markdown"),
        "the submodule lib has changed, but lacks its old commit",
    );
}

#[test]
fn a_change_is_followed_into_a_generated_copy() {
    let sandbox = repository(&[("p.c", PARSER), (".gitignore", "all.c\n")]);
    edit(&sandbox, "p.c", "sink = 3", "sink = 4");
    sandbox.write(
        "all.c",
        format!("// This is generated.\nint other(void) {{\n  return 0;\n}}\n{}", sandbox.read("p.c")),
    );
    assert_has(&fuzz(&sandbox, "all.c", "HEAD"), "favouring");
    assert_eq!(states(&sandbox, "lines"), "p.c:5 reached");
}

#[test]
fn a_check_that_is_deleted_or_made_a_comment_has_its_place_and_its_state() {
    let unused = "int unused(int at) {\n  if (at > 9) return 9;\n  return at;\n}\n";
    let sandbox = repository(&[("p.c", &format!("{PARSER}{unused}"))]);
    edit(&sandbox, "p.c", "  if (size == 2)", "  // if (size == 2)");
    edit(&sandbox, "p.c", "  if (at > 9) return 9;\n", "");
    let summary = fuzz(&sandbox, "p.c", "HEAD");
    assert_has(&summary, "1 of 2 places at which code was deleted were reached");
    assert_has(&summary, "p.c:9  not reached: no input gets to a call of unused");
    assert_eq!(states(&sandbox, "deletions"), "p.c:4 reached, p.c:9 unreached");
}

#[test]
fn a_line_is_reached_only_if_the_calls_before_it_have_come_back() {
    let lines = [
        ("#include <setjmp.h>", ""),
        ("jmp_buf out; volatile int sink;", ""),
        ("void leave(void) {", ""),
        ("  longjmp(out, 1); }", "reached"),
        ("void die(void) {", ""),
        ("  sink = 0; __builtin_abort(); }", "unreached"),
        ("void check(int is_bad) { if (is_bad) leave(); }", ""),
        ("void always(void) { leave();", ""),
        ("  sink = 1; }", "unreached"),
        ("void here(void) { check(1);", ""),
        ("  if (sink) die(); }", "unreached"),
        ("void (*volatile on_error)(void) = leave; void through(void) { on_error();", ""),
        ("  sink = 2; }", "unreached"),
        ("int parse(const char *data, long size) {", ""),
        ("  if (!setjmp(out)) through();", ""),
        ("  if (!setjmp(out)) always();", ""),
        ("  if (!setjmp(out)) here();", ""),
        ("  check(0);", ""),
        ("  return 0; }", "reached"),
    ];
    let sandbox = repository(&[]);
    sandbox.write("p.c", lines.map(|(line, _)| line).join("\n"));
    fuzz(&sandbox, "p.c", "HEAD");
    let states = states(&sandbox, "lines");
    for ((_, state), number) in lines.iter().zip(1..) {
        assert_has(&states, &format!("p.c:{number} {state}"));
    }
}

#[test]
fn a_target_without_lines_is_fuzzed_and_compared_with_its_base() {
    let sandbox = repository(&[("p.c", PARSER)]);
    let build = |name: &str| {
        expect(0, &mut sandbox.command("kraken-cc", &format!("-fsanitize=fuzzer -o {name} harness.c p.c")))
    };
    build("base");
    edit(&sandbox, "p.c", "return 2", "__builtin_trap()");
    build("target");
    sandbox.seed(&["ab", "abc"]);
    assert_has(&sandbox.run_seeds(FINDING, "--diff HEAD --base base"), "comes with the change");
    assert_eq!(states(&sandbox, "lines"), "p.c:4 unknown");
}

#[test]
fn functions_behind_a_reserved_name_or_a_constructors_alias_are_within_reach() {
    let sandbox = Sandbox::new();
    let declarations = "struct Notes { Notes(int); }; extern \"C\" int __inner(int);";
    let body = "{ if (a == 1000) sink++; else if (a == 2000) sink--; }";
    sandbox.write(
        "library.cc",
        format!("{declarations} volatile int sink; Notes::Notes(int a) {body} int __inner(int a) {{ {body} return a; }}"),
    );
    sandbox.write(
        "harness.cc",
        format!(
            "{declarations} extern \"C\" int LLVMFuzzerTestOneInput(const char *, unsigned long size) {{ \
             if (size == 999) Notes notes(__inner(size)); return 0; }}"
        ),
    );
    expect(0, &mut sandbox.command("kraken-cxx", "-g -O1 -fsanitize=fuzzer harness.cc library.cc -o target"));
    sandbox.seed(&["a"]);
    sandbox.run_seeds(0, "");
    assert_eq!(sandbox.count("reachable_edges"), sandbox.count("total_edges"));
}

#[test]
fn a_shared_librarys_uncalled_functions_are_out_of_reach() {
    let unused = (0..20)
        .map(|nth| format!("int f{nth}(int a) {{ if (a > {nth}) sink++; else if (a) sink--; return a; }}\n"));
    let sandbox = repository(&[("p.c", &format!("{PARSER}{}", String::from_iter(unused)))]);
    expect(0, &mut sandbox.command("kraken-cc", "-g -fPIC -shared p.c -o libp.so"));
    fuzz(&sandbox, "libp.so -Wl,-rpath,$ORIGIN", "HEAD");
    assert!(sandbox.count("reachable_edges") * 4 < sandbox.count("total_edges"));
}

#[test]
fn lcov_has_no_line_that_is_reached_while_none_of_its_branches_is() {
    let sandbox = repository(&[(
        "p.c",
        &PARSER.replace("sink = 3;", "if (size < 0)\n{ if (sink) sink++; } sink = 3;"),
    )]);
    fuzz(&sandbox, "p.c", "HEAD");
    let lcov = sandbox.kraken(0, "report work --lcov");
    assert!(
        lcov.contains("\nBRDA:5,") && !lcov.contains("\nBRDA:6,") && !lcov.contains("\nDA:6,0"),
        "{lcov}"
    );
}
