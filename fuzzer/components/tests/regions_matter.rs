//! Runs two workers' real schedulers on a modelled target. The reward for regions that no other worker is
//! fuzzing, which is RC in Eq. 11, must steer them apart.

use kraken_os::shm::SharedCells;
use libafl::HasMetadata;
use libafl::corpus::{Corpus, CorpusId, InMemoryCorpus, Testcase};
use libafl::inputs::BytesInput;
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, StdState};
use libafl_bolts::rands::{Rand, StdRand};
use libafl_kraken::coverage::{Coverage, Regions};
use libafl_kraken::scheduler::region_table::RegionTable;
use libafl_kraken::scheduler::{AntColonyScheduler, Rule};

/// The modelled target has this many parts, with three regions each. A child stays in its parent's part.
const PARTS: usize = 24;
const EPOCHS: usize = 100;
const ROUNDS_PER_EPOCH: usize = 4;
const SEEDS: u64 = 200;

/// How the workers learn of each other's regions.
#[derive(Clone, Copy, PartialEq)]
enum Map {
    /// The workers share one table of regions.
    Shared,
    /// Each worker has a table to itself, so RC takes no notice of the other worker.
    Private,
    /// The inputs have no regions.
    Blank,
}

struct Worker {
    state: StdState<InMemoryCorpus<BytesInput>, BytesInput, StdRand, InMemoryCorpus<BytesInput>>,
    scheduler: AntColonyScheduler<BytesInput>,
    map: Map,
    parts: Vec<usize>,
}

impl Worker {
    fn add(&mut self, part: usize, cost: u64, imported: bool) {
        let mut testcase = Testcase::new(BytesInput::new(vec![0; 8]));
        let serial = imported.then_some(self.parts.len() as u32);
        testcase.add_metadata(Coverage { serial, cost, new_edges: 1, ..Coverage::default() });
        let regions = (0..3).map(|region| (3 * part + region) as u32).filter(|_| self.map != Map::Blank);
        testcase.add_metadata(Regions(regions.collect()));
        let id = self.state.corpus_mut().add(testcase).unwrap();
        self.scheduler.on_add(&mut self.state, id).unwrap();
        self.parts.push(part);
    }
}

/// The parts that each worker picked, round by round.
fn picks(rule: Rule, map: Map, seed: u64) -> Vec<[usize; 2]> {
    let new_cells = || SharedCells::new(RegionTable::cells_for(3 * PARTS)).unwrap();
    let cells = new_cells();
    let mut model_rand = StdRand::with_seed(seed);
    let tables = [0, 1]
        .map(|index| RegionTable::new(if map == Map::Private { new_cells() } else { cells.clone() }, index));
    let mut workers = tables.clone().map(|region_table| {
        let rand = StdRand::with_seed(model_rand.next());
        let state =
            StdState::new(rand, InMemoryCorpus::new(), InMemoryCorpus::new(), &mut (), &mut ()).unwrap();
        let pheromones = SharedCells::new(4096).unwrap();
        let scheduler = AntColonyScheduler::for_worker(rule, region_table, pheromones, Default::default());
        Worker { state, scheduler, map, parts: Vec::new() }
    });
    for part in 0..PARTS {
        let cost = model_rand.between(100, 200) as u64;
        workers.iter_mut().for_each(|worker| worker.add(part, cost, true));
    }
    let mut round = |index: usize| {
        let worker = &mut workers[index];
        let CorpusId(picked) = worker.scheduler.next(&mut worker.state).unwrap();
        let part = worker.parts[picked];
        let cost = model_rand.between(100, 200) as u64;
        if model_rand.coinflip(0.3) {
            workers[index].add(part, cost, false);
            workers[1 - index].add(part, cost, true);
        }
        part
    };
    let mut picks = Vec::new();
    for _ in 0..EPOCHS {
        picks.extend((0..ROUNDS_PER_EPOCH).map(|_| [0, 1].map(&mut round)));
        tables[0].age();
    }
    picks
}

/// The share of one worker's picks that are in a part which the other picked in the same epoch.
fn overlap(rule: Rule, map: Map, seed: u64) -> f64 {
    let picks = picks(rule, map, seed);
    let shared = |epoch: &[[usize; 2]]| {
        epoch.iter().filter(|[ours, _]| epoch.iter().any(|[_, theirs]| theirs == ours)).count()
    };
    picks.chunks(ROUNDS_PER_EPOCH).map(shared).sum::<usize>() as f64 / picks.len() as f64
}

#[test]
fn the_other_workers_regions_change_the_picks() {
    for rule in [Rule::Tuned, Rule::Paper] {
        assert_eq!(picks(rule, Map::Shared, 1), picks(rule, Map::Shared, 1));
        assert_ne!(picks(rule, Map::Shared, 1), picks(rule, Map::Private, 1));
    }
}

#[test]
fn blanking_the_region_map_makes_the_picks_overlap_more() {
    for rule in [Rule::Tuned, Rule::Paper] {
        let gains: Vec<f64> = (0..SEEDS)
            .map(|seed| overlap(rule, Map::Blank, seed) - overlap(rule, Map::Shared, seed))
            .collect();
        let mean = gains.iter().sum::<f64>() / SEEDS as f64;
        let error = gains.iter().map(|gain| (gain - mean).powi(2)).sum::<f64>().sqrt() / SEEDS as f64;
        println!("{rule:?}: blanking adds {mean:.3} ± {error:.3} to the overlap");
        assert!(mean > 3.0 * error);
    }
}
