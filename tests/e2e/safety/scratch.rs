//! What a target writes is private to its worker, and gone when its process is replaced.

use super::machines::Machine;
use super::{HARNESS, PROGRAM, sandbox};
use crate::support::{FINDING, assert_has, expect, report_skip};

#[test]
fn workers_with_one_fixed_scratch_file_do_not_disturb_each_other() {
    let source = r#"static void check(const char *path, const uint8_t *data, size_t size) {
          FILE *file = fopen(path, "wb"); fwrite(data, 1, size, file); fclose(file); usleep(100);
          file = fopen(path, "rb"); fseek(file, 0, SEEK_END);
          if (ftell(file) != size) abort();
          if (fchmod(fileno(file), 0600) || lchmod(path, 0644) || utimensat(AT_FDCWD, path, 0, 0)) __builtin_trap();
          fclose(file); }
        ENTRY { char path[4096]; sprintf(path, "%s/kraken-test-scratch", getenv("TMPDIR") ?: "/tmp");
          check("scratch", data, size); check(path, data, size);
          if (mkdir("lock", 0700)) abort();
          usleep(100); return rmdir("lock"); }"#;
    for (machine, flags) in
        Machine::all().into_iter().flat_map(|machine| [(machine, HARNESS), (machine, PROGRAM)])
    {
        let sandbox = sandbox(flags, source, &["a", "longer", "the longest seed"]);
        let arguments = "fuzz ./target -i seeds -o work -j 3 --parallelism fixed --runs 1500";
        let said = expect(0, &mut machine.kraken(&sandbox, arguments));
        assert!(!said.contains("beside other copies"), "{said}");
        assert!(
            sandbox.list_if_there("work/suspects").is_empty() && !sandbox.path("scratch").exists(),
            "{machine:?}"
        );
    }
}

#[test]
fn a_lock_that_a_failure_leaves_behind_fails_nothing_else() {
    // The process may also have changed a file from its own start, or one of the user's.
    let source = r#"INITIALIZE { return close(creat("own", 0600)); }
        static int is_empty(const char *path) { struct stat file; return !stat(path, &file) && !file.st_size; }
        ENTRY { if (mkdir("lock", 0700) || !is_empty("own") || !is_empty("users")) __builtin_trap();
          if (BEGINS("own")) truncate("own", 1);
          if (BEGINS("users")) truncate("users", 1);
          if (BEGINS("own") || BEGINS("users") || BEGINS("lock")) abort();
          return rmdir("lock"); }"#;
    for machine in [Machine::THIS, Machine::DOCKER] {
        let sandbox = sandbox(HARNESS, source, &["lock", "own 1", "users 1", "lock again", "harmless input"]);
        sandbox.write("users", "");
        expect(FINDING, &mut machine.kraken(&sandbox, "fuzz ./target -i seeds -o work -j 1 --runs 500"));
        assert_eq!(sandbox.kinds(), ["sigabrt"], "{machine:?}");
        assert!(sandbox.list_if_there("work/suspects").is_empty(), "{machine:?}");
    }
}

#[test]
fn a_target_that_keeps_making_files_gets_a_new_scratch_area_before_a_write_fails() {
    let source = r#"ENTRY { for (int i = 0; i < 20; i++) { char name[] = "fileXXXXXX"; if (close(mkstemp(name))) abort(); } return 0; }"#;
    for flags in [HARNESS, PROGRAM] {
        let sandbox = sandbox(flags, source, &[]);
        let files = sandbox.list("").len();
        sandbox.fuzz(0, "-j 1 --runs 8000");
        assert_eq!((sandbox.list("").len(), sandbox.list_if_there("work/suspects").len()), (files + 1, 0));
    }
}

#[test]
fn one_input_cannot_write_more_than_the_limit() {
    let source = r#"ENTRY { if (BEGINS("x") && !posix_fallocate(creat("large", 0600), 0, 1100 << 20)) abort(); return 0; }"#;
    let sandbox = sandbox(HARNESS, source, &["x"]);
    if !Machine::THIS.has_namespace(&sandbox) {
        return report_skip("this machine refuses a mount namespace");
    }
    sandbox.run_seeds(0, "");
}

#[test]
fn a_fixed_input_file_is_private_to_each_worker_and_spares_the_users() {
    let source = r#"int main(void) { char first[9] = "", second[9] = "";
          read(open("input.txt", O_RDONLY), first, 8); usleep(100); read(open("input.txt", O_RDONLY), second, 8);
          if (memcmp(first, second, 8)) __builtin_trap();
          if (*first == 'x') abort(); }
        ENTRY { return 0; }"#;
    for machine in Machine::all() {
        let sandbox = sandbox("", source, &["a", "x"]);
        sandbox.write("input.txt", "precious");
        let arguments =
            "fuzz ./target -i seeds -o work -j 3 --parallelism fixed --runs 300 --input-file input.txt";
        if machine.has_namespace(&sandbox) {
            assert_has(&expect(FINDING, &mut machine.kraken(&sandbox, arguments)), "workers 3 of 3");
            assert_eq!(sandbox.kinds(), ["sigabrt"]);
            expect(FINDING, &mut machine.kraken(&sandbox, "repro sigabrt -o work"));
        } else {
            assert_has(&expect(2, &mut machine.kraken(&sandbox, arguments)), "input.txt");
        }
        assert_eq!(sandbox.read("input.txt"), "precious");
    }
}
