//! A credential reaches a target only if the user names it, and no value of the environment is written down.

use super::{HARNESS, PROGRAM, sandbox};
use crate::support::{FINDING, Sandbox, assert_has, expect};

const TOKEN: &str = "Zq81-hunter2-Kd7w";

/// Returns the files of the campaign, of its store and of each kind of report that have `text`.
fn files_with(sandbox: &Sandbox, text: &str) -> String {
    for (name, arguments) in [
        ("json", "report work --json --blockers"),
        ("markdown", "report work --markdown --diff change.patch"),
        ("sarif", "findings work --sarif"),
        ("export", "findings work --export shown/inputs"),
        ("html", "report work -o shown/report.html"),
    ] {
        sandbox.write("change.patch", "--- a/t.c\n+++ b/t.c\n@@ -1 +1 @@\n-a\n+b\n");
        let printed = expect(0, sandbox.command("kraken", arguments).env("API_TOKEN", TOKEN));
        sandbox.write(&format!("shown/{name}"), printed);
    }
    let found = sandbox.command("grep", "-rlF").args([text, "work", "shown"]).output().unwrap();
    String::from_utf8(found.stdout).unwrap()
}

#[test]
fn a_credential_is_withheld_until_it_is_named() {
    let source = r#"ENTRY { if (!getenv("MODE")) __builtin_trap(); if (size && getenv("API_TOKEN")) abort(); return 0; }"#;
    for flags in [HARNESS, PROGRAM] {
        let sandbox = sandbox(flags, source, &["a"]);
        for (nth, (target, names, status)) in [
            ("./target", "", 0),
            ("./target --env API_TOKEN", "", FINDING),
            ("", "", 0),
            ("", "'API_TOKEN'", FINDING),
        ]
        .into_iter()
        .enumerate()
        {
            sandbox.write("kraken.toml", format!("env = [{names}]\n[targets.t]\npath = 'target'"));
            let mut command =
                sandbox.command("kraken", &format!("fuzz {target} -i seeds -o work{nth} -j 1 --runs 2"));
            let said = expect(status, command.env("API_TOKEN", TOKEN).env("MODE", "plain"));
            assert_eq!(said.matches("API_TOKEN").count(), usize::from(status == 0), "{said}");
            assert!(!said.contains(TOKEN), "{said}");
        }
    }
}

#[test]
fn a_value_that_a_target_prints_or_compares_is_shown_by_its_name() {
    let source = r#"ENTRY { char text[99] = ""; memcpy(text, data, size < 9 ? size : 9);
          if (!strcmp(text, getenv("API_TOKEN"))) { sink = 1; puts("a"); puts("b"); }
          if (BEGINS("x")) fprintf(stderr, "%s in %s\n", getenv("API_TOKEN"), getenv("PLACE")), abort();
          return 0; }"#;
    let sandbox = sandbox(HARNESS, source, &["a", "x"]);
    let mut command =
        sandbox.command("kraken", "fuzz ./target -i seeds -o work -j 1 --runs 3 --env API_TOKEN");
    let said = expect(FINDING, command.env("API_TOKEN", TOKEN).env("PLACE", "eu-north-7"));
    assert!(!said.contains("hunter2"), "{said}");
    assert_eq!(files_with(&sandbox, "hunter2"), "");
    assert!(!files_with(&sandbox, "eu-north-7").contains("shown"));
    assert_has(&files_with(&sandbox, "${API_TOKEN} in ${PLACE}"), "report.txt");
}

#[test]
fn an_input_with_a_secret_stays_in_its_findings_folder() {
    let source = r#"ENTRY { const char *token = getenv("API_TOKEN"); size_t len = strlen(token);
          if (size > len && !memcmp(data, token, len)) { if (data[len] == '!') abort(); sink++; }
          return 0; }"#;
    let sandbox = sandbox(HARNESS, source, &["a seed that is long enough for it"]);
    let store = format!("file://{}", sandbox.path("store").display()).replace(' ', "%20");
    let mut command =
        sandbox.command("kraken", "fuzz ./target -i seeds -o work -j 1 --stop-on-finding --env API_TOKEN");
    assert_has(&expect(FINDING, command.args(["--sync", &store]).env("API_TOKEN", TOKEN)), "API_TOKEN");
    let files = files_with(&sandbox, "hunter2");
    assert!(!files.is_empty() && files.lines().all(|file| file.starts_with("work/findings/")), "{files}");
    assert_eq!(sandbox.json(&format!("findings {store} --json")).items().len(), 0);
    let mut merge =
        sandbox.command("kraken", &format!("merge ./target -i {store} -o shared --force --env API_TOKEN"));
    expect(0, merge.env("API_TOKEN", TOKEN));
    expect(1, &mut sandbox.command("grep", "-r hunter2 shared store"));
}

#[test]
fn no_input_that_crashes_or_leaks_is_left_in_the_corpus() {
    let source = r#"ENTRY { if (BEGINS("crash")) abort(); if (BEGINS("leak")) kept = malloc(9), kept = 0; return 0; }"#;
    let sandbox = sandbox("-fsanitize=fuzzer,address", source, &[]);
    for nth in 0..20 {
        ["crash", "leak"]
            .iter()
            .for_each(|word| sandbox.write(&format!("work/corpus/{word}-{nth}"), format!("{word} {nth}")));
    }
    sandbox.write("work/corpus/harmless", "harmless");
    sandbox.fuzz(FINDING, "-j 1 --runs 42");
    sandbox.kraken(0, "findings work --drop-inputs");
    sandbox.kraken(0, "repro work/corpus --target ./target");
    assert_eq!(sandbox.read("work/corpus/harmless"), "harmless");
}

#[test]
fn a_finding_without_its_inputs_is_still_known() {
    let source = r#"ENTRY { if (BEGINS("first bug")) abort(); if (BEGINS("second bug")) __builtin_trap(); return 0; }"#;
    let sandbox = sandbox(HARNESS, source, &["first bug, long form"]);
    sandbox.run_seeds(FINDING, "");
    sandbox.kraken(0, "findings work --drop-inputs");
    assert_eq!(
        (files_with(&sandbox, "first bug,"), sandbox.kinds()),
        (String::new(), vec!["sigabrt".into()])
    );
    expect(1, sandbox.command("grep", "-r").args(["first bug", "work"]));
    assert_has(&sandbox.kraken(2, "repro sigabrt -o work"), "its inputs have been dropped");

    assert!(!sandbox.run_seeds(0, "").contains("new finding"));
    sandbox.kraken(FINDING, "repro sigabrt -o work");
    sandbox.seed(&["second bug"]);
    assert_has(&sandbox.run_seeds(FINDING, ""), "new finding");
}
