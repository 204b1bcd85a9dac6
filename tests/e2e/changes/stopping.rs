//! Plateaus, the figures that say when to stop, and the inbox.

use nix::sys::signal::Signal;

use crate::support::{FINDING, Sandbox, assert_has, expect};

/// No fuzzer finds the input of its bug, which is `open sesame`. It has two functions that it does not call.
const LOCKED: &str = r#"
FUNCTION void spare(int n) { for (; n; n--) if (sink) sink = n; else kept = 0; }
FUNCTION void small(void) { sink = 1; }
HARNESS {
  uint64_t hash = 0;
  for (size_t i = 0; i < size; i++) hash = (hash ^ data[i]) * 0x9e3779b97f4a7c15 + (hash >> 29);
  if (hash == 0x37b02337c2ee3fc)
    abort();
  return 0;
}"#;

fn locked() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("locked.c", "-fsanitize=fuzzer", LOCKED);
    for name in ["a", "b"] {
        expect(0, &mut sandbox.command("install", &format!("-D target out/{name}")));
    }
    sandbox
}

#[test]
fn a_campaign_ends_on_a_plateau_and_says_what_is_within_reach() {
    for named in ["./target", "out"] {
        let sandbox = locked();
        let output = sandbox.kraken(0, &format!("fuzz {named} -o work -j 1 --time 3m --until-plateau 2s"));
        assert_has(&output, "no new edge or finding has come in 2s");
        let status = sandbox.status();
        for target in status["targets"].items() {
            assert!(target["seconds"].number() >= 2.0 && target["seconds_to_next_edge"].number() > 0.0);
            let [reached, reachable, all] =
                ["edges", "reachable_edges", "total_edges"].map(|key| target[key].count());
            assert!(reached < reachable && reachable < all, "{target}");
        }
        let report = sandbox.json("report work --blockers --json");
        assert_eq!(report["blockers"][0]["untaken"]["line"].count(), 8);
        let uncalled = report["uncalled"].items().iter().map(|function| function["function"].text());
        assert_eq!(Vec::from_iter(uncalled), ["spare", "small"]);
    }
}

#[test]
fn a_running_campaign_takes_seeds_from_its_inbox() {
    for (named, file, target) in [("./target", "answer", "target"), ("out", "b/answer", "b")] {
        let sandbox = locked();
        let campaign = sandbox.launch(&mut sandbox.command("kraken", &format!("fuzz {named} -o work -j 2")));
        sandbox.write(&format!("work/inbox/{file}"), "open sesame");
        sandbox.await_text("new finding");
        assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
        assert!(sandbox.findings()[0]["targets"].items().iter().any(|name| *name == target));
        assert!(!sandbox.path("work/inbox").join(file).exists());
        assert_eq!(sandbox.list("work/inbox-taken").len(), 1);
    }
}
