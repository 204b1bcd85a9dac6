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
fn the_workflows_commands_fail_only_on_a_new_finding() {
    let sandbox = Sandbox::new().filled_from("../harnesses/tutorial");
    let workflow = fs::read_to_string(checkout().join("examples/github/fuzz.yml")).unwrap();
    let step = |status: i32, name: &str| {
        let (_, rest) =
            workflow.split_once(&format!("- name: {name}")).unwrap().1.split_once("run: ").unwrap();
        let mut lines = rest.lines();
        let first = lines.next().filter(|&line| line != "|");
        let script =
            Vec::from_iter(first.into_iter().chain(lines.take_while(|line| line.starts_with("          "))));
        let script = script.join("\n").replace("--time 10m", "-i crash -j 1 --runs 2");
        expect(status, sandbox.command("bash", "-ec").arg(script).env("PATH", path_with_kraken()));
    };
    sandbox.write("crash", b"NOTE\x02S\x04\xa7\xe5\x03\x5c");
    let broken = sandbox.read("parser.c");
    let fixed = broken.replace("len < sizeof key", "len <= sizeof key");
    for (source, status) in
        [(&broken, FINDING), (&format!("\n\n{broken}"), 0), (&fixed, 0), (&broken, FINDING)]
    {
        sandbox.write("parser.c", source);
        [(0, "Build"), (0, "Forget"), (status, "Fuzz"), (0, "Report")]
            .iter()
            .for_each(|&(status, name)| step(status, name));
    }
    assert_has(&sandbox.read("findings.sarif"), "sigfpe");
}
