use libafl_kraken::launcher::failure::Cause;

use super::*;

const BUG: &str = "heap-overflow parse:1";
const ID: &str = "heap-overflow-parse1";

fn open(folder: &WorkDir, build: &str) -> FindingStore {
    FindingStore::open(folder.clone(), folder.findings(), build, Conditions::default(), Secrets::default())
        .unwrap()
}

fn add(store: &mut FindingStore, signature: &str) -> Finding {
    let failure = Failure {
        cause: Cause::Exit(1),
        input: b"first".into(),
        earlier: [&b"recent"[..]].into_iter().collect(),
        output: b"raw".into(),
        is_doubtful: false,
        label: Default::default(),
    };
    let signature = Signature::example(signature);
    store.add(store.free_id(&signature), vec![signature], failure).unwrap()
}

fn with_one_finding(folder: &WorkDir) -> (FindingStore, Finding) {
    let mut store = open(folder, "old");
    let finding = add(&mut store, BUG);
    (store, finding)
}

fn on_disk(finding: &Finding) -> Finding {
    Finding::open(&finding.path).unwrap()
}

/// The inputs of each signature, the shortest first.
fn inputs(finding: &Finding) -> Vec<String> {
    let finding = on_disk(finding);
    let texts = |kept| {
        Vec::from_iter(
            finding.inputs_of(kept).into_iter().map(|(_, input)| String::from_utf8(input).unwrap()),
        )
    };
    finding.signatures.iter().map(|kept| texts(kept).join(" ")).collect()
}

#[test]
fn every_hit_is_counted_and_a_few_inputs_are_kept_for_each_build() {
    let (_root, folder) = WorkDir::temporary();
    let (_, finding) = with_one_finding(&folder);
    for (run, build, hits, kept) in
        [(0, "old", 21, MAX_MORE), (1, "old", 41, MAX_MORE), (2, "new", 61, 2 * MAX_MORE)]
    {
        let mut store = open(&folder, build);
        (0..20).for_each(|nth| store.count_hit(ID, Some(0), &Signature::example(BUG), &[run, nth]));
        store.flush(&mut Vec::new()).unwrap();
        assert_eq!(on_disk(&finding).details.hits, hits);
        assert_eq!(fs::read_dir(finding.path.join("more")).unwrap().count() as u64, kept);
    }
}

#[test]
fn a_new_signature_and_a_shorter_input_are_kept_however_late_and_can_be_split_off() {
    let (_root, folder) = WorkDir::temporary();
    let (mut store, finding) = with_one_finding(&folder);
    let [first, second] = [BUG, &format!("{BUG} other:2")].map(Signature::example);
    (0..MAX_MORE).for_each(|_| store.count_hit(ID, Some(0), &first, b"first"));
    for (index, signature, input) in [
        (Some(0), &first, "longer"),
        (Some(0), &first, "abc"),
        (None, &second, "another"),
        (Some(1), &second, "yet longer"),
    ] {
        store.count_hit(ID, index, signature, input.as_bytes());
    }
    assert_eq!(inputs(&finding), ["abc first", "another"]);
    let split = store.split(ID, StateRecord::default(), |_| true).unwrap().unwrap();
    assert_eq!([inputs(&finding), inputs(&split)], [["abc first"], ["another"]]);
    assert!(
        split.id != ID
            && split.input().unwrap() == b"another"
            && !finding.others().contains(&b"another".into())
    );
}

#[test]
fn a_finding_whose_input_was_deleted_is_forgotten_and_can_be_found_again() {
    let (_root, folder) = WorkDir::temporary();
    let (mut store, finding) = with_one_finding(&folder);
    store.count_hit(ID, Some(0), &Signature::example(BUG), b"second");
    fs::remove_file(finding.path.join("input")).unwrap();
    fs::write(finding.path.join("notes"), "mine").unwrap();
    store.flush(&mut Vec::new()).unwrap();
    assert_eq!(store.count(), 0);
    assert_eq!(add(&mut store, BUG).others(), [b"first"]);
    assert!(finding.path.join("notes").exists());
}

#[test]
fn damaged_details_are_rebuilt_from_the_id() {
    let (_root, folder) = WorkDir::temporary();
    let (_, finding) = with_one_finding(&folder);
    for damaged in [&b"{\"kind\": \"he"[..], b"", b"\xff\0[[7"] {
        fs::write(finding.path.join("finding.json"), damaged).unwrap();
        open(&folder, "old").flush(&mut Vec::new()).unwrap();
        let details: Details = serde_json::from_slice(&finding.read_input("finding.json").unwrap()).unwrap();
        assert_eq!((details.kind.word(), details.hits, details.reproduces), ("heap-overflow", 1, None));
    }
}

#[test]
fn the_earlier_inputs_keep_their_order_and_the_recent_ones_stay_only_if_no_replay_repeated_the_failure() {
    for (reproduces, kept) in [(Reproduces::Never, 1), (Reproduces::Sometimes, 0), (Reproduces::Always, 0)] {
        let (_root, folder) = WorkDir::temporary();
        let (mut store, finding) = with_one_finding(&folder);
        let earlier = Vec::from_iter((0..12).rev().map(|byte| vec![byte]));
        store.save_replay(&finding, &earlier, |details| details.reproduces = Some(reproduces)).unwrap();
        assert_eq!(
            (finding.recent_inputs().iter().count(), finding.earlier()),
            (kept, earlier),
            "{reproduces:?}"
        );
        assert_eq!(on_disk(&finding).details.reproduces, Some(reproduces));
    }
}

#[test]
fn the_oldest_is_the_one_that_was_seen_first() {
    let (_root, folder) = WorkDir::temporary();
    let (mut store, _) = with_one_finding(&folder);
    let oldest = add(&mut store, "timeout spin:1");
    store.update(&oldest.id, |details| details.first_seen = "2001-01-01T00:00:00Z".into());
    store.remove_oldest();
    assert_eq!(Vec::from_iter(folder.read_findings().unwrap().iter().map(|finding| &finding.id)), [ID]);
}
