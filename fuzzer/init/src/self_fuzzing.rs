//! Lets Kraken fuzz this crate's parsers.

use crate::literals;
use crate::native::api::flags;
use crate::native::api::types::TypeNames;

/// Reads `source` for its literals and its macros, and each of its lines as a type. A line `NAME=TYPE` is a typedef too.
pub fn read_source(source: &[u8]) {
    literals::in_source(source);
    let text = String::from_utf8_lossy(source);
    flags::in_macros(&text, |_| Some(0));
    let typedefs =
        text.lines().filter_map(|line| line.split_once('=')).map(|(name, ty)| (name.into(), ty.into()));
    let names = TypeNames { typedefs: typedefs.collect(), ..TypeNames::default() };
    text.lines().for_each(|line| _ = names.read(line).target());
}
