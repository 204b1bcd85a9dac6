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
        // A macro of another file defines some of the harness's functions.
        let lcov = sandbox.kraken(0, "report work --lcov");
        let own = lcov.split_once("record.rs\n").unwrap().1.split_once("end_of_record").unwrap().0;
        let starts = own.lines().filter_map(|line| line.strip_prefix("FN:")?.split(',').next()?.parse().ok());
        let last: usize = starts.max().unwrap();
        assert!(last <= sandbox.read("fuzz/fuzz_targets/record.rs").lines().count(), "{own}");
    } else {
        assert_has(&output, "to add regions, tokens and blockers");
        report_skip(&format!("its check of the regions needs llvm-config-{llvm}, to match rustc"));
    }
}

#[test]
fn panics_are_found_with_edges_alone() {
    let (sandbox, output) = finds_both_panics("--no-regions");
    assert_has(&output, "the target has no regions");
    assert_has(&output, "there is no sanitizer");
    assert_has(&sandbox.kraken(0, "cargo"), "record\n");
    assert_has(&sandbox.kraken(0, "cargo --build-only --no-regions"), "/release/record\n");
    assert_has(
        &sandbox.kraken(2, "cargo absent --no-regions"),
        "no target called absent, only these: record",
    );
    assert_has(&Sandbox::new().kraken(2, "cargo record"), "cargo fuzz init");
    fuzzes_all_targets(&sandbox);
    solves_bytes_and_has_lines(&sandbox);
    shows_typed_values(&sandbox);
    follows_annotations(&sandbox);
    keeps_a_bug_behind_a_feature_open(&sandbox);
    finds_huge_allocations(&sandbox);
    shows_the_message_of_the_shortened_input(&sandbox);
    follows_the_depth_of_the_stack(&sandbox);
}

fn keeps_a_bug_behind_a_feature_open(sandbox: &Sandbox) {
    sandbox.write("fuzz/Cargo.toml", sandbox.read("fuzz/Cargo.toml") + "\n[features]\nstrict = []\n");
    write_target(
        sandbox,
        "fuzz_target!(|data: &[u8]| assert!(!cfg!(feature = \"strict\") || black_box(data).len() != 1));",
    );
    sandbox.kraken(FINDING, "cargo record --no-regions --features strict -o strict -j 1 --stop-on-finding");
    let output = sandbox.kraken(0, "cargo record --no-regions -o strict -j 1 --runs 1");
    assert_has(&output, "it was found with the features [strict], and this build has []");
}

fn finds_huge_allocations(sandbox: &Sandbox) {
    write_target(
        sandbox,
        r#"fuzz_target!(|data: &[u8]| match data {
            b"four" => drop(black_box(Vec::<u8>::with_capacity(data.len() << 30))),
            b"zeros" => drop(black_box(vec![0u8; data.len() << 50])),
            b"small" => drop(black_box(Vec::<u8>::with_capacity(data.len() << 28))),
            _ => {}
        });"#,
    );
    sandbox.seed(&["four", "zeros", "small"]);
    sandbox.kraken(FINDING, "cargo record --no-regions -i seeds -o huge -j 1 -- -runs=4");
    assert_eq!(kinds_and_lines(sandbox, "huge"), "out-of-memory 3, out-of-memory 4");
    // Without a limit, the system refuses only the second.
    sandbox.kraken(FINDING, "cargo record --no-regions -i seeds -o refused -j 1 -- -runs=4 -rss_limit_mb=0");
    assert_eq!(kinds_and_lines(sandbox, "refused"), "out-of-memory 4");
}

fn shows_the_message_of_the_shortened_input(sandbox: &Sandbox) {
    write_target(sandbox, r#"fuzz_target!(|data: &[u8]| assert!(data.len() < 3, "{} bytes", data.len()));"#);
    sandbox.write("long/seed", [1; 50]);
    sandbox.kraken(FINDING, "cargo record --no-regions -i long -o quoted -j 1 --runs 2");
    sandbox.kraken(0, "minimize panic -o quoted");
    let finding = &sandbox.json("findings quoted --json")[0];
    assert_eq!((finding["size"].count(), finding["message"].text()), (3, "3 bytes"));
    assert!(!sandbox.kraken(0, "show panic -o quoted").contains("50 bytes"));
}

fn follows_the_depth_of_the_stack(sandbox: &Sandbox) {
    write_target(
        sandbox,
        "#[inline(never)] fn nest(data: &[u8]) { if let [b'[', rest @ ..] = data { let room = black_box([0u8; 8192]); nest(rest); black_box(&room); } }
        fuzz_target!(|data: &[u8]| nest(data));",
    );
    sandbox
        .kraken(FINDING, "cargo record --no-regions -o deep -j 1 --seed 2 --runs 200000 --stop-on-finding");
    assert_eq!(kinds_and_lines(sandbox, "deep"), "stack-overflow 2");
}

/// Replaces the target in `sandbox`, so that `source` begins on line 2.
fn write_target(sandbox: &Sandbox, source: &str) {
    sandbox.write(
        "fuzz/fuzz_targets/record.rs",
        format!("#![no_main] use libfuzzer_sys::*; use std::hint::black_box;\n{source}"),
    );
}

/// The kind and the line of each finding in `folder`, sorted.
fn kinds_and_lines(sandbox: &Sandbox, folder: &str) -> String {
    let findings = sandbox.json(&format!("findings {folder} --json"));
    let places = findings
        .items()
        .iter()
        .map(|finding| format!("{} {}", finding["kind"].text(), finding["frames"][0]["line"]));
    let mut places = Vec::from_iter(places);
    places.sort();
    places.join(", ")
}

fn solves_bytes_and_has_lines(sandbox: &Sandbox) {
    write_target(
        sandbox,
        r#"fn deep(depth: u64) -> u64 { if depth == u64::MAX { 0 } else { black_box(deep(depth + 1)) + 1 } }
        fuzz_target!(init: { black_box(0); }, |data: &[u8]| -> Corpus {
            assert!(!data.starts_with(black_box(b"%PDF-1.7")));
            if data.starts_with(black_box(b"RIFF")) { assert_eq!(vec![100; 20_000], [101]); }
            if data == b"deep" { deep(0); }
            if black_box(false) {
                black_box(8);
            }
            if data.len() > 40 { Corpus::Reject } else { Corpus::Keep }
        });"#,
    );
    sandbox.kraken(FINDING, "cargo record -o bytes -j 1 --seed 1 --runs 100000 --no-regions");
    assert_eq!(kinds_and_lines(sandbox, "bytes"), "panic 4, panic 5, stack-overflow 2");
    assert_has(&sandbox.kraken(0, "findings bytes"), "assertion `left == right` failed");
    let is_short =
        |name: &String| std::fs::read(sandbox.path("bytes/corpus").join(name)).unwrap().len() <= 40;
    assert!(sandbox.list("bytes/corpus").iter().all(is_short));
    let lcov = sandbox.kraken(0, "report bytes --lcov");
    let own = lcov.split_once("record.rs\n").unwrap().1.split_once("end_of_record").unwrap().0;
    assert!(own.contains("DA:8,0\n") && own.contains("DA:10,") && !own.contains("DA:10,0"), "{own}");
    assert_has(
        &sandbox.kraken(1, "report bytes --blockers"),
        "only in code that Kraken's plugin has compiled",
    );
    sandbox.kraken(0, "report bytes -o bytes.html");
    assert_has(&sandbox.read("bytes.html"), "black_box(8);");
}

/// The target's custom mutator makes only inputs of four bytes.
fn shows_typed_values(sandbox: &Sandbox) {
    write_target(
        sandbox,
        "fuzz_target!(|pair: (u16, u16)| assert!(pair != (513, 7)));
        fuzz_mutator!(|data: &mut [u8], _size: usize, _max: usize, _seed: u32| {
            data.iter_mut().zip([1, 2, 7, 0]).map(|(byte, new)| *byte = new).count()
        });",
    );
    sandbox.kraken(FINDING, "cargo record -o typed -j 1 --runs 2000 --no-regions");
    assert_has(&sandbox.kraken(FINDING, "repro panic -o typed"), "the input is:\n(\n    513,\n    7,\n)");
    assert_has(&sandbox.kraken(0, "findings typed"), "on ( 513, 7, )");
    sandbox.kraken(0, "report typed -o typed.html");
    assert_has(&sandbox.read("typed.html"), "<pre>(\n    513,");
}

#[test]
fn under_asan_unsafe_code_and_c_are_checked_and_a_panic_is_still_a_panic() {
    let sandbox = Sandbox::new().filled_from("programs/crate");
    // The fuzz crate becomes a member of a workspace.
    sandbox.write(
        "fuzz/Cargo.toml",
        sandbox.read("fuzz/Cargo.toml").replace("[workspace]", "[build-dependencies]\ncc = '1'"),
    );
    sandbox.write("Cargo.toml", "[workspace]\nmembers = ['fuzz']\nresolver = '3'\n");
    sandbox.write("Cargo.lock", sandbox.read("fuzz/Cargo.lock"));
    sandbox.write("fuzz/build.rs", r#"fn main() { cc::Build::new().file("part.c").compile("part"); }"#);
    sandbox.write("fuzz/part.c", "volatile char table[4];\nvoid part(const unsigned *word, int at) { if (*word == 0xfeedc0de) table[at] = 1; }");
    write_target(
        &sandbox,
        r#"unsafe extern "C" { fn part(word: &u32, at: i32); }
        fuzz_target!(|data: &[u8]| {
            if data.first() == Some(&b'U') { unsafe { data.to_vec().as_ptr().add(data.len()).read_volatile() }; }
            assert!(data.first() != Some(&b'P'), "it begins with P");
            if let Some(word) = data.first_chunk() { unsafe { part(&u32::from_le_bytes(*word), 4) } }
        });"#,
    );
    let output =
        sandbox.kraken(FINDING, "cargo record --sanitizer address -o work -j 1 --seed 1 --runs 20000");
    assert!(!output.contains("there is no sanitizer"));
    assert_eq!(
        kinds_and_lines(&sandbox, "work"),
        "global-buffer-overflow 2, heap-buffer-overflow 4, panic 5"
    );
    assert_has(&sandbox.kraken(0, "findings work --json"), "it begins with P");
    assert_eq!(sandbox.status()["targets"][0]["builds"][0]["name"].text(), "address");
}

/// Adds a second target to the project in `sandbox`, and takes it away again.
fn fuzzes_all_targets(sandbox: &Sandbox) {
    let manifest = sandbox.read("fuzz/Cargo.toml");
    let second = "[[bin]]\nname = 'second'\npath = 'second.rs'\nrequired-features = ['extra']\n\
                  [[bin]]\nname = 'broken'\npath = 'broken.rs'\nrequired-features = ['absent']\n\
                  [features]\nextra = []\nabsent = []\n";
    sandbox.write("fuzz/broken.rs", "use absent;");
    sandbox.write("fuzz/Cargo.toml", format!("{manifest}{second}"));
    sandbox.write(
        "fuzz/second.rs",
        "#![no_main]\nlibfuzzer_sys::fuzz_target!(|data: &[u8]| assert!(data.len() != 999));",
    );
    sandbox.write("fuzz/corpus/second/long", [0; 999]);
    assert_has(&sandbox.kraken(FINDING, "cargo --all --runs 4 --no-regions"), "left out broken, ");
    let status = sandbox.json("status fuzz/kraken-work/all-targets --json");
    let findings =
        status["targets"].items().iter().map(|target| (target["name"].text(), target["findings"].count()));
    assert_eq!(Vec::from_iter(findings), [("record", 0), ("second", 1)]);
    assert_eq!(sandbox.read("fuzz/kraken-work/.gitignore"), "*\n");
    let built = sandbox.kraken(0, "cargo --build-only --no-regions --only second");
    assert!(built.contains("/release/second\n") && !built.contains("/release/record\n"), "{built}");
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
