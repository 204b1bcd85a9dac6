//! The flags, JSON keys and metrics that releases have promised. `tests/golden` lists them.
//!
//! The tests of a store's formats are in `sync/compatibility.rs`.

mod flags;
mod work_folder;

use serde_json::Value;

use crate::json::Json;
use crate::support::{Sandbox, wait_until};

/// The keys of these objects are data, and a list has `*` for them.
const MAPS: [&str; 4] = [".covers", ".hits", ".roles", ".strategies"];
/// This array is empty or not by chance, and it holds no keys.
const UNLISTED_ARRAY: &str = ".helped";

/// Returns a line for each key of `json`, however deep, such as `NAME .frames[].line: integer`.
pub fn keys(name: &str, json: &Json) -> Vec<String> {
    let mut lines = Vec::new();
    add_keys(&format!("{name} "), json, &mut lines);
    lines
}

fn add_keys(path: &str, json: &Json, lines: &mut Vec<String>) {
    let kind = match json {
        Json::Object(fields) => {
            let is_map = MAPS.iter().any(|map| path.ends_with(map));
            for (key, value) in fields {
                add_keys(&format!("{path}.{}", if is_map { "*" } else { key }), value, lines);
            }
            "object"
        }
        Json::Array(_) if path.ends_with(UNLISTED_ARRAY) => "array",
        Json::Array(items) => {
            items.iter().for_each(|item| add_keys(&format!("{path}[]"), item, lines));
            "array"
        }
        Json::Scalar(Value::Null) => "null",
        Json::Scalar(Value::Bool(_)) => "boolean",
        Json::Scalar(Value::Number(number)) if number.is_f64() => "number",
        Json::Scalar(Value::Number(_)) => "integer",
        Json::Scalar(_) => "string",
    };
    lines.push(format!("{path}: {kind}"));
}

/// Checks that `read` has every value of `stored`, but for the keys in `except`. It may have further keys.
#[track_caller]
pub fn assert_read_back(name: &str, stored: &Json, read: &Json, except: &[&str]) {
    match (stored, read) {
        (Json::Object(fields), _) => {
            for (key, value) in fields.iter().filter(|(key, _)| !except.contains(&key.as_str())) {
                assert_read_back(&format!("{name}.{key}"), value, &read[key.as_str()], &[]);
            }
        }
        (Json::Array(stored), Json::Array(read)) if stored.len() == read.len() => {
            for (stored, read) in stored.iter().zip(read) {
                assert_read_back(&format!("{name}[]"), stored, read, &[]);
            }
        }
        // Each parsing of a fraction may change its last digit.
        (Json::Scalar(value), _) if value.is_f64() => {
            let error = (read.number() - stored.number()).abs();
            assert!(error <= 1e-12 * stored.number().abs(), "{name} is {stored}, but is read as {read}");
        }
        _ => assert!(stored == read, "{name} is {stored}, but is read as {read}"),
    }
}

/// Waits until the campaign has a value for every key that is null or empty at first. It needs a seed that fails.
pub fn await_every_value(sandbox: &Sandbox) {
    wait_until("the finding is minimised", || {
        let details = |id: &String| Json::parse(sandbox.read(&format!("work/findings/{id}/finding.json")));
        sandbox.count("findings") > 0
            && sandbox.list("work/findings").iter().all(|id| details(id)["minimised"] == true)
    });
    wait_until("the status is complete", || {
        let status = sandbox.status();
        // The mutation stage is the last of a round, so every stage has run once that has.
        status["strategies"].fields().contains_key("mutate")
            && status["roles"].fields().contains_key("plain")
            && !status["stability"].is_null()
            && status["worker_details"].items().iter().any(|worker| !worker["mean_pheromone"].is_null())
    });
}
