//! `--fuzz-options`: a program's arguments are a part of each input.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use super::program;
use crate::safety::has_landlock;
use crate::support::{FINDING, Sandbox, assert_has, expect, report_skip, wait_until};

const CONFIGURATION: &str = r#"[targets.target]
path = "target"
args = ["--mine", "@@"]
fuzz_options = true
forbid_options = ["--erase"]
"#;

/// With `programs/switches.c`, unless its options cannot be fuzzed here.
fn switches() -> Option<Sandbox> {
    let sandbox = program("programs/switches.c", "");
    sandbox.write("kraken.toml", CONFIGURATION);
    if !has_landlock(&sandbox) {
        report_skip("this machine has no Landlock");
        return None;
    }
    Some(sandbox)
}

fn store_url(sandbox: &Sandbox) -> String {
    format!("file://{}", sandbox.path("store").display()).replace(' ', "%20")
}

/// Each input in `folder` that has arguments: its file, and those.
fn with_arguments(sandbox: &Sandbox, folder: &str) -> BTreeSet<(String, String)> {
    let both = |name: &String| {
        (sandbox.read(&format!("{folder}/{name}")), sandbox.read(&format!("{folder}.arguments/{name}")))
    };
    sandbox.list(&format!("{folder}.arguments")).iter().map(both).collect()
}

#[test]
fn options_are_learnt_in_three_ways_and_a_finding_has_only_those_that_it_needs() {
    let Some(sandbox) = switches() else { return };
    sandbox.seed(&["Ready"]);
    let campaign = sandbox.start("-i seeds -j 1");
    wait_until("three bugs are found", || sandbox.kinds().len() >= 3);
    assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
    // Neither `--erase` nor its letter has been given, and the user's arguments have stayed: both would abort.
    assert_eq!(sandbox.places(), ["sigsegv by_comparison", "sigsegv by_getopt", "sigsegv by_help"]);

    sandbox
        .list("work/findings")
        .iter()
        .for_each(|id| _ = sandbox.kraken(0, &format!("minimize {id} -o work")));
    for finding in sandbox.findings().items() {
        let words = Vec::from_iter(finding["arguments"].items().iter().map(|word| word.text())).join(" ");
        let (allowed, shown): (&[_], _) = match finding["frames"][0]["function"].text() {
            "by_getopt" => (&["-m turbo", "--mode turbo"], " turbo"),
            "by_help" => (&["--quux"], " --quux"),
            _ => (&["--it's-hidden"], r" '--it'\''s-hidden'"),
        };
        assert!(allowed.contains(&&*words), "{finding}");
        assert_eq!(sandbox.read(finding["input"].text()), "R");
        let id = finding["id"].text();
        assert_has(&sandbox.kraken(FINDING, &format!("repro {id} -o work")), shown);
        assert_has(
            &sandbox.kraken(0, &format!("show {id} -o work --markdown")),
            &format!("{shown} --mine input"),
        );
    }
    let exported = sandbox.kraken(0, "findings work --export exported");
    assert_has(&exported, "needs the arguments --quux");
    assert!(!exported.contains("not been minimised"), "{exported}");
    assert_has(&sandbox.kraken(FINDING, "repro exported --target ./target"), "3 of 3");
    sandbox.write("kraken.toml", "");
    assert_has(&sandbox.kraken(1, "repro exported --target ./target -- --mine @@"), "give --fuzz-options");
}

#[test]
fn arguments_survive_resuming_merging_and_a_store() {
    let Some(sandbox) = switches() else { return };
    sandbox.write("seeds/verbose", "plain file");
    sandbox.write("seeds/verbose.arguments", "-v\r\n");
    sandbox.write("seeds/failing", "R");
    sandbox.write("seeds/failing.arguments", "--quux\n");
    let url = store_url(&sandbox);
    let expected = BTreeSet::from([("plain file".into(), "-v\n".into())]);

    sandbox.fuzz(FINDING, &format!("-i seeds -j 1 --runs 3 --sync {url}"));
    let edges = sandbox.count("edges");
    sandbox.fuzz(0, "-j 1 --runs 2");
    assert_eq!((with_arguments(&sandbox, "work/corpus"), sandbox.count("edges")), (expected.clone(), edges));
    sandbox.kraken(0, "merge ./target -i work -o merged");
    assert_eq!(with_arguments(&sandbox, "merged"), expected);
    sandbox.kraken(0, &format!("fuzz ./target -o other -j 1 --runs 2 --sync {url}"));
    assert_eq!(with_arguments(&sandbox, "other/corpus"), expected);
    assert_eq!(sandbox.json(&format!("findings {url} --json"))[0]["arguments"][0], "--quux");
    sandbox.kraken(FINDING, &format!("repro sigsegv -o {url} --target ./target"));
}

#[test]
fn a_seed_in_an_archive_has_its_arguments() {
    let Some(sandbox) = switches() else { return };
    sandbox.write("seeds/verbose", "plain file");
    sandbox.write("seeds/verbose.arguments", "-v\n");
    expect(0, &mut sandbox.command("python3", "-m zipfile -c seeds.zip seeds"));
    sandbox.kraken(0, "merge ./target -i seeds.zip -o merged");
    assert_eq!(with_arguments(&sandbox, "merged"), [("plain file".into(), "-v\n".into())].into());
}

#[test]
fn no_option_takes_the_users_argument_for_its_value_or_hides_a_forbidden_letter() {
    let Some(sandbox) = switches() else { return };
    let source = r#"int main(int count, char **words) {
        int is_mine = 0;
        for (int i = 1; i < count; i++)
            if (!strcmp(words[i], "--mine")) is_mine = 1;
            else if (!strcmp(words[i], "--title")) kept = words[++i];
            else if (words[i][0] == '-' && words[i][1] != '-')
                for (char *letter = words[i] + 1; *letter; letter++)
                    switch (*letter) { case 'e': abort(); case 'v': sink++; break; case 'q': puts("q"); break; default: return 1; }
        if (!is_mine) abort(); }"#;
    sandbox.build("t.c", "", source);
    sandbox.write("kraken.toml", CONFIGURATION.replace("--erase", "-e"));
    sandbox.fuzz(0, "-j 1 --runs 20000");
    let given = Vec::from_iter(with_arguments(&sandbox, "work/corpus").into_iter().map(|(_, lines)| lines));
    ["--title\n", "-v", "-q"].iter().for_each(|word| assert_has(&given.concat(), word));
}

#[test]
fn a_program_with_fuzzed_options_gets_no_socket_and_is_never_unconfined() {
    let Some(sandbox) = switches() else { return };
    sandbox.write("kraken.toml", "");
    let source = "#include <sys/socket.h>
        int main(void) { if (socket(AF_INET, SOCK_STREAM, 0) >= 0 || socket(AF_UNIX, SOCK_STREAM, 0) >= 0) abort(); }";
    sandbox.build("t.c", "", source);
    sandbox.write("input", "x");
    sandbox.kraken(FINDING, "repro input --target ./target");
    assert_has(&sandbox.fuzz(0, "-j 1 --runs 100 --fuzz-options"), "no option of");
    assert_has(&sandbox.fuzz(2, "--fuzz-options --unconfined"), "leave out --unconfined");
}

#[test]
fn a_target_that_cannot_be_given_arguments_is_refused() {
    let Some(sandbox) = switches() else { return };
    sandbox.write("kraken.toml", "");
    for (flags, source, reason) in [
        ("-fsanitize=fuzzer", "HARNESS { return 0; }", "is a harness"),
        ("", "int main(void) { __AFL_INIT(); }", "reads its arguments only once"),
    ] {
        sandbox.build("t.c", flags, source);
        let refusal =
            expect(2, &mut sandbox.command("kraken", "fuzz ./target -o work --runs 9 --fuzz-options"));
        assert_has(&refusal, reason);
        assert!(!sandbox.path("work").exists());
    }
}

#[test]
fn the_stored_arguments_of_format_1_are_read_back() {
    let Some(sandbox) = switches() else { return };
    let sandbox = sandbox.filled_from("fixtures/arguments-1");
    for (source, merged) in [("work".into(), "from-work"), (store_url(&sandbox), "from-store")] {
        assert_eq!(sandbox.json(&format!("findings {source} --json"))[0]["arguments"][0], "--quux");
        sandbox.kraken(0, &format!("merge ./target -i {source} -o {merged}"));
        assert_eq!(with_arguments(&sandbox, merged), [("plain file".into(), "-v\n".into())].into());
    }
}
