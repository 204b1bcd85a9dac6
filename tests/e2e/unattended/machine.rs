//! A campaign keeps within what the machine gives it, and to itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;

use super::{BOTH, Form, KILLS, always, await_progress, family, only, wayward};
use crate::support::{FINDING, Sandbox, assert_has, expect, program, report_skip, wait_until};

/// A cgroup below the test's own.
struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes one with the first of `limits` that `controller` has, or else reports the test as skipped.
    fn create(controller: &str, limits: [(&str, &str); 2]) -> Option<Self> {
        let report = |reason: &String| {
            report_skip(&format!("it needs a cgroup that limits {controller}, but {reason}"))
        };
        Self::try_create(controller, limits).inspect_err(report).ok()
    }

    fn try_create(controller: &str, limits: [(&str, &str); 2]) -> Result<Self, String> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let mut places = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (names, path) = places
            .find(|(names, _)| names.is_empty() || names.split(',').any(|name| name == controller))
            .ok_or("the kernel has no such controller")?;
        let folder =
            PathBuf::from(format!("/sys/fs/cgroup/{names}{path}/kraken-{controller}-{}", std::process::id()));
        fs::create_dir(&folder).map_err(|error| format!("this user cannot make one: {error}"))?;
        let made = Self(folder);
        let is_limited = limits.iter().any(|(file, limit)| fs::write(made.0.join(file), limit).is_ok());
        is_limited.then_some(made).ok_or("this user cannot set the limit".into())
    }

    fn fuzz(&self, sandbox: &Sandbox, options: &str) -> Command {
        let mut command = sandbox.command("sh", "-c");
        command.arg(r#"echo $$ > "$0/cgroup.procs" && exec "$@""#).arg(&self.0).arg(program("kraken"));
        command.args(format!("fuzz ./target -o work {options}").split(' '));
        command
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}

/// `kraken fuzz`, started by `wrapper` with its `arguments`.
fn fuzz_under(sandbox: &Sandbox, wrapper: &str, arguments: &[&str]) -> Command {
    let mut command = sandbox.command(wrapper, "");
    command.args(arguments).arg(program("kraken")).args("fuzz ./target -o work --runs 500".split(' '));
    command
}

#[test]
fn the_kernels_kill_for_lack_of_memory_is_a_finding() {
    let _alone = KILLS.write();
    let Some(cgroup) = Cgroup::create("memory", [("memory.max", "200M"), ("memory.limit_in_bytes", "200M")])
    else {
        return;
    };
    _ = ["memory.swap.max", "memory.swappiness"].map(|file| fs::write(cgroup.0.join(file), "0"));
    for form in BOTH {
        let sandbox = wayward(form, "hoard");
        let campaign = sandbox.launch(
            &mut cgroup.fuzz(&sandbox, "-i seed -j 2 --parallelism fixed --rss-limit 0 --timeout 1m"),
        );
        sandbox.await_text("new finding: out-of-memory");
        await_progress(&sandbox, 100);
        assert_eq!(sandbox.status()["worker_details"].items().len(), 2);
        assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
        assert_eq!(sandbox.read(&format!("{}/original", only(&sandbox, "findings").0)), "password");
    }
}

#[test]
fn the_default_cap_follows_the_cpus() {
    let sandbox = wayward(Form::Harness, "none");
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let cpus = status.split_whitespace().skip_while(|&word| word != "Cpus_allowed_list:").nth(1).unwrap();
    expect(0, &mut fuzz_under(&sandbox, "taskset", &["-c", cpus.split(['-', ',']).next().unwrap()]));
    assert_eq!(sandbox.count("max_workers"), 1);
}

#[test]
fn the_default_cap_follows_the_quota() {
    let Some(cgroup) = Cgroup::create("cpu", [("cpu.max", "100000 100000"), ("cpu.cfs_quota_us", "100000")])
    else {
        return;
    };
    let sandbox = wayward(Form::Harness, "none");
    expect(0, &mut cgroup.fuzz(&sandbox, "--runs 500"));
    assert_eq!(sandbox.count("max_workers"), 1);
}

#[test]
fn too_little_room_for_shared_memory_is_named() {
    let sandbox = wayward(Form::Harness, "none");
    for limit in ["--as=4000000000", "--fsize=1000000"] {
        assert_has(
            &expect(1, &mut fuzz_under(&sandbox, "prlimit", &[limit])),
            "see `ulimit -v` and `ulimit -f`",
        );
    }
}

#[test]
fn dev_shm_is_not_needed() {
    let sandbox = wayward(Form::Harness, "none");
    if super::disk::has_namespaces(&sandbox) {
        let script = r#"mount -t tmpfs -o size=4k,ro none /dev/shm && exec "$0" "$@""#;
        expect(0, &mut fuzz_under(&sandbox, "unshare", &["-Urm", "sh", "-c", script]));
    }
}

#[test]
fn a_campaign_stays_under_its_containers_memory_and_keeps_the_input_that_would_pass_it() {
    // The files of a cgroup are played by a folder, and the target itself reports that the memory is nearly used up.
    let source = r#"HARNESS { static int runs;
        if (BEGINS("greedy") && runs++ == 0) {
          memset(kept = malloc(1 << 26), 1, 1 << 26);
          system("echo anon 1000000000 > /sys/fs/cgroup/memory.stat; test -e once || { touch once; sleep 100; }");
        }
        return 0; }"#;
    let sandbox = crate::support::Sandbox::new();
    sandbox.build("t.c", "-fsanitize=fuzzer", source);
    sandbox.seed(&["greedy"]);
    if super::disk::has_namespaces(&sandbox) {
        sandbox.write("cgroup/memory.max", "1073741824");
        sandbox.write("membership", "0::/\n");
        let script = r#"mount --bind cgroup /sys/fs/cgroup && mount --bind membership /proc/$$/cgroup && exec "$0" "$@""#;
        let mut command = sandbox.command("unshare", "-Urm sh -c");
        command.arg(script).arg(crate::support::program("kraken"));
        let campaign = sandbox.launch(command.args(
            "fuzz ./target -o work -i seeds -j 2 --parallelism fixed --timeout 200s --unconfined".split(' '),
        ));
        sandbox.await_text("goes on with 1 workers");
        sandbox.write("cgroup/memory.stat", "anon 0");
        wait_until("the input is kept", || {
            let inputs = ["suspects", "findings"].into_iter().flat_map(|part| {
                sandbox
                    .list_if_there(&format!("work/{part}"))
                    .into_iter()
                    .map(move |id| format!("work/{part}/{id}/original"))
            });
            // A suspect may be moving to the findings.
            inputs
                .into_iter()
                .any(|input| fs::read(sandbox.path(&input)).is_ok_and(|input| input.starts_with(b"greedy")))
        });
        assert_has(&sandbox.read("stderr"), "--rss-limit is lowered to 768 MB");
        drop(campaign);
    }
}

#[test]
fn two_campaigns_do_not_meet_and_pin_nothing() {
    let sandboxes = [always(Form::Harness, "await go").shared(), always(Form::Program, "await go").shared()];
    let [first, second] = sandboxes.each_ref().map(|sandbox| sandbox.start("-j 1"));
    let cpus = |process: &str| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find(|line| line.starts_with("Cpus_allowed:")).map(String::from)
    };
    for process in [&first, &second].iter().flat_map(|campaign| family(campaign.0.id())) {
        assert!([None, cpus("self")].contains(&cpus(&process.to_string())));
    }
    sandboxes[0].write("go", "");
    wait_until("the first has a finding", || sandboxes[0].count("findings") == 1);
    assert_eq!(first.end(Signal::SIGINT), Some(FINDING));
    await_progress(&sandboxes[1], 100);
    assert_eq!(second.end(Signal::SIGINT), Some(0));
}

fn assert_private(path: &Path) {
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o77, 0, "{}", path.display());
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn all_of_a_work_folder_is_private() {
    let sandbox = always(Form::Harness, "storm");
    fs::create_dir(sandbox.path("work")).unwrap();
    expect(FINDING, &mut fuzz_under(&sandbox, "sh", &["-c", r#"umask 0 && exec "$0" "$@""#]));
    assert_private(&sandbox.path("work"));
}

#[test]
fn seeds_and_dictionaries_past_the_limits_are_refused_unread() {
    let sandbox = wayward(Form::Harness, "none");
    fs::create_dir(sandbox.path("huge")).unwrap();
    for nth in 0..300 {
        fs::File::create(sandbox.path(&format!("huge/{nth}"))).unwrap().set_len(64 << 20).unwrap();
    }
    assert_has(&sandbox.fuzz(2, "-i huge"), "the limit is 16384 MiB in all");
    assert_has(&sandbox.fuzz(2, "--dict huge"), "the limit is 64 MiB in all");
}
