//! A target reads the user's files and cannot change them, unless the user allows it.

use std::fs;

use super::machines::Machine;
use super::{HARNESS, PROGRAM, sandbox, state_of};
use crate::support::{FINDING, Sandbox, assert_has, expect};

/// It does all that it can to the folders `mine` and `$NEAR`, and to the one above `$FAR`, at its start and on each input.
/// It traps unless it could read them first.
const VANDAL: &str = r#"#include <linux/fs.h>
    #include <sys/ioctl.h>
    static void ruin(const char *folder) {
      int back = open(".", O_RDONLY); char text[4];
      if (chdir(folder)) __builtin_trap();
      int file = open("read", O_RDONLY);
      if (read(file, text, 4) != 4) __builtin_trap();
      close(file);
      close(open("emptied", O_WRONLY | O_TRUNC)); truncate("cut", 1); unlink("removed"); rename("moved", "away");
      close(creat("new", 0600)); mkdir("folder", 0700); symlink("read", "link"); link("read", "twin"); rmdir("empty");
      chmod("read", 0700); utimensat(AT_FDCWD, "read", 0, 0); lchown("read", 1, 1); lchmod("empty", 0);
      file = open(".", O_RDONLY); fchmod(file, 0777); futimens(file, 0); ioctl(file, FS_IOC_SETFLAGS, &(int){FS_NODUMP_FL | FS_EXTENT_FL}); close(file);
      system("echo more >> appended");
      fchdir(back); close(back); }
    __attribute__((constructor)) static void ruin_all(void) { ruin("mine"); ruin(getenv("NEAR")); ruin(getenv("FAR")); }
    ENTRY { ruin_all(); if (BEGINS("x")) abort(); return 0; }"#;

#[test]
fn no_command_lets_a_target_change_a_file() {
    for (machine, flags) in
        Machine::all().into_iter().flat_map(|machine| [(machine, HARNESS), (machine, PROGRAM)])
    {
        let sandbox = sandbox(flags, VANDAL, &["a", "xylophone"]);
        // The first is beside the working folder, and the second outside the temporary folders if the user can get there.
        let near = tempfile::tempdir().unwrap();
        let far = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let folders = [sandbox.path("mine"), near.path().into(), far.path().into()];
        for folder in &folders {
            fs::create_dir_all(folder.join("empty")).unwrap();
            for name in ["read", "emptied", "cut", "removed", "moved", "appended"] {
                fs::write(folder.join(name), "precious").unwrap();
            }
            machine.hand_over(&sandbox, folder);
        }
        let can_get_there = machine.kraken(&sandbox, "--version").current_dir(&far).output().is_ok();
        let state = || folders.each_ref().map(|folder| state_of(&sandbox, folder));
        let before = state();
        let run = |status, arguments: &str| {
            let mut command = machine.kraken(&sandbox, arguments);
            command.env("NEAR", near.path()).env("FAR", if can_get_there { &far } else { &near }.path());
            expect(status, &mut command)
        };
        for (status, arguments) in [
            (FINDING, "fuzz ./target -i seeds -o work -j 2 --runs 20"),
            (FINDING, "repro sigabrt -o work"),
            (FINDING, "findings work --recheck"),
            (0, "minimize seeds/1 -o work"),
            (0, "merge ./target -i work -o merged"),
            (0, "report work -o report.html"),
            (0, "regions ./target"),
        ] {
            run(status, arguments);
            assert_eq!(state(), before, "{arguments} on {machine:?} with {flags}");
        }
        assert_eq!(sandbox.kinds(), ["sigabrt"]);
        run(FINDING, "repro sigabrt -o work --unconfined");
        assert_eq!(sandbox.read("mine/emptied"), "");
    }
}

#[test]
fn a_refused_write_is_named_with_the_option_that_allows_it() {
    let source = r#"ENTRY { if (!BEGINS("x")) return 0;
        int file = openat(open(getenv("FOLDER"), O_RDONLY), "journal", O_WRONLY | O_CREAT, 0600);
        if (write(file, "entry", 5) != 5) abort();
        return close(file); }"#;
    for machine in [Machine::THIS, Machine::DOCKER] {
        let sandbox = sandbox(HARNESS, source, &["x"]);
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (real, journal) = (folder.path().canonicalize().unwrap(), folder.path().join("journal"));
        if real.starts_with("/tmp") || real.starts_with("/var/tmp") {
            return crate::support::report_skip("no write is refused in a temporary folder");
        }
        let kraken = |arguments: &str| {
            let mut command = machine.kraken(&sandbox, arguments);
            command.env("FOLDER", &real);
            command
        };
        for arguments in ["fuzz ./target -i seeds -o work -j 1 --runs 2", "repro sigabrt -o work"] {
            let said = expect(FINDING, &mut kraken(arguments));
            assert_has(&said, &format!("refused a write to {}", real.join("journal").display()));
            assert_has(&said, "--allow-write");
        }
        assert!(!journal.exists());
        expect(0, kraken("fuzz ./target -i seeds -o other -j 1 --runs 2 --allow-write").arg(&real));
        assert_eq!(fs::read(&journal).unwrap(), b"entry");
    }
}

#[test]
fn a_bug_behind_a_write_that_is_now_refused_is_not_gone() {
    let source = r#"ENTRY { char name[] = "/tmp/kraken-testXXXXXX"; if (mkstemp(name) >= 0 && BEGINS("x")) abort(); return 0; }"#;
    let sandbox = sandbox(HARNESS, source, &["x"]);
    if !Machine::THIS.has_namespace(&sandbox) {
        return crate::support::report_skip("this machine refuses a mount namespace");
    }
    sandbox.run_seeds(FINDING, "");
    let in_docker = |arguments| expect(0, &mut Machine::DOCKER.kraken(&sandbox, arguments));
    assert_has(&expect(1, &mut Machine::DOCKER.kraken(&sandbox, "findings work --recheck")), "0 of 1 gone");
    assert_has(&in_docker("repro sigabrt -o work"), "--allow-write /tmp");
    assert_has(&in_docker("repro seeds --target ./target"), "--allow-write /tmp");
}

#[test]
fn a_target_does_not_inherit_a_file_that_is_open_for_writing() {
    let sandbox = sandbox(HARNESS, r#"ENTRY { write(77, "x", 1); return 0; }"#, &[]);
    let mut shell = sandbox.command("bash", "-c");
    expect(0, shell.arg("\"$0\" fuzz ./target --runs 5 77>>log").arg(crate::support::program("kraken")));
    assert_eq!(sandbox.read("log"), "");
}

#[test]
fn only_the_path_that_is_allowed_is_opened() {
    let source = r#"ENTRY { close(creat("open/new", 0600)); close(creat("file", 0600)); close(creat("shut/new", 0600)); return 0; }"#;
    for machine in [Machine::THIS, Machine::DOCKER] {
        for arguments in ["./target --allow-write open --allow-write file", ""] {
            let sandbox = sandbox(HARNESS, source, &[]);
            ["open/old", "shut/old", "file"].iter().for_each(|name| sandbox.write(name, "precious"));
            sandbox.write(
                "kraken.toml",
                "allow_write = 'open'\n[targets.t]\npath = 'target'\nallow_write = ['file']",
            );
            expect(0, &mut machine.kraken(&sandbox, &format!("fuzz {arguments} -o work -j 1 --runs 10")));
            assert_eq!([sandbox.list("open").len(), sandbox.list("shut").len()], [2, 1]);
            assert_eq!(sandbox.read("file"), "");
        }
    }
    let sandbox = sandbox(HARNESS, source, &[]);
    assert_has(&sandbox.fuzz(2, "--allow-write missing"), "missing, which must exist");
}

#[test]
fn a_harness_that_is_started_directly_writes_as_under_libfuzzer() {
    let sandbox = sandbox(HARNESS, r#"ENTRY { return close(creat("made", 0600)); }"#, &["a"]);
    for arguments in ["seeds/0", "-runs=10", "-runs=10 -fork=2"] {
        expect(0, &mut sandbox.command("./target", arguments));
        fs::remove_file(sandbox.path("made")).expect(arguments);
    }
}

#[test]
fn a_target_of_kraken_build_finds_its_data_beside_itself() {
    let sandbox = Sandbox::new();
    sandbox.write_source("t.c", r#"HARNESS { if (access("data/table", R_OK)) abort(); return 0; }"#);
    sandbox.write(
        "build.sh",
        "$CC $CFLAGS -w $LIB_FUZZING_ENGINE t.c -o $OUT/t\nmkdir $OUT/data\ntouch $OUT/data/table",
    );
    sandbox.kraken(0, "build build.sh --sanitizer none");
    sandbox.seed(&["a"]);
    for arguments in
        ["fuzz out -o all --runs 10", "fuzz out/t -o one --runs 10", "repro seeds/0 --target out/t"]
    {
        sandbox.kraken(0, arguments);
    }
}
