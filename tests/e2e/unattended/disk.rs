//! A disk that fills, or a folder that becomes read-only, loses no finding and tears no file.

use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::libc;
use nix::sys::signal::Signal;

use super::{BOTH, Form, always, assert_corpus_is_whole, only};
use crate::support::{Campaign, FINDING, Sandbox, assert_has, expect, report_skip, wait_until};

/// Checks that this user can make a mount namespace, and reports the test as skipped if not.
pub fn has_namespaces(sandbox: &Sandbox) -> bool {
    let has = sandbox.command("unshare", "-Urm true").status().is_ok_and(|status| status.success());
    if !has {
        report_skip("`unshare -Urm` cannot make a mount namespace for this user");
    }
    has
}

/// Makes `work` a link into a small file system, which lasts as long as what this returns.
pub fn small_disk(sandbox: &Sandbox) -> Campaign {
    let script =
        "mkdir disk && mount -t tmpfs -o size=1m none disk && cd disk && mkdir work && echo && exec cat";
    let mut command = sandbox.command("unshare", "-Urm sh -c");
    let mut holder = command.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    std::os::unix::fs::symlink(format!("/proc/{}/cwd/work", holder.id()), sandbox.path("work")).unwrap();
    Campaign(holder)
}

/// Waits until the campaign prints an input that it could not save, and decodes that.
fn printed_input(sandbox: &Sandbox) -> Vec<u8> {
    sandbox.await_text("Base64: ");
    let text = sandbox.read("stderr");
    sandbox.write("printed", text.split_once("Base64: ").unwrap().1.lines().next().unwrap());
    sandbox.command("base64", "-d printed").output().unwrap().stdout
}

#[test]
fn a_full_disk_is_waited_out() {
    for form in BOTH {
        let sandbox = always(form, "await go").shared();
        if !has_namespaces(&sandbox) {
            return;
        }
        let (_disk, campaign) = (small_disk(&sandbox), sandbox.start("-j 1"));
        wait_until("there is a corpus", || sandbox.count("corpus") > 0);
        wait_until("the disk is full", || {
            let ballast = fs::File::options().append(true).create(true).open(sandbox.path("work/ballast"));
            _ = std::io::Write::write_all(&mut ballast.unwrap(), &vec![0; 1 << 20]);
            sandbox.read("stderr").contains("No space left on device")
        });
        sandbox.write("go", "");
        let input = printed_input(&sandbox);
        assert_corpus_is_whole(&sandbox);
        assert!(sandbox.kinds().is_empty() && sandbox.count("executions") > 0);
        fs::remove_file(sandbox.path("work/ballast")).unwrap();
        sandbox.await_text("has caught up");
        assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
        assert_eq!(fs::read(sandbox.path(&only(&sandbox, "findings").0).join("original")).unwrap(), input);
    }
}

#[test]
fn a_read_only_folder_is_an_error_and_can_be_resumed() {
    const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
    let sandbox = always(Form::Harness, "await go").shared();
    let mut command = sandbox.command("kraken", "fuzz ./target -o work -j 1 --allow-write .");
    // SAFETY: it is one system call. With it, even root is bound by permissions.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
            Ok(())
        })
    };
    let campaign = sandbox.launch(&mut command);
    wait_until("there is a corpus", || sandbox.count("corpus") > 0);
    expect(0, &mut sandbox.command("chmod", "a-w work work/corpus work/findings work/tmp"));
    sandbox.await_text("Permission denied");
    sandbox.write("go", "");
    sandbox.write("rescued", printed_input(&sandbox));
    assert_eq!(campaign.end(Signal::SIGINT), Some(1));
    assert_has(&sandbox.read("stderr"), "1 findings are not saved");
    expect(0, &mut sandbox.command("chmod", "-R u+w work"));
    assert_corpus_is_whole(&sandbox);
    sandbox.kraken(FINDING, "repro rescued -o work");
    sandbox.fuzz(FINDING, "-i rescued -j 1 --stop-on-finding");
}
