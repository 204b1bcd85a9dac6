//! Reads types and functions in what rustdoc prints as JSON.
//!
//! That format changes between compilers, so it is read loosely: an item that is not understood is left out.

use serde_json::Value;

use crate::names::{FORBIDDEN, Words};

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The last part of a `path`.
pub(super) fn last_name(path: &Value) -> &str {
    text(&path["path"]).rsplit("::").next().unwrap_or_default()
}

/// The first type among the arguments of a `path`.
pub(super) fn first_argument(path: &Value) -> &Value {
    items(&path["args"]["angle_bracketed"]["args"])
        .map(|argument| &argument["type"])
        .find(|ty| !ty.is_null())
        .unwrap_or(&Value::Null)
}

/// The types that an argument can be made for, in a few words. Others have no words.
pub(super) fn shape(ty: &Value) -> String {
    let (reference, path) = (&ty["borrowed_ref"], &ty["resolved_path"]);
    if let Some(name) = ty["primitive"].as_str() {
        name.into()
    } else if !ty["slice"].is_null() {
        format!("[{}]", shape(&ty["slice"]))
    } else if !reference.is_null() {
        format!("&{}{}", if reference["is_mutable"] == true { "mut " } else { "" }, shape(&reference["type"]))
    } else if first_argument(path).is_null() {
        last_name(path).into()
    } else {
        format!("{}<{}>", last_name(path), shape(first_argument(path)))
    }
}

/// A function, with the `impl` that it is in.
#[derive(Clone, Copy)]
pub(super) struct Function<'a> {
    pub item: &'a Value,
    pub block: &'a Value,
}

impl<'a> Function<'a> {
    pub(super) fn inputs(self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        items(&self.item["inner"]["function"]["sig"]["inputs"]).map(|input| (text(&input[0]), &input[1]))
    }

    pub(super) fn output(self) -> &'a Value {
        &self.item["inner"]["function"]["sig"]["output"]
    }

    /// Whether a harness may call it: it is safe, and does not say that it panics.
    pub(super) fn is_callable(self) -> bool {
        let header = &self.item["inner"]["function"]["header"];
        let documents_panic = text(&self.item["docs"]).to_lowercase().contains("panic");
        let words = Words::of(text(&self.item["name"]));
        header["is_unsafe"] == false
            && header["is_async"] == false
            && self.item["deprecation"].is_null()
            && !documents_panic
            && !words.has(FORBIDDEN)
    }

    /// The shapes of the traits that `ty` must have, if it is generic.
    pub(super) fn bounds(self, ty: &'a Value) -> Vec<String> {
        let mut bounds = Vec::from_iter(items(&ty["impl_trait"]));
        for generics in [&self.item["inner"]["function"]["generics"], &self.block["generics"]]
            .into_iter()
            .filter(|_| ty["generic"].is_string())
        {
            let declared = items(&generics["params"])
                .filter(|parameter| parameter["name"] == ty["generic"])
                .map(|one| &one["kind"]["type"]);
            let predicates = items(&generics["where_predicates"])
                .map(|one| &one["bound_predicate"])
                .filter(|one| one["type"] == *ty);
            bounds.extend(declared.chain(predicates).flat_map(|one| items(&one["bounds"])));
        }
        let traits = bounds
            .into_iter()
            .map(|bound| &bound["trait_bound"]["trait"])
            .chain(items(&ty["dyn_trait"]["traits"]).map(|one| &one["trait"]));
        traits.map(|path| shape(&serde_json::json!({ "resolved_path": path }))).collect()
    }

    /// How the input is passed as `ty`.
    pub(super) fn feed(self, ty: &'a Value) -> Option<String> {
        let referent = &ty["borrowed_ref"]["type"];
        let bounds = self.bounds(if referent.is_null() { ty } else { referent });
        let has = |list: &str| list.split(' ').any(|name| bounds.iter().any(|bound| bound == name));
        Some(match &*shape(ty) {
            "&[u8]" => "data".into(),
            "&mut [u8]" => "&mut data.to_vec()".into(),
            "Vec<u8>" => "data.to_vec()".into(),
            "&str" => "text".into(),
            "String" => "text.to_owned()".into(),
            _ if has("Read BufRead") && !has("Seek") && referent.is_null() => "data".into(),
            _ if has("Read BufRead") => {
                format!("{}std::io::Cursor::new(data)", if referent.is_null() { "" } else { "&mut " })
            }
            _ if has("AsRef<[u8]> Into<Vec<u8>>") => "data".into(),
            _ if has("AsRef<str> Into<String> Into<Cow<str>>") => "text".into(),
            _ => return None,
        })
    }
}
