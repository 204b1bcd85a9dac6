//! Takes the string literals out of source files in C, C++ and Rust.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// Comments and characters are matched too, since they may hold a quotation mark.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let skipped = r#"//[^\n]*|/\*.*?\*/|'(?:\\.|")'|\#\s*include[^\n]*"#;
    let raw = r###"R"\w*\((?<cxx>.*?)\)\w*"|r\#\#"(?<rust2>.*?)"\#\#|r\#"(?<rust1>.*?)"\#|\bb?r"(?<rust0>[^"]*)""###;
    Regex::new(&format!(r#"(?s-u){skipped}|{raw}|"(?<plain>(?:[^"\\]|\\.)*)""#))
        .expect("the pattern is valid")
});
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?s-u)\\(?:x(?<hex>[[:xdigit:]]{1,2})|(?<octal>[0-7]{1,3})|u\{?(?<wide>[[:xdigit:]]{4})\}?|\r?\n\s*|(?<other>.))";
    Regex::new(pattern).expect("the pattern is valid")
});

fn unescaped(escape: &Captures) -> Vec<u8> {
    let number =
        |name, radix| u32::from_str_radix(str::from_utf8(escape.name(name)?.as_bytes()).ok()?, radix).ok();
    if let Some(byte) = number("hex", 16).or(number("octal", 8)) {
        return vec![byte as u8];
    }
    match escape.name("other").map(|other| other.as_bytes()) {
        Some(b"n") => b"\n".into(),
        Some(b"r") => b"\r".into(),
        Some(b"t") => b"\t".into(),
        Some(other) => other.into(),
        None => number("wide", 16).and_then(char::from_u32).map(String::from).unwrap_or_default().into(),
    }
}

/// The values of the literals in `source`. Those that have only white space between them are one.
pub(crate) fn in_source(source: &[u8]) -> Vec<Vec<u8>> {
    let mut literals: Vec<Vec<u8>> = Vec::new();
    let mut last_end = None;
    for token in TOKEN.captures_iter(source) {
        let raw = ["cxx", "rust2", "rust1", "rust0"].iter().find_map(|name| token.name(name));
        let plain =
            token.name("plain").map(|text| ESCAPE.replace_all(text.as_bytes(), unescaped).into_owned());
        let Some(value) = plain.or(raw.map(|text| text.as_bytes().into())) else { continue };
        let span = token.get_match().range();
        let is_joined =
            last_end.replace(span.end).is_some_and(|end| source[end..span.start].trim_ascii().is_empty());
        match literals.last_mut().filter(|_| is_joined) {
            Some(last) => last.extend(value),
            None => literals.push(value),
        }
    }
    literals
}

#[test]
fn literals_are_read_as_their_compilers_read_them() {
    let table: [(&str, &[&[u8]]); 5] = [
        (r#"f("a\"\n" "b", "\x89\0\101\u00e9");"#, &[b"a\"\nb", b"\x89\0A\xc3\xa9"]),
        ("#include \"x.h\"\n// \"no\"\n/* \" */ c == '\"' ? \"yes\"", &[b"yes"]),
        (r#"R"x(a"\n)x""#, &[br#"a"\n"#]),
        (r###"(r#"{"a"}"#, br"\d", "http://x")"###, &[br#"{"a"}"#, br"\d", b"http://x"]),
        ("\"a\\\r\n   b\", \"open", &[b"ab"]),
    ];
    for (source, expected) in table {
        assert_eq!(in_source(source.as_bytes()), expected, "{source}");
    }
}
