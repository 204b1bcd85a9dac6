//! Runs work side by side, and trials in rounds.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;

use crate::engines::Contender;
use crate::library::Library;
use crate::results::{Results, Trial, fingerprint};
use crate::toolchain::Toolchain;

/// One contender with its build of one library.
pub struct Entry {
    pub library: Library,
    pub contender: Contender,
    pub program: PathBuf,
}

impl Entry {
    pub fn build(tools: &Toolchain, library: &Library, contender: &Contender) -> Result<Self> {
        let program = contender.build(tools, library)?;
        Ok(Self { library: library.clone(), contender: contender.clone(), program })
    }

    /// Names the folder of its trials.
    pub fn path(&self) -> String {
        format!("{}/{}", self.library.name, self.contender.name)
    }
}

/// Runs and saves the trials that `results` lacks, one at a time on each of the `cpu_sets`. They run round by round,
/// so that a slow spell of the machine falls on every contender alike.
pub fn run_rounds(
    tools: &Toolchain,
    entries: &[Entry],
    rounds: u32,
    mut cpu_sets: Vec<&[usize]>,
    results: &Results,
    run: impl Fn(&Entry, &[usize]) -> Result<Trial> + Sync,
) -> Result<()> {
    let fingerprints = entries.iter().map(|entry| fingerprint(tools, &entry.library, &entry.contender));
    let fingerprints = fingerprints.collect::<Result<Vec<_>>>()?;
    for round in 1..=rounds {
        let mut missing = Vec::new();
        for (entry, &fingerprint) in entries.iter().zip(&fingerprints) {
            let earlier = results.load(&entry.library, &entry.contender, round)?;
            if earlier.is_none_or(|trial| trial.fingerprint != fingerprint) {
                missing.push((entry, fingerprint));
            }
        }
        side_by_side(&cpu_sets, missing, |(entry, fingerprint), cpus| {
            let name = format!("{} on {}", entry.contender.name, entry.library.name);
            eprintln!("Trial {round} of {rounds}: {name}");
            let trial = Trial { fingerprint, ..run(entry, cpus)? };
            eprintln!("  {name}: {trial}");
            results.save(&entry.library, &entry.contender, round, &trial)
        })?;
        // The sets begin in another order in each round.
        cpu_sets.rotate_left(1);
    }
    Ok(())
}

/// Each of the `places` takes the next task as soon as it is free. The outcomes have the order of the `tasks`.
pub fn side_by_side<Place: Sync, Task: Send, Outcome: Send>(
    places: &[Place],
    tasks: Vec<Task>,
    run: impl Fn(Task, &Place) -> Result<Outcome> + Sync,
) -> Result<Vec<Outcome>> {
    let queue = Mutex::new(tasks.into_iter().enumerate());
    let next = || queue.lock().expect("a task panicked").next();
    let work = |place| -> Result<Vec<_>> {
        std::iter::from_fn(next).map(|(index, task)| Ok((index, run(task, place)?))).collect()
    };
    let outcomes = std::thread::scope(|scope| {
        let threads: Vec<_> = places.iter().map(|place| scope.spawn(|| work(place))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a task panicked")).collect::<Result<Vec<_>>>()
    })?;
    let mut outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
    outcomes.sort_by_key(|&(index, _)| index);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}

/// Runs two things at the same time.
pub fn both<T: Send>(
    first: impl FnOnce() -> Result<T> + Send,
    second: impl FnOnce() -> Result<T>,
) -> Result<(T, T)> {
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second()?;
        Ok((first.join().expect("a task panicked")?, second))
    })
}

#[test]
fn tasks_overlap_and_keep_their_order() {
    let both_running = std::sync::Barrier::new(2);
    let outcomes = side_by_side(&[(); 2], vec![1, 2, 3, 4], |task, ()| {
        both_running.wait();
        Ok(task * 10)
    });
    assert_eq!(outcomes.unwrap(), [10, 20, 30, 40]);
}
