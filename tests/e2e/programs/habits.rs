//! What real programs do: they fork, close every descriptor, ask for a password, and take long inputs.

use crate::support::{FINDING, Sandbox, expect, path_with_kraken};

/// The same code as a program on its standard input, and as a harness.
const KINDS: [(&str, &str); 2] = [
    ("", "int main(void) { uint8_t data[99]; return run(data, read(0, data, sizeof data)); }"),
    ("-fsanitize=fuzzer", "HARNESS { return run(data, size); }"),
];

#[test]
fn coverage_and_crashes_in_a_child_are_those_of_the_input() {
    let run = r#"#include <sys/wait.h>
        FUNCTION void in_child(const uint8_t *data, size_t size) {
          if (size > 0 && data[0] == 'a') { sink = 1; if (size > 1 && data[1] == 'b') { sink = 2; if (size > 2 && data[2] == 'c') abort(); } } }
        static int run(const uint8_t *data, size_t size) { if (!fork()) { in_child(data, size); _exit(0); } wait(0); return 0; }
    "#;
    for (flags, entry) in KINDS {
        let sandbox = Sandbox::new();
        sandbox.build("t.c", flags, &format!("{run}{entry}"));
        sandbox.seed(&["axx", "abx", "xxx"]);
        sandbox.run_seeds(0, "--timeout 20s");
        assert_eq!(sandbox.count("corpus"), 4, "{flags}");
        sandbox.seed(&["abc"]);
        sandbox.fuzz(FINDING, "-i seeds -j 1 --stop-on-finding --timeout 20s");
        assert_eq!(sandbox.places(), ["sigabrt in_child"]);
    }
}

#[test]
fn a_program_that_closes_every_descriptor_goes_on() {
    for closing in ["for (int i = 0; i < 1024; i++) close(i);", "closefrom(0);"] {
        for executor in ["auto", "fork"] {
            let sandbox = Sandbox::new();
            let source = format!(
                "FUNCTION void late(int byte) {{ if (byte == 'x') abort(); }}
                 int main(void) {{ int byte = getchar(); {closing} late(byte); }}"
            );
            sandbox.build("t.c", "", &source);
            sandbox.fuzz(FINDING, &format!("-j 1 --stop-on-finding --executor {executor}"));
            assert_eq!(sandbox.places(), ["sigabrt late"]);
        }
    }
}

#[test]
fn a_program_that_asks_the_terminal_for_a_password_does_not_wait() {
    let sandbox = Sandbox::new();
    sandbox.build("t.c", "", r#"int main(void) { return !getpass("password: "); }"#);
    let mut in_terminal = sandbox.command("script", "--quiet --return /dev/null --command");
    in_terminal
        .arg("kraken fuzz ./target -o work -j 1 --runs 200 --plain -- @@")
        .env("PATH", path_with_kraken());
    // The terminal gets no end of input for as long as this pipe is open.
    let (silent, _writer) = std::io::pipe().unwrap();
    let output = expect(0, in_terminal.stdin(silent));
    assert!(!output.contains("password"), "{output}");
    assert_eq!(sandbox.count("executions"), 200);
}

#[test]
fn afls_buffer_holds_an_input_of_several_megabytes() {
    let sandbox = Sandbox::new();
    let source = "__AFL_FUZZ_INIT();
        int main(void) { __AFL_INIT(); unsigned char *data = __AFL_FUZZ_TESTCASE_BUF;
          while (__AFL_LOOP(9)) { size_t size = __AFL_FUZZ_TESTCASE_LEN; if (size > 3 << 20 && data[size - 1] == '!') abort(); } }";
    sandbox.build("t.c", "", source);
    sandbox.seed(&[&format!("{}!", " ".repeat(3 << 20))]);
    sandbox.run_seeds(FINDING, "--timeout 20s");
}

#[test]
fn a_program_that_locks_its_input_gets_a_new_file() {
    let sandbox = Sandbox::new();
    let source = "#include <sys/stat.h>
        int main(int count, char **words) { struct stat file; stat(words[1], &file);
          if (!(file.st_mode & 0200)) abort();
          chmod(words[1], 0400); }";
    sandbox.build("t.c", "", source);
    sandbox.fuzz(0, "-j 1 --runs 50 -- @@");
    assert_eq!(sandbox.list_if_there("work/suspects"), [""; 0]);
}

#[test]
fn a_wild_write_is_a_finding_under_thread_sanitizer() {
    let run = "FUNCTION void wild(void) { *(int *)kept = 1; }
        static int run(const uint8_t *data, size_t size) { if (size > 0 && data[0] == 'w') wild(); return 0; }\n";
    for (flags, entry) in KINDS {
        let sandbox = Sandbox::new();
        sandbox.build("t.c", &format!("{flags} -fsanitize=thread"), &format!("{run}{entry}"));
        sandbox.seed(&["w"]);
        sandbox.run_seeds(FINDING, "--timeout 20s");
        assert_eq!(sandbox.places(), ["sigsegv wild"], "{flags}");
    }
}
