//! Measures what changes to Kraken gain, in many short pairs of trials. `docs/comparing.md` describes the method.

mod design;
mod report;
mod start;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Barrier;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use design::{block_len, is_on_first_side};
use report::Block;
use start::{Age, Start};

use super::lab::{CORES, Lab};
use crate::engines::{Contender, Engine};
use crate::library::Library;
use crate::options::whole_seconds;
use crate::process::first_cpus;
use crate::results::{Results, Trial};
use crate::schedule::{both, side_by_side};
use crate::suite::HELD_OUT;

/// Binary and text formats, harnesses and programs, C and Rust.
const LIBRARIES: &str = "libpng-crc freetype lua sqlite nasm mujs jhead goblin ttf-parser quick-xml \
                         expat libwebp gifsicle cflow image pulldown-cmark";
/// Unless told otherwise, a run has at least this many pairs.
const DEFAULT_PAIRS: usize = 240;

#[derive(Args)]
pub struct Setup {
    /// A change: Kraken with more arguments, as in 'standard=--selection standard'; repeatable. 'same=' is A against A
    #[arg(long = "variant", value_name = "NAME=ARGS", value_parser = Contender::parse_variant)]
    variants: Vec<Contender>,

    /// A change: this build in the place of a peer, of the build of Kraken whose programs are in DIR, or of N fresh runs that share the time
    #[arg(long, value_name = "ENGINE|NAME=DIR|N", value_parser = parse_rival)]
    against: Option<Contender>,

    /// Arguments that Kraken gets on both sides, such as '-j16'
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, default_value = "")]
    always: String,

    /// What the trials start from
    #[arg(long, value_delimiter = ',', default_value = "one,real,old")]
    ages: Vec<Age>,

    /// The length of the campaign that makes an old corpus
    #[arg(long, value_name = "TIME", value_parser = whole_seconds, default_value = "30m")]
    old_time: Duration,

    /// Take the libraries that are held out, for the final figures only
    #[arg(long)]
    held_out: bool,

    /// Report the finished blocks, and run none
    #[arg(long)]
    report_only: bool,
}

fn parse_rival(text: &str) -> Result<Contender, String> {
    if let Ok(runs @ 2..) = text.parse() {
        Ok(Contender { runs, is_afresh: true, ..Contender::called(&format!("{runs}-runs"), Engine::Kraken) })
    } else if text.contains('=') {
        Ok(Contender::parse_other_build(text)?)
    } else {
        Engine::from_str(text, true).map(Contender::plain)
    }
}

impl Setup {
    /// The names of the changes, in the order of their numbers.
    fn changes(&self) -> Vec<&str> {
        self.variants.iter().chain(&self.against).map(|change| change.name.as_str()).collect()
    }

    /// The contenders on the two sides of a `pair`.
    fn sides(&self, pair: usize) -> [Contender; 2] {
        [true, false].map(|is_first| {
            let has = |change| is_on_first_side(change, pair) == is_first;
            let rival = self.against.clone().filter(|_| !has(self.variants.len()));
            let mut side = rival.unwrap_or(Contender::plain(Engine::Kraken));
            side.arguments.extend(self.always.split_whitespace().map(String::from));
            for (_, variant) in self.variants.iter().enumerate().filter(|&(change, _)| has(change)) {
                side.variables.extend_from_slice(&variant.variables);
                side.arguments.extend_from_slice(&variant.arguments);
            }
            side
        })
    }

    fn libraries(&self, lab: &Lab) -> Result<Vec<Library>> {
        let chosen = LIBRARIES.split_whitespace().filter(|name| HELD_OUT.contains(name) == self.held_out);
        let chosen = Vec::from_iter(chosen).join(" ");
        let libraries = lab.libraries(&chosen).into_iter().map(|name| start::library(lab, name));
        let mut libraries = libraries.collect::<Result<Vec<_>>>()?;
        libraries.retain(|library| self.against.iter().all(|rival| rival.engine.can_fuzz(library)));
        Ok(libraries)
    }

    /// Names the folder of the results. It changes with the changes, with the trials' length and with the builds of Kraken.
    fn results_name(&self, lab: &Lab, time: Duration) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        format!("{:?}", (&self.variants, &self.against, &self.always, self.old_time)).hash(&mut hasher);
        for file in self.sides(0).iter().flat_map(|side| side.files(&lab.tools)) {
            fs::metadata(file)?.modified()?.hash(&mut hasher);
        }
        Ok(format!("results/{}s-{:016x}", time.as_secs(), hasher.finish()))
    }

    /// Makes the old corpora side by side, if they are needed, and then prepares each library at each age.
    fn starts(&self, lab: &Lab, libraries: &[Library]) -> Result<Vec<Start>> {
        let mut old_corpora = Vec::new();
        if self.ages.contains(&Age::Old) {
            let built = libraries.iter().map(|library| Ok((library, lab.build(library)?)));
            old_corpora =
                side_by_side(&[(); CORES], built.collect::<Result<_>>()?, |(library, program), ()| {
                    start::old_corpus(lab, library, &program, self.old_time)
                })?;
        }
        let of_age = |&age| libraries.iter().enumerate().map(move |(nth, library)| (nth, library, age));
        let prepare =
            |(nth, library, age): (usize, _, _)| Start::prepare(lab, library, age, old_corpora.get(nth));
        self.ages.iter().flat_map(of_age).map(prepare).collect()
    }

    /// Runs the pairs that are missing, block by block, and returns the report.
    pub fn run(&self, lab: &Lab) -> Result<String> {
        let changes = self.changes();
        ensure!(!changes.is_empty(), "name a change with --variant or --against");
        ensure!(
            self.variants.is_empty() || !self.against.iter().any(Contender::is_peer),
            "a peer takes no --variant"
        );
        let libraries = self.libraries(lab)?;
        ensure!(!libraries.is_empty(), "the peer can fuzz none of these libraries");
        let len = block_len(changes.len());
        let sides = Vec::from_iter((0..len).map(|pair| self.sides(pair)));
        // Everything is built first, so that no compiler competes with a trial.
        let mut programs = HashMap::new();
        for library in &libraries {
            for side in sides.iter().flatten() {
                if let Entry::Vacant(entry) = programs.entry(build_key(library, side)) {
                    entry.insert(side.build(&lab.tools, library)?);
                }
            }
        }
        let starts = self.starts(lab, &libraries)?;
        let time = lab.time(10);
        let rounds = lab.trials(DEFAULT_PAIRS.div_ceil(len * starts.len()) as u32);
        let folder = lab.folder.join(self.results_name(lab, time)?);
        let run = Run { lab, programs, time, cpus: first_cpus(CORES)?, only_loads: self.report_only };
        let mut blocks = Vec::new();
        for round in 0..rounds {
            for (nth, start) in starts.iter().enumerate() {
                let results = Results::open(folder.join(start.age.name()))?;
                let pair = |(pair, sides)| run.pair(start, sides, round * len as u32 + pair, nth, &results);
                let pairs: Result<Option<_>> = (0..).zip(&sides).map(pair).collect();
                blocks.extend(pairs?.map(|pairs| Block { start, pairs }));
            }
        }
        let report = report::write(&changes, &starts, &blocks);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("report.md"), &report)?;
        Ok(report)
    }
}

/// Sides that have the same key share a program.
fn build_key(library: &Library, side: &Contender) -> String {
    format!("{} {} {:?}", library.name, side.name, side.variables)
}

/// What all pairs of a run share.
struct Run<'a> {
    lab: &'a Lab<'a>,
    programs: HashMap<String, PathBuf>,
    time: Duration,
    cpus: Vec<usize>,
    only_loads: bool,
}

impl Run<'_> {
    /// Loads the pair that has this `number`, or runs its `sides` at the same time. `shift` varies who gets which core.
    fn pair(
        &self,
        start: &Start,
        sides: &[Contender; 2],
        number: u32,
        shift: usize,
        results: &Results,
    ) -> Result<Option<[Trial; 2]>> {
        let library = &start.library;
        let labels = ["first", "second"].map(|name| Contender::called(name, Engine::Kraken));
        let load = |side: usize| results.load(library, &labels[side], number);
        if let saved @ Some(_) = load(0)?.zip(load(1)?) {
            return Ok(saved.map(Into::into));
        }
        if self.only_loads {
            return Ok(None);
        }
        let finished = Barrier::new(2);
        let run = |side: usize| {
            let program = self.programs[&build_key(library, &sides[side])].as_path();
            let cpu = self.cpus[(side + shift + number.count_ones() as usize) % CORES];
            start.run(self.lab, (&sides[side], program), cpu, self.time, || _ = finished.wait())
        };
        let trials: [Trial; 2] = both(|| run(0), || run(1))?.into();
        eprintln!("{}, {}, pair {number}: {}; {}", library.name, start.age.name(), trials[0], trials[1]);
        labels
            .iter()
            .zip(&trials)
            .try_for_each(|(label, trial)| results.save(library, label, number, trial))?;
        Ok(Some(trials))
    }
}

#[test]
fn each_change_is_on_one_side_and_a_third_of_the_libraries_is_held_out() {
    #[derive(clap::Parser)]
    struct Line {
        #[command(flatten)]
        setup: Setup,
    }
    let words = ["ab", "--variant", "a=RULE=x -a", "--variant", "b=-b", "--always", "-j2"];
    let setup = <Line as clap::Parser>::parse_from(words).setup;
    let arguments = |pair| setup.sides(pair).map(|side| (side.variables.len(), side.arguments.join(" ")));
    assert_eq!(arguments(0), [(1, "-j2 -a -b".into()), (0, "-j2".into())]);
    assert_eq!(arguments(1), [(1, "-j2 -a".into()), (0, "-j2 -b".into())]);
    let held_out = LIBRARIES.split_whitespace().filter(|name| HELD_OUT.contains(name)).count();
    assert!(3 * held_out >= LIBRARIES.split_whitespace().count());
}
