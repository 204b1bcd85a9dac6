//! Real nodes on a real S3 server, all on this machine.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kraken_s3_server::{BUCKET, Server};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde_json::Value;

use crate::process::{Campaign, number};
use crate::programs::{gifted_program, library, program, seeds_of, target_folder};

const POLL: Duration = Duration::from_millis(100);

/// Starts a server, and points this process's children to it.
fn serve() -> Server {
    let server = Server::start();
    let is_theirs = |name: &str| name.starts_with("AWS_") || name.to_lowercase().ends_with("_proxy");
    // SAFETY: this program has one thread.
    unsafe {
        let names =
            std::env::vars_os().map(|(name, _)| name).filter(|name| is_theirs(&name.to_string_lossy()));
        names.for_each(|name| std::env::remove_var(name));
        Server::variables(server.port()).iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
    server
}

fn url(prefix: &str) -> String {
    format!("s3://{BUCKET}/{prefix}")
}

fn sleeping_nodes(count: usize, url: &str, interval: &str) -> Result<Vec<Campaign>> {
    let (target, options) = (gifted_program()?, ["-j", "1", "--sync", url, "--sync-interval", interval]);
    (0..count).map(|_| Campaign::start(&target, &options, &["--time", "20m"])).collect()
}

/// The mean over `nodes` of what `part` picks from their status.
fn mean(nodes: &[Campaign], part: impl Fn(&Value) -> f64) -> f64 {
    nodes.iter().map(|node| node.status().map_or(f64::NAN, |status| part(&status))).sum::<f64>()
        / nodes.len() as f64
}

fn synced(nodes: &[Campaign], key: &str) -> f64 {
    mean(nodes, |status| number(&status["sync"], key))
}

fn has(node: &Campaign, input: &[u8]) -> bool {
    let files = fs::read_dir(node.folder.path().join("work/corpus")).into_iter().flatten().flatten();
    files.filter_map(|file| fs::read(file.path()).ok()).any(|content| content == input)
}

/// The least, the median and the greatest.
fn range(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}

/// One node after another finds an input that no other can. The clock runs from its corpus to the last node's.
pub fn spread() -> Result<()> {
    const NODES: usize = 50;
    const INTERVAL: f64 = 10.0;
    const KEYS: [&str; 4] = ["rounds", "requests", "bytes_sent", "bytes_received"];
    let _server = serve();
    let nodes = sleeping_nodes(NODES, &url("spread"), &format!("{INTERVAL}s"))?;
    let started = Instant::now();
    while synced(&nodes, "peers") != (NODES - 1) as f64 {
        ensure!(started.elapsed().as_secs() < 300, "the nodes do not all hear each other");
        std::thread::sleep(POLL);
    }
    let (before, started, mut times) = (KEYS.map(|key| synced(&nodes, key)), Instant::now(), Vec::new());
    for (ticket, finder) in (2..14u64).zip(nodes.iter().step_by(4)) {
        let input = (ticket + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
        fs::write(finder.folder.path().join("gift"), input)?;
        while !has(finder, &input) {
            std::thread::sleep(POLL);
        }
        let (found, mut lacking) = (Instant::now(), Vec::from_iter(&nodes));
        while !lacking.is_empty() {
            ensure!(found.elapsed().as_secs() < 300, "a find never reached {} nodes", lacking.len());
            std::thread::sleep(POLL);
            lacking.retain(|node| !has(node, &input));
        }
        times.push(found.elapsed().as_secs_f64() / INTERVAL);
    }
    let (finds, [least, median, most]) = (times.len(), range(times));
    println!(
        "spread: {finds} finds reached all {NODES} nodes in {median:.2} intervals ({least:.2}-{most:.2})"
    );
    let intervals = started.elapsed().as_secs_f64() / INTERVAL;
    for (key, before) in KEYS.iter().zip(before) {
        println!(
            "spread: {key} for each node and interval: {:.2}",
            (synced(&nodes, key) - before) / intervals
        );
    }
    println!(
        "spread: a manager takes {:.2}% of a core",
        100.0 * mean(&nodes, |status| number(&status["overhead"], "manager"))
    );
    Ok(())
}

/// Two campaigns run at once with a CPU each, so the machine's drift, the peers and the server slow both alike.
/// Only one syncs, and they swap CPUs for each trial.
pub fn cost() -> Result<()> {
    const TRIALS: usize = 10;
    let (_server, url, target) = (serve(), url("cost"), program("steady.c")?);
    let _peers = sleeping_nodes(8, &url, "5s")?;
    let options = ["--time", "30s", "--sync", &url, "--sync-interval", "5s"];
    let mut figures = Vec::new();
    for trial in 0..TRIALS {
        let (synced, alone) = (trial % 2, 1 - trial % 2);
        let mut sides = [&options[..]; 2];
        sides[alone] = &options[..2];
        let mut nodes = start_halves(&target, sides)?;
        finish(&mut nodes)?;
        let speed = |side| mean(&nodes[side..=side], speed_of);
        let manager = |side| mean(&nodes[side..=side], |status| number(&status["overhead"], "manager"));
        figures.push([
            ("speed with --sync against without", speed(synced) / speed(alone)),
            ("the manager's share of the core with --sync", manager(synced)),
            ("and without", manager(alone)),
        ]);
    }
    for (nth, (figure, _)) in figures[0].iter().enumerate() {
        let [least, median, most] = range(figures.iter().map(|trial| 100.0 * trial[nth].1).collect());
        println!("cost: {figure}: {median:.2}% ({least:.2}-{most:.2})");
    }
    Ok(())
}

fn speed_of(status: &Value) -> f64 {
    number(status, "executions") / number(status, "seconds")
}

fn finish(nodes: &mut [Campaign]) -> Result<()> {
    for node in nodes {
        while !node.has_ended()? {
            std::thread::sleep(POLL);
        }
    }
    Ok(())
}

/// The edges that the inputs in `source` reach, as `kraken merge` counts them.
fn edges(target: &Path, source: &Path) -> Result<f64> {
    let (mut merge, scratch) = (Command::new(target_folder().join("release/kraken")), tempfile::tempdir()?);
    let output =
        merge.arg("merge").arg(target).arg("-i").arg(source).arg("-o").arg(scratch.path()).output()?;
    let printed = String::from_utf8_lossy(&output.stderr);
    printed.split_whitespace().nth_back(1).and_then(|edges| edges.parse().ok()).context(printed.into_owned())
}

/// One node with one worker on each of the first two CPUs.
fn start_halves(target: &Path, options: [&[&str]; 2]) -> Result<Vec<Campaign>> {
    let (all, this) = (sched_getaffinity(Pid::from_raw(0))?, Pid::from_raw(0));
    let start = |(cpu, options)| {
        let mut one = CpuSet::new();
        one.set(cpu).and_then(|()| sched_setaffinity(this, &one))?;
        Campaign::start(target, options, &["-j", "1"])
    };
    let nodes =
        (0..CpuSet::count()).filter(|&cpu| all.is_set(cpu) == Ok(true)).zip(options).map(start).collect();
    sched_setaffinity(this, &all)?;
    nodes
}

/// Two nodes of one core against one campaign on two, and what the nodes exchanged.
pub fn halves() -> Result<()> {
    const TRIALS: usize = 5;
    let _server = serve();
    for name in ["sqlite", "libpng"] {
        let (target, seeds, mut figures) = (library(name)?, seeds_of(name), Vec::new());
        for trial in 0..TRIALS {
            let (options, url) = (["-i", &seeds, "--time", "60s"], url(&format!("{name}-{trial}")));
            let mut whole = [Campaign::start(&target, &options, &["-j", "2"])?];
            finish(&mut whole)?;
            let mut nodes = start_halves(&target, [&[&options[..], &["--sync", &url]].concat(); 2])?;
            finish(&mut nodes)?;
            let (exported, runs) =
                (synced(&nodes, "exported"), format!("{}", 2.0 * synced(&nodes, "exported")));
            let mut late = [Campaign::start(&target, &["-j", "1", "--sync", &url], &["--runs", &runs])?];
            finish(&mut late)?;
            figures.push([
                ("edges of one campaign", edges(&target, &whole[0].folder.path().join("work"))?),
                ("edges of two nodes", edges(&target, url.as_ref())?),
                ("edges of each node", mean(&nodes, |status| number(status, "edges"))),
                ("inputs sent by each", exported),
                ("bytes sent for each input", synced(&nodes, "bytes_sent") / exported),
                (
                    "imports in a million executions",
                    1e6 * synced(&nodes, "imported") / mean(&nodes, |status| number(status, "executions")),
                ),
                ("imports a second of a late node", mean(&late, speed_of)),
            ]);
            eprintln!("{:?}", figures[trial]);
        }
        for (nth, (figure, _)) in figures[0].iter().enumerate() {
            let [least, median, most] = range(figures.iter().map(|trial| trial[nth].1).collect());
            println!("halves: {name}: {figure}: {median:.0} ({least:.0}-{most:.0})");
        }
    }
    Ok(())
}
