//! The lines that `-v` and `RUST_LOG` add.

use crate::support::{FINDING, Sandbox, assert_has, expect};

#[test]
fn debugging_lines_are_shown_only_on_request() {
    let sandbox = Sandbox::without_spaces();
    sandbox.compile("kraken-cc", "programs/one_bug.c", "-fsanitize=fuzzer -o target");
    sandbox.write("seeds/crash", "passworda");
    let fuzz = |folder: &str, flag: &str, rust_log: &str| {
        let store = sandbox.path(&format!("{folder}-store"));
        let arguments = format!(
            "fuzz ./target -i seeds -o {folder} -j 2 --time 4s --sync file://{} {flag}",
            store.display()
        );
        expect(FINDING, sandbox.command("kraken", &arguments).env("RUST_LOG", rust_log))
    };
    let quiet = fuzz("quiet", "", "");
    assert!(!quiet.contains(" DEBUG "), "{quiet}");
    let verbose = fuzz("verbose", "-v", "");
    for part in ["DEBUG libafl_kraken::launcher", "DEBUG kraken_sync", "DEBUG kraken_triage"] {
        assert_has(&verbose, part);
    }
    assert!(!verbose.contains("INFO ll_mp") && !verbose.contains("DEBUG ll_mp"), "{verbose}");
    let chosen = fuzz("chosen", "", "kraken_sync=debug,ll_mp=debug");
    assert_has(&chosen, " ll_mp");
    assert!(chosen.contains("DEBUG kraken_sync") && !chosen.contains("DEBUG libafl_kraken"), "{chosen}");
}
