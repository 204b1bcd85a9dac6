//! A library from its build script to its report, with one answer for all its targets and sanitizers.

use nix::sys::signal::Signal;

use super::{each, start, words};
use crate::compatibility::keys;
use crate::json::Json;
use crate::support::{FINDING, Sandbox, assert_has, expect, wait_until};

fn by_function(findings: &Json) -> Vec<String> {
    let line = |finding: &Json| {
        let function = finding["frames"][0]["function"].text();
        format!("{function}: {}; {}", words(&finding["targets"]), words(&finding["builds"]))
    };
    let mut lines = Vec::from_iter(findings.items().iter().map(line));
    lines.sort();
    lines
}

#[test]
fn a_bug_is_one_finding_whichever_targets_and_sanitizers_hit_it() {
    let sandbox = Sandbox::without_spaces().filled_from("programs/suite");
    assert_has(
        &sandbox.kraken(0, "build build.sh --sanitizer address,undefined,memory"),
        "kraken fuzz out\n",
    );
    assert_eq!(sandbox.list("out"), ["address", "memory", "undefined"]);
    assert!(!sandbox.path("library.o").exists());

    let campaign = start(&sandbox, "out -j 2");
    let expected = [
        "add: copier reader; undefined",
        "follow: copier reader; address memory undefined",
        "load: copier reader; memory",
        "store: copier reader; address",
    ];
    wait_until("every build has shown its bugs", || by_function(&sandbox.findings()) == expected);
    assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
    assert_eq!(sandbox.read("stderr").matches("new finding").count(), 4, "{}", sandbox.read("stderr"));
    let status = sandbox.status();
    assert_eq!((status["findings"].count(), &*each(&status, "findings")), (4, "copier=4 reader=4"));
    let of_targets =
        |key: &str| status["targets"].items().iter().map(|target| target[key].count()).sum::<u64>();
    ["executions", "edges", "corpus"]
        .iter()
        .for_each(|key| assert_eq!(status[*key].count(), of_targets(key), "{key}"));
    let (_, of_one) = keys("", &status).into_iter().partition::<Vec<_>, _>(|key| key.contains(".targets"));
    let of_each = keys("", &status["targets"][0]);
    assert!(of_one.iter().all(|key| of_each.contains(key)), "{of_one:#?} {of_each:#?}");

    assert_eq!(sandbox.list("work/findings").len(), 4);
    for finding in sandbox.findings().items() {
        let id = finding["id"].text();
        assert_eq!(finding["frames"][0]["file"].text(), sandbox.path("library.c").to_str().unwrap());
        for named in
            [format!("{id} -o work"), format!("work/findings/{id}"), format!("{id} -o work --target out")]
        {
            assert_has(&sandbox.kraken(FINDING, &format!("repro {named}")), finding["kind"].text());
        }
        assert_has(&sandbox.kraken(0, &format!("minimize {id} -o work")), "are now 2 in");
    }
    assert_eq!(sandbox.json("findings work --sarif")["runs"][0]["results"].items().len(), 4);
    // This run finds nothing new, and replays the findings that the interrupt has left.
    sandbox.kraken(0, "fuzz out -o work --runs 6");
    reports_the_union(&sandbox);
    rechecks_each_finding_on_its_own_builds(&sandbox);
}

fn reports_the_union(sandbox: &Sandbox) {
    let line = 1 + sandbox.read("library.c").lines().position(|line| line.contains("sink = 2")).unwrap();
    let is_reached = |options: &str| {
        let lcov = sandbox.kraken(0, &format!("report work --lcov {options}"));
        assert_eq!(lcov.matches("/library.c\n").count(), 1, "{lcov}");
        assert_has(&lcov, &format!("DA:{line},"));
        !lcov.contains(&format!("DA:{line},0"))
    };
    assert!(is_reached("") && !is_reached("--target out/address/reader"));
    sandbox.kraken(0, "report work -o report.html");
    for part in ["<td>copier</td>", "<td>reader</td>", "by it alone", "Shown by copier, reader (memory)"] {
        assert_has(&sandbox.read("report.html"), part);
    }
    assert_has(&sandbox.kraken(0, "merge out/undefined/reader -i work -o merged"), "added");
    sandbox.kraken(0, "merge out -i work -o corpora");
    assert!((5..=sandbox.list("corpora/reader").len()).contains(&sandbox.list("merged").len()));
}

fn rechecks_each_finding_on_its_own_builds(sandbox: &Sandbox) {
    expect(0, sandbox.command("kraken", "build build.sh -o fixed").env("CFLAGS", "-DFIXED"));
    let results = |options: &str| {
        let findings = sandbox.json(&format!("findings work --recheck --json {options}"));
        let line = |one: &Json| format!("{} {}", one["frames"][0]["function"].text(), one["recheck"].text());
        let mut lines = Vec::from_iter(findings.items().iter().map(line));
        lines.sort();
        lines.join(", ")
    };
    assert_eq!(results(""), "add present, follow present, load present, store present");
    assert_eq!(results("--target fixed"), "add unknown, follow present, load unknown, store gone");
    assert_has(&results("--target fixed/reader"), "store unknown");
}

#[test]
fn a_build_that_fails_is_named_and_does_not_stop_the_others() {
    let sandbox = Sandbox::without_spaces().filled_from("programs/suite");
    sandbox.write(
        "picky.sh",
        "[ $SANITIZER = none ]\n$CC $CFLAGS $LIB_FUZZING_ENGINE reader.c library.c -o $OUT/reader",
    );
    assert_has(
        &sandbox.kraken(1, "build picky.sh --sanitizer thread,none"),
        "failed with --sanitizer thread. The other",
    );
    assert_eq!(sandbox.list("out/none"), ["reader"]);
}
