//! `kraken-cc` and `kraken-cxx` as a build system sees them.

use crate::support::{Sandbox, assert_has, expect};

#[test]
fn a_program_without_the_fuzzer_flag_runs_as_usual() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.c",
        "int puts(const char *); int main(int n, char **v) { puts(v[1]); return n == 2 ? 5 : 0; }",
    );
    for flags in ["", "-fsanitize=fuzzer-no-link", "-fsanitize=address"] {
        expect(0, &mut sandbox.command("kraken-cc", &format!("{flags} -Werror -x c a.c -o target")));
        assert_eq!(expect(5, &mut sandbox.command("./target", "hello")), "hello\n");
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
fn the_level_of_optimisation_is_the_users() {
    let sandbox = Sandbox::new();
    let macros =
        |level: &str| expect(0, &mut sandbox.command("kraken-cc", &format!("{level} -dM -E -x c /dev/null")));
    assert!(!macros("-O0").contains("__OPTIMIZE__") && macros("-Os").contains("__OPTIMIZE_SIZE__"));
    assert!(macros("").contains("__AFL_LOOP") && !macros("-fsanitize=fuzzer").contains("__AFL_LOOP"));
}

#[test]
fn the_version_names_both_clangs_and_an_error_names_what_is_missing() {
    let sandbox = Sandbox::new();
    let version = expect(0, &mut sandbox.command("kraken-cc", "--version"));
    assert!(version.lines().next().unwrap().contains("clang version"), "{version}");
    [", built for clang ", ", running clang "]
        .iter()
        .for_each(|part| assert_has(version.lines().last().unwrap(), part));
    let error = expect(1, sandbox.command("kraken-cc", "-c a.c").env("KRAKEN_CLANG", "clang-99"));
    assert_has(&error, "clang-99, llvm-99-dev and libclang-rt-99-dev");
    sandbox.write("a.c", "int LLVMFuzzerTestOneInput(const char *data, long size) { return 0; }");
    assert_has(
        &expect(1, &mut sandbox.command("kraken-cc", "-fsanitize=fuzzer --kraken-engine=a.c a.c")),
        "a.c is not a static library",
    );
}

#[test]
fn the_first_intercepted_call_leaves_the_loaders_message_alone() {
    let sandbox = Sandbox::new();
    let source =
        r#"int main(void) { dlopen("absent.so", RTLD_NOW); return !strstr(dlerror(), "absent.so"); }"#;
    sandbox.build("a.c", "", source);
    expect(0, &mut sandbox.command("./target", ""));
}
