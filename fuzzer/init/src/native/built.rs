//! Builds the project in a copy, and finds out what that has made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use anyhow::{Result, bail};
use kraken_os::text::shell_word;
use kraken_targets::{Kind, target_file};
use regex::Regex;
use walkdir::WalkDir;

use super::recipe::Recipe;
use super::shell::{Shell, words};
use super::symbols::{Linkable, closure, is_shared};
use crate::Project;
use crate::output::script_part;
use crate::tree::{file_name, has_extension, is_auxiliary, read_text};

/// The start of every recipe.
const COPY: &str = include_str!("../templates/copy.sh");
/// It follows that. The second flag also ends the warnings that a new clang takes for errors.
pub(super) const NO_WARNINGS: &str = "# Warnings are left to the project's own build.\n\
    export CFLAGS=\"$CFLAGS -w -Wno-everything\" CXXFLAGS=\"$CXXFLAGS -w -Wno-everything\"\n";
/// Every instrumented object needs this symbol.
const INSTRUMENTED: &str = "__sanitizer_cov_8bit_counters_init";

/// The project, once it has been built. Its paths start at the copy of the sources.
pub(super) struct Built {
    pub shell: Shell,
    /// The commands that have built it.
    pub script: String,
    /// The errors of a build that has failed in part.
    pub partial_failure: Option<String>,
    /// All files, with those that the build has made.
    pub files: Vec<PathBuf>,
    /// The static libraries, and then the shared ones.
    pub libraries: Vec<Linkable>,
    /// The programs that are meant for users.
    pub programs: Vec<PathBuf>,
    /// The words of the plan for installing it. Of a path they have the last part.
    pub installed: BTreeSet<String>,
    /// The text in which the build has noted its flags.
    pub noted_flags: String,
}

/// How a harness is linked.
#[derive(Debug, Default)]
pub(super) struct Link {
    /// The libraries and the flags, as words for a shell.
    pub words: String,
    /// The commands that put the shared libraries beside the targets.
    pub copy_shared: String,
}

impl Built {
    /// Tries the project's recipes, until one gives a library or a program.
    pub(super) fn find(project: &Project) -> Result<Self> {
        let recipes = Recipe::all(&project.tree);
        if recipes.is_empty() {
            bail!(
                "{} has no CMakeLists.txt, meson.build, configure, Makefile or Cargo.toml, and no small set of C files: run this in a project's top folder",
                project.tree.root.display()
            );
        }
        let mut failures = Vec::new();
        for recipe in recipes {
            project.lab.check_for_stop()?;
            match Self::with(project, &recipe)? {
                Ok(built) => return Ok(built),
                Err(cause) => {
                    project.lab.check_for_stop()?;
                    log::info!("that has failed: {cause}");
                    failures.push(format!("with {}: {cause}", recipe.name));
                }
            }
        }
        bail!(
            "the project does not build, so nothing was written. -v shows more\n  {}",
            failures.join("\n  ")
        )
    }

    /// Builds with one `recipe`, or says why that does not work.
    fn with(project: &Project, recipe: &Recipe) -> Result<Result<Self, String>> {
        log::info!("building a copy of the project with {}", recipe.name);
        if let Some(tool) = recipe.tools.iter().find(|tool| which::which(tool).is_err()) {
            return Ok(Err(format!("{tool} is not installed")));
        }
        let (shell, started) = (Shell::new(project)?, SystemTime::now());
        let configure = format!("{}{NO_WARNINGS}{}", script_part(COPY), recipe.configure);
        let configured = shell.run_in(&project.tree.root, &configure)?;
        if !configured.is_success {
            return Ok(Err(configured.cause()));
        }
        let run = |build: &str| shell.run(&format!("{NO_WARNINGS}{build}"));
        let first = run(&recipe.build)?;
        let partial_failure = (!first.is_success).then(|| first.cause());
        let mut noted_flags = first.text();
        let build = if first.is_success {
            recipe.build.clone()
        } else {
            noted_flags += &run(&recipe.build_what_can_be())?.text();
            format!("# Some parts do not build, and no target needs them.\n{}", recipe.build_what_can_be())
        };
        let plan = shell.run(&recipe.list_installed)?.text();
        let is_separator = |c: char| c.is_whitespace() || "\"',;()".contains(c);
        let installed = plan.split(is_separator).map(|word| file_name(word.as_ref())).collect();
        let script = format!("{configure}\n{build}\n");
        let mut built = Self {
            shell,
            script,
            partial_failure,
            files: Vec::new(),
            libraries: Vec::new(),
            programs: Vec::new(),
            installed,
            noted_flags,
        };
        built.survey(started)?;
        // A library that is all in its headers builds nothing.
        let is_in_headers = project.tree.with_extension(super::SOURCES).all(|path| is_auxiliary(path));
        if built.libraries.is_empty() && built.programs.is_empty() && !is_in_headers {
            return Ok(Err(built
                .partial_failure
                .unwrap_or("it makes no library, and no program but tests".into())));
        }
        Ok(Ok(built))
    }

    /// Lists the files, and finds the libraries and programs among those that are newer than `started`.
    fn survey(&mut self, started: SystemTime) -> Result<()> {
        let copy = &self.shell.copy;
        for entry in WalkDir::new(copy)
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
        {
            let (path, name) = (entry.path().strip_prefix(copy)?, file_name(entry.path()));
            self.files.push(path.into());
            let is_new = entry.metadata()?.modified()? >= started;
            let own_path = path.strip_prefix("fuzz-build").unwrap_or(path);
            if !is_new
                || path.iter().any(|part| part == "CMakeFiles" || part == "meson-private")
                    && !has_extension(path, "pc txt")
            {
                continue;
            }
            if has_extension(path, "pc la") || ["CMakeCache.txt", "link.txt", "build.ninja"].contains(&&*name)
            {
                self.noted_flags += &read_text(entry.path());
            } else if is_auxiliary(own_path) {
            } else if has_extension(path, "a") || is_shared(path) {
                let library = Linkable::read(&self.shell, path)?;
                let is_instrumented = library.needed.contains(INSTRUMENTED)
                    || target_file::has_section(entry.path(), "__sancov_cntrs");
                self.libraries.extend(is_instrumented.then_some(library));
            } else if target_file::intended_kind(entry.path()) == Some(Kind::Program) {
                self.programs.push(path.into());
            }
        }
        self.libraries.sort_by_key(|library| {
            (is_shared(&library.path), !self.installed.contains(&file_name(&library.path)))
        });
        let is_installed = |path: &PathBuf| self.installed.contains(&file_name(path));
        let has_plan =
            self.programs.iter().chain(self.libraries.iter().map(|library| &library.path)).any(is_installed);
        let mut names = BTreeSet::new();
        self.programs
            .retain(|program| (!has_plan || is_installed(program)) && names.insert(file_name(program)));
        Ok(())
    }

    /// Whether one of its libraries defines `symbol`.
    pub(super) fn defines(&self, symbol: &str) -> bool {
        self.libraries.iter().any(|library| library.defined.contains(symbol))
    }

    /// The machine's libraries that the build has named. The compiler links the C library's parts by itself.
    fn system_libraries(&self) -> Result<Vec<(String, Linkable)>> {
        static NAMED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"[\s'"=]-l([\w.+-]+)|/lib([\w+-][\w.+-]*?)\.(?:so|a)\b"#)
                .expect("the pattern is valid")
        });
        let names = NAMED.captures_iter(&self.noted_flags).filter_map(|named| named.get(1).or(named.get(2)));
        let is_own = |name: &str| {
            self.libraries.iter().any(|own| file_name(&own.path).starts_with(&format!("lib{name}.")))
        };
        let mut libraries = Vec::new();
        for name in BTreeSet::from_iter(names.map(|name| name.as_str())) {
            if !is_own(name)
                && !["c", "m", "dl", "rt", "pthread", "gcc", "gcc_s", "stdc++", "c++"].contains(&name)
            {
                let path = self.shell.run(&format!("$CC -print-file-name=lib{name}.so"))?.text();
                libraries.push((format!("-l{name}"), Linkable::read(&self.shell, path.trim().as_ref())?));
            }
        }
        Ok(libraries)
    }

    /// How to link a harness that may need these `symbols`.
    pub(super) fn link(&self, symbols: BTreeSet<String>) -> Result<Link> {
        let own = Vec::from_iter(
            closure(symbols.clone(), &self.libraries).into_iter().map(|index| &self.libraries[index]),
        );
        let needed = own.iter().flat_map(|library| &library.needed).chain(&symbols);
        let (flags, system): (Vec<_>, Vec<_>) = self.system_libraries()?.into_iter().unzip();
        let flags = closure(needed.filter(|symbol| !self.defines(symbol)).cloned().collect(), &system)
            .into_iter()
            .map(|index| &*flags[index]);
        let paths = words(own.iter().map(|library| &library.path));
        let mut all = vec![if own.len() > 1 {
            format!("'-Wl,--start-group' {paths} '-Wl,--end-group'")
        } else {
            paths
        }];
        all.extend(flags.map(String::from));
        if own.iter().any(|library| is_shared(&library.path)) {
            all.push("'-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib'".into());
        }
        let is_needed = |library: &&Linkable| {
            is_shared(&library.path)
                && (!self.programs.is_empty() || own.iter().any(|one| one.path == library.path))
        };
        let copy = |path: &Path| {
            let name = file_name(path);
            format!(
                " {}*",
                shell_word(
                    &path.with_file_name(format!("{}.so", name.split(".so").next().unwrap_or_default()))
                )
            )
        };
        let shared =
            String::from_iter(self.libraries.iter().filter(is_needed).map(|library| copy(&library.path)));
        let copy_shared = if shared.is_empty() {
            shared
        } else {
            format!("mkdir -p \"$OUT/lib\"\ncp -L{shared} \"$OUT/lib/\"\n")
        };
        Ok(Link { words: all.join(" ").trim().into(), copy_shared })
    }
}
