//! `kraken merge`, `doctor`, and the help.

use crate::support::{Sandbox, assert_has, expect};

#[test]
fn merge_keeps_the_coverage_in_the_fewest_inputs_and_survives_failures() {
    const SOURCE: &str = "#include <stdio.h>\n#include <stdlib.h>\nvolatile int sink;
        int LLVMFuzzerTestOneInput(const char *data, long size) {
          if (size != 3) return -1;
          if (*data == '!') abort();
          while (*data == '~') sink++;
          if (data[0] == 'a') sink = 1;
          if (data[1] == 'b') sink = 2;
          return 0;
        }
        #ifdef PROGRAM
        int main(int count, char **words) { char data[9]; return LLVMFuzzerTestOneInput(data, fread(data, 1, 9, fopen(words[1], \"r\"))); }
        #endif";
    for (flags, arguments) in [("-fsanitize=fuzzer", ""), ("-DPROGRAM", "-- @@")] {
        let sandbox = Sandbox::new();
        sandbox.write("a.c", SOURCE);
        expect(0, &mut sandbox.command("kraken-cc", &format!("{flags} a.c -o target")));
        let inputs = ["!..", "~..", "a..", ".b.", "a.1", ".b2", "!1."];
        inputs.iter().enumerate().for_each(|(nth, input)| sandbox.write(&format!("all/{nth}"), input));
        let merge = |status, output| {
            sandbox.kraken(status, &format!("merge ./target -i all -j 2 -o {output} {arguments}"))
        };
        let output = merge(0, "few");
        assert_has(&output, "3 inputs fail");
        let mut kept: Vec<_> =
            sandbox.list("few").iter().map(|name| sandbox.read(&format!("few/{name}"))).collect();
        kept.sort();
        assert_eq!(kept, [".b.", "a.."], "{output}");
        assert_has(&merge(0, "few"), "added 0 of 5");
        assert_has(&merge(2, "all"), "never removed");
        assert_eq!(sandbox.list("all").len(), inputs.len());
    }
}

#[test]
fn a_merged_corpus_has_all_the_features_of_the_campaign() {
    let sandbox = Sandbox::with_tutorial();
    sandbox.command("kraken", "fuzz ./target -o work -j 1 --seed 1 --runs 100000").output().unwrap();
    sandbox.kraken(0, "merge ./target -i work -o few");
    let files = sandbox.list("few").len();
    sandbox.kraken(0, &format!("fuzz ./target -i few -o again -j 1 --runs {}", files + 1));
    assert_eq!(sandbox.json("status again --json")["features"].count(), sandbox.count("features"));
    assert!(files < sandbox.corpus().len());
}

#[test]
fn the_doctor_passes_a_sound_target_and_names_a_remedy_for_each_fault() {
    let sandbox = Sandbox::with("programs/picky.c", "-fsanitize=address");
    let output = sandbox.kraken(0, "doctor ./target");
    for subject in
        ["toolchain", "symboliser", "instrumentation", "sanitizer", "line numbers", "stability", "input"]
    {
        assert_has(&output, &format!("ok       {subject}"));
    }
    sandbox.write("a.c", "#include <stdlib.h>\n#include <unistd.h>\nvolatile int sink;
        int LLVMFuzzerTestOneInput(const char *data, long size) { usleep(9000); for (int n = 1 + rand() % WAYS; n--;) sink++; return 0; }");
    // These are two, since one that varies can seem to heed its input by chance.
    let [deaf, fickle] = [1, 9].map(|ways| {
        expect(0, &mut sandbox.command("kraken-cc", &format!("-fsanitize=fuzzer -DWAYS={ways} a.c -o a")));
        expect(1, sandbox.command("kraken", "doctor ./a").env("KRAKEN_CLANG", "clang-0"))
    });
    let output = deaf + &fickle;
    for start in [
        "problem  toolchain",
        "warning  sanitizer",
        "warning  line numbers",
        "warning  speed",
        "warning  stability",
        "problem  input",
    ] {
        let mut lines = output.lines().skip_while(|line| !line.starts_with(start));
        assert!(lines.nth(1).is_some_and(|line| line.contains("remedy: ")), "{start} in:\n{output}");
    }
    assert_has(&sandbox.kraken(1, "doctor /bin/true"), "problem  instrumentation");
}

#[test]
fn every_subcommand_has_an_example_a_completion_and_a_section_of_the_manual() {
    let sandbox = Sandbox::new();
    let (help, manual) = (sandbox.kraken(0, "--help"), sandbox.kraken(0, "man"));
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let scripts = ["bash", "zsh", "fish"].map(|shell| sandbox.kraken(0, &format!("completions {shell}")));
    sandbox.kraken(0, "man --dir pages");
    let names: Vec<&str> = listed.filter(|&name| name != "help").collect();
    assert!(names.len() > 10, "{help}");
    for name in names {
        let help = sandbox.kraken(0, &format!("{name} --help"));
        assert_has(help.split_once("Example").unwrap().1, &format!("kraken {name}"));
        assert_has(&manual, &format!(".SH \"KRAKEN {}\"", name.to_uppercase()));
        assert!(
            scripts.iter().all(|script| script.contains(name))
                && sandbox.path(&format!("pages/kraken-{name}.1")).exists()
        );
    }
    sandbox.write("script", &scripts[0]);
    let complete = "source ./script; COMP_WORDS=(kraken findings --rech); COMP_CWORD=2; _kraken kraken --rech findings; echo $COMPREPLY";
    assert_eq!(expect(0, sandbox.command("bash", "-c").arg(complete)), "--recheck\n");
}
