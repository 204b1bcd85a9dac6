//! C and C++ that gcc has compiled.

use crate::support::{FINDING, Sandbox, assert_has, expect};

/// It takes edges, a comparison of numbers, one of floats and one of strings to get to the overflow.
const LIBRARY: &str = r#"FUNCTION void parse(const uint8_t *data, size_t size) {
  uint32_t word; float number;
  if (size < 16) return;
  memcpy(&word, data, 4); memcpy(&number, data + 4, 4);
  if (word == 0xfeedc0de && number == 2.75f && !memcmp(data + 8, "8 bytes!", 8)) sink = data[size];
}"#;
const HARNESS: &str = "EXPORT void parse(const uint8_t *, size_t); HARNESS { parse(data, size); return 0; }";

#[test]
fn objects_with_gccs_own_flags_guide_the_fuzzer_in_a_program_and_in_a_library() {
    let sandbox = Sandbox::new();
    sandbox.write_source("parse.c", LIBRARY);
    expect(
        0,
        &mut sandbox.command(
            "gcc",
            "-g -O1 -fPIC -fsanitize=address -fsanitize-coverage=trace-pc,trace-cmp -c parse.c",
        ),
    );
    expect(0, &mut sandbox.command("kraken-cc", "-shared -fsanitize=address parse.o -o libparse.so"));
    for library in ["parse.o", "-L. -lparse -Wl,-rpath,$ORIGIN"] {
        sandbox.build("harness.c", &format!("-fsanitize=fuzzer,address {library}"), HARNESS);
        _ = std::fs::remove_dir_all(sandbox.path("work"));
        sandbox.fuzz(FINDING, "-j 1 --seed 1 --runs 100000 --stop-on-finding");
        assert_eq!(sandbox.places(), ["heap-buffer-overflow parse"], "{library}");
    }
    assert_has(&sandbox.kraken(0, "report work --lcov"), "what gcc has compiled cannot be measured");
}

#[test]
fn one_variable_has_gcc_build_a_whole_project() {
    let sandbox = Sandbox::without_spaces();
    sandbox.write_source("parse.c", &format!("#ifdef __clang__\n#error only for gcc\n#endif\n{LIBRARY}"));
    sandbox.write_source("harness.cc", HARNESS);
    sandbox.write(
        "build.sh",
        "gcc -O2 -c parse.c\n$CXX $CXXFLAGS harness.cc parse.o $LIB_FUZZING_ENGINE -o $OUT/t",
    );
    expect(0, sandbox.command("kraken", "build build.sh").env("KRAKEN_GCC", "gcc"));
    sandbox.kraken(FINDING, "fuzz out -o work -j 1 --seed 1 --runs 100000 --stop-on-finding");
    assert_eq!(sandbox.places(), ["heap-buffer-overflow parse"]);
}
