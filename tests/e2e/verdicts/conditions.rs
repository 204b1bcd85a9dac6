//! A finding is run again under the conditions that showed it, or the user is told why that cannot be done.

use std::fs;
use std::process::Command;

use super::{ASAN, PLAIN, UBSAN, sandbox};
use crate::json::Json;
use crate::support::{FINDING, Sandbox, assert_has, expect};

const FIXED: &str = "HARNESS { sink = BEGINS(\"x\"); return 0; }";
const SECRET: &str = "hunter2-Zq81";

fn run_seeds(sandbox: &Sandbox) -> Command {
    sandbox.command("kraken", "fuzz ./target -o work -i seeds -j 1 --runs 2")
}

fn recheck(sandbox: &Sandbox) -> Command {
    sandbox.command("kraken", "findings work --recheck --json")
}

/// The word for the only finding, and the reason if there is one.
#[track_caller]
fn verdict(recheck: &mut Command) -> String {
    let findings = Json::parse(recheck.output().unwrap().stdout);
    assert_eq!(findings.items().len(), 1);
    let note = &findings[0]["recheck_note"];
    [findings[0]["recheck"].text(), if note.is_null() { "" } else { note.text() }].join(" ").trim().into()
}

#[test]
fn a_finding_is_rechecked_on_its_own_target_or_on_one_with_its_sanitizer() {
    let overflow =
        r#"HARNESS { char *volatile p = malloc(4); if (BEGINS("x")) sink = p[4]; free(p); return 0; }"#;
    let sandbox = sandbox("t.c", ASAN, overflow, &["x"]);
    sandbox.run_seeds(FINDING, "");
    sandbox.build("t.c", &format!("{UBSAN} -o other"), overflow);
    sandbox.kraken(0, "fuzz ./other -o work -j 1 --runs 2");
    assert_eq!(verdict(&mut recheck(&sandbox)), "present");
    sandbox.kraken(FINDING, "repro heap -o work");
    assert_has(
        &verdict(recheck(&sandbox).args(["--target", "other"])),
        "unknown it was found with -fsanitize=address",
    );

    fs::remove_file(sandbox.path("target")).unwrap();
    assert_has(&verdict(&mut recheck(&sandbox)), "other lacks: name such a build");
    sandbox.build("t.c", UBSAN, overflow);
    assert_has(&verdict(&mut recheck(&sandbox)), "unknown it was found with -fsanitize=address");
    assert_has(&sandbox.kraken(0, "repro heap -o work"), "-fsanitize=address");
    sandbox.build("t.c", ASAN, FIXED);
    assert_eq!(verdict(&mut recheck(&sandbox)), "gone");
}

#[test]
fn a_variable_that_a_bug_needs_is_set_again_and_one_that_hides_it_is_left_out() {
    let source = r#"HARNESS { if (getenv("STRICT") && !getenv("LAX") && BEGINS("x")) abort(); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["xylophone"]);
    expect(FINDING, run_seeds(&sandbox).env("STRICT", "1").env("RUN_NUMBER", "1"));
    assert_eq!(verdict(&mut recheck(&sandbox)), "present");
    assert_eq!(verdict(recheck(&sandbox).env("LAX", "1")), "present");
    expect(FINDING, sandbox.command("kraken", "repro sigabrt -o work").env("LAX", "1"));
    assert_has(&sandbox.kraken(0, "minimize sigabrt -o work"), "are now 1 in");
    sandbox.build("t.c", PLAIN, FIXED);
    assert_eq!(verdict(recheck(&sandbox).env("RUN_NUMBER", "2")), "gone");
}

#[test]
fn a_secret_is_written_nowhere_and_its_absence_makes_a_finding_unknown() {
    let source =
        r#"HARNESS { if (getenv("API_TOKEN") && getenv("MODE") && BEGINS("x")) abort(); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["x"]);
    let store = format!("file://{}", sandbox.path("store").display()).replace(' ', "%20");
    let variables = [("API_TOKEN", SECRET), ("UNRELATED", SECRET), ("MODE", "a-plain-value")];
    expect(FINDING, run_seeds(&sandbox).args(["--sync", &store, "--env", "API_TOKEN"]).envs(variables));
    assert_has(&verdict(&mut recheck(&sandbox)), "unknown it ran with other values of API_TOKEN,");
    assert_eq!(verdict(recheck(&sandbox).env("API_TOKEN", SECRET)), "present");

    let from_store =
        || sandbox.command("kraken", &format!("findings {store} --recheck --json --target ./target"));
    assert_has(&verdict(&mut from_store()), "API_TOKEN, MODE");
    assert_eq!(verdict(from_store().args(["--env", "API_TOKEN"]).envs(variables)), "present");
    let copy = sandbox.json(&format!("findings {store} --json"))[0]["input"].text().replace("/input", "");
    sandbox.kraken(0, "report work -o report.html");
    sandbox.write("sarif", sandbox.kraken(0, "findings work --sarif"));
    expect(1, sandbox.command("grep", &format!("-r {SECRET} work report.html sarif")).arg(&copy));
    expect(1, sandbox.command("grep", "-r a-plain-value report.html sarif").arg(&copy));
    expect(0, &mut sandbox.command("grep", "-rq a-plain-value work"));
}

#[test]
fn a_file_in_the_working_folder_is_found_from_elsewhere_and_missed_when_it_is_gone() {
    let source = r#"HARNESS { if (!access("strict.conf", R_OK) && BEGINS("x")) abort(); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["x"]);
    sandbox.write("strict.conf", "on");
    sandbox.run_seeds(FINDING, "");
    let elsewhere = |arguments| {
        let mut command = sandbox.command("kraken", arguments);
        command.current_dir(sandbox.path("seeds"));
        command
    };
    assert_eq!(verdict(&mut elsewhere("findings ../work --recheck --json")), "present");
    expect(FINDING, &mut elsewhere("repro sigabrt -o ../work"));
    fs::remove_file(sandbox.path("strict.conf")).unwrap();
    assert_has(&verdict(&mut recheck(&sandbox)), "unknown it needs strict.conf");
}

#[test]
fn a_finding_keeps_its_arguments_and_its_timeout_when_a_later_run_has_others() {
    let source = "int main(int count, char **words) { if (count > 1 && getchar() == 'x') sleep(1); }";
    let sandbox = sandbox("t.c", "", source, &["x"]);
    sandbox.run_seeds(FINDING, "--timeout 100ms -- --strict");
    sandbox.run_seeds(0, "--timeout 20s");
    assert_eq!(verdict(&mut recheck(&sandbox)), "present");
    assert_has(&verdict(recheck(&sandbox).args(["--timeout", "20s", "--", "--lax"])), "other arguments");
}

#[test]
fn a_report_measures_coverage_with_the_campaigns_variables() {
    let source = "HARNESS {\n if (getenv(\"STRICT\"))\n sink++;\n return 0; }";
    let sandbox = sandbox("t.c", PLAIN, source, &["x"]);
    expect(0, run_seeds(&sandbox).env("STRICT", "1"));
    assert_has(&sandbox.kraken(0, "report work --lcov"), "DA:3,1");
}

#[test]
fn a_finding_of_the_first_release_keeps_its_id_and_is_not_announced_again() {
    let source = r#"FUNCTION int shift(int by) { return 1 << by; }
        HARNESS { if (BEGINS("a")) sink = shift(size + 40); if (BEGINS("b")) sink += shift(size + 50); return 0; }"#;
    for has_moved in [false, true] {
        let sandbox = sandbox("t.c", UBSAN, source, &["a"]);
        sandbox.run_seeds(FINDING, "");
        let old = "work/findings/undefined-behavior-0000abcd";
        fs::rename(sandbox.path("work/findings").join(&sandbox.list("work/findings")[0]), sandbox.path(old))
            .unwrap();
        fs::remove_file(sandbox.path(&format!("{old}/conditions.json"))).unwrap();
        let details = format!("{old}/finding.json");
        sandbox.write(&details, sandbox.read(&details).replace("id_frames", "unknown_key"));
        assert_eq!(verdict(&mut recheck(&sandbox)), "present");
        sandbox.build("t.c", &format!("{UBSAN} -o fixed"), FIXED);
        assert_has(&verdict(recheck(&sandbox).args(["--target", "fixed"])), "unknown an earlier release");

        sandbox.build("t.c", UBSAN, &format!("{}{source}", if has_moved { "\n\n\n" } else { "" }));
        sandbox.write("seeds/0", "b");
        sandbox.run_seeds(0, "");
        assert_eq!(sandbox.list("work/findings"), ["undefined-behavior-0000abcd"]);
        sandbox.kraken(FINDING, "repro undefined-behavior-0000 -o work");
        assert_eq!(verdict(recheck(&sandbox).args(["--target", "fixed"])), "gone");
    }
}

#[test]
fn a_file_that_has_changed_makes_a_finding_unknown_however_it_is_named() {
    let source = r#"int main(int count, char **words) {
        FILE *file = fopen(count > 1 ? words[1] : getenv("CONFIG") ?: "conf/mode", "r");
        if (file && getc(file) == '1' && getchar() == 'x') abort(); }"#;
    for named_by in ["the folder", "a variable", "an argument"] {
        let sandbox = sandbox("t.c", "", source, &["x"]);
        let name = if named_by == "the folder" { "conf/mode" } else { "other" };
        sandbox.write(name, "1");
        let mut command = run_seeds(&sandbox);
        match named_by {
            "a variable" => command.env("CONFIG", sandbox.path(name)),
            "an argument" => command.arg("--").arg(sandbox.path(name)),
            _ => &mut command,
        };
        expect(FINDING, &mut command);
        assert_eq!(verdict(&mut recheck(&sandbox)), "present");
        sandbox.write(name, "0");
        assert_has(&verdict(&mut recheck(&sandbox)), "which is missing or has changed");
    }
}

#[test]
fn a_bug_is_present_while_the_latest_target_has_it() {
    let source = r#"HARNESS { if (BEGINS("x")) abort(); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["x"]);
    sandbox.run_seeds(FINDING, "");
    fs::copy(sandbox.path("target"), sandbox.path("other")).unwrap();
    sandbox.kraken(0, "fuzz ./other -o work -i seeds -j 1 --runs 2");
    sandbox.build("t.c", PLAIN, FIXED);
    assert_eq!(verdict(&mut recheck(&sandbox)), "present");
}
