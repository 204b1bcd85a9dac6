//! Atheris scripts, with Atheris as PyPI has it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::named_places;
use crate::support::{FINDING, Sandbox, assert_has, expect};

/// An interpreter that has Atheris.
static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("atheris");
    expect(0, Command::new("python3").args(["-m", "venv"]).arg(&folder));
    expect(0, Command::new(folder.join("bin/pip")).args(["install", "--quiet", "atheris>=2.3,<4"]));
    folder.join("bin/python")
});

const EXTENSION: &str = r#"#include <Python.h>
static PyObject *read_record(PyObject *self, PyObject *record) {
  const char *data = PyBytes_AsString(record);
  const Py_ssize_t size = PyBytes_Size(record);
  if (size >= 4 && !memcmp(data, "PACK", 4))
    return PyLong_FromLong(data[size + 1]); // overrun
  if (size == 5 && getenv("OBEY"))
    return PyLong_FromLong(1 << data[0]); // shift
  Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"read", read_record, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "unpacker", 0, -1, methods};
PyMODINIT_FUNC PyInit_unpacker(void) { return PyModule_Create(&module); }
"#;

fn with_scripts() -> Sandbox {
    Sandbox::new().filled_from("programs/python")
}

fn kraken(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.command("kraken", arguments);
    command.env("PYTHON", &*PYTHON);
    command
}

#[test]
fn each_uncaught_exception_is_a_finding_with_its_type_until_it_is_fixed() {
    let sandbox = with_scripts();
    let fuzz = |status| {
        expect(
            status,
            &mut kraken(&sandbox, "fuzz fuzz_records.py -o work -j 1 --seed 1 --runs 10000 --fail-on any"),
        )
    };
    fuzz(FINDING);
    assert_eq!(
        named_places(&sandbox),
        ["exception parse bytes", "exception parse number", "exception parse token"]
    );
    let listing = sandbox.kraken(0, "findings work");
    ["ValueError: a planted error\n", "KeyError: 112", "AssertionError"]
        .iter()
        .for_each(|text| assert_has(&listing, text));
    let ids = sandbox.list("work/findings");
    assert_has(&sandbox.kraken(FINDING, &format!("repro {} -o work", ids[0])), "in parse\n");

    sandbox.write("input", "password");
    assert_has(&expect(FINDING, &mut kraken(&sandbox, "repro input --target fuzz_records.py")), "KeyError");

    // The lines move, and the file is saved as an editor on Windows would.
    let moved = format!("\u{feff}\n\n{}", sandbox.read("records.py")).replace('\n', "\r\n");
    sandbox.write("records.py", &moved);
    fuzz(FINDING);
    assert_eq!(sandbox.list("work/findings"), ids);
    sandbox.write("records.py", moved.replace("def parse(data):", "def parse(data):\r\n    return"));
    fuzz(0);
    assert!(sandbox.findings().items().iter().all(|finding| finding["state"].text() == "fixed"));
}

#[test]
fn a_wrapped_exception_is_placed_at_its_cause_and_outlasts_the_cache() {
    let sandbox = Sandbox::new();
    let script = "import sys, atheris
def key(data): return {}[data]
def index(data): return data[9]
@atheris.instrument_func
def run(data):
    try:
        if data == b'k': key(data)
        if data == b'i': index(data)
    except LookupError:
        raise RuntimeError('bad input') from None
atheris.Setup(sys.argv, run)
atheris.Fuzz()
";
    sandbox.write("wraps.py", script);
    sandbox.seed(&["k", "i"]);
    expect(FINDING, &mut kraken(&sandbox, "fuzz wraps.py -o work -i seeds -j 1 --runs 3"));
    assert_eq!(sandbox.places(), ["exception index", "exception key"]);
    assert_has(&sandbox.kraken(0, "findings work"), "RuntimeError: bad input (caused by KeyError: b'k')");
    std::fs::remove_file(sandbox.status()["target"].text()).unwrap();
    assert_has(&sandbox.kraken(FINDING, "findings work --recheck"), "0 of 2 gone");
}

#[test]
fn a_string_that_is_no_token_is_matched_in_length_and_then_in_content() {
    let sandbox = with_scripts();
    let module = "def parse(data):\n    assert data[1:].decode('latin-1') != 'gnirts detupmoc a'[::-1]\n";
    sandbox.write("records.py", module);
    expect(
        FINDING,
        &mut kraken(&sandbox, "fuzz fuzz_records.py -o work -j 1 --seed 1 --runs 100000 --stop-on-finding"),
    );
}

#[test]
fn instrument_all_reaches_a_module_that_was_imported_plainly() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.py", "def parse(data):\n    assert data != b'a long password'\n");
    let calls = "atheris.instrument_all()\natheris.Setup(sys.argv, plain.parse)\natheris.Fuzz()\n";
    sandbox.write("fuzz_all.py", format!("import sys, atheris, plain\n{calls}"));
    let arguments = "fuzz fuzz_all.py -o work -j 1 --seed 1 --runs 100000 --stop-on-finding";
    expect(FINDING, &mut kraken(&sandbox, arguments));
}

#[test]
fn every_way_to_fail_has_its_place() {
    let sandbox = with_scripts();
    sandbox.seed(&["json[1,", "json\"a", "recurse", "spin", "wait", "long", "remote"]);
    expect(FINDING, kraken(&sandbox, "fuzz fuzz_records.py -o work -i seeds -j 1 --runs 8").env("OBEY", "1"));
    let expected = [
        "exception ascend recursion",
        "exception obey library",
        "exception obey long",
        "exception obey remote",
        "timeout spin",
        "timeout wait",
    ];
    assert_eq!(named_places(&sandbox), expected);
}

/// The scripts, and the extension as it is with this `sanitizer`.
fn with_extension(sanitizer: &str) -> Sandbox {
    let sandbox = with_scripts();
    let question = "import sysconfig; print(sysconfig.get_path('include'))";
    let include = expect(0, Command::new(&*PYTHON).args(["-c", question]));
    sandbox.write("unpacker.c", EXTENSION);
    let flags = format!("-g -O1 -shared -fPIC -fsanitize={sanitizer} unpacker.c -o unpacker.so -I");
    expect(0, sandbox.command("kraken-cc", &flags).arg(include.trim()));
    sandbox
}

#[test]
fn an_extension_gets_ubsan() {
    for sanitizer in ["undefined", "undefined,address"] {
        let sandbox = with_extension(sanitizer);
        let script = "import atheris, unpacker\natheris.Setup(['fuzz'], unpacker.read)\natheris.Fuzz()\n";
        sandbox.write("fuzz.py", script);
        sandbox.seed(&["shift"]);
        expect(FINDING, kraken(&sandbox, "fuzz fuzz.py -o work -i seeds -j 1 --runs 2").env("OBEY", "1"));
        assert_eq!(named_places(&sandbox), ["undefined-behavior read_record shift"], "{sanitizer}");
    }
}

#[test]
fn an_extension_gets_asan_and_a_custom_mutator_is_used() {
    let sandbox = with_extension("address");
    assert_has(
        &expect(2, &mut kraken(&sandbox, "build fuzz_packed.py --sanitizer none")),
        "--sanitizer address",
    );

    let output = expect(
        FINDING,
        &mut kraken(&sandbox, "fuzz fuzz_packed.py -o work -j 1 --stop-on-finding --time 170s"),
    );
    assert_has(&output, "an extension needs --sanitizer address");
    assert_eq!(named_places(&sandbox), ["heap-buffer-overflow read_record overrun"]);
    assert_eq!(sandbox.findings()[0]["frames"][1]["function"].text(), "run");
    let coverage = sandbox.kraken(0, "report work --lcov");
    assert_has(&coverage, "unpacker.c\n");
    assert_has(&coverage, "fuzz_packed.py\nFN:10,mutate\nFNDA:0,mutate\nFN:15,run\n");
}

#[test]
fn the_exceptions_of_a_harness_without_frames_are_told_apart_by_their_type() {
    let sandbox = with_scripts();
    sandbox.write("fuzz.py", sandbox.read("fuzz_records.py").replace("sys.argv, run", "sys.argv, int"));
    sandbox.seed(&["1", "one", "two"]);
    expect(FINDING, &mut kraken(&sandbox, "fuzz fuzz.py -o work -i seeds -j 1 --runs 4"));
    assert_eq!(sandbox.kinds(), ["exception"]);
    assert_has(sandbox.findings()[0]["message"].text(), "ValueError: invalid literal");
}

#[test]
fn an_exception_in_a_custom_mutator_is_reported() {
    let sandbox = with_scripts();
    let script = sandbox
        .read("fuzz_records.py")
        .replace("sys.argv, run", "sys.argv, run, custom_mutator=lambda *_: 1 // 0");
    sandbox.write("fuzz_records.py", script);
    expect(FINDING, &mut kraken(&sandbox, "fuzz fuzz_records.py -o work -j 1 --stop-on-finding --time 170s"));
    assert_has(sandbox.findings()[0]["message"].text(), "ZeroDivisionError");
}

#[test]
fn a_built_script_takes_libfuzzers_flags_and_is_a_target_like_any_other() {
    let sandbox = with_scripts();
    expect(0, &mut kraken(&sandbox, "build fuzz_records.py"));
    let target = |status, flags: &str| expect(status, &mut sandbox.command("./out/fuzz_records", flags));
    for flags in ["", "-fork=2"] {
        let output = target(FINDING, &format!("{flags} -max_total_time=170 -exact_artifact_path=crash"));
        assert_has(&output, "=== Uncaught Python exception: ===");
    }
    assert_has(&target(FINDING, "crash"), "in parse\n");
    assert_has(&target(0, "-atheris_runs=50 -max_len=4"), "Done 50 runs");
    // These inputs take one path, which has the same numbers in each of the processes.
    (0..200).for_each(|number| sandbox.write(&format!("seeds/{number}"), format!("long enough {number}")));
    sandbox.kraken(0, "merge out/fuzz_records -i seeds -o merged -j 8");
    assert_eq!(sandbox.list("merged").len(), 1);
    expect(0, &mut kraken(&sandbox, "build fuzz_records.py -o base"));
    assert_has(&sandbox.kraken(2, "fuzz out/fuzz_records --base base/fuzz_records"), "the same script");
    sandbox.kraken(FINDING, "fuzz out -o work --stop-on-finding --time 170s");
}

#[test]
fn what_cannot_be_fuzzed_is_refused_with_the_way_out() {
    let sandbox = with_scripts();
    sandbox.write("plain.py", "import atheris\natheris.Setup(['plain'], print)\natheris.Fuzz()\n");
    sandbox.write("broken.py", "import absent_module\n");
    expect(0, &mut sandbox.command("python3", "-m venv --without-pip empty"));
    for (arguments, python, expected) in [
        ("fuzz plain.py", None, "atheris.instrument_imports()"),
        ("fuzz records.py", None, "without a call of atheris.Fuzz()"),
        ("fuzz broken.py", None, "No module named 'absent_module'"),
        ("fuzz absent.py", None, "cannot read absent.py"),
        ("build fuzz_records.py --sanitizer memory", None, "cannot work for Python"),
        ("regions fuzz_records.py", None, "kraken build"),
        ("fuzz fuzz_records.py", Some("empty/bin/python"), "-m pip install atheris"),
        ("fuzz fuzz_records.py", Some("absent"), "name an interpreter in PYTHON"),
    ] {
        assert_has(
            &expect(2, kraken(&sandbox, arguments).envs(python.map(|name| ("PYTHON", name)))),
            expected,
        );
    }
}

#[test]
fn a_bug_is_gone_only_once_a_module_has_changed() {
    let sandbox = with_scripts();
    let script = "import sys, atheris\nwith atheris.instrument_imports():\n    import armed\natheris.Setup(sys.argv, armed.parse)\natheris.Fuzz()\n";
    sandbox.write("fuzz_armed.py", script);
    let armed = sandbox.path("state/armed");
    sandbox.write("armed.py", format!("import os\ndef parse(data):\n    if data == b'A' and os.path.exists({armed:?}):\n        data[9]\n"));
    sandbox.write("state/armed", "");
    sandbox.seed(&["A"]);
    expect(FINDING, &mut kraken(&sandbox, "fuzz fuzz_armed.py -o work -i seeds -j 1 --runs 2"));
    std::fs::remove_file(armed).unwrap();
    assert_has(&expect(1, &mut kraken(&sandbox, "findings work --recheck")), "no module has changed");
    sandbox.write("armed.py", "def parse(data):\n    return data == b'A'\n");
    expect(0, &mut kraken(&sandbox, "findings work --recheck"));
}

#[test]
fn several_scripts_are_a_project_with_lines_and_short_reports() {
    let sandbox = Sandbox::without_spaces();
    sandbox.write(
        "lib/shared.py",
        "def check(data):\n    if len(data) > 1 << 30:\n        return 1\n    assert data != b'x'\n",
    );
    let script = "import sys, atheris\nwith atheris.instrument_imports():\n    import shared\natheris.Setup(sys.argv, shared.check)\natheris.Fuzz()\n";
    ["fuzz/fuzz_a.py", "fuzz/fuzz_b.py"].iter().for_each(|name| sandbox.write(name, script));
    sandbox.write("fuzz/helper.py", "raise SystemExit");
    sandbox.seed(&["x", "y"]);
    let with_library = |status, arguments| {
        expect(status, kraken(&sandbox, arguments).env("PYTHONPATH", sandbox.path("lib")))
    };
    with_library(FINDING, "fuzz fuzz -i seeds -o work -j 1 --runs 6");
    assert_eq!(sandbox.list("work/targets"), ["fuzz_a", "fuzz_b"]);
    let report = sandbox.read(sandbox.findings()[0]["report"].text());
    assert!(report.contains("AssertionError") && !report.contains("    #"), "{report}");
    let lcov = with_library(0, "report work --lcov");
    assert!(lcov.contains("\nDA:3,0\n") && lcov.contains("\nDA:4,") && !lcov.contains("\nDA:4,0"), "{lcov}");
    with_library(0, "build fuzz/fuzz_a.py fuzz/fuzz_b.py fuzz/helper.py");
    assert_eq!(sandbox.list("out"), ["fuzz_a", "fuzz_b"]);
    sandbox.write("fuzz/fuzz_c.py", script.replace("shared", "missing"));
    assert_has(&with_library(1, "fuzz fuzz -o broken -j 1 --runs 2"), "1 of the scripts could not be used");

    sandbox.write(
        "build.sh",
        "cp fuzz/fuzz_a.py $WORK\ncompile_python_fuzzer $WORK/fuzz_a.py --add-data a:b --paths lib",
    );
    expect(0, &mut kraken(&sandbox, "build build.sh -o packed"));
    assert_has(&sandbox.kraken(FINDING, "repro seeds/0 --target packed/fuzz_a"), "AssertionError");
}
