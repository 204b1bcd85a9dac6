//! Finds the fuzz tests of packages, and adds Kraken's harness to the program that `go test` makes of one.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use kraken_coverage::read_source;
use kraken_targets::languages::go::{Form, HARNESS_PACKAGE, Origin};
use regex::Regex;

use super::tool::{Go, Overlay, Package};

const HARNESS: [(&str, &str); 6] = [
    ("failures.go", include_str!("harness/failures.go")),
    ("files.go", include_str!("harness/files.go")),
    ("harness.go", include_str!("harness/harness.go")),
    ("mutations.go", include_str!("harness/mutations.go")),
    ("testing.go", include_str!("harness/testing.go")),
    ("values.go", include_str!("harness/values.go")),
];

/// The names of the fuzz tests in the `main` that `go test` generates.
fn listed_in(main: &str) -> Vec<String> {
    let list =
        main.split_once("[]testing.InternalFuzzTarget{").and_then(|(_, rest)| rest.split("\n}").next());
    list.unwrap_or_default().split('"').skip(1).step_by(2).map(String::from).collect()
}

/// The names of a package's fuzz tests, or the reason why those are not known.
pub(super) type TestNames = Result<Vec<String>, String>;

/// The packages that match `patterns`, each with its fuzz tests.
pub(super) fn find(go: &Go, patterns: &[impl AsRef<OsStr>]) -> Result<Vec<(Package, TestNames)>> {
    let is_generated = |package: &Package| package.name == "main" && package.import_path.ends_with(".test");
    let (mains, packages): (Vec<_>, Vec<_>) =
        go.list(&["-e", "-test"], patterns)?.into_iter().partition(is_generated);
    let mains = HashMap::<_, _>::from_iter(mains.iter().map(|main| (&*main.import_path, main)));
    let with_tests = |package: Package| {
        let main = mains.get(&*format!("{}.test", package.import_path));
        let tests = match package.error.as_ref().or(main.and_then(|main| main.error.as_ref())) {
            Some(problem) => Err(problem.text.clone()),
            None => Ok(main
                .and_then(|main| read_source(main.go_files.first()?.to_str()?))
                .map_or(Vec::new(), |main| listed_in(&main))),
        };
        (package, tests)
    };
    Ok(packages.into_iter().filter(|package| package.for_test.is_empty()).map(with_tests).collect())
}

/// `package`, and all that it and its tests import.
pub(super) fn dependencies(go: &Go, package: &Package) -> Result<Vec<Package>> {
    go.list(&["-e", "-deps", "-test"], &[&package.import_path])
}

/// Whether the `source` of a file plainly has the test `function`, and that takes one string or `[]byte`.
fn takes_one_string(source: &str, function: &str) -> bool {
    static ONE_STRING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\.Fuzz\(func\(\w+ \*testing\.T, \w+ (\[\]byte|string)\)").expect("the pattern is valid")
    });
    let body =
        source.split_once(&format!("\nfunc {function}(")).and_then(|(_, rest)| rest.split("\nfunc ").next());
    body.is_some_and(|body| ONE_STRING.is_match(body))
}

/// Whether the test `function` of `package` may gain from mutations of its values. They only cost time if it does not.
pub(super) fn has_values(package: &Package, function: &str) -> bool {
    let files = package.test_go_files.iter().chain(&package.x_test_go_files).chain(&package.go_files);
    !files
        .filter_map(|file| read_source(package.dir.join(file).to_str()?))
        .any(|source| takes_one_string(&source, function))
}

/// Whether `package` has `function` in a file that is no test's.
pub(super) fn is_outside_test_files(package: &Package, function: &str) -> bool {
    let mut sources =
        package.go_files.iter().filter_map(|file| read_source(package.dir.join(file).to_str()?));
    sources.any(|source| source.contains(&format!("\nfunc {function}(")))
}

/// The test file that imports the harness. It also makes a fuzz test of a function that `go test` would not find.
fn importing_file(package: &Package, Origin { function, form, .. }: &Origin) -> String {
    let on_bytes = |call: String| format!("f.Fuzz(func(_ *krakentesting.T, data []byte) {{ {call} }})");
    let body = match form {
        Form::Test => None,
        Form::MovedTest => Some(format!("{function}(f)")),
        Form::Bytes => Some(on_bytes(format!("{function}(data)"))),
        Form::Export => Some(on_bytes(format!("{HARNESS_PACKAGE}.CallExport({function}, data)"))),
    };
    let test = body.map(|body| {
        format!("import krakentesting \"testing\"\nfunc FuzzKraken(f *krakentesting.F) {{ {body} }}\n")
    });
    let alias = if *form == Form::Export { "" } else { "_" };
    // Without the second import, a package that has no C of its own could not be called from C.
    format!(
        "package {}\nimport {alias} \"{}/{HARNESS_PACKAGE}\"\nimport _ \"runtime/cgo\"\n{}",
        package.name,
        package.import_path,
        test.unwrap_or_default()
    )
}

/// Completes `command`, which is a `go test` with its own flags, so that it compiles the tests of `package` with the harness for `origin`.
pub(super) fn add_harness(
    command: &mut Command,
    overlay: &mut Overlay,
    package: &Package,
    origin: &Origin,
) -> Result<()> {
    for (name, source) in HARNESS {
        overlay.add(package.dir.join(HARNESS_PACKAGE).join(name), source)?;
    }
    overlay.add(package.dir.join("kraken_harness_test.go"), &importing_file(package, origin))?;
    if origin.form != Form::Test {
        // A script that has moved a test may have left the others unable to compile.
        package
            .test_go_files
            .iter()
            .chain(&package.x_test_go_files)
            .for_each(|file| overlay.hide(package.dir.join(file)));
    }
    // This also takes the instrumentation off the harness. The module may declare any older Go.
    command.arg(format!("-gcflags={}/{HARNESS_PACKAGE}=-lang=go1.19", package.import_path));
    command
        .args(["-c", "-vet=off"])
        .arg(overlay.flag().context("cannot write an overlay")?)
        .arg(&package.import_path);
    Ok(())
}

#[test]
fn only_a_test_that_plainly_takes_one_string_has_no_values() {
    let source = "\nfunc FuzzA(f *testing.F) {\n\tf.Fuzz(func(t *testing.T, b []byte) {})\n}\n\
                  func FuzzB(f *testing.F) { f.Fuzz(check) }\n\
                  func FuzzC(f *testing.F) { f.Fuzz(func(t *testing.T, s string, n int) {}) }\n\
                  func FuzzD(f *testing.F) { f.Fuzz(func(_ *testing.T, s string) {}) }";
    let answers = ["FuzzA", "FuzzB", "FuzzC", "FuzzD", "Fuzz"].map(|name| takes_one_string(source, name));
    assert_eq!(answers, [true, false, false, true, false]);
}
