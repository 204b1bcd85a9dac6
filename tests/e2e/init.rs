//! `kraken init` on `programs/notes` with each build system, and on a small crate.

use std::collections::BTreeMap;

use crate::support::{FINDING, Sandbox, assert_has, expect};

const HARNESS: &str = "fuzz/harnesses/fuzz_notes_parse.c";

fn notes(build_files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new().filled_from("programs/notes");
    build_files.iter().for_each(|(name, content)| sandbox.write(name, content));
    sandbox
}

/// The content of each file below `folder`.
fn contents(sandbox: &Sandbox, folder: &str) -> BTreeMap<String, String> {
    let names = expect(0, &mut sandbox.command("find", &format!("{folder} -type f")));
    names.lines().map(|name| (name.into(), sandbox.read(name))).collect()
}

/// Runs `kraken init`, and checks that it changes no file.
fn init(sandbox: &Sandbox) -> String {
    let before = contents(sandbox, ".");
    let output = sandbox.kraken(0, "init");
    let mut after = contents(sandbox, ".");
    after.retain(|name, _| {
        before.contains_key(name) || !name.starts_with("./fuzz/") && name != "./kraken.toml"
    });
    assert_eq!(before, after);
    output
}

/// Builds and fuzzes, and returns the page of the first finding.
fn first_finding(sandbox: &Sandbox) -> String {
    sandbox.kraken(0, "build");
    sandbox.kraken(FINDING, "fuzz -o work --time 3m --stop-on-finding");
    sandbox.kraken(0, &format!("show {} -o work", sandbox.findings()[0]["id"].text()))
}

#[test]
fn three_commands_lead_from_a_stubborn_makefile_to_the_planted_bug() {
    let makefile = "CC = gcc\nCFLAGS = -O2 -Werror -Wpadded -Wdeclaration-after-statement\nall: libnotes.a play\n\
                    libnotes.a: notes.o\n\tar rc $@ $^\nplay: play.o libnotes.a\n\t$(CC) -s $^ -o $@\n";
    let sandbox = notes(&[
        ("Makefile", makefile),
        (".gitignore", "*.local\n"),
        ("tests/mine.local", "NOTES1 ignored=1;a b;"),
        ("tests/login.notes", "NOTES1 a=11; password=hunter22;"),
        ("words.dict", "\"NOTES1 \"\n"),
    ]);
    let output = init(&sandbox);
    assert_has(&output, "notes_reader_new, notes_parse, notes_print\n");
    assert_has(&output, "play @@");
    assert!(output.contains("Next:\n  kraken build\n  kraken fuzz\n"), "{output}");
    let harness = sandbox.read(HARNESS);
    for call in ["notes_free(", "notes_reader_free(", "free(result)", "NOTES_ALLOW_SHARPS"] {
        assert_has(&harness, call);
    }
    let seeds = String::from_iter(contents(&sandbox, "fuzz/seeds").into_values());
    assert!(
        seeds.contains("do=3;")
            && seeds.contains("|x.x.|o..|")
            && !seeds.contains("ignored")
            && !seeds.contains("hunter"),
        "{seeds}"
    );
    let clang = expect(0, &mut sandbox.command("kraken-cc", "-print-prog-name=clang"));
    expect(
        0,
        &mut sandbox.command(
            clang.trim(),
            &format!("-Wall -Werror -fsanitize=fuzzer,address -I. {HARNESS} notes.c -o plain"),
        ),
    );
    expect(0, &mut sandbox.command("./plain", "-runs=0 fuzz/seeds/fuzz_notes_parse"));

    let page = first_finding(&sandbox);
    for part in ["in notes_print at notes.c:", "written by `kraken init`"] {
        assert_has(&page, part);
    }
    assert!(sandbox.findings()[0]["generated_harness"] == true);
    assert_has(&sandbox.read("fuzz/out/fuzz_notes_parse.dict"), "NOTES1");

    let again = init(&sandbox);
    assert!(again.contains("no new harness would add") && !again.contains("Written"), "{again}");
}

#[test]
fn a_project_with_a_shared_library_and_a_broken_test_keeps_its_harness_and_gets_another() {
    let cmake = "cmake_minimum_required(VERSION 3.10)\r\nproject(notes C)\r\nadd_executable(broken tests/broken.c)\r\n\
                 add_library(notes SHARED notes.c)\r\n";
    let own = "#include <stdint.h>\n#include \"notes.h\"\nchar *copy(const uint8_t *, size_t); void free(void *);\n\
               int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {\n\
               if (size >= 4) { char *text = copy(data + 4, size - 4); notes_scan_rhythm(text); free(text); } return 0; }";
    let helper =
        "#include <string.h>\nchar *copy(const char *data, size_t size) { return strndup(data, size); }";
    let sandbox = notes(&[
        ("CMakeLists.txt", cmake),
        ("tests/broken.c", "not C"),
        ("fuzz/rhythm.c", own),
        ("fuzz/helper.c", helper),
        ("fuzz/build.sh", "exit 1"),
    ]);
    let output = init(&sandbox);
    assert_has(&output, "a part of the project does not build");
    assert_has(&sandbox.read("fuzz/build-kraken.sh"), "harness rhythm fuzz/rhythm.c fuzz/helper.c\n");
    assert_eq!(sandbox.list("fuzz/harnesses"), ["fuzz_notes_parse.c"]);
    assert_has(&first_finding(&sandbox), "in notes_print at notes.c:");
}

#[test]
fn meson_and_autotools_are_recognised() {
    let meson = "project('notes', 'c', default_options: ['werror=true', 'warning_level=3'])\nlibrary('notes', 'notes.c')\n";
    let autoconf = "AC_INIT([notes], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nLT_INIT\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n";
    let automake =
        "lib_LTLIBRARIES = libnotes.la\nlibnotes_la_SOURCES = notes.c\ninclude_HEADERS = notes.h\n";
    for (files, command) in [
        (&[("meson.build", meson)][..], "meson setup"),
        (&[("configure.ac", autoconf), ("Makefile.am", automake)], "autoreconf"),
    ] {
        let sandbox = notes(files);
        assert_has(&init(&sandbox), "notes_parse, notes_print");
        assert_has(&sandbox.read("fuzz/build.sh"), command);
    }
}

#[test]
fn a_harness_that_fails_on_every_valid_sample_gives_way_to_a_skeleton() {
    let sandbox = Sandbox::new();
    assert_has(&sandbox.kraken(1, "init"), "has no CMakeLists.txt");
    sandbox.write(
        "a.h",
        "// Call this only after a_prepare(42).\nint a_parse(const char *text);\nvoid a_prepare(int size);\n",
    );
    sandbox.write("a.c", "not C");
    assert_has(&sandbox.kraken(1, "init"), "a.c:1:1: error");
    assert_eq!(sandbox.list("."), ["a.c", "a.h"]);
    sandbox.write(
        "a.c",
        "volatile int *table; static int room;\nvoid a_prepare(int size) { table = &room; }\n\
         int a_parse(const char *text) { while (*text == ' ') text++; if (*text == '#') return 1; return *text ? table[0] : 0; }",
    );
    assert_has(&init(&sandbox), "no harness could be written");
    assert_has(&sandbox.read("fuzz/skeleton.c"), "int a_parse(const char *)");
}

#[test]
fn three_commands_lead_from_a_crate_to_the_planted_bug() {
    let sandbox = Sandbox::without_spaces();
    sandbox
        .write("Cargo.toml", "[package]\nname = \"tiny-scale\"\nversion = \"0.1.0\"\nedition = \"2021\"\n");
    sandbox.write("src/lib.rs", include_str!("../programs/scale.rs"));
    let output = init(&sandbox);
    assert_has(&output, "tiny_scale::Scale::from_str");
    assert_has(&output, "scale_round_trip is off");
    let harness = sandbox.read("fuzz/fuzz_targets/scale_from_str.rs");
    assert!(
        harness.contains("value.span()") && !harness.contains("first") && !harness.contains("raw"),
        "{harness}"
    );
    let page = first_finding(&sandbox);
    assert!(page.contains("src/lib.rs") && page.contains("written by `kraken init`"), "{page}");
    assert_eq!(sandbox.list("fuzz/out/none"), ["scale_from_str", "scale_from_str_seed_corpus.zip"]);
}

#[test]
fn no_harness_hands_its_input_to_a_command_or_uses_a_stream_that_is_closed() {
    let sandbox = Sandbox::new();
    let header = "#include <stdio.h>\nint a_load_filter(const char *);\n\
                  typedef struct a a;\na *a_read(const void *data, size_t size);\nvoid a_put(a *list);\nvoid a_save(const a *list, FILE *file);";
    let branches = "for (size_t i = 0; i < size; i++) { if (text[i] == 'a') sink++; else if (text[i] == 'b') sink--; else if (text[i] == 'c') kept = 0; }";
    sandbox.write("a.h", header);
    sandbox.write(
        "a.c",
        format!(
            "#include <assert.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\nvolatile int sink, kept;\n\
             int a_load_filter(const char *text) {{ size_t size = strlen(text); {branches} return *text == 'a' && system(text); }}\n\
             void *a_read(const char *text, size_t size) {{ assert(size); {branches} return strndup(text, size); }}\n\
             void a_put(void *list) {{ free(list); }}\n\
             void a_save(const char *text, FILE *file) {{ size_t size = strlen(text); {branches} fclose(file); }}"
        ),
    );
    init(&sandbox);
    assert_eq!(sandbox.list("fuzz/harnesses"), ["fuzz_a_read.c"]);
    let harness = sandbox.read("fuzz/harnesses/fuzz_a_read.c");
    assert!(
        harness.contains("if (size == 0) return 0;")
            && harness.contains("a_put(")
            && !harness.contains("a_save"),
        "{harness}"
    );
}

#[test]
fn what_no_harness_uses_is_named() {
    let sandbox = Sandbox::new();
    let branches = "for (; *text; text++) { if (*text == 'a') sink++; else if (*text == 'b') sink--; else if (*text == 'c') kept = 0; }";
    sandbox.write("a.h", "typedef int a_size;\nint a_parse(const char *text, void (*found)(void *, int));\nvoid a_table(char ***rows);");
    sandbox.write("needs_a.h", format!("// {}\na_size a_count(void);", "It is the longest. ".repeat(9)));
    sandbox.write("wrapper.h++", "#include <map>\nclass Wrapper {};");
    sandbox.write("broken.h", "no header");
    sandbox.write(
        "a.c",
        format!(
            "volatile int sink, kept;\nint a_parse(const char *text, void (*found)(void *, int)) {{ found(0, 0); {branches} return 0; }}\n\
             void a_table(char ***rows) {{ char *text = **rows; {branches} }}"
        ),
    );
    let output = init(&sandbox);
    for note in [
        "no harness uses broken.h, since",
        "none uses the C++ of wrapper.h++\n",
        "more code lies behind a_table, which no harness calls",
        "no sample input for fuzz_a_parse:",
    ] {
        assert_has(&output, note);
    }
    let flags = "-Wall -Wextra -Werror -fsyntax-only -I. fuzz/harnesses/fuzz_a_parse.c";
    expect(0, &mut sandbox.command("kraken-cc", flags));
}
