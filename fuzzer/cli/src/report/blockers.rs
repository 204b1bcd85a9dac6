//! The blockers and the uncalled functions as text.

use std::fmt::Write;

use kraken_coverage::{Blocker, Branch, UncalledFunction};
use kraken_os::text::one_line;

/// What is said of a blocker that needs a failed allocation.
pub(crate) const NEEDS_FAILED_ALLOCATION: &str =
    "only a failed allocation leads there, which no input can cause";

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
    for (Blocker { branch, blocks, lines, needs_failed_allocation, .. }, rank) in blockers.iter().zip(1..) {
        _ = writeln!(text, "{rank:>2}. {}", one_line(&branch.frame.to_string()));
        _ = writeln!(
            text,
            "    {blocks} blocks and {lines} lines lie behind it, and {} inputs reach it",
            branch.inputs
        );
        let last = if *needs_failed_allocation {
            Some(NEEDS_FAILED_ALLOCATION.into())
        } else {
            branch.compared.clone()
        };
        [branch.source.clone(), untaken_side(branch), last]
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
    text
}
