//! Builds one target as it was at any commit, in a worktree of its own.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use kraken_os::files::remove_tree;
use kraken_os::git::Repository;
use kraken_targets::discovery::NamedBuilds;
use tempfile::TempDir;

use crate::source_copy::{Sources, link_neighbours, place_in};

/// How a target is built. All paths are canonical, and are those in the user's own tree.
#[derive(Debug, Clone)]
pub enum Recipe {
    /// By `kraken build`.
    Script {
        /// The script.
        path: PathBuf,
        /// Its `$SRC`.
        src: PathBuf,
    },
    /// By `kraken cargo`.
    Cargo {
        /// The fuzz crate.
        folder: PathBuf,
        /// The arguments that choose its features.
        features: Vec<String>,
    },
}

/// The target that is wanted.
#[derive(Debug, Clone)]
pub struct Wanted {
    /// How it is built.
    pub recipe: Recipe,
    /// The name of the sanitizer.
    pub sanitizer: String,
    /// Its path in the user's own build.
    pub target: PathBuf,
    /// Source files that it is known to have, among which its harness may be.
    pub sources: BTreeSet<PathBuf>,
}

/// A worktree, which is removed when this is dropped. The rest of the file system is linked in around it, so that a script
/// outside the repository finds the worktree where it would find the user's tree.
#[derive(Debug)]
pub struct Workshop {
    /// The worktree.
    pub worktree: Repository,
    user: Repository,
    wanted: Wanted,
    /// Today's files that make up the harnesses and their build, from the top of the repository.
    harnesses: BTreeSet<PathBuf>,
    /// What lies in `$SRC` outside the repository. A build may write there, so each gets a copy.
    beside: Option<Sources>,
    /// The folder that stands for `/`.
    mirror: PathBuf,
    scratch: TempDir,
}

/// Writes the submodules that `commit` of `repository` has into `folder`, as far as the user has checked them out.
fn export_submodules(repository: &Repository, commit: &str, folder: &Path, index: &Path) -> Result<()> {
    for (path, commit) in repository.submodules(Some(commit))? {
        let Some(inner) = repository.submodule(&path) else { continue };
        let to = folder.join(&path);
        remove_tree(&to);
        let [mut read, mut write] = [&format!("read-tree {commit}"), "checkout-index --all --prefix"]
            .map(|words| inner.command(words));
        for command in [&mut read, write.arg(to.join(""))] {
            if !command.env("GIT_INDEX_FILE", index).output()?.status.success() {
                bail!("the submodule {path} lacks its commit {commit:.12}");
            }
        }
        export_submodules(&inner, &commit, &to, index)?;
    }
    Ok(())
}

impl Workshop {
    /// Adds a worktree to the `user`'s repository.
    pub fn open(user: Repository, wanted: Wanted) -> Result<Self> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let mirror = scratch.path().canonicalize()?.join("mirror");
        let root = place_in(&mirror, &user.root);
        let beside = match &wanted.recipe {
            Recipe::Script { src, .. } if !src.starts_with(&user.root) => {
                let left_out = [user.root.clone(), scratch.path().canonicalize()?];
                let out = wanted
                    .target
                    .parent()
                    .filter(|out| out != src && !user.root.starts_with(out))
                    .map(PathBuf::from);
                Some(Sources::list(vec![src.clone()], &Vec::from_iter(left_out.into_iter().chain(out)))?)
            }
            _ => None,
        };
        user.run("worktree add --quiet --detach --no-checkout", &[root.as_os_str()])
            .context("cannot add a worktree")?;
        let (Recipe::Script { path, .. } | Recipe::Cargo { folder: path, .. }) = &wanted.recipe;
        let own = match &wanted.recipe {
            Recipe::Script { .. } => path.clone(),
            Recipe::Cargo { .. } => path.join("Cargo.toml"),
        };
        // `git grep` fails if nothing matches.
        let found = user
            .list("grep -lzIF --untracked -e LLVMFuzzerTestOneInput -e fuzz_target! -e atheris.Setup", &[])
            .unwrap_or_default();
        let harnesses = found
            .into_iter()
            .map(PathBuf::from)
            .chain(own.strip_prefix(&user.root).map(PathBuf::from))
            .collect();
        Ok(Self { worktree: Repository { root }, user, wanted, harnesses, beside, mirror, scratch })
    }

    /// Where the user's `path` is for a build.
    fn mirrored(&self, path: &Path) -> PathBuf {
        place_in(&self.mirror, path)
    }

    /// The variables that name the user's tree, with the worktree in its place.
    pub fn variables(&self) -> Vec<(String, String)> {
        let root = self.user.root.to_string_lossy();
        let moved = |(name, value): (OsString, OsString)| {
            let (name, value) = (name.into_string().ok()?, value.into_string().ok()?);
            let names_tree = |(at, _): (usize, &str)| {
                value[at + root.len()..].chars().next().is_none_or(|next| "/: ".contains(next))
            };
            // The programs on the `PATH` are tools, and no commit has them built.
            (value.match_indices(&*root).any(names_tree)
                && !["PATH", "HOME", "TMPDIR", "PYTHON", "VIRTUAL_ENV", "XDG_CACHE_HOME"].contains(&&*name))
            .then(|| (name, value.replace(&*root, &self.worktree.root.to_string_lossy())))
        };
        std::env::vars_os().filter_map(moved).collect()
    }

    /// Whether `file` is one of the user's own sources, which no build of another commit may use.
    pub fn is_users(&self, file: &Path) -> bool {
        let own = file
            .canonicalize()
            .ok()
            .filter(|file| file.starts_with(&self.user.root) && !file.starts_with(&self.mirror));
        own.is_some_and(|file| {
            self.user
                .run("ls-files --recurse-submodules --", &[file.as_os_str()])
                .is_ok_and(|listed| !listed.is_empty())
        })
    }

    /// Puts all that lies around the worktree in its place.
    fn surround(&self) -> Result<()> {
        if let Some(beside) = &self.beside {
            beside.replace_copy(&self.mirror, &self.worktree.root)?;
        }
        link_neighbours(std::slice::from_ref(&self.user.root), &self.mirror);
        Ok(())
    }

    /// Whether the commit that is checked out lacks the file that builds the target, or the target's own harness.
    fn lacks_harness(&self) -> bool {
        let is_needed = |file: &&PathBuf| {
            let path = self.user.root.join(file);
            let is_recipe = match &self.wanted.recipe {
                Recipe::Script { path: script, .. } => *script == path,
                Recipe::Cargo { folder, .. } => folder.join("Cargo.toml") == path,
            };
            is_recipe || self.wanted.sources.contains(&path)
        };
        self.harnesses.iter().filter(is_needed).any(|file| !self.worktree.root.join(file).exists())
    }

    /// Puts today's harnesses and their build into the worktree. From a folder for fuzzing it also adds what is missing.
    fn add_harnesses(&self) -> Result<()> {
        let is_for_fuzzing = |folder: &&Path| folder.to_string_lossy().to_lowercase().contains("fuzz");
        let folders = Vec::from_iter(
            self.harnesses
                .iter()
                .filter_map(|file| file.parent())
                .filter(is_for_fuzzing)
                .map(Path::as_os_str),
        );
        let beside = if folders.is_empty() {
            Vec::new()
        } else {
            self.user.list("ls-files -z --cached --others --exclude-standard --", &folders)?
        };
        let missing =
            beside.into_iter().map(PathBuf::from).filter(|file| !self.worktree.root.join(file).exists());
        for file in missing.chain(self.harnesses.clone()).filter(|file| self.user.root.join(file).is_file()) {
            let to = self.worktree.root.join(&file);
            fs::create_dir_all(to.with_file_name(""))?;
            // It may be a link, which leads out of the worktree.
            _ = fs::remove_file(&to);
            fs::copy(self.user.root.join(&file), to)
                .with_context(|| format!("cannot copy {}", file.display()))?;
        }
        Ok(())
    }

    /// Runs the recipe, and returns the target. If there is none, the error says whether the recipe has failed.
    fn run_recipe(&self) -> Result<Result<PathBuf, (bool, String)>> {
        let Wanted { recipe, sanitizer, target, .. } = &self.wanted;
        let (out, name) = (self.scratch.path().join("out"), target.file_name().unwrap_or_default());
        remove_tree(&out);
        let mut command = Command::new(std::env::current_exe()?);
        command.envs(self.variables());
        match recipe {
            Recipe::Script { path, src } => command
                .args(["build", "--config", "/dev/null", "-o"])
                .arg(&out)
                .arg("--src")
                .arg(self.mirrored(src))
                .arg(self.mirrored(path)),
            Recipe::Cargo { folder, features } => {
                command.env("CARGO_TARGET_DIR", self.scratch.path().join("cargo"));
                command
                    .args(["cargo", "--build-only", "--no-regions"])
                    .args(features)
                    .arg("--fuzz-dir")
                    .arg(self.mirrored(folder))
                    .arg(name)
            }
        };
        let here = self.mirrored(&std::env::current_dir()?);
        fs::create_dir_all(&here)?;
        command.args(["--sanitizer", sanitizer]).current_dir(&here).env("PWD", &here).stdin(Stdio::null());
        let output = command.output().context("cannot start the build")?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let in_out = NamedBuilds::of_target(&out, &name.to_string_lossy()).ok();
        // A script may fail at another target, and a program may stay where it was built.
        let built = match recipe {
            Recipe::Cargo { .. } => printed.lines().next().map(OsString::from).map(PathBuf::from),
            Recipe::Script { .. } => {
                (in_out.as_ref().and_then(|out| out.path(&name.to_string_lossy(), None)).map(PathBuf::from))
                    .or_else(|| {
                        Some(self.mirrored(target))
                            .filter(|path| target.starts_with(&self.user.root) && path.is_file())
                    })
            }
        };
        let errors = String::from_utf8_lossy(&output.stderr);
        let line =
            errors.lines().find(|line| line.contains("error")).or(errors.lines().last()).unwrap_or_default();
        let has_failed = !output.status.success()
            && !["left no fuzz target", "has no target called"].iter().any(|words| errors.contains(words));
        Ok(built.ok_or_else(|| (has_failed, line.replace(&format!("{}/", self.worktree.root.display()), ""))))
    }

    /// Builds `commit`, and returns the target, or else the reason why there is none.
    pub fn build(&self, commit: &str) -> Result<Result<PathBuf, String>> {
        self.worktree
            .run(&format!("checkout --quiet --force --no-recurse-submodules --detach {commit}"), &[])?;
        self.worktree.run("clean -qffdx", &[])?;
        self.surround()?;
        if let Err(error) =
            export_submodules(&self.user, commit, &self.worktree.root, &self.scratch.path().join("index"))
        {
            return Ok(Err(format!("{error:#}")));
        }
        let lacks_harness = self.lacks_harness();
        lacks_harness.then(|| self.add_harnesses()).transpose()?;
        let mut built = self.run_recipe()?;
        if !lacks_harness && matches!(built, Err((false, _))) {
            self.add_harnesses()?;
            built = self.run_recipe()?;
        }
        Ok(built.map_err(|(has_failed, line)| {
            if has_failed {
                format!("it does not build: {line}")
            } else {
                "its build lacks the target".into()
            }
        }))
    }
}

impl Drop for Workshop {
    fn drop(&mut self) {
        remove_tree(&self.worktree.root);
        _ = self.user.run("worktree remove --force", &[self.worktree.root.as_os_str()]);
    }
}
