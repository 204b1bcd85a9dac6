//! JSON that fails the test when a key is missing or has another type.
//!
//! `serde_json::Value` gives null for a missing key, so a comparison of two missing keys holds.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Json {
    Object(BTreeMap<String, Json>),
    Array(Vec<Json>),
    Scalar(Value),
}

impl Json {
    #[track_caller]
    pub fn parse(text: impl AsRef<[u8]>) -> Self {
        match serde_json::from_slice(text.as_ref()) {
            Ok(json) => json,
            Err(error) => panic!("{error} in:\n{}", String::from_utf8_lossy(text.as_ref())),
        }
    }

    #[track_caller]
    pub fn count(&self) -> u64 {
        self.scalar("a count", Value::as_u64)
    }

    #[track_caller]
    pub fn number(&self) -> f64 {
        self.scalar("a number", Value::as_f64)
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        self.scalar("a string", Value::as_str)
    }

    #[track_caller]
    pub fn items(&self) -> &[Self] {
        let Self::Array(items) = self else { panic!("{self} is not an array") };
        items
    }

    #[track_caller]
    pub fn fields(&self) -> &BTreeMap<String, Self> {
        let Self::Object(fields) = self else { panic!("{self} is not an object") };
        fields
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(Value::Null))
    }

    #[track_caller]
    fn scalar<'a, T>(&'a self, wanted: &str, read: fn(&'a Value) -> Option<T>) -> T {
        if let Self::Scalar(value) = self
            && let Some(value) = read(value)
        {
            return value;
        }
        panic!("{self} is not {wanted}")
    }
}

impl Index<&str> for Json {
    type Output = Self;

    #[track_caller]
    fn index(&self, key: &str) -> &Self {
        let Some(value) = self.fields().get(key) else { panic!("the key {key:?} is not in {self}") };
        value
    }
}

impl Index<usize> for Json {
    type Output = Self;

    #[track_caller]
    fn index(&self, nth: usize) -> &Self {
        let Some(item) = self.items().get(nth) else { panic!("{self} has no item {nth}") };
        item
    }
}

macro_rules! comparable_with {
    ($($other:ty),*) => {$(
        impl PartialEq<$other> for Json {
            fn eq(&self, other: &$other) -> bool {
                matches!(self, Self::Scalar(value) if value == other)
            }
        }
    )*};
}

comparable_with!(bool, u64, f64, str, &str);

impl fmt::Display for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&serde_json::to_string(self).unwrap())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
