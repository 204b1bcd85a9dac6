//! Finds the commit that has brought a bug, or removed it. `git bisect` chooses the commits, and the caller builds them.

use anyhow::{Context, Result, bail, ensure};
use kraken_os::git::Repository;
use kraken_workdir::{Commit, Finding, Frame, Sight};

use crate::probe::{Answer, Build};
use crate::recheck::Judgement;

/// After so many skips since an older commit could last be judged, no old one may build. The search then turns to the commits
/// after those that were skipped, and ends at the second number.
const MANY_SKIPS: usize = 6;
const MAX_SKIPS: usize = 16;

/// Says what `build` shows of the first signature of `finding`. Its others may be other bugs. If it shows the bug, the place of
/// that comes too.
pub fn sight_on(build: &mut dyn Build, finding: &Finding) -> (Sight, Vec<Frame>) {
    let mut finding = finding.clone();
    finding.signatures.truncate(1);
    // Its line may be edited over the commits, as between one build and the next.
    finding.signatures[0].build = "a commit".into();
    let judgement = Judgement::of(build, "", &finding);
    let sight = match judgement.answer() {
        Answer::Present(_) => Sight::Present,
        Answer::Gone => Sight::Absent,
        Answer::Unknown(reason) => Sight::Skipped(reason.clone()),
        Answer::Other(other) => {
            let place =
                other.frames.first().map(|frame| format!(" in {}", frame.function)).unwrap_or_default();
            Sight::Skipped(format!("it fails in another way: {}{place}", other.kind))
        }
    };
    (sight, judgement.answer().shown().map(|shown| shown.signature.place().into()).unwrap_or_default())
}

/// A search for the first commit that is like a newer one.
pub struct Search<'a> {
    /// A worktree that is the search's own.
    pub worktree: &'a Repository,
    /// What the newer commits show.
    pub wanted: Sight,
    /// Says what a commit shows. It also gets the number of commits that are left, if that is known.
    pub look: &'a mut dyn FnMut(&str, Option<usize>) -> Result<Sight>,
}

impl Search<'_> {
    /// Whether `commit` is like the newer ones, unless it is skipped.
    fn is_new(&mut self, commit: &str, left: Option<usize>) -> Result<Option<bool>> {
        let sight = (self.look)(commit, left)?;
        Ok((!matches!(sight, Sight::Skipped(_))).then(|| sight == self.wanted))
    }

    /// Fails unless the end `commit` is what it has been taken for.
    fn check_end(&mut self, commit: &str, is_new: bool) -> Result<()> {
        match (self.look)(commit, None)? {
            Sight::Skipped(reason) => {
                bail!("the search ends at {commit:.12}, which proves nothing: {reason}")
            }
            sight if (sight == self.wanted) == is_new => Ok(()),
            Sight::Present => {
                bail!("{commit:.12} shows the bug too: name another commit with --good, or none")
            }
            Sight::Absent => bail!(
                "{commit:.12} does not show the bug. If that is committed, name a commit that has it with --bad"
            ),
        }
    }

    /// Steps back from `new` in doubling strides. Returns the oldest commit that was like it, and the first that was not.
    fn step_back(&mut self, mut new: String) -> Result<(String, Option<String>)> {
        let line = self.worktree.text("rev-list --first-parent", &[new.as_ref()])?;
        let line = Vec::from_iter(line.lines());
        let last = line.len() - 1;
        let distances = std::iter::successors(Some(1), |distance| Some(2 * distance))
            .take_while(|&distance| distance < last);
        for commit in distances.chain([last]).map(|distance| line[distance]) {
            match self.is_new(commit, None)? {
                Some(true) => new = commit.into(),
                Some(false) => return Ok((new, Some(commit.into()))),
                None => {}
            }
        }
        Ok((new, None))
    }

    /// Has git narrow the commits between `old` and `new` down. Returns those that are left, the newest first.
    fn narrow(&mut self, old: Option<&str>, new: &str) -> Result<Vec<String>> {
        let git = self.worktree;
        // Without an old end, the first commit stands in for one, and stays among those that are left.
        let first = git.text("rev-list --first-parent --max-parents=0", &[new.as_ref()])?;
        let mut olds = Vec::from_iter(old.map(String::from));
        let (mut new, mut skipped, mut skips) = (new.to_owned(), vec![first.clone()], 0);
        let mut step = git.run(&format!("bisect start --no-checkout {new} {}", old.unwrap_or(&first)), &[]);
        loop {
            let left = git.text(&format!("rev-list --topo-order {new} --not {}", olds.join(" ")), &[])?;
            let left = Vec::from_iter(left.lines().map(String::from));
            let words = format!("rev-list --bisect {new} --not {} {}", olds.join(" "), skipped.join(" "));
            let later = (skips >= MANY_SKIPS)
                .then(|| git.text(&words, &[]))
                .transpose()?
                .filter(|commit| *commit != new && !commit.is_empty());
            if left.iter().skip(1).all(|commit| skipped.contains(commit))
                || skips >= MAX_SKIPS && later.is_none()
            {
                return Ok(left);
            }
            step.context("git cannot go on with the search")?;
            let commit =
                later.or_else(|| git.commit("BISECT_HEAD".as_ref())).context("git names no commit to try")?;
            let is_new = self.is_new(&commit, Some(left.len()))?;
            step = git.run(
                &format!(
                    "bisect {} {commit}",
                    is_new.map_or("skip", |is_new| if is_new { "bad" } else { "good" })
                ),
                &[],
            );
            match is_new {
                Some(true) if !left.contains(&commit) => bail!(
                    "{commit:.12}, from which both ends descend, is like the newer one: name an end that comes before it"
                ),
                Some(true) => new = commit,
                Some(false) => {
                    olds.push(commit);
                    skips = 0;
                }
                None => {
                    skipped.push(commit);
                    skips += 1;
                }
            }
        }
    }

    /// Returns the commit, or all that it may be. An end is built only if the answer rests on it.
    pub fn run(&mut self, old: Option<String>, new: String) -> Result<Vec<Commit>> {
        let git = self.worktree;
        let (new, old) = if old.is_some() { (new, old) } else { self.step_back(new)? };
        if let Some(old) = &old {
            let is_later = git.run(&format!("merge-base --is-ancestor {new} {old}"), &[]).is_ok();
            ensure!(
                !is_later,
                "{old:.12} does not come before {new:.12}, so there are no commits between them"
            );
        } else {
            self.check_end(&new, true)?;
            ensure!(
                !git.is_shallow(),
                "the search has got to the end of this shallow clone: fetch more, as with `git fetch --unshallow`"
            );
            ensure!(
                self.wanted == Sight::Present,
                "no commit that was tried shows the bug: name one that has it with --bad"
            );
        }
        let left = self.narrow(old.as_deref(), &new)?;
        self.check_end(&left[0], true)?;
        let parents = git.text(&format!("rev-list --no-walk --parents {}", left[left.len() - 1]), &[])?;
        old.iter().filter(|old| parents.contains(*old)).try_for_each(|old| self.check_end(old, false))?;
        let describe = |hash: String| {
            Ok(Commit {
                subject: git.text("log -1 --no-show-signature --format=%s", &[hash.as_ref()])?,
                hash,
            })
        };
        left.into_iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Searches a history that has a commit for each letter: `+` with the bug, `-` without it, and `?` for a broken one.
    fn search(history: &str, old: Option<usize>, wanted: Sight) -> (String, usize) {
        let folder = tempfile::tempdir().unwrap();
        let git = Repository { root: folder.path().into() };
        git.run("init -q", &[]).unwrap();
        let commit = |index| {
            git.run(&format!("-c user.name=a -c user.email=a@localhost commit -q --no-gpg-sign --allow-empty -m {index}"), &[]).unwrap();
            git.commit("HEAD".as_ref()).unwrap()
        };
        let commits = Vec::from_iter((0..history.len()).map(commit));
        let mut built = std::collections::HashSet::new();
        let look = &mut |commit: &str, _| {
            built.insert(commit.to_owned());
            Ok(match history.as_bytes()[commits.iter().position(|one| one == commit).unwrap()] {
                b'+' => Sight::Present,
                b'-' => Sight::Absent,
                _ => Sight::Skipped("broken".into()),
            })
        };
        let found = Search { worktree: &git, wanted, look }
            .run(old.map(|old| commits[old].clone()), commits[commits.len() - 1].clone());
        let subjects =
            |found: Vec<Commit>| Vec::from_iter(found.into_iter().map(|commit| commit.subject)).join(" ");
        (found.map_or_else(|error| error.to_string(), subjects), built.len())
    }

    #[test]
    fn the_answer_rests_only_on_commits_that_were_built() {
        use Sight::{Absent, Present};
        for (history, old, wanted, expected, most_builds) in [
            ("------+++++++++++", Some(0), Present, "6", 4),
            ("-++++", Some(0), Present, "1", 3),
            ("--?-??++?+", Some(0), Present, "6 5 4", 8),
            ("+++++", Some(0), Present, "shows the bug too", 3),
            ("-----", Some(0), Present, "does not show the bug", 3),
            ("?++++", Some(0), Present, "proves nothing: broken", 3),
            ("-+", Some(1), Present, "does not come before", 0),
            ("-------++++++", None, Present, "7", 6),
            ("+++", None, Present, "0", 2),
            ("+", None, Present, "0", 1),
            ("??+++++", None, Present, "2 1 0", 5),
            (&("?".repeat(60) + "+++++++++"), None, Present, "60 59 58 57 56", 24),
            ("--+++---", None, Absent, "5", 4),
            ("----", None, Absent, "no commit that was tried shows the bug", 3),
        ] {
            let (answer, builds) = search(history, old, wanted);
            let is_right = answer == expected || expected.len() > 9 && answer.contains(expected);
            assert!(is_right && builds <= most_builds, "{history}: {answer} after {builds} builds");
        }
    }
}
