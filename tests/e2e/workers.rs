//! Workers come, go and crash, and share what they find.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use crate::support::{FINDING, Sandbox, assert_has, wait_until};

#[test]
fn a_find_by_one_worker_reaches_another() {
    let sandbox = Sandbox::with("programs/relay.c", "").shared();
    sandbox.fuzz(FINDING, "-j 2 --parallelism fixed --stop-on-finding");
    assert!(sandbox.corpus().iter().any(|input| input.starts_with(b"password")));
}

#[test]
fn a_worker_added_late_starts_from_the_whole_corpus() {
    let sandbox = Sandbox::with("programs/latecomer.c", "").shared();
    sandbox.write("seed", "password");
    // The paper's annealer starts with two workers, and its first decision adds one.
    let campaign = sandbox.start("-i seed -j 3 --parallelism paper");
    wait_until("the third worker has run the first two's input", || sandbox.path("witness").exists());
    wait_until("it has as many inputs as the campaign", || {
        let status = sandbox.status();
        let third = status["worker_details"].items().get(2);
        third.is_some_and(|worker| worker["corpus"].count() >= status["corpus"].count())
    });
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
    assert!(sandbox.count("corpus") >= 16);
    assert_has(&sandbox.read("work/log"), "workers 2 -> 3: ");
    assert!(!sandbox.read("stderr").contains("workers 2 -> 3: "));
}

#[test]
fn a_retired_worker_loses_nothing() {
    let sandbox = Sandbox::with("programs/specialist.c", "").shared();
    let campaign = sandbox.start("-j 2 --parallelism paper");
    wait_until("the second worker has been retired", || {
        sandbox.read("work/log").contains("workers 2 -> 1: ")
    });
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
    let reached: BTreeSet<u8> = fs::read(sandbox.path("reached")).unwrap().into_iter().collect();
    let kept: BTreeSet<u8> = sandbox.corpus().iter().filter_map(|input| Some(input.first()? % 16)).collect();
    assert!(reached.iter().any(|edge| edge % 2 == 0) && reached.iter().any(|edge| edge % 2 == 1));
    assert!(kept.is_superset(&reached), "reached {reached:?}, kept {kept:?}");
    assert_eq!(sandbox.count("executions"), sandbox.counted_executions());
}

#[test]
fn pheromones_and_counters_survive_crashes() {
    let sandbox = Sandbox::with("programs/wears_out.c", "").shared();
    let campaign = sandbox.start("-j 1 --seed 1");
    // One fuzz process has time for a few rounds, which would leave most pheromones at 1.
    wait_until("the pheromones have evaporated", || {
        sandbox.status()["worker_details"].items().iter().any(|worker| {
            let mean = &worker["mean_pheromone"];
            worker["restarts"].count() > 20 && !mean.is_null() && mean.number() < 0.2
        })
    });
    assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
    assert_eq!(sandbox.count("executions"), sandbox.counted_executions());
}

#[test]
fn several_workers_share_a_budget_of_executions_exactly() {
    let sandbox = Sandbox::with("programs/wears_out.c", "").shared();
    sandbox.fuzz(FINDING, "-j 4 --parallelism fixed --runs 123457");
    assert_eq!((sandbox.count("executions"), sandbox.counted_executions()), (123457, 123457));
    assert_eq!(sandbox.count("workers"), 4);
}

#[test]
fn every_mode_covers_a_small_program() {
    let sandbox = Sandbox::with("programs/latecomer.c", "");
    for parallelism in ["adaptive", "paper", "fixed"] {
        for selection in ["aco", "paper", "standard"] {
            sandbox
                .fuzz(0, &format!("-j 2 --runs 100000 --parallelism {parallelism} --selection {selection}"));
            let reached: BTreeSet<u8> =
                sandbox.corpus().iter().filter_map(|input| Some(input.last()? % 16)).collect();
            assert_eq!(reached.len(), 16, "{parallelism}, {selection}");
            fs::remove_dir_all(sandbox.path("work")).unwrap();
        }
    }
}

#[test]
fn each_selection_runs_other_inputs_and_aco_is_the_default() {
    let sandbox = Sandbox::with("programs/digest.c", "").shared();
    let digest = |option: &str| {
        sandbox.fuzz(0, &format!("-j 1 --seed 1 --runs 100000 {option}"));
        let digest = fs::read(sandbox.path("digest")).unwrap();
        fs::remove_file(sandbox.path("digest")).unwrap();
        fs::remove_dir_all(sandbox.path("work")).unwrap();
        digest
    };
    let [aco, paper, standard] =
        ["aco", "paper", "standard"].map(|mode| digest(&format!("--selection {mode}")));
    // This also shows that a run repeats, so the differences below come from the flag.
    assert_eq!(digest(""), aco);
    assert_ne!(aco, paper);
    assert_ne!(aco, standard);
    assert_ne!(paper, standard);
}

#[test]
fn only_the_ant_colonies_have_pheromones() {
    for (selection, has_pheromones) in [("aco", true), ("paper", true), ("standard", false)] {
        let sandbox = Sandbox::with("programs/latecomer.c", "");
        let campaign = sandbox.start(&format!("-j 1 --selection {selection}"));
        wait_until("the worker has finished some rounds", || {
            sandbox.status()["worker_details"].items().iter().any(|worker| worker["rounds"].count() > 1)
        });
        let worker = &sandbox.status()["worker_details"][0];
        assert_eq!(!worker["mean_pheromone"].is_null(), has_pheromones, "{selection}: {worker}");
        assert_eq!(campaign.end(Signal::SIGINT), Some(0));
    }
}

fn sockets(process: &Path) -> BTreeSet<PathBuf> {
    let files = fs::read_dir(process.join("fd"))
        .unwrap()
        .flatten()
        .filter_map(|file| fs::read_link(file.path()).ok());
    files.filter(|file| file.to_string_lossy().starts_with("socket:")).collect()
}

#[test]
fn no_process_has_a_socket_and_none_outlives_the_manager() {
    for (signal, status) in [(Signal::SIGINT, Some(0)), (Signal::SIGTERM, Some(0)), (Signal::SIGKILL, None)] {
        let sandbox = Sandbox::with("programs/latecomer.c", "");
        let campaign = sandbox.start("-j 2");
        wait_until("two workers and their supervisors run", || sandbox.processes().len() == 4);
        for process in sandbox.processes().into_iter().chain([format!("/proc/{}", campaign.0.id()).into()]) {
            // Whatever runs the tests may have handed some down.
            assert!(
                sockets(&process).is_subset(&sockets(Path::new("/proc/self"))),
                "{process:?} has a socket"
            );
        }
        assert_eq!(campaign.end(signal), status);
        wait_until("the workers are gone", || sandbox.processes().is_empty());
    }
}

#[test]
fn ctrl_z_suspends_the_workers_too() {
    let sandbox = Sandbox::with("programs/latecomer.c", "");
    let campaign = sandbox.start("-j 2");
    wait_until("two workers and their supervisors run", || sandbox.processes().len() == 4);
    campaign.signal(Signal::SIGTSTP);
    let is_stopped =
        |process: &PathBuf| fs::read_to_string(process.join("status")).unwrap().contains("T (stopped)");
    wait_until("all are stopped", || {
        sandbox.processes().iter().all(is_stopped) && is_stopped(&format!("/proc/{}", campaign.0.id()).into())
    });
    let before = sandbox.count("executions");
    campaign.signal(Signal::SIGCONT);
    wait_until("fuzzing goes on", || sandbox.count("executions") > before + 2_000_000);
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
}
