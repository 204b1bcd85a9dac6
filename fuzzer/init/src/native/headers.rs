//! Finds the public headers, and the order and the flags with which they compile together.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::built::Built;
use super::compiler::{Flags, Language};
use crate::names::Words;
use crate::output::some_of;
use crate::tree::{file_name, has_extension, is_product, read_text};

/// The time for reading the headers in one language.
const TIME: Duration = Duration::from_secs(20);
/// Some libraries' headers take these for granted, and the harnesses need them.
pub(super) const STANDARD: &str =
    "#include <stdint.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n";

/// The public headers that compile together in one language.
#[derive(Debug)]
pub(super) struct Headers {
    pub language: Language,
    pub flags: Flags,
    /// How they are named in an `#include`, in their order.
    pub spellings: Vec<String>,
    /// Each header that does not compile with the others, and its error.
    pub refused: Vec<(String, String)>,
    /// The headers that compile only as C++, in a library whose harnesses are in C.
    pub in_cxx: Vec<String>,
    /// A source file that includes them all.
    pub source: PathBuf,
    /// For the real path of each public header, the index of the first of the spellings that brings it in.
    pub public: HashMap<PathBuf, usize>,
}

/// How users name the header at `path`.
fn spelling_of(path: &Path) -> PathBuf {
    let below = path
        .ancestors()
        .find(|folder| folder.ends_with("include"))
        .and_then(|folder| path.strip_prefix(folder).ok());
    below.map_or_else(|| file_name(path).into(), PathBuf::from)
}

/// Chooses the public headers among `files`. They are those that are installed, and those in the topmost folder `include` unless the
/// plan for installing picks among those. If there are none, all are.
fn public_among(files: &[PathBuf], is_installed: impl Fn(&str) -> bool) -> Vec<&PathBuf> {
    let own = |path: &'_ Path| path.strip_prefix("fuzz-build").unwrap_or(path).to_owned();
    let is_header = |path: &&PathBuf| {
        has_extension(path, "h hh hpp hxx h++")
            && is_product(&own(path))
            && !Words::of(&path.to_string_lossy()).has("private priv internal impl detail")
    };
    let mut headers = Vec::from_iter(files.iter().filter(is_header));
    let depth = |path: &Path| own(path).iter().position(|part| part == "include");
    let top = headers.iter().filter_map(|path| depth(path)).min();
    // A deeper folder of that name mostly serves another system.
    headers.retain(|path| depth(path).is_none_or(|depth| Some(depth) <= top.map(|top| top + 1)));
    let (installed, others): (Vec<&PathBuf>, Vec<_>) =
        headers.iter().partition(|path| is_installed(&file_name(path)));
    let unnamed = Vec::from_iter(others.into_iter().filter(|path| depth(path).is_some()));
    let picks =
        4 * installed.iter().filter(|path| depth(path).is_some() && !path.starts_with("fuzz-build")).count()
            >= unnamed.len();
    let public = if picks { installed } else { [installed, unnamed].concat() };
    if public.is_empty() { headers } else { public }
}

/// The lines that include these `spellings`.
pub(super) fn includes<'a>(spellings: impl IntoIterator<Item = &'a String>) -> String {
    spellings.into_iter().map(|spelling| format!("#include <{spelling}>\n")).collect()
}

impl Headers {
    /// Finds the public headers of the `built` project that compile in `language`.
    pub(super) fn find(built: &Built, language: Language) -> Result<Self> {
        let mut paths = public_among(&built.files, |name| built.installed.contains(name));
        let texts: HashMap<&PathBuf, String> =
            paths.iter().map(|&path| (path, read_text(&built.shell.copy.join(path)))).collect();
        let is_included = |path: &PathBuf| {
            let name = file_name(path);
            texts
                .values()
                .flat_map(|text| text.lines())
                .any(|line| line.contains(&name) && line.trim_start().starts_with('#'))
        };
        // A header that no other includes is one that users are meant to include.
        paths.sort_by_cached_key(|path| {
            (is_included(path), !path.starts_with("fuzz-build"), std::cmp::Reverse(texts[path].len()))
        });
        let mut headers = Self {
            language,
            flags: Flags::new(built),
            spellings: Vec::new(),
            refused: Vec::new(),
            in_cxx: Vec::new(),
            source: built.shell.work.join("headers").with_extension(language.extension()),
            public: HashMap::new(),
        };
        let started = Instant::now();
        for (nth, path) in paths.iter().enumerate() {
            if started.elapsed() > TIME {
                log::info!("only {nth} of the {} public headers are read, for lack of time", paths.len());
                break;
            }
            headers.add(built, path)?;
        }
        // A header may need one that has come after it.
        for (name, cause) in std::mem::take(&mut headers.refused) {
            match paths.iter().find(|path| spelling_of(path) == Path::new(&name)) {
                Some(path) if started.elapsed() < TIME => headers.add(built, path)?,
                _ => headers.refused.push((name, cause)),
            }
        }
        let real =
            Vec::from_iter(paths.iter().filter_map(|path| built.shell.copy.join(path).canonicalize().ok()));
        headers.public.retain(|path, _| real.contains(path));
        std::fs::write(&headers.source, format!("{STANDARD}{}", includes(&headers.spellings)))?;
        Ok(headers)
    }

    /// Takes those headers from the refused ones that are among the headers that compile `as_cxx`.
    pub(super) fn set_cxx_apart(&mut self, as_cxx: &Self) {
        let is_cxx = |(name, _): &mut (String, String)| as_cxx.refused.iter().all(|(other, _)| other != name);
        self.in_cxx = self.refused.extract_if(.., is_cxx).map(|(name, _)| name).collect();
    }

    /// What the user should know of the headers that no harness uses.
    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let refused = self.refused.first().map(|(name, cause)| {
            let names = some_of(self.refused.iter().map(|(name, _)| name));
            format!("no harness uses {names}, since {name} does not compile after the other public headers: {cause}")
        });
        let in_cxx = (!self.in_cxx.is_empty()).then(|| {
            format!("the harnesses use the API for C, and none uses the C++ of {}", some_of(&self.in_cxx))
        });
        refused.into_iter().chain(in_cxx)
    }

    /// Adds the header at `path`, unless an earlier one includes it, or it does not compile after those.
    fn add(&mut self, built: &Built, path: &Path) -> Result<()> {
        let spelling = spelling_of(path);
        let name = spelling.to_string_lossy().into_owned();
        if self.public.contains_key(&built.shell.copy.join(path)) || self.spellings.contains(&name) {
            return Ok(());
        }
        let mut flags = self.flags.clone();
        flags.add_folder_of(path, &spelling);
        std::fs::write(
            &self.source,
            format!("{STANDARD}{}", includes(self.spellings.iter().chain([&name]))),
        )?;
        let output = flags.run_and_learn(built, &self.source, "-fsyntax-only -H")?;
        if !output.is_success {
            self.refused.push((name, output.cause()));
            return Ok(());
        }
        let read = output
            .errors
            .lines()
            .filter(|line| line.starts_with('.'))
            .filter_map(|line| line.split_once(". "));
        for file in read.filter_map(|(_, file)| built.shell.copy.join(file).canonicalize().ok()) {
            self.public.entry(file).or_insert(self.spellings.len());
        }
        self.spellings.push(name);
        self.flags = flags;
        Ok(())
    }
}

#[test]
fn installed_headers_are_public_and_else_those_in_a_folder_for_headers() {
    for (files, installed, expected) in [
        ("a.h b.h tests/a.h", "a.h", "a.h"),
        ("include/x/a.h include/b.h src/c.h", "a.h", "x/a.h"),
        ("include/x/a.h include/x/a_internal.h src/c.h fuzz-build/include/conf.h", "conf.h", "conf.h x/a.h"),
        ("include/a.h builds/amiga/include/a.h", "a.h", "a.h"),
        ("src/a.hpp vendor/b.h a.c", "", "a.hpp"),
    ] {
        let files = Vec::from_iter(files.split(' ').map(PathBuf::from));
        let public = public_among(&files, |name| name == installed)
            .into_iter()
            .map(|path| spelling_of(path).display().to_string());
        assert_eq!(Vec::from_iter(public).join(" "), expected);
    }
}
