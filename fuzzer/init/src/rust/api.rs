//! Finds a crate's entry points, and what can be done with their results.

use std::collections::{BTreeMap, HashSet, VecDeque};

use serde_json::Value;

use super::rustdoc::{Function, first_argument, items, last_name, shape, text};
use crate::names::{PATH, READING, Words};

/// The most items that are taken from an iterator, and bytes from a reader.
const MAX_ITEMS: &str = "10_000";
const MAX_BYTES: &str = "1 << 20";
/// A method that has one of these words panics by design, or only builds something else.
const AVOIDED: &str = "unwrap expect assert leak set with clone new default";

/// A call that takes the input, which is `data`, or `text` if it must be a string.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    /// The path of the function.
    pub name: String,
    pub call: String,
    pub takes_text: bool,
    /// The pattern that takes the result apart, with `value` in it.
    pub pattern: &'static str,
    pub uses: Vec<Use>,
    /// The path of the type, if it both parses and prints.
    pub round_trip: Option<String>,
    pub is_likely: bool,
}

/// What can be done with an entry's `value`.
#[derive(Debug, Clone)]
pub(super) struct Use {
    pub name: String,
    /// A statement on one line.
    pub statement: String,
    pub access: Access,
}

/// How a use takes the value. Uses are made in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Shared,
    Exclusive,
    Consuming,
}

/// One crate's documentation.
pub(super) struct Crate<'a> {
    index: &'a Value,
    /// The shortest public path of each item, by its id.
    paths: BTreeMap<u64, String>,
}

impl<'a> Crate<'a> {
    /// Reads the `json` of the crate that is called `name` in code.
    pub(super) fn new(json: &'a Value, name: &str) -> Self {
        let mut this = Self { index: &json["index"], paths: BTreeMap::new() };
        let (mut modules, mut seen) = (VecDeque::from([(&json["root"], name.to_owned())]), HashSet::new());
        while let Some((id, path)) = modules.pop_front() {
            for item in items(&this.item(id)["inner"]["module"]["items"]) {
                let (item, import) = (this.item(item), &this.item(item)["inner"]["use"]);
                let (id, name) = if import.is_null() {
                    (&item["id"], &item["name"])
                } else {
                    (&import["id"], &import["name"])
                };
                let own = format!("{path}::{}", text(name));
                if import["is_glob"] == true {
                    modules.extend(seen.insert((id, true)).then(|| (id, path.clone())));
                } else if this.item(id)["inner"]["module"].is_object() {
                    modules.extend(seen.insert((id, false)).then_some((id, own)));
                } else if let Some(id) = id.as_u64() {
                    this.paths.entry(id).or_insert(own);
                }
            }
        }
        this
    }

    fn item(&self, id: &Value) -> &'a Value {
        &self.index[id.to_string()]
    }

    /// The `impl` blocks of the type that has this `id`, less those that every type has.
    fn blocks(&self, id: &Value) -> impl Iterator<Item = &'a Value> + Clone {
        let inner = &self.item(id)["inner"];
        let blocks = items(&inner["struct"]["impls"]).chain(items(&inner["enum"]["impls"]));
        blocks.map(|id| &self.item(id)["inner"]["impl"]).filter(|block| block["blanket_impl"].is_null())
    }

    fn has_trait(&self, id: &Value, name: &str) -> bool {
        self.blocks(id).any(|block| last_name(&block["trait"]) == name)
    }

    fn functions(&self, block: &'a Value) -> impl Iterator<Item = Function<'a>> {
        let functions = items(&block["items"])
            .map(|id| self.item(id))
            .filter(|item| item["inner"]["function"].is_object());
        functions.map(move |item| Function { item, block }).filter(|function| function.is_callable())
    }

    /// An argument of type `ty` that has nothing of the input.
    fn filler(&self, function: Function<'a>, ty: &'a Value, is_entry: bool) -> Option<String> {
        let referent = &ty["borrowed_ref"]["type"];
        let value = if referent.is_null() { ty } else { referent };
        let borrow = if referent.is_null() {
            ""
        } else if ty["borrowed_ref"]["is_mutable"] == true {
            "&mut "
        } else {
            "&"
        };
        let id = &value["resolved_path"]["id"];
        let has_all = || {
            self.blocks(id)
                .flat_map(|block| self.functions(block))
                .any(|one| one.item["name"] == "all" && one.inputs().count() == 0)
        };
        Some(match &*shape(ty) {
            "&mut Vec<u8>" | "&mut String" => "&mut Default::default()".into(),
            _ if function.bounds(value).iter().any(|bound| bound == "Write") => {
                format!("{borrow}std::io::sink()")
            }
            _ if !is_entry => return None,
            "bool" => "data.len() % 2 == 0".into(),
            "u8" | "u16" | "u32" | "u64" | "usize" => "0".into(),
            shape if shape.starts_with("Option") => "None".into(),
            _ if has_all() => format!("{borrow}{}::all()", self.paths.get(&id.as_u64()?)?),
            _ if self.has_trait(id, "Default") => format!("{borrow}Default::default()"),
            _ => return None,
        })
    }

    /// The pattern that takes apart a result of type `ty`, and the type of what it gives.
    fn unwrapped(ty: &'a Value) -> (&'static str, &'a Value) {
        match last_name(&ty["resolved_path"]) {
            "Option" => ("Some(value)", first_argument(&ty["resolved_path"])),
            name if name.ends_with("Result") => ("Ok(value)", first_argument(&ty["resolved_path"])),
            _ => ("value", ty),
        }
    }

    fn method_use(&self, function: Function<'a>) -> Option<Use> {
        let name = text(&function.item["name"]);
        let mut inputs = function.inputs();
        let (_, receiver) =
            inputs.next().filter(|(first, _)| *first == "self" && !Words::of(name).has(AVOIDED))?;
        let (access, borrow) = match receiver["borrowed_ref"]["is_mutable"].as_bool() {
            Some(false) => (Access::Shared, "&"),
            Some(true) => (Access::Exclusive, "&mut "),
            None => (Access::Consuming, ""),
        };
        let arguments = inputs.map(|(_, ty)| self.filler(function, ty, false)).collect::<Option<Vec<_>>>()?;
        let call = match &function.block["trait"] {
            Value::Null => format!("value.{name}({})", arguments.join(", ")),
            own => format!(
                "{}::{name}({})",
                self.paths.get(&own["id"].as_u64()?)?,
                [vec![format!("{borrow}value")], arguments].concat().join(", ")
            ),
        };
        let (pattern, result) = Self::unwrapped(function.output());
        let iterates = function.bounds(result).iter().any(|bound| bound.contains("Iterator"))
            || self.has_trait(&result["resolved_path"]["id"], "Iterator");
        let statement = match pattern {
            "value" if iterates => format!("{call}.take({MAX_ITEMS}).for_each(drop);"),
            _ if iterates => format!("{call}.into_iter().flatten().take({MAX_ITEMS}).for_each(drop);"),
            "Ok(value)" | "Some(value)"
                if access == Access::Exclusive && Words::of(name).has("next event token") =>
            {
                format!(
                    "for _ in 0..=data.len() {{ if {call}.{}() {{ break; }} }}",
                    if pattern == "Ok(value)" { "is_err" } else { "is_none" }
                )
            }
            _ => format!("_ = std::hint::black_box({call});"),
        };
        Some(Use { name: name.into(), statement, access })
    }

    /// What can be done with a value of the type that has this `id`.
    fn uses(&self, id: &Value) -> Vec<Use> {
        let by_trait = [
            (
                "Display",
                "to_string",
                "_ = std::io::Write::write_fmt(&mut Vec::new(), format_args!(\"{value}\"));".to_owned(),
                Access::Shared,
            ),
            (
                "Iterator",
                "next",
                format!("value.by_ref().take({MAX_ITEMS}).for_each(drop);"),
                Access::Exclusive,
            ),
            (
                "Read",
                "read",
                format!(
                    "_ = std::io::copy(&mut std::io::Read::take(&mut value, {MAX_BYTES}), &mut std::io::sink());"
                ),
                Access::Exclusive,
            ),
        ];
        let by_trait = by_trait.into_iter().filter(|one| self.has_trait(id, one.0));
        let methods = self
            .blocks(id)
            .flat_map(|block| self.functions(block))
            .filter_map(|function| self.method_use(function));
        let by_trait =
            by_trait.map(|(_, name, statement, access)| Use { name: name.into(), statement, access });
        by_trait.chain(methods).collect()
    }

    /// The entry that calls `function` by `path`. It belongs to the type that has the id `owner`, if that is not null.
    fn entry(&self, function: Function<'a>, path: &str, owner: &'a Value) -> Option<Entry> {
        let (mut arguments, mut is_fed) = (Vec::new(), false);
        for (name, ty) in function.inputs() {
            let words = Words::of(name);
            let feed = function.feed(ty).filter(|_| {
                !is_fed && !words.has(PATH) && !words.has("dir directory command cmd out output dst")
            });
            is_fed |= feed.is_some();
            arguments.push(if name == "self" {
                self.receiver(ty, owner)?
            } else {
                feed.or_else(|| self.filler(function, ty, true))?
            });
        }
        let (pattern, result) = Self::unwrapped(function.output());
        let is_deserialised = function.bounds(result).iter().any(|bound| bound.starts_with("Deserialize"));
        let any_value = self
            .paths
            .iter()
            .filter(|(_, path)| is_deserialised && path.ends_with("::Value"))
            .min_by_key(|(_, path)| path.len());
        let parameters = items(&function.item["inner"]["function"]["generics"]["params"])
            .filter(|one| one["kind"]["type"]["is_synthetic"] == false);
        let chosen = |one: &Value| {
            any_value.filter(|_| one["name"] == result["generic"]).map_or("_", |(_, path)| path)
        };
        let types = if any_value.is_some() {
            format!("::<{}>", Vec::from_iter(parameters.map(chosen)).join(", "))
        } else {
            String::new()
        };
        let id = any_value.map(|(id, _)| Value::from(*id));
        let id = id.as_ref().unwrap_or(if result["generic"] == "Self" {
            owner
        } else {
            &result["resolved_path"]["id"]
        });
        let is_parser = last_name(&function.block["trait"]) == "FromStr";
        let call = match last_name(&function.block["trait"]) {
            "FromStr" => format!("text.parse::<{}>()", path.trim_end_matches("::from_str")),
            _ => format!("{path}{types}({})", arguments.join(", ")),
        };
        is_fed.then(|| Entry {
            name: path.into(),
            takes_text: arguments.iter().any(|argument| argument.starts_with("text")),
            pattern: if is_parser { "Ok(value)" } else { pattern },
            uses: self.uses(id),
            round_trip: (is_parser && self.has_trait(owner, "Display"))
                .then(|| path.trim_end_matches("::from_str").into()),
            is_likely: Words::of(path).has(READING) || Words::of(path).has("reader decoder"),
            call,
        })
    }

    /// A new value of the type `owner`, as the receiver `ty` of a method.
    fn receiver(&self, ty: &Value, owner: &Value) -> Option<String> {
        let has_new = self
            .blocks(owner)
            .flat_map(|block| self.functions(block))
            .any(|one| one.item["name"] == "new" && one.inputs().count() == 0);
        let constructor =
            if has_new { "new" } else { self.has_trait(owner, "Default").then_some("default")? };
        let borrow = ty["borrowed_ref"]["is_mutable"]
            .as_bool()
            .map_or("", |is_mutable| if is_mutable { "&mut " } else { "&" });
        Some(format!("{borrow}{}::{constructor}()", self.paths.get(&owner.as_u64()?)?))
    }

    /// The paths of the public functions that have arguments, those that seem to read something first.
    pub(super) fn function_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (id, path) in &self.paths {
            let item = self.item(&Value::from(*id));
            names.extend(Function { item, block: &Value::Null }.inputs().next().map(|_| path.clone()));
            let methods = self
                .blocks(&item["id"])
                .filter(|block| block["trait"].is_null())
                .flat_map(|block| self.functions(block));
            names.extend(
                methods
                    .filter(|one| one.inputs().any(|(name, _)| name != "self"))
                    .map(|one| format!("{path}::{}", text(&one.item["name"]))),
            );
        }
        names.sort_by_key(|name| !Words::of(name).has(READING));
        names
    }

    /// The public functions that take bytes, a string or a reader, the likeliest first.
    pub(super) fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (id, path) in &self.paths {
            let item = self.item(&Value::from(*id));
            let free = Some(Function { item, block: &Value::Null }).filter(|function| function.is_callable());
            entries.extend(free.and_then(|function| self.entry(function, path, &Value::Null)));
            let blocks = self
                .blocks(&item["id"])
                .filter(|block| ["", "FromStr", "TryFrom"].contains(&last_name(&block["trait"])));
            for function in blocks.flat_map(|block| self.functions(block)) {
                entries.extend(self.entry(
                    function,
                    &format!("{path}::{}", text(&function.item["name"])),
                    &item["id"],
                ));
            }
        }
        entries.sort_by_key(|entry| (!entry.is_likely, entry.name.matches("::").count()));
        entries
    }
}
