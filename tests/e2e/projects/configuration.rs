//! How a project's targets are found and set up: `kraken.toml`, the files beside them, and the options.

use super::{add_targets, each, project, target};
use crate::support::{FINDING, Sandbox, assert_has};
use crate::sync::{ABORT, ticket};

#[test]
fn with_a_project_file_no_command_needs_arguments_and_a_program_takes_part() {
    let sandbox = Sandbox::without_spaces();
    sandbox.write_source(
        "tool.c",
        r#"int main(int argc, char **argv) {
             char text[16] = {0};
             fread(text, 1, 15, fopen(argv[2], "r"));
             if (getenv("MODE") && !strcmp(argv[1], "-x") && strstr(argv[2], ".ext") && text[0] * 3 == 'B' * 3) abort();
           }"#,
    );
    sandbox.write("make.sh", "$CC $CFLAGS tool.c -o $OUT/tool; cp $OUT/tool $OUT/unnamed");
    add_targets(&sandbox, &["built/harness", "elsewhere/file"]);
    sandbox.write("tool seeds/1", "B");
    let file = "\u{feff}script = 'make.sh'\r\nsanitizers = ['none']\r\nout = 'built'\r\n\
                [targets.tool]\r\nargs = ['-x', '@@']\r\nsuffix = 'ext'\r\nenv = { MODE = '1' }\r\nseeds = 'tool seeds'\r\n\
                timeout = '7s'\r\nrss_limit = 999\r\n[targets.other]\r\npath = 'elsewhere/file'\r\n";
    sandbox.write("kraken.toml", file);
    sandbox.kraken(0, "build");
    assert_has(
        &sandbox.kraken(FINDING, "fuzz -o work --runs 30 --rss-limit 555"),
        "only if kraken.toml names them: unnamed",
    );
    let status = sandbox.status();
    assert_eq!(each(&status, "findings"), "harness=0 other=0 tool=1");
    assert_eq!(each(&status, "timeout_seconds"), "harness=1.0 other=1.0 tool=7.0");
    assert_eq!(each(&status, "rss_limit_mb"), "harness=555 other=555 tool=555");
    assert_eq!(each(&status, "executions"), "harness=10 other=10 tool=10");
    sandbox.kraken(FINDING, "repro sigabrt -o work");

    sandbox.write("kraken.toml", format!("{file}wieght = 2"));
    for command in ["build", "fuzz"] {
        assert_has(&sandbox.kraken(2, command), "kraken.toml, line 13: unknown field `wieght`");
    }
}

#[test]
fn each_target_has_the_files_beside_it_and_its_own_folder_of_seeds() {
    let sandbox = project("read_a read_b write");
    sandbox.write("out/read_a.options", "[libfuzzer]\ntimeout = 9\n");
    sandbox.write("out/notes.txt", "");
    sandbox.write("seeds/read_b/1", ticket(ABORT));
    sandbox.kraken(FINDING, "fuzz out -o work -i seeds --runs 20 --only read_*,write --skip w*");
    assert_eq!(each(&sandbox.status(), "findings"), "read_a=0 read_b=1");
    assert_eq!(each(&sandbox.status(), "timeout_seconds"), "read_a=9.0 read_b=1.0");
    assert_has(&sandbox.kraken(2, "fuzz out --only read"), "of these: read_a, read_b, write");
    assert_has(&sandbox.kraken(2, "fuzz seeds"), "no harness");
    assert_has(&sandbox.kraken(2, "fuzz"), "name a target");
}

#[test]
fn a_folder_belongs_to_a_project_or_to_one_target_and_says_if_it_has_had_two() {
    let sandbox = project("a b");
    sandbox.write("seeds/a/1", ticket(3));
    sandbox.kraken(0, "fuzz out -o work -i seeds --runs 10 --only a");
    assert_has(&sandbox.kraken(2, "fuzz out/a -o work"), "is the work folder of a project");
    sandbox.kraken(0, "fuzz out/a -o single -i work -j 1 --runs 5");
    assert_eq!(sandbox.json("status single --json")["edges"], target(&sandbox, "a")["edges"]);
    assert_has(&sandbox.kraken(2, "fuzz out -o single"), "is the work folder of a single target");

    assert_has(&sandbox.kraken(0, "fuzz out/b -o single -j 1 --runs 5"), "from another target");
    assert_has(
        &sandbox.kraken(0, "status single"),
        &format!("also includes  {}", sandbox.path("out/a").display()),
    );
}

#[test]
fn every_command_takes_a_targets_settings_from_the_projects_file() {
    let source = r#"int main(int count, char **words) {
        if (count < 3 || !getenv("MODE") || !strstr(words[2], ".txt")) return 0;
        int first = getc(fopen(words[2], "r"));
        if (first == 'x') abort();
        if (first == 'a') puts("a"); }"#;
    let sandbox = Sandbox::new();
    sandbox.build("t.c", "", source);
    sandbox.seed(&["a", "b", "xylophone"]);
    let settings =
        "path = 'target'\nargs = ['--strict', '@@']\nsuffix = 'txt'\nenv = { MODE = '1' }\nseeds = 'seeds'";
    sandbox.write("kraken.toml", format!("[targets.tool]\n{settings}"));
    sandbox.kraken(FINDING, "repro seeds/2 --target ./target");
    assert_has(&sandbox.kraken(0, "merge ./target --inputs seeds --output merged"), "added 2 of 3");
    assert_has(&sandbox.kraken(0, "doctor ./target"), "it affects coverage");
    assert_has(&sandbox.kraken(0, "minimize seeds/2 --target ./target --output small"), "are now 1 in");
    sandbox.kraken(FINDING, "fuzz ./target --jobs 1 --runs 4");
    assert_has(&sandbox.kraken(0, "report --lcov"), "DA:5,");
    // The command line still wins.
    sandbox.kraken(0, "repro seeds/2 --target ./target -- --lax");
}

#[test]
fn the_work_folder_of_kraken_cargo_is_found_if_there_is_only_one() {
    let sandbox = super::project("a");
    sandbox.write("fuzz/Cargo.toml", "");
    sandbox.kraken(0, "fuzz out/a --work fuzz/kraken-work/a --jobs 1 --runs 7");
    assert_eq!(sandbox.json("status --json")["executions"], 7);
    sandbox.kraken(0, "fuzz out/a --work fuzz/kraken-work/b --jobs 1 --runs 7");
    assert_has(&sandbox.kraken(2, "findings"), "fuzz/kraken-work/a, fuzz/kraken-work/b");
}
