//! Kraken removes or overwrites only what it has made and what is no longer needed.

use super::{HARNESS, sandbox, state_of};
use crate::support::{FINDING, Sandbox, assert_has, expect};

/// It has an edge for each of eight letters, but only while `IS_READY` holds.
const LETTERS: &str = r#"
    #define LETTER(c) if (data[0] == c) { if (size > 1) sink = c; else sink += c; }
    ENTRY { if (size && IS_READY) { LETTER('a') LETTER('b') LETTER('c') LETTER('d') LETTER('e') LETTER('f') LETTER('g') LETTER('h') }
      return 0; }"#;
const SEEDS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

fn letters(is_ready: &str) -> Sandbox {
    sandbox(HARNESS, &format!("#define IS_READY {is_ready}\n{LETTERS}"), &SEEDS)
}

#[test]
fn runs_of_a_build_that_needs_no_input_delete_none() {
    let sandbox = letters("1");
    sandbox.run_seeds(0, "");
    let corpus = sandbox.corpus();
    sandbox.build("t.c", HARNESS, "HARNESS { return 0; }");
    for _ in 0..4 {
        sandbox.fuzz(0, "-j 1 --runs 100");
    }
    assert!(corpus.len() > 8 && corpus.iter().all(|input| sandbox.corpus().contains(input)));
}

#[test]
fn a_merge_uses_the_recorded_variables_and_refuses_a_target_that_reaches_too_little() {
    let sandbox = letters(r#"getenv("MODE") && !access("table", R_OK)"#);
    let store = format!("file://{}", sandbox.path("store").display()).replace(' ', "%20");
    sandbox.write("table", "");
    sandbox.run_seeds(0, &format!("--env MODE=on --sync {store}"));
    sandbox.kraken(0, "merge ./target -i work -o all");
    assert!(sandbox.list("all").len() >= 8);

    let before = state_of(&sandbox, "store");
    assert_has(&sandbox.kraken(1, &format!("merge ./target --sync {store}")), "the variable MODE");
    std::fs::remove_file(sandbox.path("table")).unwrap();
    for arguments in ["-i work -o few".into(), format!("--sync {store} --env MODE=on")] {
        let said = sandbox.kraken(1, &format!("merge ./target {arguments}"));
        assert_has(&said, "so nothing was changed");
        assert_eq!((state_of(&sandbox, "store"), sandbox.path("few").exists()), (before.clone(), false));
    }
    sandbox.kraken(0, "merge ./target -i work -o few --force");
    assert!((1..4).contains(&sandbox.list("few").len()));
}

#[test]
fn a_folder_that_only_looks_like_a_work_folder_is_left_alone() {
    let sandbox = letters("1");
    for name in ["corpus/a", "findings/b", "tmp/c", "log", "status.json"] {
        sandbox.write(&format!("work/{name}"), "precious");
    }
    let before = state_of(&sandbox, "work");
    assert_has(&sandbox.fuzz(1, "--runs 1"), "not a Kraken work folder");
    assert_eq!(state_of(&sandbox, "work"), before);
}

#[test]
fn a_file_of_the_users_is_never_overwritten_by_a_name_that_kraken_has_chosen() {
    let sandbox = sandbox(HARNESS, r#"ENTRY { if (BEGINS("x")) abort(); return 0; }"#, &["xylophone"]);
    sandbox.run_seeds(FINDING, "");
    sandbox.kraken(0, "findings work --export tests");
    let files =
        [format!("tests/{}", sandbox.list("tests")[0]), "seeds/0.min".into(), "kraken-report.html".into()];
    files.iter().for_each(|name| sandbox.write(name, "precious"));
    for _ in 0..2 {
        sandbox.kraken(0, "findings work --export tests");
        sandbox.kraken(0, "minimize seeds/0 -o work");
        assert_has(&sandbox.kraken(2, "report work"), "kraken-report.html");
    }
    assert!(files.iter().all(|name| sandbox.read(name) == "precious"));
    assert_eq!([sandbox.list("tests").len(), sandbox.list("seeds").len()], [2, 3]);
}

#[test]
fn an_input_waits_in_the_inbox_for_a_target_that_is_left_out() {
    let sandbox = sandbox(
        HARNESS,
        r#"ENTRY { unsigned sum = 0; while (size--) sum = sum * 31 + *data++;
        if (sum % 1000003 == 'x' * 31 + 'y' && sum / 1000003 == 0) abort(); return 0; }"#,
        &[],
    );
    ["out/a", "out/b"]
        .iter()
        .for_each(|path| _ = expect(0, sandbox.command("install", "-D target").arg(path)));
    sandbox.kraken(0, "fuzz out -o work --runs 2");
    sandbox.write("work/inbox/b/answer", "xy");
    sandbox.command("kraken", "fuzz out -o work --only a --time 3s").output().unwrap();
    assert_eq!(sandbox.read("work/inbox/b/answer"), "xy");
    let _campaign = sandbox.launch(&mut sandbox.command("kraken", "fuzz out -o work --only b"));
    crate::support::wait_until("it has been run", || {
        sandbox.list_if_there("work/targets/b/inbox-taken").len() == 1
    });
    crate::support::wait_until("it is a finding", || sandbox.list("work/targets/b/findings").len() == 1);
}
