//! LibAFL components that an engine adds to the campaign. Building its target is slow, so they share one test.

use std::path::Path;

use crate::json::Json;
use crate::support::{FINDING, Sandbox, assert_has, expect};

struct Engine(Sandbox);

impl Engine {
    fn build() -> Self {
        let library =
            Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug/examples/libtest_engine.a");
        assert!(library.exists(), "{} is missing: run `cargo test -p kraken-test-engine`", library.display());
        let sandbox = Sandbox::new();
        std::os::unix::fs::symlink(library, sandbox.path("engine.a")).unwrap();
        sandbox.compile(
            "kraken-cc",
            "programs/added.c",
            "-fsanitize=fuzzer --kraken-engine=engine.a -o target",
        );
        Self(sandbox)
    }

    #[track_caller]
    fn kraken(&self, status: i32, added: &str, arguments: &str) -> String {
        expect(status, self.0.command("kraken", arguments).env("ADDED", added))
    }

    /// Runs a new, repeatable campaign from `seeds`, and returns its status.
    #[track_caller]
    fn fuzz(&self, status: i32, added: &str, seeds: &[&str], options: &str) -> Json {
        for folder in ["work", "seeds"] {
            _ = std::fs::remove_dir_all(self.0.path(folder));
        }
        seeds.iter().for_each(|seed| self.0.write(&format!("seeds/{seed}"), seed));
        self.kraken(
            status,
            added,
            &format!("fuzz ./target -o work -i seeds -j 1 --seed 1 --time 180s {options}"),
        );
        self.0.status()
    }
}

#[test]
fn added_components_work_in_a_campaign() {
    let engine = Engine::build();
    stock_mutators_get_the_comparisons_and_the_dictionary(&engine);
    an_observer_guides_the_campaign_and_its_inputs_survive_a_merge(&engine);
    a_stage_that_finds_nothing_gets_no_more_than_its_share(&engine);
    an_added_mutator_does_not_fill_the_corpus_with_flaky_inputs(&engine);
    an_added_scheduler_picks_the_inputs(&engine);
}

fn stock_mutators_get_the_comparisons_and_the_dictionary(engine: &Engine) {
    engine.0.write("words", "\"password\"\n");
    let options = "--dict words --runs 200000 --stop-on-finding";
    engine.fuzz(0, "", &["abcdefghijkl"], options);
    engine.fuzz(FINDING, "i2s", &["abcdefghijkl"], options);
    assert_eq!(engine.0.kinds(), ["sigill"]);
    engine.fuzz(FINDING, "tokens", &["x"], options);
    assert_eq!(engine.0.kinds(), ["sigabrt"]);
}

fn an_observer_guides_the_campaign_and_its_inputs_survive_a_merge(engine: &Engine) {
    let sandbox = &engine.0;
    let levels = |inputs: Vec<Vec<u8>>| {
        inputs.iter().map(|input| input.iter().take_while(|&&byte| byte == b'+').count()).max().unwrap()
    };
    let status = engine.fuzz(0, "map,bytes", &["abcd"], "--runs 600000");
    assert_eq!(levels(sandbox.corpus()), 4);
    assert!(!sandbox.corpus().iter().any(|input| input.ends_with(b"r")), "a rejected input was kept");
    assert_eq!(status["user_stats"]["levels"]["text"], "1 of 4");
    assert_eq!(status["user_stats"]["levels"]["value"], 0.25);
    assert_has(&sandbox.kraken(0, "status work"), "levels         1 of 4");
    assert_has(&sandbox.read("work/metrics.prom"), "name=\"levels\"} 0.25");

    let merged = |folder: &str| {
        sandbox.list(folder).iter().map(|name| sandbox.read(&format!("{folder}/{name}")).into()).collect()
    };
    sandbox.write("short/a", "a");
    engine.kraken(0, "", "merge ./target -i work/corpus -i short -o by-edges");
    assert_eq!(levels(merged("by-edges")), 0);
    engine.kraken(0, "map", "merge ./target -i work/corpus -i short -o by-both");
    assert_eq!(levels(merged("by-both")), 4);
    let flags = "-set_cover_merge=1 -create_missing_dirs=1 by-flag work/corpus short";
    expect(0, sandbox.command("./target", flags).env("ADDED", "map"));
    assert_eq!(levels(merged("by-flag")), 4);
}

fn a_stage_that_finds_nothing_gets_no_more_than_its_share(engine: &Engine) {
    let status = engine.fuzz(0, "wasteful", &["x"], "--runs 400000");
    let added = status["strategies"]["added"]["executions"].count();
    assert!((30_000..150_000).contains(&added), "{status}");
}

fn an_added_mutator_does_not_fill_the_corpus_with_flaky_inputs(engine: &Engine) {
    let status = engine.fuzz(0, "bytes,first", &["f0"], "--runs 200000");
    assert!(status["strategies"]["added"]["executions"].count() > 10_000, "{status}");
    assert!(status["corpus"].count() < 100 && status["stability"].number() < 0.5, "{status}");
}

fn an_added_scheduler_picks_the_inputs(engine: &Engine) {
    // LibAFL's own schedulers fail unless they find the metadata of its calibration stage.
    engine.fuzz(0, "map,bytes,weighted", &["abcd"], "--runs 200000");
    assert!(engine.0.corpus().contains(&b"+bcd".to_vec()));
    // Only the first seed is ever mutated, so no child is two steps from it.
    engine.fuzz(0, "map,bytes,first", &["abcd"], "--runs 200000 --allow-write .");
    assert!(engine.0.corpus().contains(&b"+bcd".to_vec()));
    assert!(!engine.0.corpus().iter().any(|input| input.starts_with(b"++")));
    assert!(engine.0.read("evaluations").parse::<u64>().unwrap() > 1000);
}
