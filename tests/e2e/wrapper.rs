//! `kraken-cc` and `kraken-cxx` as a build system sees them.

use std::process::Command;

use crate::support::{FINDING, Sandbox, assert_has, checkout, expect, program};

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    for entry in std::fs::read_dir(checkout().join("tests/programs/project")).unwrap().flatten() {
        std::fs::copy(entry.path(), sandbox.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    sandbox
}

fn with_compilers(mut command: Command) -> Command {
    command.env("CC", program("kraken-cc")).env("CXX", program("kraken-cxx"));
    command
}

#[test]
fn a_parallel_make_builds_a_target_from_an_empty_cache() {
    let sandbox = project();
    expect(0, with_compilers(sandbox.command("make", "-j4")).env("XDG_CACHE_HOME", sandbox.path("cache")));
    assert_has(&sandbox.read("library.d"), "library.o: library.c");
    sandbox.fuzz(FINDING, "--stop-on-finding");
}

#[test]
fn cmake_builds_a_target_with_an_instrumented_shared_library() {
    let sandbox = project();
    expect(0, &mut with_compilers(sandbox.command("cmake", ".")));
    expect(0, &mut sandbox.command("cmake", "--build ."));
    sandbox.fuzz(FINDING, "--stop-on-finding");
}

#[test]
fn a_program_without_the_fuzzer_flag_runs_as_usual_and_is_no_target() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.c",
        "int puts(const char *); int main(int n, char **v) { puts(v[1]); return n == 2 ? 5 : 0; }",
    );
    for flags in ["", "-fsanitize=fuzzer-no-link", "-fsanitize=address"] {
        expect(0, &mut sandbox.command("kraken-cc", &format!("{flags} -Werror -x c a.c -o target")));
        assert_eq!(expect(5, &mut sandbox.command("./target", "hello")), "hello\n");
        assert_has(&sandbox.fuzz(2, ""), "is not a Kraken target");
    }
}

#[test]
fn commands_that_do_not_link_are_left_to_do_what_they_say() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "#ifdef __OPTIMIZE__\n#error optimised\n#endif\nint answer = 42;\n");
    sandbox.write("b.s", ".section .note.GNU-stack\n");
    let run = |arguments: &str| expect(0, &mut sandbox.command("kraken-cc", &format!("-Werror {arguments}")));
    assert_has(&run("--version"), "clang version");
    assert_has(&expect(0, &mut sandbox.command("kraken-cc", "-v")), "clang version");
    assert_has(&run("-E -fsanitize=fuzzer a.c"), "int answer = 42;");
    assert_has(&run("-M a.c"), "a.o: a.c");
    for quiet in
        ["-fsyntax-only a.c", "-c a.c b.s", "-r -fsanitize=fuzzer a.o b.o -o c.o", "-x c-header a.c -o a.pch"]
    {
        assert_eq!(run(quiet), "");
    }
    assert_eq!(sandbox.list("."), ["a.c", "a.o", "a.pch", "b.o", "b.s", "c.o"]);
}

#[test]
fn a_harness_that_is_not_extern_c_is_a_link_error() {
    let sandbox = Sandbox::new();
    sandbox.write("a.cc", "int LLVMFuzzerTestOneInput(const char *, long) { return 0; }");
    let errors = expect(1, &mut sandbox.command("kraken-cxx", "-fsanitize=fuzzer a.cc"));
    assert_has(&errors, "undefined reference to `LLVMFuzzerTestOneInput'");
}

#[test]
fn a_target_replays_files() {
    let sandbox = Sandbox::with("programs/overrun.c", "-fsanitize=address");
    sandbox.write("empty", "");
    sandbox.write("fine", "abc");
    sandbox.write("bad", "!bc");
    assert_has(&expect(0, &mut sandbox.command("./target", "empty fine")), "Executed fine");
    assert_has(&expect(1, &mut sandbox.command("./target", "fine bad")), "0 bytes after 3-byte region");
    assert_has(&expect(2, &mut sandbox.command("./target", "absent")), "cannot read absent");
    assert_has(&expect(2, &mut sandbox.command("./target", "")), "kraken fuzz");
}
