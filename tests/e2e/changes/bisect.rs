//! `kraken bisect` on real histories.

use nix::sys::signal::Signal;

use super::git;
use crate::support::{Campaign, FINDING, Sandbox, assert_has, expect, wait_until};

const HARNESS: &str = "#include <stddef.h>\nvoid parse(const char *);\n\
    int LLVMFuzzerTestOneInput(const char *data, size_t size) { if (size == 1) parse(data); return 0; }\n";
const SCRIPT: &str =
    "cd $SRC/..\n$CC $CFLAGS -w $LIB_FUZZING_ENGINE fuzz/parse.c lib/parser.c -o $OUT/parse\n";

/// Makes a commit for each letter of `history`, and a campaign on the last. `+` has the bug, `-` lacks it, `?` does not build,
/// and `!` fails in another way. The harness comes with the commit at `harness_from`.
fn project(history: &str, harness_from: usize) -> Sandbox {
    let sandbox = Sandbox::without_spaces();
    git(&sandbox, "init -q");
    sandbox.write(".gitignore", "out\nwork\nseeds\nstderr\ngate\n");
    for (index, letter) in history.chars().enumerate() {
        commit(&sandbox, index, letter, index >= harness_from);
    }
    sandbox.seed(&["x"]);
    sandbox.kraken(0, "build");
    sandbox.kraken(FINDING, "fuzz out/parse -o work -i seeds -j 1 --runs 2");
    sandbox
}

fn commit(sandbox: &Sandbox, index: usize, letter: char, has_harness: bool) {
    let (size, before) = (
        if letter == '+' { 4 } else { 5 },
        ["", "broken", "abort();"]["?!".find(letter).map_or(0, |at| at + 1)],
    );
    let moved = "\n".repeat(index);
    let body = format!("{before}\nvolatile char *to = malloc({size});\nto[4] = *data;\nfree((char *)to);");
    sandbox.write(
        "lib/parser.c",
        format!("#include <stdlib.h>\n{moved}void parse(const char *data) {{\n{body}\n}}\n"),
    );
    if has_harness {
        sandbox.write("fuzz/parse.c", HARNESS);
        sandbox.write("fuzz/build.sh", SCRIPT);
        sandbox.write("kraken.toml", "script = 'fuzz/build.sh'\n");
    }
    git(sandbox, "add .");
    git(sandbox, &format!("commit -qm step-{index}"));
}

/// The last line on standard output, and the number of builds.
fn bisect(sandbox: &Sandbox, options: &str) -> (String, usize) {
    let output = sandbox.command("kraken", &format!("bisect heap -o work {options}")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (out.lines().last().unwrap().into(), errors.matches("building ").count())
}

fn line_of(sandbox: &Sandbox, revision: &str) -> String {
    git(sandbox, &format!("log -1 --format=%H%x20%s {revision}")).trim().into()
}

#[test]
fn the_commit_is_found_past_broken_builds_other_crashes_and_a_missing_harness() {
    let sandbox = project("---?-++!?+++", 8);
    sandbox.write("lib/notes", "not committed");
    let state = || {
        ["status --short", "rev-parse HEAD", "worktree list", "for-each-ref"]
            .map(|words| git(&sandbox, words))
    };
    let before = state();
    assert_eq!(bisect(&sandbox, "--good HEAD~11").0, line_of(&sandbox, "HEAD~6"));
    assert_eq!(bisect(&sandbox, "").0, line_of(&sandbox, "HEAD~6"));
    assert_eq!(state(), before);
    assert_eq!(sandbox.findings()[0]["introduced"][0]["subject"].text(), "step-5");
    assert_has(&sandbox.kraken(0, "show heap -o work"), " step-5");
    assert_has(&sandbox.kraken(1, "bisect heap -o work --good HEAD~2"), "shows the bug too");
    assert_has(&sandbox.kraken(2, "bisect heap -o work --good nothing"), "nothing is no commit");

    "+-?-".chars().zip(12..).for_each(|(letter, index)| commit(&sandbox, index, letter, true));
    assert_eq!(bisect(&sandbox, "--fixed").0, line_of(&sandbox, "HEAD~2"));
}

#[test]
fn several_commits_are_listed_if_skips_hide_the_one() {
    let sandbox = project("--?!++", 0);
    let printed = sandbox.kraken(1, "bisect heap -o work --good HEAD~5");
    assert_eq!(
        Vec::from_iter(printed.lines().take(3)),
        ["HEAD~1", "HEAD~2", "HEAD~3"].map(|one| line_of(&sandbox, one))
    );
    for reason in [
        "it does not build: lib/parser.c:5:1: error",
        "it fails in another way: sigabrt in parse",
        "one of these 3 commits",
    ] {
        assert_has(&printed, reason);
    }
}

#[test]
fn a_search_goes_on_after_ctrl_c_with_a_script_from_outside_the_repository() {
    let sandbox = project("-----++++", 0);
    let outside = Sandbox::without_spaces();
    let gate = outside.path("gate").display().to_string();
    // The second build waits at the gate.
    let wait = format!(
        "[ ! -e {gate} ] || {{ touch {gate}.reached; while [ ! -e {gate}.open ]; do sleep .1; done; }}; touch {gate}"
    );
    outside.write("build.sh", format!("{wait}\n{}", SCRIPT.replace("cd $SRC/..\n", "")));
    let options = format!("--good HEAD~8 --script {}", outside.path("build.sh").display());
    let search =
        Campaign(sandbox.command("kraken", &format!("bisect heap -o work {options}")).spawn().unwrap());
    wait_until("the second build has begun", || outside.path("gate.reached").exists());
    search.signal(Signal::SIGINT);
    outside.write("gate.open", "");
    assert_eq!(search.end(Signal::SIGINT), Some(1));
    assert_eq!(git(&sandbox, "worktree list").lines().count(), 1);
    assert_eq!(bisect(&sandbox, &options), (line_of(&sandbox, "HEAD~3"), 2));
}

#[test]
fn a_submodule_is_built_as_each_commit_has_it() {
    let inner = project("--++", 0);
    let sandbox = Sandbox::without_spaces();
    git(&sandbox, "init -q");
    expect(
        0,
        sandbox
            .command("git", "-c protocol.file.allow=always submodule -q add")
            .arg(inner.path(""))
            .arg("inner"),
    );
    for back in (0..4).rev() {
        git(&sandbox, &format!("-C inner checkout -q origin/HEAD~{back}"));
        git(&sandbox, &format!("commit -qam back-{back}"));
    }
    sandbox.seed(&["x"]);
    sandbox.kraken(0, "build inner/fuzz/build.sh");
    sandbox.kraken(FINDING, "fuzz out/parse -o work -i seeds -j 1 --runs 2");
    assert_eq!(bisect(&sandbox, "--script inner/fuzz/build.sh").0, line_of(&sandbox, "HEAD~1"));
}

#[test]
fn no_build_uses_or_changes_the_users_files() {
    let inner = project("--+++", 0);
    let sandbox = Sandbox::new();
    expect(0, sandbox.command("cp", "-a").arg(inner.path("")).arg("project"));
    sandbox.write("objects/parser.o", "the user's");
    let script = |first: &str| {
        let link = "$CC $CFLAGS $LIB_FUZZING_ENGINE $SRC/project/fuzz/parse.c parser.o -o $OUT/parse";
        sandbox.write(
            "build.sh",
            format!("cd -P $SRC/objects\n$CC $CFLAGS -w -c {first}/lib/parser.c\n{link}\n"),
        )
    };
    let bisect = |status| {
        let mut command = sandbox.command("kraken", "bisect heap -o work --script ../build.sh");
        expect(status, command.current_dir(sandbox.path("project")).env("TREE", sandbox.path("project")))
    };
    for sources in ["../project", "\"$TREE\""] {
        script(sources);
        assert_has(&bisect(0), " step-2\n");
    }
    script(&format!("'{}'", sandbox.path("project").display()));
    assert_has(&bisect(1), "has used your own");
    assert_eq!(sandbox.read("objects/parser.o"), "the user's");
}
