use std::fs;

use kraken_targets::{Kind, Target};
use kraken_workdir::{Code, Rate};
use libafl_kraken::launcher::failure::Sequence;
use nix::libc::{SIGABRT, SIGKILL, SIGSEGV};

use super::suspects::MAX_PENDING_SUSPECTS;
use super::*;

fn open(folder: &WorkDir) -> CrashTracker {
    // The failures have no stacks, so the target's file is never read.
    let target = Target::new("/dev/null".as_ref(), Kind::Harness).unwrap();
    let run = Run {
        build: "build",
        conditions: &Conditions::default(),
        has_several_workers: false,
        has_base: false,
    };
    CrashTracker::open(folder, run, Deduplicator::new(&target, 0)).unwrap()
}

fn failure(signal: i32, input: &str) -> Failure {
    Failure {
        cause: Cause::Signal(signal),
        input: input.into(),
        earlier: Sequence::default(),
        output: Vec::new(),
        is_doubtful: signal == SIGKILL,
        label: Default::default(),
    }
}

fn jobs(tracker: &CrashTracker) -> Vec<TriageJob> {
    tracker.jobs.iter().map(|(job, _)| *job).collect()
}

/// Gives the oldest job its `result`.
fn answer(tracker: &mut CrashTracker, result: TriageResult) {
    let (job, finding) = tracker.jobs.remove(0);
    tracker.on_result(job, finding, result).unwrap();
}

fn replayed(reproduces: Reproduces) -> TriageResult {
    let found = Reproducibility { reproduces, rate: Rate::default(), earlier: Vec::new() };
    TriageResult::Replayed { found, report: None, code: Code::default() }
}

fn suspects_on_disk(folder: &WorkDir) -> usize {
    fs::read_dir(folder.suspects()).unwrap().count()
}

#[test]
fn a_bug_is_announced_once_and_then_counted() {
    let (_root, folder) = WorkDir::temporary();
    let mut tracker = open(&folder);
    for (signal, input) in [(SIGSEGV, "a"), (SIGSEGV, "b"), (SIGABRT, "a")] {
        tracker.on_failure(failure(signal, input)).unwrap();
    }
    // The second bug came while the first was being replayed.
    assert_eq!(jobs(&tracker), [TriageJob::Replay, TriageJob::Isolate]);
    tracker.jobs.reverse();
    answer(&mut tracker, TriageResult::Independent(None));
    tracker.flush().unwrap();
    assert!(matches!(tracker.events[..], [CampaignEvent::Finding(_), CampaignEvent::Finding(_)]));
    assert_eq!(jobs(&tracker), [TriageJob::Replay; 2]);
    let mut hits: Vec<u64> = folder.read_findings().unwrap().iter().map(|one| one.details.hits).collect();
    hits.sort_unstable();
    assert_eq!(hits, [1, 2]);
}

#[test]
fn only_a_reliable_finding_is_minimised_and_the_others_get_a_note() {
    for (reproduces, expected_jobs, expected_note) in [
        (Reproduces::Always, &[TriageJob::Minimise][..], None),
        (Reproduces::Sometimes, &[], Some("recurs only sometimes")),
        (Reproduces::AfterEarlierInputs, &[], Some("needs earlier inputs")),
        (Reproduces::Never, &[], Some("did not recur")),
    ] {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        tracker.on_failure(failure(SIGSEGV, "a")).unwrap();
        answer(&mut tracker, replayed(reproduces));
        assert_eq!(jobs(&tracker), expected_jobs, "{reproduces:?}");
        assert_eq!(tracker.is_idle(), expected_jobs.is_empty());
        match (&tracker.events[1..], expected_note) {
            ([], None) => {}
            ([CampaignEvent::Note(note)], Some(part)) if note.contains(part) => {}
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn the_next_run_takes_up_triage_where_this_one_stopped() {
    let (_root, folder) = WorkDir::temporary();
    let mut tracker = open(&folder);
    tracker.on_failure(failure(SIGSEGV, "long")).unwrap();
    tracker.events.remove(0).deliver(&mut drop);
    let minimised =
        |input: &str, is_final| TriageResult::Minimised { input: input.into(), words: None, is_final };
    for (result, expected_input, expected_jobs) in [
        (TriageResult::Postponed, "long", &[TriageJob::Replay][..]),
        (replayed(Reproduces::Always), "long", &[TriageJob::Minimise]),
        (minimised("lo", false), "lo", &[TriageJob::Minimise]),
        (minimised("longer", true), "lo", &[]),
    ] {
        answer(&mut tracker, result);
        tracker.flush().unwrap();
        tracker = open(&folder);
        assert_eq!(jobs(&tracker), expected_jobs);
        assert_eq!(folder.read_findings().unwrap()[0].input().unwrap(), expected_input.as_bytes());
    }
}

#[test]
fn a_suspect_becomes_a_finding_only_if_it_is_confirmed() {
    for (result, findings, suspects, jobs_of_next_run) in [
        (TriageResult::Confirmed(failure(SIGSEGV, "a")), 1, 0, &[TriageJob::Isolate][..]),
        (TriageResult::NotConfirmed, 0, 1, &[]),
        (TriageResult::Postponed, 0, 1, &[TriageJob::Confirm]),
    ] {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        (0..2).for_each(|_| tracker.on_failure(failure(SIGKILL, "a")).unwrap());
        assert_eq!(jobs(&tracker), [TriageJob::Confirm]);
        assert!(tracker.events.is_empty());
        answer(&mut tracker, result);
        assert_eq!((folder.read_findings().unwrap().len(), suspects_on_disk(&folder)), (findings, suspects));
        assert_eq!(jobs(&open(&folder)), jobs_of_next_run);
    }
}

#[test]
fn a_failure_among_several_workers_is_announced_unless_they_interfere() {
    for (result, findings, suspects) in [
        (TriageResult::Independent(None), 1, 0),
        (TriageResult::Postponed, 1, 0),
        (TriageResult::Interfered, 0, 1),
    ] {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        tracker.is_parallel = true;
        tracker.on_failure(failure(SIGSEGV, "a")).unwrap();
        assert!(tracker.events.is_empty() && tracker.findings.announced() == 0);
        answer(&mut tracker, result);
        assert_eq!((tracker.findings.announced(), suspects_on_disk(&folder)), (findings, suspects));
        assert_eq!(matches!(tracker.events[..], [CampaignEvent::Finding(_)]), findings == 1);
    }
}

#[test]
fn a_failure_that_was_interference_before_is_no_finding_when_its_replay_is_cancelled() {
    let (_root, folder) = WorkDir::temporary();
    let mut tracker = open(&folder);
    tracker.is_parallel = true;
    for (signal, result, findings) in [
        (SIGSEGV, TriageResult::Interfered, 0),
        (SIGSEGV, TriageResult::Postponed, 0),
        (SIGABRT, TriageResult::Postponed, 1),
    ] {
        tracker.on_failure(failure(signal, "a")).unwrap();
        answer(&mut tracker, result);
        assert_eq!(tracker.findings.announced(), findings);
    }
}

#[test]
fn a_finding_that_a_killed_run_has_not_printed_is_announced_by_the_next() {
    let (_root, folder) = WorkDir::temporary();
    let mut tracker = open(&folder);
    tracker.is_parallel = true;
    tracker.on_failure(failure(SIGSEGV, "a")).unwrap();
    let mut next = open(&folder);
    assert_eq!(jobs(&next), [TriageJob::Isolate]);
    answer(&mut next, TriageResult::Independent(None));
    assert!(matches!(next.events[..], [CampaignEvent::Finding(_)]));
    let mut last = open(&folder);
    answer(&mut last, TriageResult::Independent(None));
    assert!(matches!(last.events[..], [CampaignEvent::Finding(_)]), "the news has not been printed");
    last.events.remove(0).deliver(&mut drop);
    assert!(open(&folder).events.is_empty() && !jobs(&open(&folder)).contains(&TriageJob::Isolate));
}

#[test]
fn a_hang_that_no_replay_repeats_is_a_suspect_and_stops_the_workers_only_once() {
    let (_root, folder) = WorkDir::temporary();
    let mut tracker = open(&folder);
    for (input, job) in [("a", TriageJob::Isolate), ("b", TriageJob::Confirm)] {
        tracker.on_failure(Failure { cause: Cause::Timeout, ..failure(SIGABRT, input) }).unwrap();
        assert_eq!(jobs(&tracker), [job]);
        answer(&mut tracker, TriageResult::NotConfirmed);
    }
    assert!(matches!(&tracker.events[..], [CampaignEvent::Note(note)] if note.contains("It is no finding")));
    assert_eq!((tracker.findings.count(), suspects_on_disk(&folder)), (0, 2));
}

#[test]
fn leaks_that_come_together_are_one_finding_until_one_comes_without_the_first() {
    for (reports, expected) in [(&["12", "12", "21", "1"][..], 1), (&["12", "2"], 2), (&["1", "12"], 2)] {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        for sites in reports {
            let leaks: String = sites
                .chars()
                .map(|site| format!("\nDirect leak of 1 byte(s)\n    #0 0x1 (/t+0x{site}00)\n"))
                .collect();
            let output = format!(
                "ERROR: LeakSanitizer: leaks\n{leaks}\nSUMMARY: AddressSanitizer: 2 byte(s) leaked\n"
            );
            tracker.on_failure(Failure { output: output.into(), ..failure(SIGABRT, sites) }).unwrap();
        }
        assert_eq!(tracker.findings.count(), expected, "{reports:?}");
    }
}

#[test]
fn suspects_are_dropped_while_too_many_wait() {
    let (_root, folder) = WorkDir::temporary();
    let mut tracker = open(&folder);
    for nth in 0..=MAX_PENDING_SUSPECTS {
        tracker.on_failure(failure(SIGKILL, &nth.to_string())).unwrap();
    }
    assert_eq!(suspects_on_disk(&folder), MAX_PENDING_SUSPECTS);
    answer(&mut tracker, TriageResult::NotConfirmed);
    tracker.on_failure(failure(SIGKILL, "later")).unwrap();
    assert_eq!(suspects_on_disk(&folder), MAX_PENDING_SUSPECTS + 1);
}

#[test]
fn a_failure_that_cannot_be_saved_is_printed_and_announced_once_it_is_saved() {
    let (_root, folder) = WorkDir::temporary();
    let mut tracker = open(&folder);
    fs::remove_dir(folder.scratch()).unwrap();
    assert!(tracker.on_failure(failure(SIGSEGV, "abc")).is_err() && tracker.flush().is_err());
    assert!(matches!(&tracker.events[..], [CampaignEvent::Unsaved(text)] if text.ends_with("Base64: YWJj")));
    assert!(tracker.is_idle());
    fs::create_dir(folder.scratch()).unwrap();
    tracker.flush().unwrap();
    assert!(matches!(&tracker.events[1..], [CampaignEvent::Finding(one)] if one.input().unwrap() == b"abc"));
    assert_eq!(jobs(&tracker), [TriageJob::Replay]);
}

#[test]
fn the_result_for_a_deleted_finding_is_dropped() {
    let (_root, folder) = WorkDir::temporary();
    let mut tracker = open(&folder);
    tracker.on_failure(failure(SIGSEGV, "a")).unwrap();
    fs::remove_dir_all(&tracker.jobs[0].1.path).unwrap();
    answer(&mut tracker, replayed(Reproduces::Always));
    assert!(tracker.is_idle() && folder.read_findings().unwrap().is_empty());
}
