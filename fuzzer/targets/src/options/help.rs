//! Reads the options and their values from what a program prints for `--help`.

use std::sync::LazyLock;

use libafl_kraken::mutators::options::{ProgramOption, ValuePlace};
use regex_lite::Regex;

/// An option's name, then what is attached to it, or else the placeholder that follows it.
static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    let placeholder = r"<[^>]+>|\{[^}]+\}|\$?[A-Z][A-Z_0-9x,:.|-]*\b|[$\w|]+(?:,|:|\]|\s\s|\t|$)";
    let pattern = format!(
        r"(?:^|[\s,\[(|/])(--?[A-Za-z0-9][\w+-]{{0,40}})(?:(\[?=[^\s]*|\[[^\s]+\]|[<#][^\s]*)| ({placeholder}))?"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});
/// The ways in which a description gives values: in quotes, as alternatives, as a list, and in a table.
static VALUES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"['"`][\w.+-]+['"`]|[\w.+-]+(?:\|[\w.+-]+)+|[\w.+-]+(?:(?:, or |, | or |,)[\w.+-]+){2,}|^\s+[\w.+][\w.+-]*\s\s"#)
        .expect("the pattern is valid")
});

/// The words in `text` that may be values. One in capitals stands for a value.
fn values_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"._+-".contains(c));
    let is_value = |word: &&str| {
        !word.starts_with('-')
            && *word != "or"
            && word.len() <= 32
            && word.contains(|c: char| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    words.map(|word| word.trim_end_matches('.')).filter(is_value).map(String::from)
}

/// The options that one `line` names. If it `is_prose`, a plain word after an option stands for no value.
fn options_in(line: &str, is_prose: bool) -> Vec<ProgramOption> {
    let mut options = Vec::new();
    let mut from = 0;
    while let Some(found) = OPTION.captures_at(line, from) {
        let name = found.get(1).expect("the name is not optional");
        let (attached, next) =
            (found.get(2).map(|part| part.as_str()), found.get(3).map(|part| part.as_str()));
        let next = next.filter(|word| !(is_prose && word.starts_with(char::is_lowercase)));
        from = name.end();
        let mut add = |sign: &str, place| {
            let values = values_in(attached.or(next).unwrap_or_default()).collect();
            options.push(ProgramOption { name: format!("{}{sign}", name.as_str()), place, values });
        };
        if next.is_none() && attached.is_none_or(|attached| attached.starts_with('[')) {
            add("", ValuePlace::Nowhere);
        }
        match attached {
            Some(attached) if attached.trim_start_matches('[').starts_with('=') => {
                add("=", ValuePlace::Attached)
            }
            Some(_) => add("", ValuePlace::Attached),
            None if next.is_some() => add("", ValuePlace::Next),
            None => {}
        }
    }
    options
}

/// Returns the options in `text`. Those in one list are other names for each other.
pub fn parse(text: &str) -> Vec<Vec<ProgramOption>> {
    let (mut entries, mut mentioned): (Vec<Vec<ProgramOption>>, Vec<ProgramOption>) = Default::default();
    let mut is_in_entry = false;
    for line in text.lines().filter(|line| line.is_ascii()) {
        let trimmed = line.trim();
        let mut description = line;
        if trimmed.starts_with('-') {
            let head = trimmed.split("  ").next().and_then(|head| head.split('\t').next()).unwrap_or(trimmed);
            let mut entry = options_in(head, false);
            // In `-o, --output=FILE` the letter takes a value too.
            if let [letter, long] = &mut entry[..]
                && letter.name.len() == 2
                && letter.place == ValuePlace::Nowhere
                && long.name.starts_with("--")
                && long.place != ValuePlace::Nowhere
            {
                (letter.place, letter.values) = (ValuePlace::Next, long.values.clone());
            }
            entries.push(entry);
            (is_in_entry, description) = (true, &trimmed[head.len()..]);
        } else {
            is_in_entry &= line.starts_with([' ', '\t']);
        }
        mentioned.extend(options_in(description, is_in_entry));
        let is_table = |found: &&str| description.len() == line.len() || !found.starts_with(' ');
        let values = Vec::from_iter(
            VALUES.find_iter(description).map(|found| found.as_str()).filter(is_table).flat_map(values_in),
        );
        let entry = entries.last_mut().filter(|_| is_in_entry).into_iter().flatten();
        entry
            .filter(|option| option.place != ValuePlace::Nowhere)
            .for_each(|option| option.values.extend(values.clone()));
    }
    // A description may name an option without its value.
    let has_entry = |option: &ProgramOption| {
        entries.iter().flatten().any(|own| own.name.trim_end_matches('=') == option.name)
    };
    mentioned.retain(|option| !has_entry(option));
    entries.into_iter().chain(mentioned.into_iter().map(|option| vec![option])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_layouts_are_read() {
        for (text, expected) in [
            ("  -v, --verbose   say more", "-v --verbose"),
            ("  -o, --output=FILE  write there, as -v says", "-o_ --output=*; -v"),
            ("  --color[=WHEN]  'always', 'never' or 'auto'", "--color --color=*always,never,auto"),
            (
                "  -f format   one of:\n       bin     flat\n       elf64   ELF\nMore, text, here",
                "-f_format,bin,elf64",
            ),
            ("  -O[LEVEL]  optimise\n  -s#  spaces", "-O -O*; -s*"),
            ("  --demuxer $name:  force one (ivf, annexb, section5)", "--demuxer_name,ivf,annexb,section5"),
            ("  --mode {fast,slow}\n  --style=java  OR  -A2", "--mode_fast,slow; --style=*java; -A2"),
            ("usage: p [-d] [-n NUM] non-empty file", "-d; -n_"),
            ("  -q  be quiet\r\n  -b <bits>\tsize", "-q; -b_bits"),
        ] {
            let word = |ProgramOption { name, place, values }: &ProgramOption| {
                format!("{name}{}{}", ["", "*", "_"][*place as usize], values.join(","))
            };
            let entries =
                parse(text).into_iter().map(|entry| Vec::from_iter(entry.iter().map(word)).join(" "));
            assert_eq!(Vec::from_iter(entries).join("; "), expected, "{text}");
        }
    }
}
