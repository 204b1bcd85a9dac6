//! Reads from an OSS-Fuzz build script what its image would have given it: its language, and the folders at the root.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use kraken_coverage::read_source;
use regex::Regex;

/// The values of `FUZZING_LANGUAGE` that a script gives away, each with the words by which it does.
const SIGNS: [(&str, &[&str]); 7] = [
    ("jvm", &["JAZZER_API_PATH", "JVM_LD_LIBRARY_PATH", "jazzer_driver"]),
    ("swift", &["SWIFTFLAGS", "precompile_swift"]),
    ("javascript", &["compile_javascript_fuzzer"]),
    ("ruby", &["ruzzy-build"]),
    ("python", &["compile_python_fuzzer"]),
    ("go", &["compile_go_fuzzer", "compile_native_go_fuzzer"]),
    ("rust", &["cargo fuzz build"]),
];
/// Those that Kraken cannot fuzz, each with its usual name.
const REFUSED: [(&str, &str); 4] =
    [("jvm", "the JVM"), ("swift", "Swift"), ("javascript", "JavaScript"), ("ruby", "Ruby")];

/// The lines of the file at `path`, without those that are comments.
fn code_of(path: &Path) -> String {
    let text = path.to_str().and_then(read_source).unwrap_or_default();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect()
}

/// The language of a project that has this `project.yaml` and this `script`.
fn language_in(settings: &str, script: &str) -> String {
    let named = settings.lines().find_map(|line| line.strip_prefix("language:")?.split('#').next());
    let shown =
        || SIGNS.iter().find(|(_, words)| words.iter().any(|word| script.contains(word))).map(|sign| sign.0);
    named.map(|name| name.trim().trim_matches(['"', '\''])).or_else(shown).unwrap_or("c++").to_lowercase()
}

/// The value of `FUZZING_LANGUAGE` for the `script` at this path.
pub(crate) fn language_of(script: &Path) -> String {
    language_in(&code_of(&script.with_file_name("project.yaml")), &code_of(script))
}

/// Refuses a `script` whose targets Kraken could not run.
pub(crate) fn check_language(script: &Path) -> Result<()> {
    let language = language_of(script);
    match REFUSED.iter().find(|(name, _)| *name == language) {
        Some((_, name)) => {
            bail!("this is a project for {name}, and Kraken fuzzes only C, C++, Rust, Go and Python")
        }
        None => Ok(()),
    }
}

/// Those of `src`, `out` and `work` with which a path in this `code` begins.
fn roots_in(code: &str) -> impl Iterator<Item = &str> {
    static ROOT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)(?:^|[\s=:(<>,]|\s-[ILCo])["']?/(src|out|work)(?:$|[^\w.-])"#)
            .expect("the pattern is valid")
    });
    ROOT.captures_iter(code).map(|found| found.extract::<1>().1[0])
}

/// The folders at the root that `script` names, or a script that this calls. It runs in `folder`, with `src` as its `$SRC`.
pub(crate) fn named_roots(script: &Path, folder: &Path, src: &Path) -> BTreeSet<String> {
    let code = code_of(script);
    let words = code.split_whitespace().map(|word| word.replace(['"', '\'', '{', '}'], ""));
    let called = words.filter(|word| word.ends_with(".sh")).map(|word| -> PathBuf {
        word.strip_prefix("$SRC/").map_or_else(|| folder.join(&word), |rest| src.join(rest))
    });
    let codes = Vec::from_iter(called.map(|path| code_of(&path)).chain([code.clone()]));
    codes.iter().flat_map(|code| roots_in(code)).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_name_the_language_or_else_the_script_shows_it() {
        for (settings, script, expected) in [
            ("a: b\r\nlanguage: \"JVM\" # why\r\n", "", "jvm"),
            ("language: c", "compile_python_fuzzer a.py", "c"),
            ("", ". precompile_swift", "swift"),
            ("", "compile_native_go_fuzzer_v2 a b c", "go"),
            ("", "make", "c++"),
        ] {
            assert_eq!(language_in(settings, script), expected);
        }
    }

    #[test]
    fn only_a_path_that_begins_at_the_root_names_a_folder_there() {
        for (code, expected) in [
            ("cp /src/a \"/out\"", "src out"),
            ("cc -I/src/a --prefix=/work", "src work"),
            ("cd $SRC/src; ls \"$A\"/src $(pwd)/out ./work /srcs /out.txt ${B}/src", ""),
        ] {
            assert_eq!(Vec::from_iter(roots_in(code)).join(" "), expected);
        }
    }
}
