//! What clang or `afl-clang-fast` accepts, `kraken-cc` accepts too.

use crate::support::{FINDING, Sandbox, assert_has, expect};

const LIBRARY: &str =
    r#"int parse(const uint8_t *data, size_t size) { if (BEGINS("magic!")) abort(); return 0; }"#;
const CALLS_LIBRARY: &str = "int parse(const uint8_t *, size_t); HARNESS { return parse(data, size); }";

fn cc(sandbox: &Sandbox, arguments: &str) -> String {
    expect(0, &mut sandbox.command("kraken-cc", arguments))
}

fn clang(sandbox: &Sandbox, arguments: &str) {
    expect(0, &mut sandbox.command(cc(sandbox, "-print-prog-name=clang").trim(), arguments));
}

#[test]
fn a_library_is_fuzzed_whatever_its_linker_and_version_script() {
    for flags in [
        "-fuse-ld=gold",
        "-fuse-ld=gold -fsanitize=address",
        "-Wl,--version-script=symbols -Wl,--no-undefined",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("symbols", "{ global: parse; main; local: *; };");
        sandbox.build("library.c", &format!("{flags} -shared -fPIC -o library.so"), LIBRARY);
        sandbox.build("t.c", &format!("{flags} -fsanitize=fuzzer ./library.so"), CALLS_LIBRARY);
        sandbox.fuzz(FINDING, "-j 1 --stop-on-finding");
        assert_eq!(sandbox.places(), ["sigabrt parse"], "{flags}");
    }
}

#[test]
fn libraries_load_whichever_compiler_built_them_or_their_program() {
    let load = r#"int (*parse)(const void *, size_t) = dlsym(dlopen("./library.so", RTLD_NOW), "parse");"#;
    let sandbox = Sandbox::new();
    sandbox.build("library.c", "-shared -fPIC -o library.so", LIBRARY);
    sandbox.write_source("plain.c", &format!(r#"int main(void) {{ {load} return parse("magic", 5) + 3; }}"#));
    clang(&sandbox, "plain.c -o plain");
    expect(3, &mut sandbox.command("./plain", ""));

    clang(&sandbox, "-g -O1 -fsanitize=fuzzer-no-link -shared -fPIC library.c -o library.so");
    sandbox.build("t.c", "-fsanitize=fuzzer", &format!("HARNESS {{ {load} return parse(data, size); }}"));
    sandbox.seed(&["magic!"]);
    sandbox.run_seeds(FINDING, "");
    assert!(sandbox.count("edges") > 1);
    assert_eq!(sandbox.places(), ["sigabrt parse"]);
}

#[test]
fn precompiled_headers_modules_and_mixed_languages_build() {
    let sandbox = Sandbox::new();
    sandbox.write("a.h", "#include <stdio.h>");
    sandbox.write("p.c", "int main(void) { return puts(\"ran\") < 0; }");
    cc(&sandbox, "-x c-header a.h -o a.pch");
    cc(&sandbox, "-include-pch a.pch -o p -- p.c");
    assert_eq!(expect(0, &mut sandbox.command("./p", "")), "ran\n");

    cc(&sandbox, "-nodefaultlibs -include a.h p.c -lc -o p");
    sandbox.write("library.c", "int parse(int x) { return x == 7; }");
    cc(&sandbox, "-nostdlib -shared -fPIC -Wl,--no-undefined library.c -o library.so");

    sandbox.write("m.cppm", "export module m; export int answer() { return 3; }");
    sandbox.write("u.cc", "import m; int main() { return answer(); }");
    expect(0, &mut sandbox.command("kraken-cxx", "-std=c++20 --precompile m.cppm -o m.pcm"));
    expect(0, &mut sandbox.command("kraken-cxx", "-std=c++20 -fmodule-file=m=m.pcm u.cc m.pcm -o u"));
    expect(3, &mut sandbox.command("./u", ""));

    let source = "#include <string>\nHARNESS { sink = std::string((const char *)data, size).substr(0, 2).size(); return 0; }";
    sandbox.build("t.cc", "-fsanitize=fuzzer-no-link -c -o t.o", source);
    sandbox.write("fuzz.cfg", "# The engine.\n-fsanitize=fuzzer\n");
    cc(&sandbox, "--config=./fuzz.cfg t.o -o target");
    sandbox.fuzz(0, "-j 1 --runs 10");
}

#[test]
fn what_cannot_work_gets_one_sentence() {
    let sandbox = Sandbox::new();
    sandbox.write_source("t.c", "HARNESS { return 0; }");
    for flag in ["-m32", "-static", "-fsanitize=safe-stack"] {
        let said = expect(1, &mut sandbox.command("kraken-cc", &format!("{flag} -fsanitize=fuzzer t.c")));
        assert!(said.lines().count() == 1 && said.contains(flag), "{said}");
    }
}

#[test]
fn afls_variables_and_macros_have_their_effects() {
    let source = "#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION\n#error\n#endif\n__AFL_COVERAGE();
        FUNCTION void hidden(int c) { if (c == 'a') sink++; if (c == 'b') sink--; }
        FUNCTION void leak(void) { kept = malloc(9); kept = 0; }
        int main(void) {
          int c = getchar();
          __AFL_COVERAGE_OFF(); hidden(c); __AFL_COVERAGE_ON();
          if (c == 'i') { __AFL_LSAN_OFF(); leak(); __AFL_LSAN_ON(); }
          if (c == 'l') leak(), leak();
          __AFL_LEAK_CHECK(); }";
    let sandbox = Sandbox::new();
    sandbox.write_source("t.c", source);
    let mut compile = sandbox.command("kraken-cc", "-g -w t.c -o target");
    assert_has(&expect(0, compile.env("AFL_USE_ASAN", "1").env("AFL_LLVM_LAF_ALL", "1")), "AFL_LLVM_LAF_ALL");
    sandbox.seed(&["a", "b"]);
    sandbox.run_seeds(0, "");
    assert_eq!(sandbox.count("corpus"), 1);
    sandbox.seed(&["i"]);
    sandbox.run_seeds(0, "");
    sandbox.seed(&["l"]);
    sandbox.fuzz(FINDING, "-i seeds -j 1 --stop-on-finding");
    assert_eq!(sandbox.places(), ["leak leak"]);
}

#[test]
fn standard_input_is_fresh_in_each_turn_of_a_loop() {
    let sandbox = Sandbox::new();
    sandbox.build(
        "t.c",
        "",
        "int main(void) { while (__AFL_LOOP(1000)) if (getchar() == 'x' && getchar() == 'y') abort(); }",
    );
    sandbox.seed(&["a", "bb", "xy"]);
    sandbox.run_seeds(FINDING, "");
    assert_eq!(sandbox.findings()[0]["reproduces"].text(), "always");
}

#[test]
fn a_program_may_read_its_input_from_a_fixed_file() {
    let sandbox = Sandbox::new();
    sandbox.build(
        "t.c",
        "",
        r#"int main(void) { FILE *file = fopen("fixed.in", "r"); if (file && getc(file) == 'x') abort(); }"#,
    );
    let said = sandbox.fuzz(FINDING, "-j 2 --input-file fixed.in --stop-on-finding --unconfined");
    assert_has(&said, "only one worker");
    assert_eq!(sandbox.findings()[0]["reproduces"].text(), "always");
    sandbox.kraken(FINDING, "repro sigabrt -o work");
    sandbox.kraken(FINDING, "findings work --recheck");
}
