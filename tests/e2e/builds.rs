//! Real builds of `programs/project` and others, each through to its planted bug.

use std::process::Command;

use crate::support::{FINDING, Sandbox, assert_has, expect, program, wait_until};

fn project() -> Sandbox {
    Sandbox::new().filled_from("programs/project")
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
fn meson_does_too() {
    let sandbox = project();
    expect(0, &mut with_compilers(sandbox.command("meson", "setup build")));
    expect(0, &mut sandbox.command("ninja", "-C build"));
    sandbox.kraken(FINDING, "fuzz build/target --time 3m --stop-on-finding");
}

#[test]
fn an_oss_fuzz_script_runs_autoconf_and_libtool() {
    let sandbox = Sandbox::without_spaces().filled_from("programs/project");
    let output = sandbox.kraken(0, "build build.sh --sanitizer address");
    assert_has(&output, "kraken fuzz out\n");
    for line in ["#define SIZEOF_INT 4", "#define HAVE__EXIT 1", "#undef HAVE_NO_SUCH_FUNCTION"] {
        assert_has(&sandbox.read("config.h"), line);
    }
    assert_eq!(sandbox.read("out/sanitizer"), "address\n");
    for target in ["target", "older"] {
        sandbox.kraken(FINDING, &format!("fuzz out/{target} -o work-{target} --time 3m --stop-on-finding"));
    }
}

#[test]
fn a_script_gets_its_folders_as_single_words_and_its_failure_is_named() {
    let sandbox = project();
    sandbox.write(
        "plain.sh",
        "$CXX $CXXFLAGS $SRC/harness.cc -x c $SRC/library.c $LIB_FUZZING_ENGINE -o $OUT/t",
    );
    assert_has(&sandbox.kraken(0, "build plain.sh --sanitizer none"), "kraken fuzz out\n");
    sandbox.write("idle.sh", "true");
    assert_has(&sandbox.kraken(1, "build idle.sh -o other"), "left no fuzz target in other");
    sandbox.write("broken.sh", "false\ntrue");
    assert_has(&sandbox.kraken(1, "build broken.sh"), "broken.sh failed");
    assert_has(&sandbox.kraken(2, "build absent.sh"), "cannot read absent.sh");
}

#[test]
fn link_time_optimisation_libcxx_and_response_files_keep_the_instrumentation() {
    let sandbox = project();
    for (number, flags) in ["-flto", "-flto=thin", "-stdlib=libc++"].into_iter().enumerate() {
        sandbox.write("flags", format!("-O2 {flags} -fsanitize=fuzzer"));
        expect(0, &mut sandbox.command("kraken-cxx", "@flags -c harness.cc"));
        expect(0, &mut sandbox.command("kraken-cc", "@flags -c library.c"));
        expect(0, &mut sandbox.command("kraken-cxx", "@flags harness.o library.o -o target"));
        sandbox.fuzz(FINDING, &format!("--stop-on-finding -o work{number}"));
    }
}

#[test]
fn plain_clang_builds_a_target_with_the_archive_and_kraken_says_that_it_has_no_regions() {
    let sandbox = Sandbox::new();
    let archive = expect(0, &mut sandbox.command("kraken-cc", "--kraken-print=engine"));
    std::fs::copy(archive.trim(), sandbox.path("engine.a")).unwrap();
    sandbox.compile("clang", "puzzles/memcmp.c", "-fsanitize=fuzzer-no-link,address engine.a -o target");
    assert_has(&sandbox.fuzz(FINDING, "--stop-on-finding"), "the target has no regions");

    sandbox.compile("clang", "puzzles/constant32.c", "-fsanitize=fuzzer-no-link -c -o plain.o");
    expect(0, &mut sandbox.command("kraken-cc", "-fsanitize=fuzzer plain.o -o target"));
    assert_has(
        &expect(FINDING, &mut sandbox.command("./target", "-max_total_time=170")),
        "the target has no regions",
    );
}

#[test]
fn libraries_that_are_loaded_later_guide_the_workers() {
    let sandbox = Sandbox::with("programs/loader.c", "").shared();
    for name in ["early", "late"] {
        sandbox.compile(
            "kraken-cc",
            "programs/plugin.c",
            &format!("-shared -fPIC -DREACHED=\"{name}\" -o {name}.so"),
        );
    }
    let _campaign = sandbox.start("-j 2");
    wait_until("both libraries' last steps are reached", || {
        sandbox.path("early").exists() && sandbox.path("late").exists()
    });
    assert_eq!(sandbox.count("findings"), 0);
}
