//! A cargo-fuzz project, with and without the region pass.

use crate::support::{FINDING, Sandbox, assert_has, checkout, expect, report_skip};

fn finds_both_panics(options: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::new().filled_from("programs/crate");
    let output =
        sandbox.kraken(FINDING, &format!("cargo record -o work -j 1 --seed 1 --runs 30000 {options}"));
    assert_eq!(sandbox.kinds(), ["panic", "panic"], "{output}");
    let replay = |id: &String| sandbox.kraken(FINDING, &format!("repro {id} -o work"));
    let reports: String = sandbox.list("work/findings").iter().map(replay).collect();
    assert_has(&reports, "a forbidden count");
    assert_has(&reports, "attempt to add with overflow");
    (sandbox, output)
}

#[test]
fn regions_are_used_if_there_is_a_clang_to_match_rustc() {
    let (sandbox, output) = finds_both_panics("");
    let version = expect(0, &mut sandbox.command("rustc", "-vV"));
    let (llvm, _) = version.split_once("LLVM version: ").unwrap().1.split_once('.').unwrap();
    if sandbox.command(&format!("llvm-config-{llvm}"), "--version").output().is_ok() {
        assert!(sandbox.count("regions") > 0, "{output}");
    } else {
        assert_has(&output, "going on with edges and no regions");
        report_skip(&format!("its check of the regions needs llvm-config-{llvm}, to match rustc"));
    }
}

#[test]
fn panics_are_found_with_edges_alone() {
    let (sandbox, output) = finds_both_panics("--no-regions");
    assert_has(&output, "the target has no regions");
    assert_has(&sandbox.kraken(1, "cargo absent --no-regions"), "no bin target named `absent`");
    assert_has(&Sandbox::new().kraken(2, "cargo record"), "--fuzz-dir");
    fuzzes_all_targets(&sandbox);
    follows_annotations(&sandbox);
}

/// Adds a second target to the project in `sandbox`, and takes it away again.
fn fuzzes_all_targets(sandbox: &Sandbox) {
    let manifest = sandbox.read("fuzz/Cargo.toml");
    sandbox.write("fuzz/Cargo.toml", format!("{manifest}[[bin]]\nname = 'second'\npath = 'second.rs'\n"));
    sandbox.write(
        "fuzz/second.rs",
        "#![no_main]\nlibfuzzer_sys::fuzz_target!(|data: &[u8]| assert!(data.len() != 999));",
    );
    sandbox.write("fuzz/corpus/second/long", [0; 999]);
    sandbox.kraken(FINDING, "cargo --all --runs 4 --no-regions");
    let status = sandbox.json("status fuzz/kraken-work/all-targets --json");
    let findings =
        status["targets"].items().iter().map(|target| (target["name"].text(), target["findings"].count()));
    assert_eq!(Vec::from_iter(findings), [("record", 0), ("second", 1)]);
    sandbox.write("fuzz/Cargo.toml", manifest);
}

/// Adds a target to the project in `sandbox`, whose dependencies are built already.
fn follows_annotations(sandbox: &Sandbox) {
    let dependency =
        format!("kraken-annotations.path = {:?}\n[[bin]]", checkout().join("fuzzer/annotations"));
    sandbox.write("fuzz/Cargo.toml", sandbox.read("fuzz/Cargo.toml").replace("[[bin]]", &dependency));
    let target = "#![no_main]\nlibfuzzer_sys::fuzz_target!(|data: &[u8]| if let &[a, b, ..] = data { kraken_annotations::maximize(u64::from(a) + u64::from(b ^ 0x5a)) });";
    sandbox.write("fuzz/fuzz_targets/record.rs", target);
    sandbox.kraken(0, "cargo record -o annotated -j 1 --seed 1 --runs 100000 --no-regions");
    let read = |name: &String| std::fs::read(sandbox.path("annotated/corpus").join(name)).unwrap();
    assert!(sandbox.list("annotated/corpus").iter().map(read).any(|input| input.starts_with(b"\xff\xa5")));
}
