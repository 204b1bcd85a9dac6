//! `kraken report`, and the files of statistics.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::json::Json;
use crate::support::{FINDING, Sandbox, assert_has, expect, path_with_kraken};

/// The lines in `programs/gated.c` of the gate, and of the code behind it.
const GATE: u32 = 23;
const BEHIND: u32 = 12;

fn gated(flags: &str) -> Sandbox {
    let sandbox = Sandbox::with("programs/gated.c", flags);
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 50000");
    sandbox
}

#[test]
fn a_checksum_gate_is_the_first_blocker() {
    for flags in ["-O0", "-O2 -Wl,--gc-sections -ffunction-sections", "-fsanitize=address,undefined"] {
        let listing = gated(flags).kraken(0, "report work --blockers");
        let (first, rest) = listing.split_once(" 2. ").unwrap();
        for part in [&format!("gated.c:{GATE}\n"), "if (checksum(data, size) != ", " with 0x1122334455667788"]
        {
            assert_has(first, part);
        }
        assert_has(rest, "if (has_password(data, size))");
    }
}

#[test]
fn lcov_has_the_lines_on_each_side_of_the_gate_even_in_a_library() {
    let sandbox = Sandbox::new();
    sandbox.compile("kraken-cc", "programs/gated.c", "-shared -fPIC -fsanitize=address -o libgated.so");
    expect(
        0,
        &mut sandbox
            .command("kraken-cc", "-fsanitize=fuzzer,address -L. -lgated -Wl,-rpath,$ORIGIN -o target"),
    );
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 50000");
    let tracefile = sandbox.kraken(0, "report work --lcov");
    let reaching = sandbox.corpus().iter().filter(|input| input.len() >= 4).count();
    for part in [
        "gated.c\n",
        &format!("\nDA:{GATE},{reaching}\n"),
        &format!("\nDA:{BEHIND},0\n"),
        "FNDA:0,decode\n",
        "FNF:2\nFNH:1\n",
    ] {
        assert_has(&tracefile, part);
    }
}

#[test]
fn both_files_of_statistics_agree_with_the_status() {
    let sandbox = gated("");
    sandbox.write("work/stats.jsonl", sandbox.read("work/stats.jsonl") + "{\"torn");
    sandbox.fuzz(0, "-j 1 --runs 50000");
    let (status, history) = (sandbox.status(), sandbox.read("work/stats.jsonl"));
    let last = Json::parse(history.lines().last().unwrap());
    for key in ["executions", "edges", "corpus", "workers"] {
        assert_eq!(last[key].count(), status[key].count(), "{key}");
    }
    assert_has(&sandbox.read("work/metrics.prom"), "target\"} 100000\n");
    let sum = |key: &str| status["strategies"].fields().values().map(|one| one[key].count()).sum::<u64>();
    assert_eq!(sum("new_inputs"), status["new_inputs"].count());
    assert!((99_900..100_000).contains(&sum("executions")) && sum("edges") > 10);
}

/// The page's elements and text, once a browser has loaded it.
fn in_browser(sandbox: &Sandbox, page: &str) -> String {
    let mut browser = sandbox.command(
        "chromium",
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=profile --dump-dom",
    );
    browser.args((fs::metadata(sandbox.path(page)).unwrap().uid() == 0).then_some("--no-sandbox"));
    String::from_utf8(browser.arg(sandbox.path(page)).output().unwrap().stdout).unwrap()
}

#[test]
fn a_browser_shows_every_part_of_the_page() {
    let sandbox = gated("");
    sandbox.kraken(0, "report work -o page.html");
    let page = in_browser(&sandbox, "page.html");
    assert_eq!(page.matches("<svg").count(), 4, "{page}");
    for part in [
        "<title>Kraken: target</title>",
        "<dd>50000</dd>",
        "<polyline",
        &format!("gated.c:{GATE}"),
        "<b>mutate</b>",
        "<code>decode</code>",
    ] {
        assert_has(&page, part);
    }
    assert_has(&page, "&lt;/code&gt;&lt;script&gt;");
    assert!(["<script", "<link", " src=", "url(", "href=\"http"].iter().all(|part| !page.contains(part)));

    fs::remove_file(sandbox.path("target")).unwrap();
    assert_has(&sandbox.kraken(0, "report work"), "the page has no coverage");
    assert_has(&sandbox.read("kraken-report.html"), "<polyline");
    assert_has(&sandbox.kraken(2, "report work --lcov"), "cannot open the target");
}

#[test]
fn hostile_names_bytes_and_output_stay_text_everywhere() {
    const NAME: &str = "<img src=x>'\"$(touch run)[a](b)\x1b[2J\u{9b}";
    let sandbox = Sandbox::new();
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        void fail(const char *data) __asm__("<img>\033[2J");
        void fail(const char *data) { fprintf(stderr, "Assertion <img>\033[2J\xc2\x9b\n"); abort(); }
        int LLVMFuzzerTestOneInput(const char *data, long size) {
          if (size > 5 && !__builtin_memcmp(data, "<img>\033", 6)) fail(data);
          return 0;
        }"#;
    sandbox.write(&format!("{NAME}.c"), source);
    sandbox.write("seed", "<img>\x1b[2J");
    expect(
        0,
        sandbox
            .command("kraken-cc", "-g -fsanitize=fuzzer -o")
            .args([format!("{NAME}.bin"), format!("{NAME}.c")]),
    );
    let announcement = expect(
        FINDING,
        sandbox.command("kraken", "fuzz -i seed -j 1 --runs 2 -o").args([NAME.into(), format!("{NAME}.bin")]),
    );
    let run = |arguments| expect(0, sandbox.command("kraken", arguments).arg(NAME));
    let outputs = [
        "findings",
        "findings --json",
        "findings --sarif",
        "status",
        "status --json",
        "report --blockers",
        "report --lcov",
        "report",
    ];
    for output in outputs.map(run).iter().chain([&announcement, &sandbox.read("kraken-report.html")]) {
        assert!(!output.contains(['\x1b', '\u{9b}']), "{output}");
    }
    let page = in_browser(&sandbox, "kraken-report.html");
    assert!(page.contains("Assertion &lt;img&gt;") && !page.contains("<img"), "{page}");
    let result = &Json::parse(run("findings --sarif"))["runs"][0]["results"][0];
    assert_has(result["message"]["text"].text(), r"\[a\](b)");
    assert_has(&result["locations"].to_string(), "\"uri\":\"%3Cimg%20src");

    let command = announcement.split_once("see it with: ").unwrap().1.lines().next().unwrap();
    expect(FINDING, sandbox.command("bash", "-c").arg(command).env("PATH", path_with_kraken()));
    assert!(!sandbox.path("run").exists());
}
