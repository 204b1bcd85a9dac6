//! Input selection by ant colony optimisation (Eq. 8-13).
//!
//! All of the paper's edges into an input are equal, so there is one pheromone for each input.

mod tree;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use tree::WeightTree;

/// τ₀: the pheromone of an input that has not been fuzzed.
pub const INITIAL_PHEROMONE: f64 = 1.0;
/// No pheromone falls below this, so that no input is forgotten.
pub const PHEROMONE_FLOOR: f64 = 0.01;
/// ρ in Eq. 10.
const EVAPORATION: f64 = 0.3;
/// q₀: how often the best input is picked outright.
const GREED: f64 = 0.5;
/// η of the costliest input under [`Rule::Tuned`].
const HEURISTIC_FLOOR: f64 = 0.05;

/// Under [`Rule::Tuned`], logarithms of costs are taken to span at least this. Otherwise, in a small
/// corpus, the deepest input would get the lowest η for being slightly slower than the rest.
const MIN_COST_SPAN: f64 = 8.0;

/// Which reading of the paper a colony follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Rule {
    /// Costs on a logarithmic scale, priors, and no greedy pick of an exhausted input.
    Tuned,
    /// As printed.
    Paper,
}

/// Eq. 8, with α = β = 1.
fn attractiveness(pheromone: f64, heuristic: f64) -> f64 {
    pheromone * heuristic
}

/// Eq. 9: 1 for the cheapest input and 0 for the costliest.
fn heuristic(cost: f64, (min, max): (f64, f64)) -> f64 {
    if max > min { (max - cost) / (max - min) } else { 1.0 }
}

/// Eq. 10.
pub fn updated_pheromone(pheromone: f64, deposit: f64) -> f64 {
    ((1.0 - EVAPORATION) * pheromone + EVAPORATION * deposit).max(PHEROMONE_FLOOR)
}

/// Eq. 11, normalised to Δτ. `own_regions` is the sum of RC over the input and its children.
pub fn deposit(children: f64, own_regions: usize) -> f64 {
    let factor = children + own_regions as f64;
    factor / (factor + 1.0)
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Trail {
    pheromone: f64,
    /// Eq. 9's factor, or its logarithm.
    cost: f64,
    prior: f64,
}

/// The inputs of one worker, numbered from 0 in the order of [`Colony::add`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Colony {
    rule: Rule,
    /// `None` for a removed input.
    trails: Vec<Option<Trail>>,
    /// The number of inputs, and the sum of their pheromones.
    totals: (f64, f64),
    /// The least and greatest cost, and the weights that follow. `None` once an extreme has moved.
    weights: Option<((f64, f64), WeightTree)>,
}

impl Colony {
    /// A colony with no inputs.
    pub fn new(rule: Rule) -> Self {
        Self { rule, trails: Vec::new(), totals: (0.0, 0.0), weights: None }
    }

    /// Adds an input of `len` bytes that takes `time`, in any unit, and returns its number.
    pub fn add(&mut self, time: u64, len: usize) -> usize {
        self.insert(self.trails.len(), time, len);
        self.trails.len() - 1
    }

    /// Adds an input under a number of the caller's, in the place of any that has it.
    pub fn insert(&mut self, input: usize, time: u64, len: usize) {
        self.trails.resize(self.trails.len().max(input + 1), None);
        self.put(input, Some(Trail { pheromone: INITIAL_PHEROMONE, cost: self.cost(time, len), prior: 1.0 }));
    }

    /// Takes an input out. The others keep their numbers.
    pub fn remove(&mut self, input: usize) {
        self.put(input, None);
    }

    /// Gives an input a new time and length.
    pub fn set_cost(&mut self, input: usize, time: u64, len: usize) {
        let cost = self.cost(time, len);
        self.change(input, |trail| trail.cost = cost);
    }

    /// Multiplies an input's η by `prior`, which must be positive. [`Rule::Paper`] has no priors.
    pub fn set_prior(&mut self, input: usize, prior: f64) {
        self.change(input, |trail| trail.prior = prior);
    }

    /// An input's τ, or 0 if it was removed.
    pub fn pheromone(&self, input: usize) -> f64 {
        self.trails[input].map_or(0.0, |trail| trail.pheromone)
    }

    /// The mean τ. It falls towards the floor as the inputs stop yielding.
    pub fn mean_pheromone(&self) -> f64 {
        self.totals.1 / self.totals.0.max(1.0)
    }

    /// Sets an input's τ. Values that Eq. 10 cannot give are brought into its range.
    pub fn set_pheromone(&mut self, input: usize, pheromone: f64) {
        let pheromone = if pheromone.is_nan() { 0.0 } else { pheromone };
        self.change(input, |trail| trail.pheromone = pheromone.clamp(PHEROMONE_FLOOR, 1.0));
    }

    /// The pseudo-random proportional rule (Eq. 12 and 13). `None` if there are no inputs.
    pub fn pick(&mut self, rng: &mut (impl Rng + ?Sized)) -> Option<usize> {
        let (_, tree) = self.weights.get_or_insert_with(|| weigh(self.rule, &self.trails));
        if tree.total() <= 0.0 {
            return None;
        }
        if rng.random::<f64>() <= GREED {
            let best = tree.heaviest();
            // At the floor a round no longer lowers τ, so the same input would win for ever.
            let exhausted = self.trails[best].is_some_and(|trail| trail.pheromone <= PHEROMONE_FLOOR);
            if self.rule == Rule::Paper || !exhausted {
                return Some(best);
            }
        }
        Some(tree.proportional(rng.random()))
    }

    fn cost(&self, time: u64, len: usize) -> f64 {
        match self.rule {
            Rule::Tuned => (time.max(1) as f64 * len.max(1) as f64).ln(),
            Rule::Paper => time as f64 * len as f64,
        }
    }

    fn change(&mut self, input: usize, edit: impl FnOnce(&mut Trail)) {
        if let Some(mut trail) = self.trails[input] {
            edit(&mut trail);
            self.put(input, Some(trail));
        }
    }

    fn put(&mut self, input: usize, trail: Option<Trail>) {
        let old = std::mem::replace(&mut self.trails[input], trail);
        for (sign, trail) in [(-1.0, old), (1.0, trail)] {
            if let Some(trail) = trail {
                self.totals = (self.totals.0 + sign, self.totals.1 + sign * trail.pheromone);
            }
        }
        let (old, new) = (old.map(|trail| trail.cost), trail.map(|trail| trail.cost));
        let Some((range, tree)) = &mut self.weights else { return };
        let left_extreme = old != new && old.is_some_and(|cost| cost == range.0 || cost == range.1);
        let passed_extreme = new.is_some_and(|cost| cost < range.0 || cost > range.1);
        if left_extreme || passed_extreme || input >= tree.capacity() {
            self.weights = None;
        } else {
            tree.set(input, weight(self.rule, trail, *range));
        }
    }
}

fn weight(rule: Rule, trail: Option<Trail>, range: (f64, f64)) -> f64 {
    let Some(Trail { pheromone, cost, prior }) = trail else { return 0.0 };
    match rule {
        Rule::Tuned => {
            let cheapness = heuristic(cost, (range.0, range.1.max(range.0 + MIN_COST_SPAN)));
            attractiveness(pheromone, prior * (HEURISTIC_FLOOR + (1.0 - HEURISTIC_FLOOR) * cheapness))
        }
        Rule::Paper => attractiveness(pheromone, heuristic(cost, range)),
    }
}

fn weigh(rule: Rule, trails: &[Option<Trail>]) -> ((f64, f64), WeightTree) {
    let costs = trails.iter().flatten().map(|trail| trail.cost);
    let range = costs.fold((f64::MAX, f64::MIN), |(min, max), cost| (min.min(cost), max.max(cost)));
    (range, WeightTree::new(trails.iter().map(|&trail| weight(rule, trail, range))))
}
