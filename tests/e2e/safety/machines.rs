//! Runs `kraken` as it would run on other machines, and for other users.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::{Sandbox, assert_has, expect, program, report_skip};

/// The id of the user `nobody`.
const NOBODY: u32 = 65534;

#[derive(Debug, Clone, Copy)]
pub(super) struct Machine {
    /// What `programs/without.c` takes away.
    lacks: &'static str,
    /// Whether tests that run as root change to an ordinary user.
    leaves_root: bool,
}

impl Machine {
    pub(super) const THIS: Self = Self { lacks: "nothing", leaves_root: false };
    pub(super) const DOCKER: Self = Self { lacks: "namespace", leaves_root: false };

    /// Each machine that can confine a target, and that this one can stand in for.
    pub(super) fn all() -> Vec<Self> {
        let users: &[bool] =
            if std::fs::metadata("/proc/self").unwrap().uid() == 0 { &[false, true] } else { &[false] };
        let with_users = |lacks| users.iter().map(move |&leaves_root| Self { lacks, leaves_root });
        let mut all = Vec::from_iter(["nothing", "namespace", "landlock"].into_iter().flat_map(with_users));
        let sandbox = Sandbox::new();
        all.retain(|machine| {
            let confines = machine.confines(&sandbox);
            if !confines {
                report_skip(&format!("{machine:?} has no means of confinement"));
            }
            confines
        });
        all
    }

    /// Whether it has any means of confinement.
    pub(super) fn confines(self, sandbox: &Sandbox) -> bool {
        !self.doctor(sandbox).contains("no file is protected")
    }

    /// Whether a target gets a mount namespace on it.
    pub(super) fn has_namespace(self, sandbox: &Sandbox) -> bool {
        !self.doctor(sandbox).contains("mount namespace, so")
    }

    fn doctor(self, sandbox: &Sandbox) -> String {
        String::from_utf8(self.kraken(sandbox, "doctor").output().unwrap().stdout).unwrap()
    }

    /// Gives the user everything in `folder`.
    pub(super) fn hand_over(self, sandbox: &Sandbox, folder: impl AsRef<std::ffi::OsStr>) {
        if self.leaves_root {
            expect(0, sandbox.command("chown", &format!("-R {NOBODY}:{NOBODY}")).arg(folder));
        }
    }

    /// A command that runs `kraken` in `sandbox`.
    pub(super) fn kraken(self, sandbox: &Sandbox, arguments: &str) -> Command {
        if !sandbox.path("without").exists() {
            sandbox.compile("clang", "programs/without.c", "-o without");
            if self.leaves_root {
                // That user may be unable to reach the checkout.
                expect(0, sandbox.command("install", "-t .").arg(program("kraken")));
            }
            self.hand_over(sandbox, ".");
        }
        let mut command = sandbox.command("./without", self.lacks);
        if self.leaves_root {
            command.arg(sandbox.path("kraken")).uid(NOBODY).gid(NOBODY).env("HOME", sandbox.path(""));
        } else {
            command.arg(program("kraken"));
        }
        command.args(arguments.split_whitespace());
        command
    }
}

#[test]
fn doctor_and_a_campaign_say_in_one_line_what_is_not_protected() {
    let sandbox = super::sandbox(super::HARNESS, "ENTRY { return 0; }", &[]);
    if Machine::THIS.doctor(&sandbox).contains("protected from the target") {
        return report_skip("this machine lacks a means of confinement itself");
    }
    for (lacks, line) in [
        ("namespace", "so the free space in $TMPDIR is not protected"),
        ("mounts,filter", "so the permissions, owners and times of files are not protected"),
        ("landlock", "so devices and named pipes are not protected"),
        ("namespace,landlock", "so no file is protected"),
    ] {
        let machine = Machine { lacks, ..Machine::THIS };
        assert_has(&machine.doctor(&sandbox), line);
        let said = expect(0, &mut machine.kraken(&sandbox, "fuzz ./target -o work -j 2 --runs 100"));
        assert_eq!(said.matches(line).count(), 1, "{said}");
    }
    assert!(!sandbox.fuzz(0, "--runs 100").contains("protected"));
}
