//! Mistakes in setting a project up are named, or made harmless.

use crate::support::{FINDING, Sandbox, assert_has, expect};

const LIBRARY: &str =
    "int parse(const uint8_t *data, size_t size) { return size && data[0] == 'a' ? data[size] : 0; }";
const HARNESS: &str = "int parse(const uint8_t *, size_t); HARNESS { sink = parse(data, size); return 0; }";

#[test]
fn the_sanitizer_and_the_lines_reach_every_object_of_a_script() {
    let sandbox = Sandbox::new();
    sandbox.write_source("library.c", LIBRARY);
    sandbox.write_source("harness.c", HARNESS);
    sandbox.write(
        "Makefile",
        "CC = gcc\nCFLAGS = -O2 -g0\nlibrary.a: library.o\n\tar rc $@ $^\n\tstrip -g $@\n",
    );
    sandbox.write("build.sh", "make\n$CC $CFLAGS -s harness.c library.a $LIB_FUZZING_ENGINE -o $OUT/target");
    sandbox.kraken(0, "build build.sh");
    let output = sandbox.kraken(FINDING, "fuzz out -o work --time 3m --stop-on-finding");
    assert!(!output.contains("missing in"), "{output}");
    assert_has(&sandbox.kraken(0, "findings work"), "parse at library.c:1");
    sandbox.write("build.sh", "true\r\n");
    assert_has(&sandbox.kraken(1, "build build.sh"), "CRLF line endings");
    assert_has(&sandbox.kraken(2, "build Makefile"), "Makefile is a Makefile, and not a build script");
}

#[test]
fn a_library_without_the_sanitizer_or_lines_is_named_and_so_is_a_missing_one() {
    let sandbox = Sandbox::new();
    sandbox.write_source("library.c", LIBRARY);
    expect(0, &mut sandbox.command("kraken-cc", "-O2 -shared -fPIC library.c -o libparse.so"));
    sandbox.build("harness.c", "-fsanitize=fuzzer,address -L. -lparse", HARNESS);
    for (status, command) in [(1, "doctor ./target"), (2, "fuzz ./target --runs 1")] {
        let output = sandbox.kraken(status, command);
        assert!(
            output.contains("needs the shared library libparse.so") && output.contains("LD_LIBRARY_PATH"),
            "{output}"
        );
    }
    for command in ["doctor ./target", "fuzz ./target --runs 1"] {
        let output = sandbox.kraken(0, &format!("{command} --env LD_LIBRARY_PATH=."));
        assert!(
            output.contains("ASan is missing in library.c") && output.contains("missing in libparse.so"),
            "{output}"
        );
    }
}

#[test]
fn no_harness_or_seed_is_left_out_in_silence() {
    let sandbox = Sandbox::new();
    sandbox.build(
        "harness.c",
        "-fsanitize=fuzzer",
        "HARNESS { if (BEGINS(\"precious\")) abort(); return 0; }",
    );
    for name in ["out/png", "out/any", "out/seedbank/hidden", "out/a/b/deep"] {
        sandbox.write(name, "");
        expect(0, &mut sandbox.command("cp", &format!("-p target {name}")));
    }
    for name in ["out/pngs_seed_corpus.zip", "out/PNG.Dict", "seeds/png/1"] {
        sandbox.write(name, "fine");
    }
    sandbox.write("seeds/top", "precious");
    let output = sandbox.kraken(FINDING, "fuzz out -o work -i seeds -j 1 --runs 8");
    for part in [
        "harness out/seedbank/hidden is left out",
        "out/a/b/deep is left",
        "pngs_seed_corpus.zip is not used",
        "PNG.Dict is not used",
        "seeds/top",
    ] {
        assert_has(&output, part);
    }
    assert_eq!(sandbox.findings()[0]["targets"].items().len(), 1);
}
