//! The examples in `docs/ci.md`.

use std::fs;

use crate::support::{FINDING, Sandbox, assert_has, checkout, expect, path_with_kraken, program};

#[test]
fn the_cmake_snippet_builds_a_target_that_finds_a_bug() {
    let sandbox = Sandbox::new().filled_from("../harnesses/tutorial").filled_from("../examples/cmake");
    assert_has(&fs::read_to_string(checkout().join("docs/ci.md")).unwrap(), &sandbox.read("CMakeLists.txt"));
    expect(0, sandbox.command("cmake", "-B build -DFUZZ=ON").env("CC", program("kraken-cc")));
    expect(0, &mut sandbox.command("cmake", "--build build --parallel"));
    assert_has(&sandbox.kraken(FINDING, "fuzz build/fuzz_parser --stop-on-finding --time 3m"), "parser.c:");
}

#[test]
fn exported_inputs_are_run_under_ctest_and_cargo_test() {
    let sandbox = Sandbox::new().filled_from("../harnesses/tutorial").filled_from("../examples/cmake");
    let page = fs::read_to_string(checkout().join("docs/ci.md")).unwrap();
    sandbox
        .write("tests/regressions.rs", page.split("```rust\n").nth(1).unwrap().split("```").next().unwrap());
    sandbox.write("Cargo.toml", "[package]\nname = 'notes'\nedition = '2021'\n[workspace]\n");
    sandbox.write("src/lib.rs", "");
    let run = |status: i32, name: &str, arguments: &str| {
        let mut command = sandbox.command(name, arguments);
        command
            .env("PATH", path_with_kraken())
            .env("CC", program("kraken-cc"))
            .env_remove("CARGO_TARGET_DIR");
        expect(status, &mut command)
    };
    run(0, "cmake", "-B build -DFUZZ=ON");
    run(0, "cmake", "--build build");
    run(0, "install", "-D build/fuzz_parser out/parse");
    for (input, ctest, cargo, said) in [
        (&b"NOTE\x02S\x04\xa7\xe5\x03\x5c"[..], 8, 101, "1 of 1 inputs fail"),
        (b"NOTE", 0, 0, "0 of 1 inputs fail"),
    ] {
        sandbox.write("regressions/parse/input", input);
        assert_has(&run(ctest, "ctest", "--test-dir build --verbose"), said);
        assert_has(&run(cargo, "cargo", "test --offline --test regressions"), said);
    }
}
