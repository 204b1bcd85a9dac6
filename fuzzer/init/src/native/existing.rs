//! Finds the harnesses that a project has, and the files that each needs beside the library.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kraken_os::text::shell_word;

use super::SOURCES;
use super::built::Built;
use super::compiler::Flags;
use super::symbols::{Linkable, closure};
use crate::output::Draft;
use crate::tree::Tree;

const ENTRY: &str = "LLVMFuzzerTestOneInput";
/// The most files beside a harness that are compiled to see whether it needs them.
const MAX_NEIGHBOURS: usize = 30;

/// One harness of the project's.
#[derive(Debug)]
pub(super) struct Existing {
    /// Its own file, and then its helpers.
    pub sources: Vec<PathBuf>,
    /// The symbols that those need.
    pub needed: BTreeSet<String>,
}

/// Compiles `source`, or says why it does not compile.
fn compile(built: &Built, flags: &mut Flags, source: &Path) -> Result<Result<Linkable, String>> {
    let object = built.shell.work.join("existing.o");
    let mut learned = flags.clone();
    let output = learned.run_and_learn(built, source, &format!("-c -o {}", shell_word(&object)))?;
    if !output.is_success {
        return Ok(Err(output.cause()));
    }
    *flags = learned;
    Ok(Ok(Linkable { path: source.into(), ..Linkable::read(&built.shell, &object)? }))
}

/// Finds the harnesses, and adds what they need to the `flags`. One that does not compile gets a note in the `draft`.
pub(super) fn find(
    tree: &Tree,
    built: &Built,
    flags: &mut Flags,
    draft: &mut Draft,
) -> Result<Vec<Existing>> {
    // A driver only declares the function, and another harness may be no more than an `#include`.
    let defines = |path: &&PathBuf| {
        let text = tree.text(path);
        text.split(ENTRY).skip(1).any(|rest| {
            rest.split_once(')').is_some_and(|(start, after)| {
                start.trim_start().starts_with('(')
                    && after.trim_start().starts_with('{')
                    && start.contains('*')
            })
        })
    };
    let sources = Vec::from_iter(
        tree.with_extension(SOURCES)
            .filter(defines)
            .filter(|path| path.with_extension("c") != Path::new(super::SKELETON)),
    );
    let mut harnesses = Vec::new();
    let mut neighbours: Vec<(&PathBuf, Option<Linkable>)> = Vec::new();
    for &source in &sources {
        let own = match compile(built, flags, source)? {
            Ok(own) if own.defined.contains(ENTRY) && !own.defined.contains("main") => own,
            outcome => {
                let cause = outcome
                    .err()
                    .unwrap_or(format!("it has a main, or no {ENTRY}, without macros of its own"));
                draft.note(format!("the harness {} is left out: {cause}", source.display()));
                continue;
            }
        };
        let is_beside = |path: &&PathBuf| path.parent() == source.parent() && !sources.contains(path);
        for path in tree.with_extension(SOURCES).filter(is_beside).take(MAX_NEIGHBOURS) {
            if neighbours.iter().all(|(known, _)| *known != path) {
                let helper = compile(built, &mut flags.clone(), path)?
                    .ok()
                    .filter(|helper| !helper.defined.contains("main"));
                neighbours.push((path, helper));
            }
        }
        let helpers = Vec::from_iter(
            neighbours.iter().filter(|(path, _)| is_beside(path)).filter_map(|(_, helper)| helper.clone()),
        );
        let missing = own.needed.iter().filter(|symbol| !built.defines(symbol)).cloned().collect();
        let files = Vec::from_iter(
            [&own].into_iter().chain(closure(missing, &helpers).into_iter().map(|index| &helpers[index])),
        );
        for helper in &files[1..] {
            _ = compile(built, flags, &helper.path)?;
        }
        let needed = files.iter().flat_map(|file| file.needed.clone()).collect();
        harnesses.push(Existing { sources: files.iter().map(|file| file.path.clone()).collect(), needed });
    }
    Ok(harnesses)
}
