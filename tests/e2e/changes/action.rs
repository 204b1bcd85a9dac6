//! Runs the steps of the GitHub Action as a runner would, on a checkout of one commit.

use std::fs;

use super::{TWO_BUGS, git};
use crate::support::{FINDING, Sandbox, assert_has, checkout, expect, program};

const SCRIPT: &str = "$CC $CFLAGS -w $LIB_FUZZING_ENGINE bugs.c -o $OUT/bugs\n";

/// Commits the target with the `bugs`.
fn commit(sandbox: &Sandbox, bugs: &str) {
    sandbox.write_source("origin/bugs.c", &format!("{bugs}{TWO_BUGS}"));
    // A reader of the diff needs the true numbers of the lines.
    sandbox.write("origin/bugs.c", sandbox.read("origin/bugs.c").replace("#line 1\n", ""));
    git(sandbox, "-C origin add .");
    git(sandbox, "-C origin commit -qm change");
}

/// Runs each step that `action.yml` names, and returns what they print. Only `fuzz` may fail, with `status`.
fn run_job(sandbox: &Sandbox, event: &str, status: i32) -> String {
    _ = fs::remove_dir_all(sandbox.path("job"));
    git(sandbox, "clone -q --no-local --depth 1 origin job");
    sandbox.write("summary", "");
    let commit = git(sandbox, "-C job rev-parse HEAD");
    let action = fs::read_to_string(checkout().join("action.yml")).unwrap();
    let scripts = action.lines().filter_map(|line| line.trim().strip_prefix("run: '")?.strip_suffix('\''));
    let run = |script: &str| {
        let mut shell = sandbox.command("bash", "-ec");
        shell.arg(script).current_dir(sandbox.path("job")).env("GITHUB_ACTION_PATH", checkout());
        shell.envs([
            ("GITHUB_EVENT_NAME", event),
            ("GITHUB_SHA", commit.trim()),
            ("INPUT_SCRIPT", "build.sh"),
            ("INPUT_SANITIZER", "none"),
            ("INPUT_BASE", ""),
            ("INPUT_TIME", "4s"),
            ("INPUT_FAIL_ON", "new"),
            ("REPOSITORY_IS_PRIVATE", if sandbox.path("is-private").exists() { "true" } else { "false" }),
        ]);
        let files = [
            ("RUNNER_TEMP", "temp"),
            ("GITHUB_OUTPUT", "output"),
            ("GITHUB_PATH", "path"),
            ("GITHUB_STEP_SUMMARY", "summary"),
            ("INPUT_PACKAGE", "release.tar"),
        ];
        shell.envs(files.map(|(variable, name)| (variable, sandbox.path(name))));
        expect(if script.ends_with(" fuzz") { status } else { 0 }, &mut shell)
    };
    scripts.map(run).collect()
}

#[test]
fn a_pull_request_fails_for_its_own_bug_on_every_attempt_and_not_for_an_old_one() {
    let sandbox = Sandbox::new();
    let mut tar = sandbox.command("tar", "-chf release.tar --transform s,^,release/bin/, -C");
    expect(0, tar.arg(program("kraken").with_file_name("")).args(["kraken", "kraken-cc", "kraken-cxx"]));
    git(&sandbox, "init -q origin");
    commit(&sandbox, "#define FIRST\n");
    sandbox.write("origin/build.sh", format!("{SCRIPT}printf '\"one\"\\n\"two\"\\n' > $OUT/bugs.dict\n"));
    commit(&sandbox, "#define FIRST\n");
    for _attempt in 0..2 {
        assert_has(
            &run_job(&sandbox, "pull_request", FINDING),
            "::warning::The code without the change cannot be built",
        );
    }
    run_job(&sandbox, "push", 0);
    assert_has(&sandbox.read("output"), "key=");

    commit(&sandbox, "#define FIRST\n// This is harmless.\n");
    run_job(&sandbox, "pull_request", 0);
    assert_has(&sandbox.read("summary"), "- old: ` sigabrt-");

    commit(&sandbox, "#define FIRST\n#define SECOND\n");
    for _attempt in 0..2 {
        run_job(&sandbox, "pull_request", FINDING);
        assert_has(&sandbox.read("summary"), "- new: ` sigsegv-");
    }
    assert_has(&sandbox.read("temp/kraken/results/findings.sarif"), r#""uri": "bugs.c""#);
    assert_eq!(sandbox.list("temp/kraken/results/inputs/bugs").len(), 2);

    // Only a private repository's cache has failing inputs.
    let cached_inputs =
        || expect(0, &mut sandbox.command("find", "temp/kraken/work -name input")).lines().count();
    assert_has(&sandbox.read("output"), "cacheable=true");
    assert_eq!(cached_inputs(), 0);
    sandbox.write("is-private", "true");
    run_job(&sandbox, "push", 0);
    assert_eq!(cached_inputs(), 2);
}
