//! Sets up a project in C or C++.

pub(crate) mod api;
mod arguments;
mod built;
mod calls;
mod compiler;
mod entries;
mod existing;
mod growth;
mod headers;
mod library;
mod programs;
mod recipe;
mod sequence;
mod shell;
mod source;
mod statements;
mod symbols;
mod trial;
mod trial_program;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use built::{Built, NO_WARNINGS};
use compiler::Flags;
use existing::Existing;
use kraken_os::text::shell_word;
use kraken_targets::config;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::RunSpec;
use library::Library;
use sequence::{Sequence, Step};
use shell::words;

use crate::Project;
use crate::lab::{Framing, Input};
use crate::names::unused;
use crate::output::{Draft, Origin, script_part, seed_folder};
use crate::seeds::Seeds;

/// The extensions of source files.
const SOURCES: &str = "c cc cpp cxx";
/// The script builds each file in this folder as a harness.
const HARNESSES: &str = "fuzz/harnesses";
const LOOP: &str = "for source in fuzz/harnesses/*.{c,cc}; do\n  harness \"$(basename \"${source%.*}\")\" \"$source\"\ndone\n";
/// The file that the user is left with if no harness can be written.
const SKELETON: &str = "fuzz/skeleton.c";
/// The most functions that it names.
const MAX_CANDIDATES: usize = 8;

/// Builds harnesses with the very lines that the script gets, and adds them to the draft.
struct Assembler<'a> {
    project: &'a Project,
    library: &'a Library,
    /// The part of the script that defines the function `harness`.
    definition: String,
    draft: Draft,
    /// A few seeds of the harnesses.
    valid: Vec<Input>,
}

impl Assembler<'_> {
    /// Builds the target `name` from `sources`, or says why that does not work.
    fn build(&self, name: &str, sources: &[PathBuf]) -> Result<Result<Replayer, String>> {
        let shell = &self.library.built.shell;
        let output =
            shell.run(&format!("{NO_WARNINGS}{}harness {name} {}", self.definition, words(sources)))?;
        let open = || {
            self.project
                .lab
                .open(&shell.out.join(name), &RunSpec::default())
                .map_err(|error| format!("{error:#}"))
        };
        Ok(if output.is_success { open() } else { Err(output.cause()) })
    }

    fn add_existing(&mut self, Existing { sources, .. }: &Existing) -> Result<()> {
        let Project { tree, .. } = self.project;
        let stem = sources[0]
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let name = unused(&stem, |name| self.draft.summary.targets.iter().any(|target| target.name == name));
        let target = match self.build(&name, sources)? {
            Ok(target) => target,
            Err(cause) => {
                self.draft.note(format!("the harness {} is left out: {cause}", sources[0].display()));
                return Ok(());
            }
        };
        if !sources[0].starts_with(HARNESSES) {
            let line = format!("harness {name} {}\n", words(sources));
            if let Some(script) = Draft::earlier_script(tree, LOOP)
                .filter(|script| !tree.text(script).contains(&shell_word(&sources[0])))
            {
                self.draft.note(format!(
                    "{script} does not build {}: add the line `{}`",
                    sources[0].display(),
                    line.trim()
                ));
                return Ok(());
            }
            self.draft.build += &line;
        }
        let seeds = (!tree.has(seed_folder(&name)))
            .then(|| Seeds::choose_with_padding(self.project, &target))
            .transpose()?;
        self.valid.extend(seeds.iter().flat_map(|seeds| seeds.best_samples.clone()));
        self.draft.add_target(self.project, &name, Origin::Existing, sources[0].display().to_string(), seeds);
        Ok(())
    }

    fn add_generated(&mut self, sequence: &Sequence) -> Result<()> {
        let Library { api, headers, set_up, built, .. } = self.library;
        let name = self.draft.new_name(&self.project.tree, &source::name(api, sequence));
        let path = Path::new(HARNESSES).join(&name).with_extension(headers.language.extension());
        let functions = sequence.steps().flat_map(Step::functions).chain(set_up.iter().copied());
        let used = BTreeSet::from_iter(functions.map(|index| api.functions[index].header));
        let fewest = Vec::from_iter(used.iter().map(|&index| headers.spellings[index].clone()));
        std::fs::create_dir_all(built.shell.copy.join(HARNESSES))?;
        let mut cause = String::from("a file of that name is there");
        // A header may need an earlier one.
        for included in [&fewest, &headers.spellings].into_iter().filter(|_| !self.project.tree.has(&path)) {
            let text = source::harness(api, headers.language, included, sequence, set_up);
            std::fs::write(built.shell.copy.join(&path), &text)?;
            let target = self.build(&name, std::slice::from_ref(&path))?;
            let Ok(target) = target.map_err(|why| cause = why) else { continue };
            let seeds = Seeds::choose(
                self.project,
                &target,
                &Framing { after: vec![0; sequence.settings_len()], ..Framing::default() },
            )?;
            self.valid.extend(seeds.best_samples.clone());
            self.draft.add_file(&path, text);
            let calls = source::calls(api, sequence);
            self.draft.add_target(self.project, &name, Origin::Generated, calls, Some(seeds));
            return Ok(());
        }
        self.draft.note(format!("the new harness {} is left out: {cause}", path.display()));
        Ok(())
    }

    /// Leaves the user a harness to fill in, for this `reason`.
    fn add_skeleton(&mut self, reason: &str) {
        let Library { api, headers, .. } = self.library;
        let takes_input = |index: usize| !arguments::feeds(&api.functions[index]).is_empty();
        let mut candidates = self.library.ranked(|_| true);
        candidates.sort_by_key(|&index| !takes_input(index));
        let line = |index: usize| {
            let function = &api.functions[index];
            let parameters =
                Vec::from_iter(function.parameters.iter().map(|parameter| &*parameter.ty.spelling));
            format!("  //   {} {}({})\n", function.result.spelling, function.name, parameters.join(", "))
        };
        let lines = String::from_iter(candidates.into_iter().take(MAX_CANDIDATES).map(line));
        let hint = if lines.is_empty() {
            " No function has been found in a public header."
        } else {
            " These are the likeliest functions:"
        };
        let path = Path::new(SKELETON).with_extension(headers.language.extension());
        let text = format!(
            "// Fill this in, and move it to {HARNESSES}.\n{}{} {{\n  \
             // Hand the input to the library, and free what that returns.{hint}\n{lines}  return 0;\n}}\n",
            source::prelude(api, headers.language, &headers.spellings, |_| false, &[]),
            source::head(headers.language, None)
        );
        self.draft.add_file(&path, text);
        self.draft.note(format!(
            "{reason}. {} names the likeliest functions: fill it in, and move it to {HARNESSES}",
            path.display()
        ));
    }
}

/// The sequences of calls that are worth a harness.
fn search(project: &Project, library: &Library) -> Result<Vec<Sequence>> {
    let mut sketches = entries::find(project, library)?;
    growth::add_calls(&project.lab, library, &mut sketches)?;
    growth::finish(&project.lab, library, &sketches)
}

pub(crate) fn set_up(project: &Project) -> Result<Draft> {
    let built = Built::find(project)?;
    let mut draft = Draft::new(LOOP);
    built.partial_failure.iter().for_each(|cause| {
        draft.note(format!("a part of the project does not build, which the script ignores: {cause}"))
    });
    let mut flags = Flags::new(&built);
    let existing = existing::find(&project.tree, &built, &mut flags, &mut draft)?;
    let library =
        Library::read(project, built, existing.iter().flat_map(|harness| harness.needed.clone()).collect())?;
    let Library { built, headers, link, .. } = &library;
    headers.notes().for_each(|note| draft.note(note));
    let sequences = search(project, &library)?;

    log::info!("building the harnesses, and choosing their seeds");
    let function = script_part(include_str!("../templates/harness.sh"));
    let definition = format!(
        "flags=({})\nlibraries=({})\n{}\n{function}\n",
        headers.flags.and(&flags).words(),
        link.words,
        link.copy_shared
    );
    draft.build = format!("{}\n{definition}{LOOP}", built.script);
    let mut assembler = Assembler { project, library: &library, definition, draft, valid: Vec::new() };
    existing.iter().try_for_each(|harness| assembler.add_existing(harness))?;
    sequences.iter().try_for_each(|sequence| assembler.add_generated(sequence))?;
    let missed = library.missed_entry_points(&sequences);
    match assembler.draft.summary.targets.iter().map(|target| target.origin).next_back() {
        None => assembler.add_skeleton("no harness could be written"),
        _ if !missed.is_empty() => assembler.add_skeleton(&format!(
            "no harness could be written for {}, behind which lies more code",
            missed.join(", ")
        )),
        Some(Origin::Existing) => assembler.draft.note("no new harness would add to those that are there"),
        Some(_) => {}
    }
    let Assembler { mut draft, valid, .. } = assembler;
    let uncalled = library.largest_uncalled(&sequences);
    if !uncalled.is_empty() && !draft.summary.targets.is_empty() {
        draft.note(format!(
            "more code lies behind {}, which no harness calls: add calls in {HARNESSES}",
            uncalled.join(", ")
        ));
    }
    if !project.tree.has(config::FILE) && Draft::earlier_script(&project.tree, LOOP).is_none() {
        programs::add(project, built, !link.copy_shared.is_empty(), valid, &mut draft)?;
    } else if !built.programs.is_empty() {
        draft.note(format!(
            "no program has been tried, since only {} can add one, and that stays as it is",
            config::FILE
        ));
    }
    draft.note_samples(project);
    Ok(draft)
}
