//! Each bug is one finding, however it is reached. `docs/benchmarks.md` has the figures that these print.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::support::{FINDING, Sandbox, checkout, expect};

/// Of the bugs in `programs/bugs.cc`, those that show without a sanitizer come first.
const PLAIN_BUGS: u8 = 15;
const ALL_BUGS: u8 = 33;
/// The number of call paths by which each bug can be reached.
const ROUTES: u8 = 8;

/// Runs `bugs` by each of `routes`, and returns the ids that each got. None may be missed or share an id.
fn ids(
    sandbox: &Sandbox,
    bugs: impl Iterator<Item = u8> + Clone,
    routes: u8,
) -> BTreeMap<u8, BTreeSet<String>> {
    for (bug, route) in bugs.clone().flat_map(|bug| (0..routes).map(move |route| (bug, route))) {
        sandbox.write(
            &format!("seeds/{bug}-{route}"),
            [&b"password"[..], &[bug, route, 7 * route + 1]].concat(),
        );
    }
    sandbox
        .fuzz(FINDING, &format!("-i seeds -j 1 --timeout 400ms --runs {}", sandbox.list("seeds").len() + 1));
    let mut ids = BTreeMap::<u8, BTreeSet<String>>::new();
    for id in sandbox.list("work/findings") {
        let more = sandbox
            .list_if_there(&format!("work/findings/{id}/more"))
            .into_iter()
            .map(|name| format!("more/{name}"));
        let read = |name: String| fs::read(sandbox.path(&format!("work/findings/{id}/{name}"))).unwrap()[8];
        let shown: BTreeSet<u8> = more.chain(["original".into(), "input".into()]).map(read).collect();
        assert_eq!(shown.len(), 1, "{id} merges the bugs {shown:?}");
        ids.entry(*shown.first().unwrap()).or_default().insert(id);
    }
    assert_eq!(Vec::from_iter(ids.keys().copied()), Vec::from_iter(bugs));
    ids
}

/// Builds the first `bugs` with `flags`, and returns how many of them get more than one id.
fn count_split_bugs(flags: &str, bugs: u8) -> usize {
    let sandbox = Sandbox::new();
    sandbox.compile("kraken-cxx", "programs/bugs.cc", &format!("-fsanitize=fuzzer {flags} -o target"));
    let mut split = ids(&sandbox, 0..bugs, ROUTES);
    let findings = split.values().flatten().count();
    split.retain(|_, ids| ids.len() > 1);
    println!("{flags}: {bugs} bugs, {findings} findings, {} split: {split:?}", split.len());
    split.len()
}

#[test]
fn under_asan_no_bugs_merge_and_at_most_a_tenth_split() {
    assert!(10 * count_split_bugs("-fsanitize=address", ALL_BUGS) <= ALL_BUGS.into());
}

#[test]
fn without_a_sanitizer_no_bugs_merge_and_at_most_a_tenth_split() {
    assert!(10 * count_split_bugs("-O2", PLAIN_BUGS) <= PLAIN_BUGS.into());
}

#[test]
fn in_a_stripped_target_no_bugs_merge_and_most_stay_whole() {
    assert!(3 * count_split_bugs("-fsanitize=address -s", ALL_BUGS) <= ALL_BUGS.into());
}

#[test]
fn an_id_outlasts_moved_lines_and_a_moved_file() {
    let source = fs::read_to_string(checkout().join("tests/programs/bugs.cc")).unwrap();
    let [before, after] = [source.clone(), source.replace(";\n", ";\n\n// moved\n")].map(|source| {
        let sandbox = Sandbox::new();
        sandbox.write("bugs.cc", source);
        expect(0, &mut sandbox.command("kraken-cxx", "-g -O1 -fsanitize=fuzzer,address bugs.cc -o target"));
        ids(&sandbox, [0, 3, 5, 6, 7, 9, 15, 27].into_iter(), 1)
    });
    assert_eq!(before, after);
}
