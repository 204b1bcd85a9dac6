//! The compiler plugin, under each tested version of LLVM that is installed. `./x test` installs both.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::support::{FINDING, Sandbox, assert_has, checkout, expect, report_skip};

fn versions() -> Vec<u32> {
    let is_installed =
        |version: &u32| Command::new(format!("llvm-config-{version}")).arg("--version").output().is_ok();
    let (versions, missing): (Vec<u32>, Vec<u32>) = [19, 22].into_iter().partition(is_installed);
    assert!(!versions.is_empty(), "the plugin's tests need LLVM 19 or 22");
    for version in missing {
        report_skip(&format!("its part for LLVM {version} needs llvm-config-{version}"));
    }
    versions
}

fn compiler(sandbox: &Sandbox, version: u32, arguments: &str) -> Command {
    let mut command = sandbox.command("kraken-cc", arguments);
    command.env("KRAKEN_CLANG", format!("clang-{version}"));
    command
}

/// `function:block` for each line of `ir` that `is_wanted`, which may be the block's label itself.
fn blocks(ir: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let (mut function, mut block, mut found) = ("", "", Vec::new());
    for line in ir.lines().filter(|line| !line.starts_with(';')) {
        if line.starts_with("define ") {
            function = line.split(['@', '(']).nth(1).unwrap();
        } else if !line.starts_with(' ') {
            block = line.split(':').next().unwrap();
        }
        if is_wanted(line) {
            found.push(format!("{function}:{block}"));
        }
    }
    found
}

#[test]
fn the_ir_tests_get_exactly_the_marks_that_they_name() {
    let sandbox = Sandbox::new();
    for version in versions() {
        let plan = expect(0, &mut compiler(&sandbox, version, "-### -c -x c /dev/null"));
        let plugin = plan.split('"').find_map(|word| word.strip_prefix("-fpass-plugin=")).unwrap();
        for file in
            fs::read_dir(checkout().join("region-pass/tests")).unwrap().map(|entry| entry.unwrap().path())
        {
            for (rule, pass) in [("sese", "kraken-regions"), ("dense", "kraken-regions<dense>")] {
                let mut opt = sandbox.command(&format!("opt-{version}"), &format!("-S -passes={pass}"));
                let marked = expect(0, opt.arg(format!("-load-pass-plugin={plugin}")).arg(&file));
                let names_rule =
                    |line: &str| line.split_once(": ;").is_some_and(|(_, rules)| rules.contains(rule));
                let wanted = blocks(&fs::read_to_string(&file).unwrap(), names_rule);
                let actual =
                    blocks(&marked, |line| line.contains("store i8 1") && line.contains("@kraken_marks"));
                assert!(!wanted.is_empty());
                assert_eq!(actual, wanted, "{}, {rule}, LLVM {version}", file.display());
            }
        }
    }
}

#[test]
fn regions_are_listed_alike_at_every_level_and_under_sanitizers() {
    let (sandbox, source) =
        (Sandbox::new(), fs::read_to_string(checkout().join("tests/programs/arms.cc")).unwrap());
    sandbox.write("arms.cc", &source);
    let lines = (1..).zip(source.lines()).filter(|(_, line)| line.ends_with("// region"));
    let wanted: String =
        lines.map(|(number, _)| format!("arms.cc:{number}\tchoose(int, int const*)\n")).collect();
    for version in versions() {
        for level in 0..=3 {
            for sanitizer in
                ["fuzzer-no-link", "address", "memory", "undefined", "undefined -fno-sanitize-recover"]
            {
                let flags =
                    format!("-c -g -O{level} -fsanitize={sanitizer} arms.cc -fverify-intermediate-code");
                expect(0, &mut compiler(&sandbox, version, &flags));
                assert_eq!(
                    sandbox.kraken(0, "regions arms.o"),
                    format!("{wanted}2 regions\n"),
                    "{flags}, LLVM {version}"
                );
            }
        }
    }
}

#[test]
fn each_region_has_its_own_number_across_objects_and_libraries() {
    let sandbox = Sandbox::new();
    let arms = |name: &str| format!("void {name}(int n) {{ if (n & 1) up(); else down(); up(); }}\n");
    let header = format!("void up(); void down();\ninline {}", arms("shared"));
    sandbox.write("a.cc", format!("{header}{} void use_a(int n) {{ shared(n); }}", arms("a")));
    sandbox.write("b.cc", format!("{header}{} void use_b(int n) {{ shared(n); }}", arms("b")));
    sandbox.write("c.cc", format!("{header}{} void up() {{}} void down() {{}}", arms("c")));
    let harness = "void a(int), b(int), c(int), use_a(int), use_b(int);
        extern \"C\" int LLVMFuzzerTestOneInput(const char *, long n) { a(n); b(n); c(n); use_a(n); use_b(n); return 0; }";
    sandbox.write("main.cc", harness);
    expect(0, &mut sandbox.command("kraken-cxx", "-shared -fPIC c.cc -o c.so"));
    expect(0, &mut sandbox.command("kraken-cxx", "-fsanitize=fuzzer main.cc a.cc b.cc ./c.so -o target"));
    // The linker keeps one copy of the inline function, and with it one pair of marks.
    assert_has(&sandbox.kraken(0, "regions target"), "6 regions");
    sandbox.fuzz(0, "--runs 5000");
    assert_eq!((sandbox.count("regions"), sandbox.count("total_regions")), (8, 8));
}

#[test]
fn comparisons_are_traced_under_each_version_and_level() {
    let sandbox = Sandbox::new();
    for version in versions() {
        for flags in ["-O0", "-O3 -fsanitize=address"] {
            let mut compile = compiler(&sandbox, version, &format!("{flags} -fsanitize=fuzzer -o target"));
            expect(0, compile.arg(checkout().join("tests/puzzles/memcmp.c")));
            sandbox.fuzz(FINDING, "-j 1 --seed 1 --runs 100000 --stop-on-finding");
            fs::remove_dir_all(sandbox.path("work")).unwrap();
        }
    }
}

#[test]
fn the_rule_is_chosen_by_the_environment() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "void f(void);\nvoid g(int n) {\n  if (n)\n    f();\n}\n");
    let lines = |rule: &str| {
        expect(0, sandbox.command("kraken-cc", "-g -c a.c").env("KRAKEN_REGION_RULE", rule));
        sandbox.kraken(0, "regions a.o").lines().map(String::from).collect::<BTreeSet<_>>()
    };
    assert!(lines("dense").contains("a.c:4\tg") && !lines("sese").contains("a.c:4\tg"));
    let has_regions = |rule: &str| {
        expect(0, sandbox.command("kraken-cc", "-S -o - a.c").env("KRAKEN_REGION_RULE", rule))
            .contains(".Lkraken_marks")
    };
    assert!(has_regions("dense") && !has_regions("none"));
    assert_has(
        &expect(1, sandbox.command("kraken-cc", "-c a.c").env("KRAKEN_REGION_RULE", "x")),
        "sese, dense or none",
    );
}
