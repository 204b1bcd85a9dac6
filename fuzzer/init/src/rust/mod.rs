//! Sets up a Cargo project.

mod api;
mod fuzz_crate;
mod rustdoc;
mod search;
mod source;

use std::path::{Path, PathBuf};

use anyhow::Result;
use api::{Crate, Entry};
use fuzz_crate::Scratch;
use heck::ToSnakeCase;
use search::Search;

use crate::Project;
use crate::names::unused;
use crate::output::{Draft, Origin, script_part};
use crate::tree::{Tree, is_auxiliary};

/// The part of the script that builds every fuzz crate.
const BUILD: &str = include_str!("../templates/cargo.sh");
/// The most round trips that are offered, and the most functions that a skeleton names.
const MAX_ROUND_TRIPS: usize = 3;
const MAX_CANDIDATES: usize = 8;

/// The harnesses in the fuzz crates that the script builds.
fn existing_harnesses(tree: &Tree) -> Vec<&PathBuf> {
    tree.with_extension("rs")
        .filter(|path| path.starts_with("fuzz") && tree.text(path).contains("fuzz_target!"))
        .collect()
}

/// The new fuzz crate.
struct NewCrate<'a> {
    project: &'a Project,
    draft: Draft,
    folder: PathBuf,
    /// The name of each target, and whether it is a round trip.
    targets: Vec<(String, bool)>,
}

impl NewCrate<'_> {
    /// Adds a harness whose name has the last parts of `path`, and returns that name.
    fn add(&mut self, path: &str, is_round_trip: bool, source: String) -> String {
        let mut parts = Vec::from_iter(path.split("::").skip(1).map(|part| part.to_snake_case()));
        parts.dedup();
        let wanted = parts[parts.len().saturating_sub(3)..].join("_");
        let name = unused(&self.draft.new_name(&self.project.tree, &wanted), |name| {
            self.targets.iter().any(|target| target.0 == name)
        });
        self.draft.add_file(self.folder.join(format!("fuzz_targets/{name}.rs")), source);
        self.targets.push((name.clone(), is_round_trip));
        name
    }

    fn add_round_trips<'a>(
        &mut self,
        scratch: &Scratch,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Result<()> {
        for path in entries.filter_map(|entry| entry.round_trip.as_ref()).take(MAX_ROUND_TRIPS) {
            let source = source::harness(
                &format!("Checks that a `{path}` which is printed parses again."),
                &source::round_trip(path),
            );
            if scratch.check(&source)?.is_empty() {
                let name = self.add(&format!("{path}::round_trip"), true, source);
                let manifest = self.folder.join("Cargo.toml");
                self.draft.note(format!("{name} is off, since only you know whether it must hold. To turn it on, uncomment it in {}", manifest.display()));
            }
        }
        Ok(())
    }

    fn add_skeleton(&mut self, likeliest: Vec<String>) {
        let hint = "// Hand `data` to the library. These are the likeliest functions:".to_owned();
        let lines = [hint]
            .into_iter()
            .chain(likeliest.iter().take(MAX_CANDIDATES).map(|name| format!("//   {name}")))
            .chain(["_ = data;".into()]);
        let name = self.add("::skeleton", false, source::harness("Fill this in.", &Vec::from_iter(lines)));
        let path = self.folder.join(format!("fuzz_targets/{name}.rs"));
        self.draft.note(format!(
            "no harness could be written. {} names the likeliest functions: fill it in",
            path.display()
        ));
    }
}

pub(crate) fn set_up(project: &Project) -> Result<Draft> {
    let tree = &project.tree;
    let packages = fuzz_crate::packages(&tree.root)?;
    let scratch = Scratch::new(project.lab.new_folder()?, &packages)?;
    let (mut entries, mut functions) = (Vec::new(), Vec::new());
    for package in &packages {
        log::info!("reading the public API of {}", package.name);
        let json = scratch.documentation(package)?;
        let documented = Crate::new(&json, &package.library);
        entries.extend(documented.entries());
        functions.extend(documented.function_names());
    }
    entries.sort_by_key(|entry| !entry.is_likely);

    let build = script_part(BUILD);
    let mut draft = Draft::new(build);
    draft.build = build.into();
    // Without unsafe code, ASan would only cost time.
    let has_unsafe = tree.with_extension("rs").any(|path| {
        !is_auxiliary(path) && ["unsafe {", "unsafe fn"].iter().any(|text| tree.text(path).contains(text))
    });
    draft.settings =
        if has_unsafe { "sanitizers = [\"none\", \"address\"]\n" } else { "sanitizers = [\"none\"]\n" }
            .into();
    let existing = existing_harnesses(tree);
    for path in &existing {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        draft.add_target(project, &name, Origin::Existing, path.display().to_string(), None);
    }
    let search = Search {
        project,
        scratch: &scratch,
        existing: existing.iter().map(|path| tree.text(path)).collect(),
    };
    let chosen = search.run(&entries)?;
    draft.note_samples(project);
    if chosen.is_empty() && !existing.is_empty() {
        draft.note("no new harness would add to those that are there");
        return Ok(draft);
    }

    let folder = if tree.has("fuzz/Cargo.toml") {
        unused("fuzz/more", |folder| tree.has(folder))
    } else {
        "fuzz".into()
    };
    let mut new = NewCrate { project, draft, folder: folder.into(), targets: Vec::new() };
    if chosen.is_empty() {
        new.add_skeleton(functions);
    }
    let is_new = |entry: &&Entry| {
        entry
            .round_trip
            .as_ref()
            .is_some_and(|path| !search.existing.contains(&format!("printed.parse::<{path}>")))
    };
    let mut offered = Vec::from_iter(entries.iter().filter(is_new));
    offered.sort_by_key(|entry| chosen.iter().all(|(candidate, _)| candidate.entry.call != entry.call));
    for (candidate, seeds) in chosen {
        let entry = &candidate.entry.name;
        let name =
            new.add(entry, false, source::harness(&format!("Fuzzes `{entry}`."), &candidate.statements()));
        let calls = Vec::from_iter([&**entry].into_iter().chain(candidate.uses.iter().map(|one| &*one.name)))
            .join(", ");
        new.draft.add_target(project, &name, Origin::Generated, calls, Some(seeds));
    }
    new.add_round_trips(&scratch, offered.into_iter())?;
    let up = PathBuf::from_iter(new.folder.iter().map(|_| ".."));
    let relative =
        |folder: &Path| up.iter().chain(folder.strip_prefix(&tree.root).unwrap_or(folder)).collect();
    new.draft
        .add_file(new.folder.join("Cargo.toml"), fuzz_crate::manifest(&packages, relative, &new.targets));
    Ok(new.draft)
}
