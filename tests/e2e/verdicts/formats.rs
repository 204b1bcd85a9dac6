//! What Kraken writes for other tools is accepted by the real ones.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{ASAN, PLAIN, sandbox};
use crate::json::Json;
use crate::support::{FINDING, Sandbox, assert_has, checkout, expect};

#[test]
fn genhtml_accepts_the_coverage() {
    let sandbox = Sandbox::without_spaces();
    sandbox
        .write("include/shared.h", "static inline int twice(int x) {\n  return x > 9 ? sink : 2 * x;\n}\n");
    sandbox.write_source(
        "src/a/one.c",
        "#include \"../../include/shared.h\"\nint one(int x) { return twice(x); }",
    );
    let source = "#include \"include/shared.h\"\nint one(int);
        static void title(const uint8_t *data,\n size_t size)\n{\n if (size > 3 && data[1] == 'x')\n sink++;\n}
        void unused(int x)\n{\n if (x)\n sink++;\n}
        HARNESS\n{\n if (BEGINS(\"T\"))\n title(data, size);\n return one(size) + twice(size) < 0;\n}";
    sandbox.build("t.c", &format!("{ASAN} src/a/one.c"), source);
    sandbox.fuzz(0, "-j 1 --runs 20000");
    sandbox.kraken(0, "report work --lcov -o lcov.info");
    let tracefile = sandbox.read("lcov.info");
    assert!(tracefile.matches("shared.h").count() == 1 && !tracefile.contains("/../"), "{tracefile}");
    // Version 1 of `genhtml` does not check this.
    for line in tracefile.lines().filter_map(|line| line.strip_prefix("FN:")?.split(',').next()) {
        assert_has(&tracefile, &format!("\nDA:{line},"));
    }
    expect(0, &mut sandbox.command("genhtml", "--branch-coverage lcov.info -o html"));
    assert_has(&sandbox.read("html/index.html"), "Branches");
}

/// The schema of SARIF 2.1.0, which the package `serde-sarif` carries.
fn sarif_schema() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    let metadata =
        cargo.args(["metadata", "--locked", "--format-version=1"]).current_dir(checkout()).output().unwrap();
    let metadata = Json::parse(metadata.stdout);
    let package = metadata["packages"].items().iter().find(|package| package["name"].text() == "serde-sarif");
    Path::new(package.unwrap()["manifest_path"].text()).with_file_name("src/schema.json")
}

#[test]
fn sarif_conforms_to_its_schema() {
    let source = r#"HARNESS { if (BEGINS("a")) assert(!"{[odd]}"); if (BEGINS("e")) _exit(3); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["a", "e"]);
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.enable_format_assertions();
    let schema = compiler.compile(sarif_schema().to_str().unwrap(), &mut schemas).unwrap();
    for (status, runs, results) in [(0, 1, 0), (FINDING, 3, 2)] {
        sandbox.fuzz(status, &format!("-i seeds -j 1 --runs {runs}"));
        let mut log: serde_json::Value =
            serde_json::from_str(&sandbox.kraken(0, "findings work --sarif")).unwrap();
        assert_eq!(log["runs"][0]["results"].as_array().unwrap().len(), results);
        schemas.validate(&log, schema).unwrap_or_else(|error| panic!("{error:#}"));
        log["runs"][0]["unheard-of"] = 1.into();
        assert!(schemas.validate(&log, schema).is_err());
    }
}

#[test]
fn a_targets_output_is_no_workflow_command() {
    let source = r#"HARNESS { if (size) fputs("::error::a\n  ::add-mask::b\nc\r::warning::d\n##[error]e\n", stderr), abort(); return 0; }"#;
    let sandbox = sandbox("t.c", PLAIN, source, &["x"]);
    let said = expect(
        FINDING,
        sandbox.command("kraken", "repro seeds/0 --target ./target").env("GITHUB_ACTIONS", "true"),
    );
    assert_has(&said, "add-mask");
    assert!(
        !said.contains("##[") && !said.split(['\n', '\r']).any(|line| line.trim_start().starts_with("::")),
        "{said}"
    );
}
