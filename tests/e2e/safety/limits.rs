//! Neither an oversized file nor an odd machine makes Kraken hang or fail.

use std::fs::File;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{HARNESS, sandbox};
use crate::support::{Sandbox, assert_has, expect, wait_until};

#[test]
fn a_file_over_its_limit_is_refused_by_name() {
    for (name, arguments, limit) in [
        ("kraken.toml", "fuzz", "1 MiB"),
        ("target.options", "fuzz ./target", "1 MiB"),
        ("change.patch", "fuzz ./target --diff change.patch", "64 MiB"),
    ] {
        let sandbox = sandbox(HARNESS, "ENTRY { return 0; }", &[]);
        File::create(sandbox.path(name)).unwrap().set_len(65 << 20).unwrap();
        let said = sandbox.kraken(2, &format!("{arguments} --runs 1"));
        assert_has(&said, name);
        assert_has(&said, limit);
    }
}

#[test]
fn a_project_ends_though_a_manager_is_stopped() {
    let sandbox = Sandbox::new();
    crate::projects::add_targets(&sandbox, &["out/a", "out/b"]);
    let mut campaign = sandbox.launch(&mut sandbox.command("kraken", "fuzz out -o work -j 2"));
    let lock = || sandbox.read("work/targets/a/lock").trim().parse::<i32>();
    // The coordinator has the lock first, while it makes the folder.
    wait_until("its manager runs", || {
        sandbox.path("work/targets/a/lock").exists()
            && lock().is_ok_and(|holder| holder as u32 != campaign.0.id())
    });
    let manager = Pid::from_raw(lock().unwrap());
    kill(manager, Signal::SIGSTOP).unwrap();
    campaign.signal(Signal::SIGTERM);
    wait_until("the project has ended", || campaign.0.try_wait().unwrap().is_some());
}

#[test]
fn the_compiler_works_when_the_home_folder_cannot_be_written() {
    let sandbox = Sandbox::new();
    sandbox.write_source("t.c", "HARNESS { return 0; }");
    sandbox.write("temporary/file", "");
    let mut compile = sandbox.command("kraken-cc", "-w -fsanitize=fuzzer t.c -o target");
    expect(
        0,
        compile
            .env_remove("XDG_CACHE_HOME")
            .env("HOME", "/proc/none")
            .env("TMPDIR", sandbox.path("temporary")),
    );
    sandbox.fuzz(0, "--runs 10");
}
