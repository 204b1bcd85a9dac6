//! Reads the words in a name, which hint at what a function, a parameter or a folder is for.

use heck::ToSnakeCase;

/// A function that has one of these words may reach beyond its process, or trusts its input. It is never called.
pub(crate) const FORBIDDEN: &str = "connect http ftp socket listen fetch download exec execute spawn system shell program unlink \
    mkdir rmdir rename chdir chmod kill exit abort fatal panic sleep dlopen plugin internal private priv unsafe unchecked \
    nocheck trusted insitu assume";
/// The words of a function that makes sense of an input.
pub(crate) const READING: &str = "parse read readf load* decode decompress uncompress inflate unpack deserialize scan \
    slurp next step feed process demux open memopen fopen from import compile tokenize";
/// The words of a parameter that names a file.
pub(crate) const PATH: &str = "path* file* infile* fname fn";
/// The words of a parameter that names any other thing outside the process.
pub(crate) const ADDRESS: &str = "url uri host hostname address command cmd dir directory folder";

/// The words of a name, in lower case.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Words(pub Vec<String>);

impl Words {
    pub(crate) fn of(name: &str) -> Self {
        let snake = name.to_snake_case();
        let words = snake.split('_').map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
        Self(words.filter(|word| !word.is_empty()).map(String::from).collect())
    }

    /// Whether it has a word of the `list`. One of four letters or more may have one more at its end, as in `loads`.
    /// One that is listed with a star may have any, as in `newstate`.
    pub(crate) fn has(&self, list: &str) -> bool {
        let matches = |word: &String, listed: &str| {
            let most = if listed.ends_with('*') { usize::MAX } else { usize::from(listed.len() >= 4) };
            word.strip_prefix(listed.trim_end_matches('*')).is_some_and(|rest| rest.len() <= most)
        };
        list.split_whitespace().any(|listed| self.0.iter().any(|word| matches(word, listed)))
    }

    /// How many of its words `other` has too.
    pub(crate) fn shared_with(&self, other: &Self) -> usize {
        self.0
            .iter()
            .filter(|word| other.has(word) || other.0.iter().any(|own| Self(vec![(*word).clone()]).has(own)))
            .count()
    }
}

/// A name that begins with `wanted`, and is not `taken`. A further one ends in a number.
pub(crate) fn unused(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = [wanted.into()].into_iter().chain((2..).map(|number| format!("{wanted}_{number}")));
    names.find(|name: &String| !is_taken(name)).unwrap_or_default()
}

#[test]
fn a_word_matches_whole_or_with_one_more_letter() {
    for (name, list, expected) in [
        ("json_loadb", "parse load", true),
        ("XMLDocFree2", "free", true),
        ("ft_freetype_version", "free", false),
        ("thread_count", "read", false),
        ("js_newstate", "new*", true),
        ("settle", "set", false),
    ] {
        assert_eq!(Words::of(name).has(list), expected, "{name}");
    }
    assert_eq!(Words::of("parseFlags").shared_with(&Words::of("FOO_PARSER_FLAG")), 2);
    assert_eq!(unused("a", |name| ["a", "a_2"].contains(&name)), "a_3");
}
