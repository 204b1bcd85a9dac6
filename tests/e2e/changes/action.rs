//! Runs the steps of the GitHub Action as a runner would, on a checkout of one commit.

use std::fs;

use super::{TWO_BUGS, git};
use crate::support::{FINDING, Sandbox, assert_has, checkout, expect, path_with_kraken, program};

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
            ("GITHUB_JOB", "fuzz"),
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

/// Runs one `step` in the folder `job`, for a pull request whose merge is the last commit of `origin`.
fn step(sandbox: &Sandbox, step: &str, status: i32, variables: &[(&str, &str)]) -> String {
    let mut command = sandbox.command(checkout().join("action/step.sh").to_str().unwrap(), step);
    command
        .current_dir(sandbox.path("job"))
        .env("PATH", path_with_kraken())
        .env("GIT_CONFIG_GLOBAL", sandbox.path("config"));
    let paths = [
        ("RUNNER_TEMP", "temp"),
        ("GITHUB_WORKSPACE", "job"),
        ("SOURCES", "job/."),
        ("GITHUB_OUTPUT", "output"),
    ];
    command.envs(paths.map(|(variable, name)| (variable, sandbox.path(name))));
    command.env("GITHUB_SHA", git(sandbox, "-C origin rev-parse HEAD").trim());
    command.envs([
        ("GITHUB_EVENT_NAME", "pull_request"),
        ("INPUT_SCRIPT", "build.sh"),
        ("INPUT_SANITIZER", "none"),
    ]);
    command.envs([("INPUT_BASE", ""), ("INPUT_TIME", "4s"), ("INPUT_FAIL_ON", "new")]);
    expect(status, command.envs(variables.iter().copied()))
}

#[test]
fn the_base_is_the_code_without_the_change_however_the_job_has_checked_it_out() {
    let sandbox = Sandbox::new();
    sandbox.write("config", "[protocol \"file\"]\nallow = always\n");
    for arguments in ["init -q origin", "init -q lost", "-C lost commit -q --allow-empty -m first"] {
        git(&sandbox, arguments);
    }
    git(&sandbox, "-C origin -c protocol.file.allow=always submodule -q add ../lost");
    fs::remove_dir_all(sandbox.path("lost")).unwrap();
    let words = "printf '\"one\"\\n\"two\"\\n' > $OUT/bugs.dict\n";
    sandbox.write("origin/build.sh", format!("cd \"$GITHUB_WORKSPACE\" && cd \"$SOURCES\"\n{SCRIPT}{words}"));
    commit(&sandbox, "#define FIRST\n");
    git(&sandbox, "-C origin checkout -qb topic");
    sandbox.write("origin/notes", "harmless");
    commit(&sandbox, "#define FIRST\n");
    git(&sandbox, "-C origin checkout -q -");
    commit(&sandbox, "");
    git(&sandbox, "-C origin merge -q --no-ff topic -m merge");
    // The head has a bug that the base branch has fixed since.
    git(&sandbox, "clone -q --no-local --depth 1 --branch topic origin job");
    step(&sandbox, "build", 0, &[]);
    assert_has(&step(&sandbox, "fuzz", 0, &[]), "old finding");

    commit(&sandbox, "#define SECOND\n");
    fs::remove_dir_all(sandbox.path("job")).unwrap();
    git(&sandbox, "clone -q --no-local --depth 1 origin job");
    assert!(!step(&sandbox, "build", 0, &[]).contains("::warning::"));
    assert_has(&step(&sandbox, "fuzz", FINDING, &[]), "new finding: sigsegv");

    // No variable leads a script like this to the base.
    sandbox.write("origin/build.sh", format!("cd '{}'\n{SCRIPT}{words}", sandbox.path("job").display()));
    commit(&sandbox, "");
    commit(&sandbox, "#define FIRST\n");
    git(&sandbox, "-C job pull -q");
    step(&sandbox, "build", 0, &[]);
    assert_has(&step(&sandbox, "fuzz", FINDING, &[]), "the base was built from the changed bugs.c");
}

#[test]
fn no_two_campaigns_share_a_cache_or_an_artifact() {
    let sandbox = Sandbox::new();
    for arguments in ["init -q origin", "-C origin commit -q --allow-empty -m first", "init -q job"] {
        git(&sandbox, arguments);
    }
    let name = |[workflow, job, matrix]: [&str; 3]| {
        step(
            &sandbox,
            "name-campaign",
            0,
            &[("GITHUB_WORKFLOW_REF", workflow), ("GITHUB_JOB", job), ("MATRIX", matrix)],
        );
        format!("{}-", sandbox.read("output").lines().last().unwrap())
    };
    let first = name(["a.yml@refs/heads/main", "fuzz", "null"]);
    assert_eq!(name(["a.yml@refs/pull/1/merge", "fuzz", "null"]), first);
    for other in
        [["b.yml@x", "fuzz", "null"], ["a.yml@x", "fuzz-asan", "null"], ["a.yml@x", "fuzz", "{\"os\": 1}"]]
    {
        assert!(!name(other).starts_with(&first), "{other:?}");
    }
}
