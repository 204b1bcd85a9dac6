//! Compares what Kraken offers with a golden list of what its releases have promised.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Checks that `actual` has exactly the lines of `file`, a path under `tests`, in any order.
///
/// With `UPDATE_GOLDEN` set, new lines are added to the file. A line that has gone is a failure even then, so a
/// promise can only be withdrawn by an edit of the file.
#[track_caller]
pub fn assert_as_listed(file: &str, actual: impl IntoIterator<Item = String>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read tests/{file}: {error}"));
    let listed: BTreeSet<String> = text.lines().map(String::from).collect();
    let actual = BTreeSet::from_iter(actual);
    let lost = Vec::from_iter(listed.difference(&actual));
    let added = Vec::from_iter(actual.difference(&listed));
    assert!(
        lost.is_empty(),
        "tests/{file} promises these, which have gone: {lost:#?}\nThese are new: {added:#?}"
    );
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(path, actual.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    } else {
        assert!(added.is_empty(), "tests/{file} lacks these, which UPDATE_GOLDEN=1 adds: {added:#?}");
    }
}
