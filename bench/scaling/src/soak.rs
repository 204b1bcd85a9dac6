//! A long campaign under random kills, which must lose nothing and must not grow.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use plotters::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::campaign::Samples;
use crate::process::{Campaign, descriptors, is_alive, memory, number};
use crate::programs::{seeds_of, target_folder, wrapped_library};

/// Its coverage follows from the input alone, so none may be missing when it is measured again.
const LIBRARY: &str = "libpng";
/// The mean seconds between two samples, and between two kills of a worker's process.
const STEP: f64 = 0.5;
const WORKER_KILLS: f64 = 2.0;
/// About how often the manager is killed in all.
const MANAGER_KILLS: f64 = 10.0;
const SERIES: [&str; 3] = ["memory, MiB", "open descriptors", "executions/s"];

/// Seconds, and a value for each of [`SERIES`].
type Sample = (f64, [f64; 3]);

pub fn run(time: Duration) -> Result<()> {
    let target = wrapped_library(LIBRARY, "mined")?;
    // With one worker, no kill would fall between a find and its sharing.
    let workers = std::thread::available_parallelism()?.get().max(2).to_string();
    let mut campaign = Campaign::start(&target, &["-i", &seeds_of(LIBRARY), "-j", &workers], &[])?;
    await_run(&mut campaign, 1)?;
    let (started, mut rng, mut samples) = (Instant::now(), StdRng::seed_from_u64(1), Vec::new());
    let (mut worker_kills, mut manager_kills, mut slowest) = (0, 0, Duration::ZERO);
    while started.elapsed() < time {
        std::thread::sleep(Duration::from_secs_f64(rng.random_range(0.0..2.0 * STEP)));
        ensure!(!campaign.has_ended()?, "the campaign ended by itself");
        let family = campaign.family();
        let speed = campaign.status().map_or(0.0, |status| number(&status, "executions_per_second"));
        samples.push((started.elapsed().as_secs_f64(), [memory(&family), descriptors(&family), speed]));
        if rng.random_bool((STEP * MANAGER_KILLS / time.as_secs_f64()).min(1.0)) {
            campaign.kill()?;
            slowest = slowest.max(time_until_gone(&family)?);
            audit(&campaign, &target)?;
            campaign.resume()?;
            manager_kills += 1;
            await_run(&mut campaign, 1 + manager_kills)?;
        } else if family.len() > 1 && rng.random_bool(STEP / WORKER_KILLS) {
            let victim = family[rng.random_range(1..family.len())];
            worker_kills += u32::from(kill(Pid::from_raw(victim as i32), Signal::SIGKILL).is_ok());
        }
    }
    let family = campaign.family();
    campaign.signal(Signal::SIGINT)?;
    let stop = time_until_gone(&family)?;
    ensure!(campaign.has_ended()?, "the manager did not end");
    audit(&campaign, &target)?;

    let status = campaign.status().context("there is no status")?;
    println!(
        "soak: {worker_kills} kills of workers and {manager_kills} of the manager, and nothing was lost"
    );
    println!("soak: every process was gone {slowest:.2?} after a kill at worst, and {stop:.2?} after Ctrl-C");
    for key in ["executions", "features", "corpus", "findings", "stability"] {
        println!("soak: {key} {}", status[key]);
    }
    for (series, name) in SERIES.iter().enumerate() {
        let thirds =
            samples.chunks(samples.len().div_ceil(3)).map(|third| format!("{:.0}", median(third, series)));
        println!("soak: {name}, the median of each third: {}", thirds.collect::<Vec<_>>().join(", "));
    }
    let path = target_folder().join("soak.svg");
    plot(&samples, &path)?;
    println!("soak: plotted in {}", path.display());
    Ok(())
}

/// Waits until the `nth` run has begun. A kill while it checks its target is rightly an error.
fn await_run(campaign: &mut Campaign, nth: usize) -> Result<()> {
    while campaign.printed().matches(" regions, --seed ").count() < nth {
        ensure!(!campaign.has_ended()?, "the campaign ended by itself");
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn time_until_gone(processes: &[u32]) -> Result<Duration> {
    let started = Instant::now();
    while let Some(process) = processes.iter().find(|&&process| is_alive(process)) {
        ensure!(started.elapsed() < Duration::from_secs(20), "process {process} was left behind");
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(started.elapsed())
}

/// Checks that a stopped campaign's folder has the findings that it announced and the features that it counted.
fn audit(campaign: &Campaign, target: &Path) -> Result<()> {
    let (folder, printed) = (campaign.folder.path(), campaign.printed());
    for (_, finding) in printed.lines().filter_map(|line| line.split_once("kraken repro ")) {
        ensure!(folder.join(finding).join("input").exists(), "{finding} is lost");
        ensure!(
            !finding.contains("sigkill") && !finding.contains("timeout"),
            "a kill was taken for {finding}"
        );
    }
    let corpus = folder.join("work/corpus");
    let runs = (std::fs::read_dir(&corpus)?.count() + 1).to_string();
    let measured =
        Samples::take(target, 600, &["-j", "1", "--runs", &runs, "-i", &corpus.to_string_lossy()], None)?;
    let (reported, kept) =
        (campaign.status().map_or(0.0, |status| number(&status, "features")), measured.total("features"));
    ensure!(kept >= reported, "{reported} features were reported, and the corpus has {kept}");
    Ok(())
}

fn median(samples: &[Sample], series: usize) -> f64 {
    let mut values: Vec<f64> = samples.iter().map(|sample| sample.1[series]).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Each point is the median of a few samples.
fn plot(samples: &[Sample], path: &Path) -> Result<()> {
    const POINTS: usize = 180;
    let page = SVGBackend::new(path, (720, 540)).into_drawing_area();
    page.fill(&WHITE)?;
    for (series, area) in page.split_evenly((SERIES.len(), 1)).iter().enumerate() {
        let spans = samples.chunks(samples.len().div_ceil(POINTS));
        let points: Vec<(f64, f64)> = spans.map(|span| (span[0].0 / 60.0, median(span, series))).collect();
        let (end, top) = points.iter().fold((0.0, 1.0), |(x, y), point| (point.0.max(x), point.1.max(y)));
        let mut chart = ChartBuilder::on(area)
            .margin(8)
            .x_label_area_size(32)
            .y_label_area_size(72)
            .build_cartesian_2d(0.0..end, 0.0..top * 1.1)?;
        let whole = |value: &f64| format!("{value:.0}");
        chart
            .configure_mesh()
            .max_light_lines(0)
            .y_labels(4)
            .x_desc("minutes")
            .y_desc(SERIES[series])
            .y_label_formatter(&whole)
            .draw()?;
        chart.draw_series(LineSeries::new(points, RGBColor(0, 114, 178).stroke_width(2)))?;
    }
    Ok(page.present()?)
}
