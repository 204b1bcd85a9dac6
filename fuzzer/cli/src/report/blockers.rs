//! The blockers and the uncalled functions as text.

use std::fmt::Write;

use kraken_coverage::{Blocker, Branch, UncalledFunction};
use kraken_os::text::one_line;
use kraken_workdir::Workspace;

/// Why a target may have lines and no blockers.
pub(crate) const NEED_PLUGIN: &str = "blockers are known only in code that Kraken's plugin has compiled";

/// Turns the name of the input of each of `blockers` into its path in `workspace`, and names a single `target`.
pub(crate) fn locate(blockers: &mut [Blocker], workspace: Option<&Workspace>, target: &str) {
    for Blocker { branch, target: own, .. } in blockers {
        let corpora = workspace.map(|workspace| workspace.corpora(Some(own))).unwrap_or_default();
        let path = |name: &String| corpora.iter().map(|corpus| corpus.join(name)).find(|path| path.exists());
        branch.input = branch
            .input
            .as_ref()
            .and_then(path)
            .map(|path| path.display().to_string())
            .or(branch.input.take());
        if own.is_empty() {
            *own = target.into();
        }
    }
}

/// Says which target and input get to `blocker`.
pub(crate) fn way_there(Blocker { branch, target, .. }: &Blocker) -> Option<String> {
    Some(format!("{target} gets there with {}", branch.input.as_ref()?))
}

/// Says what `blocker` compares, unless no input can change that.
pub(crate) fn compared(blocker: &Blocker) -> Option<String> {
    blocker.branch.compared.clone().filter(|_| !blocker.needs_failed_allocation)
}

/// Says which side of `branch` is not taken, if that is known.
pub(crate) fn untaken_side(branch: &Branch) -> Option<String> {
    let source = branch.untaken_source.as_ref().map(|source| format!(": {source}")).unwrap_or_default();
    Some(format!("never goes on to line {}{source}", branch.untaken.as_ref()?.line))
}

/// Lists `blockers`, and then the `uncalled` functions.
pub(crate) fn text(blockers: &[Blocker], uncalled: &[UncalledFunction]) -> String {
    let mut text = String::from(if blockers.is_empty() {
        "every way out of every reached branch is taken\n"
    } else {
        ""
    });
    for (blocker @ Blocker { branch, blocks, lines, minor, .. }, rank) in blockers.iter().zip(1..) {
        _ = writeln!(text, "{rank:>2}. {}", one_line(&branch.frame.to_string()));
        _ = writeln!(
            text,
            "    {blocks} blocks and {lines} lines lie behind it, and {} inputs reach it",
            branch.inputs
        );
        [
            branch.source.clone(),
            untaken_side(branch),
            compared(blocker),
            minor.map(|minor| minor.in_words().into()),
            way_there(blocker),
        ]
        .iter()
        .flatten()
        .for_each(|line| _ = writeln!(text, "    {}", one_line(line)));
    }
    if !uncalled.is_empty() {
        text += "\nThe largest functions that no harness calls, with the blocks that each leads to:\n";
    }
    for UncalledFunction { frame, blocks } in uncalled {
        _ = writeln!(text, "{blocks:>7}  {}", one_line(&frame.to_string()));
    }
    if !uncalled.is_empty() {
        text += "`kraken init` in the project's folder tries to write harnesses for such functions.\n";
    }
    text
}
