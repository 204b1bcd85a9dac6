//! The commands in the Kubernetes example. `./x test-cluster` checks the rest, and runs Slurm.

use super::Fleet;
use crate::support::{FINDING, assert_has, expect, path_with_kraken};

#[test]
fn the_images_build_and_both_pods_commands_work() {
    let mut fleet = Fleet::in_folder("");
    fleet.home = fleet.home.filled_from("../harnesses/tutorial").filled_from("../examples/kubernetes");
    let home = &fleet.home;
    let recipe = home.read("Containerfile");
    let build = recipe
        .lines()
        .find_map(|line| line.strip_prefix("RUN ").filter(|line| line.contains("kraken-cc")))
        .unwrap();
    expect(0, home.command("sh", "-ec").arg(build).env("PATH", path_with_kraken()));
    home.write("seeds/crash", b"NOTE\x02S\x04\xa7\xe5\x03\x5c");
    let run = |status: i32, file: &str| {
        let text = home.read(file);
        let line = text.lines().find_map(|line| line.trim().strip_prefix("args: ")).unwrap();
        let words = serde_json::from_str::<Vec<String>>(line).unwrap().join(" ");
        home.kraken(
            status,
            &words.replace("$(STORE)", &fleet.url).replace("/work/", "").replace("$(TIME)", "2s"),
        )
    };
    run(FINDING, "fuzz.yaml");
    assert_has(&run(0, "merge.yaml"), "kept");
    let findings = fleet.node(&[]).run(0, "findings URL");
    assert_has(&findings, "shown by notes (address, undefined)");
}
