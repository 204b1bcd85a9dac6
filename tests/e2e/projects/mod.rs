//! Several targets, or several builds of one, in one campaign.

mod answers;
mod builds;
mod configuration;
mod cores;
mod survival;

use std::sync::OnceLock;

use crate::json::Json;
use crate::support::{Campaign, Sandbox, expect};

/// Copies a build of `programs/tickets.c` to each of `paths`.
pub fn add_targets(sandbox: &Sandbox, paths: &[&str]) {
    static BUILT: OnceLock<Vec<u8>> = OnceLock::new();
    let built =
        BUILT.get_or_init(|| std::fs::read(Sandbox::with("programs/tickets.c", "").path("target")).unwrap());
    for path in paths {
        sandbox.write("program", built);
        // Another thread's child may still hold a file that this process has written, which then cannot be run.
        expect(0, sandbox.command("install", "-D program").arg(path));
    }
}

/// A sandbox with such a target in `out` for each of `names`.
fn project(names: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    names.split(' ').for_each(|name| add_targets(&sandbox, &[&format!("out/{name}")]));
    sandbox
}

fn start(sandbox: &Sandbox, arguments: &str) -> Campaign {
    sandbox.launch(&mut sandbox.command("kraken", &format!("fuzz -o work {arguments}")))
}

/// The status of the target called `name`.
#[track_caller]
fn target(sandbox: &Sandbox, name: &str) -> Json {
    let status = sandbox.status();
    status["targets"].items().iter().find(|target| target["name"] == name).unwrap().clone()
}

/// Each target's name and its value for `key`.
fn each(status: &Json, key: &str) -> String {
    let pair =
        |target: &Json| format!("{}={}", target["name"].text(), target[key].to_string().trim_matches('"'));
    Vec::from_iter(status["targets"].items().iter().map(pair)).join(" ")
}

fn words(list: &Json) -> String {
    Vec::from_iter(list.items().iter().map(Json::text)).join(" ")
}
