//! Asks git what has changed in the working tree since a revision.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use anyhow::{Context, Result, bail, ensure};
use kraken_os::git::Repository;

use super::{Change, ChangedFile, MAX_PATCH_MB, is_source, patch};

/// The options of `git diff` that give one form of output, whatever the user's configuration says.
const DIFF: &str = "diff --no-color --no-ext-diff --no-textconv --no-relative --no-prefix --find-renames --ignore-cr-at-eol \
    --ignore-submodules=all";

/// The text of the file at `path` in `repository`, unless it is binary.
fn text_of(repository: &Repository, path: &str) -> Option<String> {
    crate::read_source(&repository.root.join(path).to_string_lossy()).filter(|text| !text.contains('\0'))
}

/// What has changed since `commit` in the files at `paths`, or else in all. It adds these `options`.
fn diff(
    repository: &Repository,
    commit: &str,
    options: &str,
    paths: &[&str],
) -> Result<BTreeMap<String, ChangedFile>> {
    let text = repository.text(
        &format!("{DIFF} --unified=0 {options} {commit} --"),
        &Vec::from_iter(paths.iter().map(OsStr::new)),
    )?;
    ensure!(text.len() as u64 <= MAX_PATCH_MB << 20, "the change is over the limit of {MAX_PATCH_MB} MiB");
    patch::parse(&text)
}

/// The paths before and after the change of each file that git takes for binary, from the entries of `--numstat -z`.
fn binary_files(entries: &[String]) -> Vec<[&str; 2]> {
    let mut entries = entries.iter().map(String::as_str);
    let mut files = Vec::new();
    while let Some(entry) = entries.next() {
        let path = entry.splitn(3, '\t').last().unwrap_or_default();
        // The two paths of a renamed file are entries of their own.
        let paths = [(); 2].map(|()| if path.is_empty() { entries.next().unwrap_or_default() } else { path });
        files.extend(entry.starts_with("-\t").then_some(paths));
    }
    files
}

impl Change {
    /// Adds what has changed in `repository`, whose paths get this `prefix`. Without a `commit`, all of it is new.
    fn add(&mut self, repository: &Repository, commit: Option<&str>, prefix: &str) -> Result<()> {
        let mut files = BTreeMap::new();
        if let Some(commit) = commit {
            files = diff(repository, commit, "", &[])?;
            // An attribute such as `-diff` makes git take a text for binary.
            for paths @ [_, path] in
                binary_files(&repository.list(&format!("{DIFF} --numstat -z {commit} --"), &[])?)
            {
                if is_source(path) || !super::is_document(path) {
                    match text_of(repository, path) {
                        Some(_) => files.extend(diff(repository, commit, "--text", &paths)?),
                        None if is_source(path) && repository.root.join(path).exists() => {
                            self.unseen.push(format!("{prefix}{path} has changed, but is not text in UTF-8"));
                        }
                        None => {}
                    }
                }
            }
            let entries = repository.list("ls-files -v -z", &[])?;
            let hidden =
                entries.iter().filter_map(|entry| entry.strip_prefix(['h', 's', 'S'])?.strip_prefix(' '));
            for path in hidden.filter(|path| is_source(path) && !files.contains_key(*path)) {
                let stored =
                    repository.text("show", &[format!("{commit}:{path}").as_ref()]).unwrap_or_default();
                if text_of(repository, path)
                    .is_some_and(|text| !text.trim_end().lines().eq(stored.trim_end().lines()))
                {
                    self.unseen.push(format!(
                        "{prefix}{path} has changed, but git is told to assume that it has not"
                    ));
                }
            }
        }
        // A new file that git does not know counts only if it is a source, since a build leaves many others.
        let which = if commit.is_some() { "--others" } else { "--others --cached" };
        for path in repository
            .list(&format!("ls-files {which} --exclude-standard -z"), &[])?
            .into_iter()
            .filter(|path| is_source(path))
        {
            let lines = (1..=text_of(repository, &path).unwrap_or_default().lines().count() as u32).collect();
            files.insert(path, ChangedFile { lines, ..ChangedFile::default() });
        }
        self.files.extend(files.into_iter().map(|(path, file)| (format!("{prefix}{path}"), file)));

        let before = BTreeMap::from_iter(
            commit.map(|commit| repository.submodules(Some(commit))).transpose()?.into_iter().flatten(),
        );
        for (path, now) in repository.submodules(None)? {
            let then = before.get(&path).map(String::as_str);
            match (repository.submodule(&path), then) {
                (None, _) if then == Some(&now) => {}
                (None, _) => self.unseen.push(format!("the submodule {prefix}{path} has changed, but is not checked out")),
                (Some(inner), Some(then)) if inner.commit(then.as_ref()).is_none() => self.unseen.push(format!(
                    "the submodule {prefix}{path} has changed, but lacks its old commit: fetch {then} in it"
                )),
                (Some(inner), _) => self.add(&inner, then, &format!("{prefix}{path}/"))?,
            }
        }
        Ok(())
    }

    /// The difference between `revision` and the working tree.
    pub(super) fn since(revision: &OsStr) -> Result<Self> {
        let name = revision.display();
        let repository = Repository::around(".".as_ref())
            .with_context(|| format!("{name} is no patch file, and git cannot look for a revision here"))?;
        let Some(commit) = repository.commit(revision) else {
            if repository.is_shallow() {
                bail!(
                    "this clone is shallow, and lacks {name}: fetch it, as with `git fetch --unshallow`, or `fetch-depth: 0` on GitHub"
                );
            }
            bail!(
                "{name} is neither a patch file nor one revision of this repository: fetch it first, if it is a remote's"
            );
        };
        let mut change = Self { root: repository.root.to_string_lossy().into(), ..Self::default() };
        change.add(&repository, Some(&commit), "").map(|()| change)
    }
}
