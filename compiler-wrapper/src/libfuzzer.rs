//! Puts Kraken's engine in the place of libFuzzer's archives, which a program with its own `main` names by their path.

use std::ffi::OsString;

use crate::intent::words_in;

/// Whether `word` links one of those archives, as in `/lib/libclang_rt.fuzzer_no_main-x86_64.a` or `-lclang_rt.fuzzer`.
fn is_archive(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word);
    let name = ["-l:lib", "-l", "lib"].iter().find_map(|start| name.strip_prefix(start));
    name.is_some_and(|name| name.starts_with("clang_rt.fuzzer"))
}

/// Replaces each such archive among the `arguments`. A response file that has one is replaced by its words.
pub(crate) fn replace_archives(arguments: Vec<OsString>) -> Vec<OsString> {
    let mut replaced = Vec::new();
    for argument in arguments {
        let text = argument.to_string_lossy();
        let words = match (text.strip_prefix('@'), text.strip_prefix("-Wl,")) {
            (Some(file), _) => words_in(file),
            (_, Some(list)) => {
                let for_linker =
                    |word: &str| if is_archive(word) { word.into() } else { format!("-Wl,{word}") };
                list.split(',').map(for_linker).collect()
            }
            _ => vec![text.into()],
        };
        if words.iter().any(|word| is_archive(word)) {
            replaced.extend(
                words
                    .into_iter()
                    .map(|word| if is_archive(&word) { "-fsanitize=fuzzer".into() } else { word.into() }),
            );
        } else {
            replaced.push(argument);
        }
    }
    replaced
}

#[test]
fn every_way_to_name_the_archive_asks_for_the_engine() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a.o /x/libclang_rt.fuzzer_no_main.a").unwrap();
    for (word, expected) in [
        ("/x/libclang_rt.fuzzer_no_main-x86_64.a", "-fsanitize=fuzzer"),
        ("-l:libclang_rt.fuzzer.a", "-fsanitize=fuzzer"),
        ("-Wl,--whole-archive,-lclang_rt.fuzzer_no_main", "-Wl,--whole-archive -fsanitize=fuzzer"),
        (&format!("@{}", file.path().display()), "a.o -fsanitize=fuzzer"),
        ("-Wl,-rpath,/libclang_rt.fuzzer/lib", "-Wl,-rpath,/libclang_rt.fuzzer/lib"),
        ("libclang_rt.asan.a", "libclang_rt.asan.a"),
    ] {
        assert_eq!(replace_archives(vec![word.into()]).join(" ".as_ref()), expected);
    }
}
