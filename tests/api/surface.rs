//! Reduces rustdoc's JSON to what a user can name and rely on, and makes a line of each item.

use std::collections::HashSet;

use public_api::PublicApi;
use serde_json::{Map, Value, json};

use crate::workspace::OURS;

/// The compiler implements these traits by itself, according to private fields. They are no promise.
const UNLISTED_TRAITS: [&str; 7] =
    ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "TrivialClone", "Unpin", "UnsafeUnpin", "UnwindSafe"];
/// The documentation of this alias says that its type arguments are not API.
const OPAQUE_ALIAS: &str = "pub type kraken_campaign::Fuzzer = ";

type Index = Map<String, Value>;

/// Removes all that is hidden, and every trace of where an item is defined.
pub fn reduce(workspace: &mut Value) {
    let mut index = workspace["index"].as_object().unwrap().clone();
    index.retain(|_, item| !is_hidden(item));
    let mut public = HashSet::new();
    find_public(&index, &workspace["root"], &mut public);

    let paths = workspace["paths"].as_object_mut().unwrap();
    let is_private = |id: &Value| {
        let id = id.to_string();
        paths.get(&id).is_none_or(|summary| summary["crate_id"] == OURS) && !public.contains(&id)
    };
    index.retain(|_, item| {
        let Some(of_trait) = item.pointer("/inner/impl/trait").filter(|path| !path.is_null()) else {
            let target = item.pointer("/inner/use/id");
            return !target.is_some_and(is_private) || item["inner"]["use"]["is_glob"] == true;
        };
        // That a type is not `Send` or `Sync` is no promise.
        if item["inner"]["impl"]["is_negative"] == true {
            return false;
        }
        let name = of_trait["path"].as_str().unwrap().rsplit("::").next().unwrap();
        let for_type = item.pointer("/inner/impl/for/resolved_path/id");
        !(is_private(&of_trait["id"]) || for_type.is_some_and(is_private) || UNLISTED_TRAITS.contains(&name))
    });
    paths.values_mut().for_each(|summary| summary["path"] = short_path(summary));
    for item in index.values_mut() {
        separate_bounds(&mut item["inner"]);
        // A re-export of another project's item is listed with that item.
        if let Some(export) = item.pointer_mut("/inner/use")
            && let Some(target) = paths.get(&export["id"].to_string())
            && target["crate_id"] != OURS
        {
            let parts = Vec::from_iter(list(&target["path"]).iter().flat_map(Value::as_str));
            export["name"] = format!("{} = {}", export["name"].as_str().unwrap(), parts.join("::")).into();
        }
    }
    workspace["index"] = index.into();
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_hidden(item: &Value) -> bool {
    let attributes = list(&item["attrs"]).iter().filter_map(|attribute| attribute["other"].as_str());
    attributes
        .filter_map(|text| text.strip_prefix("#[doc("))
        .any(|text| text.split([',', ')']).any(|word| word.trim() == "hidden"))
}

/// Collects the ids of the items that modules and re-exports lead to from `id`.
fn find_public(index: &Index, id: &Value, public: &mut HashSet<String>) {
    if let Some(item) = index.get(&id.to_string())
        && public.insert(id.to_string())
    {
        let members = list(&item["inner"]["module"]["items"]).iter();
        members.chain(item.pointer("/inner/use/id")).for_each(|id| find_public(index, id, public));
    }
}

/// Returns the path that stands for an item which has no public path in the workspace.
fn short_path(summary: &Value) -> Value {
    match list(&summary["path"]) {
        _ if summary["crate_id"] == OURS => json!(["_"]),
        [first, .., name] if ["core", "alloc", "std"].iter().any(|library| first == library) => json!([name]),
        [first, _, .., name] => json!([first, "..", name]),
        path => path.into(),
    }
}

/// Adds the colon that `public_api` leaves out of a bound such as `HasObservers<Observers: MatchName>`.
fn separate_bounds(value: &mut Value) {
    if value.pointer("/binding/constraint").is_some() {
        value["name"] = format!("{}: ", value["name"].as_str().unwrap()).into();
    }
    match value {
        Value::Array(parts) => parts.iter_mut().for_each(separate_bounds),
        Value::Object(parts) => parts.values_mut().for_each(separate_bounds),
        _ => {}
    }
}

/// Returns a line for each item. The lines do not depend on how methods are divided among `impl` blocks.
pub fn lines(workspace: &Value, api: &PublicApi) -> Vec<String> {
    let inner = |id: u32| &workspace["index"][id.to_string()]["inner"];
    let mut lines = Vec::new();
    for item in api.items() {
        let Some(parent_id) = item.parent_id() else { continue };
        let own = inner(item.id().0);
        let parent = inner(parent_id.0);
        let is_inherent = |inner: &Value| inner.pointer("/impl/trait").is_some_and(Value::is_null);
        // The trait decides which methods an implementation has.
        let is_implied = parent["impl"]["trait"].is_object() && own["function"].is_object();
        if is_inherent(own) || is_implied {
            continue;
        }
        let mut line = item.to_string();
        if is_inherent(parent) && !list(&parent["impl"]["generics"]["params"]).is_empty() {
            line += &format!(" // in {}", api.items().find(|other| other.id() == parent_id).unwrap());
        } else if parent["trait"].is_object() && own["function"]["has_body"] == true {
            line += " { .. }";
        } else if let Some(fields) = own.pointer("/struct/kind/plain") {
            let is_stripped = |id: &Value| workspace["index"].get(id.to_string()).is_none();
            let has_private =
                fields["has_stripped_fields"] == true || list(&fields["fields"]).iter().any(is_stripped);
            line += if has_private { " { .. }" } else { " { only public fields }" };
        } else if line.starts_with(OPAQUE_ALIAS) {
            line = format!("{}<..>", line.split('<').next().unwrap());
        }
        lines.push(line);
    }
    lines
}
