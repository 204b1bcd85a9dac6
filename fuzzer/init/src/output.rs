//! The files that are to be written, and the summary of them. Nothing that exists is changed.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_os::text::shell_word;
use kraken_targets::config::{self, Config};
use kraken_targets::inputs::corpus::name_of;

use crate::Project;
use crate::names::unused;
use crate::samples::Samples;
use crate::seeds::Seeds;
use crate::tree::Tree;

/// The names that the build script may have. It takes the first that is free.
const SCRIPTS: [&str; 3] = ["fuzz/build.sh", "fuzz/build-kraken.sh", "fuzz/build-kraken-2.sh"];
/// Every script begins and ends with these.
const SCRIPT_START: &str = include_str!("templates/start.sh");
const SCRIPT_END: &str = include_str!("templates/end.sh");

/// Where a target comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It is a harness that has just been written.
    Generated,
    /// It is a harness that the project had.
    Existing,
    /// It is one of the project's command-line programs.
    Program,
}

/// One target of the project.
#[derive(Debug)]
pub struct Target {
    /// Its name in `$OUT`.
    pub name: String,
    /// See [`Origin`].
    pub origin: Origin,
    /// The functions that a new harness calls, the file of an old one, or a program's command line.
    pub description: String,
    /// The number of its seeds, and the edges that they reach, if seeds have been chosen for it.
    pub seeds: Option<(usize, Option<usize>)>,
}

/// What has been done.
#[derive(Debug, Default)]
pub struct Summary {
    /// The targets that the script builds.
    pub targets: Vec<Target>,
    /// The files that have been written. A folder stands for its seeds.
    pub written: Vec<PathBuf>,
    /// What has been left out, and what else the user should know.
    pub notes: Vec<String>,
    /// The commands to run next.
    pub next: Vec<String>,
}

/// All that is to be written.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    pub summary: Summary,
    /// The part of the script that builds the targets.
    pub build: String,
    /// A script that has this text builds every new harness, and so needs no successor.
    signature: &'static str,
    /// What `kraken.toml` says beside its paths.
    pub settings: String,
    /// The targets whose seeds are no more than the project's code and docs.
    without_samples: Vec<String>,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

/// The folder of the seeds of the target called `name`.
pub(crate) fn seed_folder(name: &str) -> PathBuf {
    Path::new("fuzz/seeds").join(name)
}

/// What a `template` adds to the script. Its first line is only for the linter.
pub(crate) fn script_part(template: &str) -> &str {
    template.split_once('\n').unwrap_or_default().1
}

/// The first few `names`, as a phrase.
pub(crate) fn some_of(names: impl IntoIterator<Item: ToString>) -> String {
    const MOST: usize = 4;
    let names = Vec::from_iter(names.into_iter().map(|name| name.to_string()));
    match names.split_at_checked(MOST) {
        Some((first, rest @ [_, _, ..])) => format!("{} and {} others", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// A name for a file, which every shell and file system takes.
fn plain_name(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
    name.trim_start_matches(['.', '-']).chars().take(60).collect()
}

impl Draft {
    pub(crate) fn new(signature: &'static str) -> Self {
        Self { signature, ..Self::default() }
    }

    pub(crate) fn add_file(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.files.insert(path.into(), content.into());
    }

    pub(crate) fn note(&mut self, note: impl Into<String>) {
        self.summary.notes.push(note.into());
    }

    /// A name for a new target, which begins with `wanted`.
    pub(crate) fn new_name(&self, tree: &Tree, wanted: &str) -> String {
        unused(&plain_name(wanted), |name| {
            self.summary.targets.iter().any(|target| target.name == name) || tree.has(seed_folder(name))
        })
    }

    /// Adds a target with its `seeds`, and with the dictionary that fits them.
    pub(crate) fn add_target(
        &mut self,
        project: &Project,
        name: &str,
        origin: Origin,
        description: String,
        seeds: Option<Seeds>,
    ) {
        if let Some(seeds) = &seeds {
            for seed in &seeds.samples {
                // Build systems and git would take some names for their own.
                let hash = name_of(&seed.bytes);
                self.add_file(
                    seed_folder(name).join(format!("{hash:.6}-{}.seed", plain_name(&seed.name))),
                    &*seed.bytes,
                );
            }
            if let Some(dictionary) =
                seeds.dictionary(project, name).and_then(|path| fs::read(project.tree.root.join(path)).ok())
            {
                self.add_file(format!("fuzz/dictionaries/{name}.dict"), dictionary);
            }
            self.without_samples
                .extend(seeds.samples.iter().all(|seed| !seed.is_likely).then(|| name.into()));
            if seeds.failures > 0 {
                self.note(format!(
                    "{name} fails on {} of the project's samples, which are left out of its seeds",
                    seeds.failures
                ));
            }
        }
        let seeds = seeds.map(|seeds| (seeds.samples.len(), seeds.edges));
        self.summary.targets.push(Target { name: name.into(), origin, description, seeds });
    }

    /// Says which samples are lacking, and which have not been tried.
    pub(crate) fn note_samples(&mut self, project: &Project) {
        let Samples { withheld, surplus, .. } = &project.samples;
        if !self.without_samples.is_empty() {
            let names = some_of(&self.without_samples);
            self.note(format!(
                "the project seems to have no sample input for {names}: add a few in fuzz/seeds"
            ));
        }
        if !withheld.is_empty() {
            let names = some_of(withheld.iter().map(|path| path.display()));
            self.note(format!("what looks like a credential was not tried as a seed, in {names}"));
        }
        if *surplus > 0 {
            self.note(format!(
                "there are too many files and strings to try all as seeds: {surplus} were left out"
            ));
        }
    }

    /// The script that an earlier run has written, if it has that `signature`.
    pub(crate) fn earlier_script(tree: &Tree, signature: &str) -> Option<&'static str> {
        SCRIPTS.into_iter().find(|script| tree.text(script).contains(signature))
    }

    /// Adds the script and the settings, and returns the commands that use them.
    fn add_script(&mut self, tree: &Tree) -> Result<Vec<String>> {
        let script = Self::earlier_script(tree, self.signature)
            .or(SCRIPTS.into_iter().find(|script| !tree.has(script)));
        let script =
            script.with_context(|| format!("{} are all taken: move one away", SCRIPTS.join(", ")))?;
        self.add_file(script, format!("{SCRIPT_START}\n{}\n{}", self.build, script_part(SCRIPT_END)));
        self.add_file("fuzz/.gitignore", "/out/\ntarget/\nkraken-work/\n");
        self.add_file(
            config::FILE,
            format!("script = \"{script}\"\nsrc = \".\"\nout = \"fuzz/out\"\n{}", self.settings),
        );
        let configured =
            tree.has(config::FILE).then(|| Config::parse(&tree.text(config::FILE), config::FILE.as_ref()));
        let is_named = configured
            .transpose()?
            .is_none_or(|config| config.script.is_some_and(|named| named == Path::new(script)));
        let build = if is_named {
            "kraken build".into()
        } else {
            format!("kraken build {} --src .", shell_word(script.as_ref()))
        };
        Ok(vec![build, "kraken fuzz".into()])
    }

    /// Writes each file that does not exist.
    pub(crate) fn write(mut self, tree: &Tree) -> Result<Summary> {
        self.summary.next = self.add_script(tree)?;
        for (path, content) in self.files.iter().filter(|(path, _)| !tree.has(path)) {
            let write = || -> std::io::Result<()> {
                let file = tree.root.join(path);
                fs::create_dir_all(file.with_file_name(""))?;
                let mode = if SCRIPTS.iter().any(|script| path == Path::new(script)) { 0o777 } else { 0o666 };
                OpenOptions::new().write(true).create_new(true).mode(mode).open(file)?.write_all(content)
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
            self.summary.written.push(if path.starts_with(seed_folder("")) {
                seed_folder("")
            } else {
                path.clone()
            });
        }
        self.summary.written.dedup();
        Ok(self.summary)
    }
}
