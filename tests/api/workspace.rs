//! Joins rustdoc's JSON for several crates into that of one crate, so that a re-export leads to its item.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Map, Value, json};

/// The `crate_id` of every item that the workspace defines.
pub const OURS: u64 = 0;
const FOREIGN: u64 = 1;

/// Describes one crate without a name, whose modules are the libraries of `packages`.
pub fn document(packages: &[&str]) -> Value {
    let all = with_dependencies(packages);
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["doc", "--quiet", "--locked", "--no-deps", "--lib"]);
    cargo.args(all.iter().flat_map(|package| ["--package", package]));
    cargo.env("RUSTDOC", Path::new(env!("CARGO_MANIFEST_DIR")).join("api/rustdoc.sh"));
    // `.ci/lint` checks the documentation itself.
    assert!(cargo.env("RUSTDOCFLAGS", "--cap-lints allow").status().unwrap().success());

    let names = all.iter().map(|package| package.replace('-', "_")).collect();
    let mut joined = Joined { names, ..Joined::default() };
    let mut roots = Vec::new();
    let mut whole = Value::Null;
    for package in &all {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("doc");
        let file = folder.join(package.replace('-', "_") + ".json");
        whole = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        let root = joined.add(package, &whole);
        if packages.contains(&package.as_str()) {
            roots.push(root);
        }
    }
    let root = joined.id_of("root".into());
    let mut module = joined.index[&roots[0].to_string()].clone();
    module["id"] = root.into();
    module["name"] = Value::Null;
    module["inner"]["module"]["items"] = roots.into();
    joined.index.insert(root.to_string(), module);
    whole["root"] = root.into();
    whole["index"] = joined.index.into();
    whole["paths"] = joined.paths.into();
    whole
}

/// Returns `packages`, and every package of the workspace that they depend on.
fn with_dependencies(packages: &[&str]) -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--locked", "--no-deps", "--format-version=1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let members = metadata["packages"].as_array().unwrap();
    let mut found = BTreeSet::new();
    let mut pending = packages.to_vec();
    while let Some(name) = pending.pop() {
        if let Some(member) = members.iter().find(|member| member["name"] == name)
            && found.insert(name.to_owned())
        {
            let dependencies = member["dependencies"].as_array().unwrap().iter();
            let linked = dependencies.filter(|dependency| dependency["kind"].is_null());
            pending.extend(linked.map(|dependency| dependency["name"].as_str().unwrap()));
        }
    }
    found
}

#[derive(Default)]
struct Joined {
    /// The names of the workspace's crates.
    names: Vec<String>,
    ids: HashMap<String, usize>,
    index: Map<String, Value>,
    paths: Map<String, Value>,
}

impl Joined {
    fn id_of(&mut self, key: String) -> usize {
        let next = self.ids.len();
        *self.ids.entry(key).or_insert(next)
    }

    /// Adds the items of one crate, and returns the new id of its root module.
    fn add(&mut self, package: &str, json: &Value) -> usize {
        // Each file has its own ids, but all of them know an item by the same path of its definition.
        let key = |old: &str| match json["paths"].get(old) {
            Some(summary) => format!("{} {}", summary["kind"], summary["path"]),
            None => format!("{package} {old}"),
        };
        for (old, summary) in json["paths"].as_object().unwrap() {
            let is_ours = self.names.iter().any(|name| summary["path"][0] == *name);
            let mut summary = summary.clone();
            summary["crate_id"] = if is_ours { OURS } else { FOREIGN }.into();
            let id = self.id_of(key(old));
            self.paths.insert(id.to_string(), summary);
        }
        for (old, item) in json["index"].as_object().unwrap() {
            if item["crate_id"] == 0 {
                let mut item = item.clone();
                let id = self.id_of(key(old));
                item["id"] = id.into();
                item["links"] = json!({});
                renumber(&mut item["inner"], &mut |old| self.id_of(key(old)));
                self.index.insert(id.to_string(), item);
            }
        }
        self.id_of(key(&json["root"].to_string()))
    }
}

/// Replaces the ids in an item's `inner` part, where every number is an id.
fn renumber(value: &mut Value, new_id: &mut impl FnMut(&str) -> usize) {
    match value {
        Value::Number(old) => *value = new_id(&old.to_string()).into(),
        Value::Array(parts) => parts.iter_mut().for_each(|part| renumber(part, new_id)),
        Value::Object(parts) => parts.values_mut().for_each(|part| renumber(part, new_id)),
        _ => {}
    }
}
