//! Input selection by ant colony optimisation (Eq. 8-13).
//!
//! The paper puts a pheromone τ on each edge of a graph of inputs. All edges into one input have the same
//! value there, so this keeps one pheromone for each input. An input's chance of being picked follows from
//! its τ and from its heuristic η, which is high for inputs that are short and fast.

mod tree;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use tree::WeightTree;

/// τ₀: the pheromone of an input that has not been fuzzed.
pub const INITIAL_PHEROMONE: f64 = 1.0;
/// No pheromone falls below this, so that no input is forgotten.
pub const PHEROMONE_FLOOR: f64 = 0.01;
/// ρ in Eq. 10: the share of a pheromone that evaporates in each update.
const EVAPORATION: f64 = 0.3;
/// q₀: the probability that the best input is picked, instead of a random one.
const GREEDY_PROBABILITY: f64 = 0.5;
/// η of the costliest input under [`Rule::Tuned`].
const HEURISTIC_FLOOR: f64 = 0.05;

/// Under [`Rule::Tuned`], the range of the costs' logarithms is widened to at least this. Otherwise, in a
/// small corpus, the deepest input would get the lowest η for being slightly slower than the rest.
const MIN_COST_SPAN: f64 = 8.0;

/// The variant of ant colony optimisation (ACO) by which inputs are selected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(alias("ACO"))]
pub enum Rule {
    /// Kraken's default. It compares costs on a logarithmic scale, and favours inputs with rare coverage. It
    /// never makes the greedy pick of an input whose pheromone is at the floor.
    Tuned,
    /// The equations as the paper prints them.
    Paper,
}

/// Eq. 8, with α = β = 1: an input's weight in the pick.
fn attractiveness(pheromone: f64, heuristic: f64) -> f64 {
    pheromone * heuristic
}

/// Eq. 9: the heuristic η, which is 1 for the cheapest input and 0 for the costliest.
fn heuristic(cost: f64, CostRange { min, max }: CostRange) -> f64 {
    if max > min { (max - cost) / (max - min) } else { 1.0 }
}

/// Eq. 10: an input's pheromone after a round that earned `deposit`.
pub fn updated_pheromone(pheromone: f64, deposit: f64) -> f64 {
    ((1.0 - EVAPORATION) * pheromone + EVAPORATION * deposit).max(PHEROMONE_FLOOR)
}

/// Eq. 11, normalised: the deposit Δτ for a round that added `children` to the corpus.
///
/// `own_regions` is the sum of RC over the input and its children. An input's RC is the number of its regions
/// that no other worker is fuzzing.
pub fn deposit(children: f64, own_regions: usize) -> f64 {
    let factor = children + own_regions as f64;
    factor / (factor + 1.0)
}

/// The least and the greatest cost of any input.
#[derive(Debug, Clone, Copy)]
struct CostRange {
    min: f64,
    max: f64,
}

/// What the colony knows of one input.
#[derive(Debug, Clone, Copy)]
struct InputState {
    pheromone: f64,
    /// The input's time × length, as in Eq. 9. Under [`Rule::Tuned`] it is the logarithm of that.
    cost: f64,
    /// A factor on the input's η.
    prior: f64,
}

/// Selects among the inputs of one worker. They are numbered from 0 in the order of [`Colony::add`].
#[derive(Debug, Clone)]
pub struct Colony {
    rule: Rule,
    /// The inputs by their numbers. A removed input is `None`.
    inputs: Vec<Option<InputState>>,
    /// The number of inputs that have not been removed.
    input_count: f64,
    pheromone_sum: f64,
    /// The inputs' weights, and the range of costs from which they were computed. This is `None` after the
    /// range has changed, until the next pick computes every weight again.
    weights: Option<(CostRange, WeightTree)>,
}

impl Colony {
    /// A colony with no inputs.
    pub fn new(rule: Rule) -> Self {
        Self { rule, inputs: Vec::new(), input_count: 0.0, pheromone_sum: 0.0, weights: None }
    }

    /// Adds an input of `len` bytes that takes `time`, in any unit, and returns its number.
    pub fn add(&mut self, time: u64, len: usize) -> usize {
        self.insert(self.inputs.len(), time, len);
        self.inputs.len() - 1
    }

    /// Adds an input under the number `input`, and replaces any input that has that number.
    pub fn insert(&mut self, input: usize, time: u64, len: usize) {
        self.inputs.resize(self.inputs.len().max(input + 1), None);
        self.put(
            input,
            Some(InputState { pheromone: INITIAL_PHEROMONE, cost: self.cost(time, len), prior: 1.0 }),
        );
    }

    /// Removes an input. The others keep their numbers.
    pub fn remove(&mut self, input: usize) {
        self.put(input, None);
    }

    /// Gives an input a new time and length.
    pub fn set_cost(&mut self, input: usize, time: u64, len: usize) {
        let cost = self.cost(time, len);
        self.change(input, |state| state.cost = cost);
    }

    /// Multiplies an input's η by `prior`, which must be positive. [`Rule::Paper`] has no priors.
    pub fn set_prior(&mut self, input: usize, prior: f64) {
        self.change(input, |state| state.prior = prior);
    }

    /// An input's τ, or 0 if it was removed.
    pub fn pheromone(&self, input: usize) -> f64 {
        self.inputs[input].map_or(0.0, |state| state.pheromone)
    }

    /// The mean τ. It falls towards the floor as the inputs stop leading to new ones.
    pub fn mean_pheromone(&self) -> f64 {
        self.pheromone_sum / self.input_count.max(1.0)
    }

    /// Sets an input's τ. A value outside the range of Eq. 10 is clamped to that range.
    pub fn set_pheromone(&mut self, input: usize, pheromone: f64) {
        let pheromone = if pheromone.is_nan() { 0.0 } else { pheromone };
        self.change(input, |state| state.pheromone = pheromone.clamp(PHEROMONE_FLOOR, 1.0));
    }

    /// Picks an input by the pseudo-random proportional rule (Eq. 12 and 13), or `None` if there are no
    /// inputs.
    pub fn pick(&mut self, rng: &mut (impl Rng + ?Sized)) -> Option<usize> {
        let (_, tree) = self.weights.get_or_insert_with(|| all_weights(self.rule, &self.inputs));
        if tree.total() <= 0.0 {
            return None;
        }
        if rng.random::<f64>() <= GREEDY_PROBABILITY {
            let best = tree.heaviest();
            // At the floor a round no longer lowers τ, so the same input would win for ever.
            let exhausted = self.inputs[best].is_some_and(|state| state.pheromone <= PHEROMONE_FLOOR);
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

    fn change(&mut self, input: usize, edit: impl FnOnce(&mut InputState)) {
        if let Some(mut state) = self.inputs[input] {
            edit(&mut state);
            self.put(input, Some(state));
        }
    }

    /// Stores or removes an input, and updates the sums and the weights.
    fn put(&mut self, input: usize, state: Option<InputState>) {
        let old = std::mem::replace(&mut self.inputs[input], state);
        for (sign, state) in [(-1.0, old), (1.0, state)] {
            if let Some(state) = state {
                self.input_count += sign;
                self.pheromone_sum += sign * state.pheromone;
            }
        }
        let old = old.map(|state| state.cost);
        let new = state.map(|state| state.cost);
        let Some((range, tree)) = &mut self.weights else { return };
        let left_extreme = old != new && old.is_some_and(|cost| cost == range.min || cost == range.max);
        let passed_extreme = new.is_some_and(|cost| cost < range.min || cost > range.max);
        if left_extreme || passed_extreme || input >= tree.capacity() {
            self.weights = None;
        } else {
            tree.set(input, weight(self.rule, state, *range));
        }
    }
}

fn weight(rule: Rule, state: Option<InputState>, range: CostRange) -> f64 {
    let Some(InputState { pheromone, cost, prior }) = state else { return 0.0 };
    match rule {
        Rule::Tuned => {
            let widened = CostRange { max: range.max.max(range.min + MIN_COST_SPAN), ..range };
            let cheapness = heuristic(cost, widened);
            attractiveness(pheromone, prior * (HEURISTIC_FLOOR + (1.0 - HEURISTIC_FLOOR) * cheapness))
        }
        Rule::Paper => attractiveness(pheromone, heuristic(cost, range)),
    }
}

fn all_weights(rule: Rule, inputs: &[Option<InputState>]) -> (CostRange, WeightTree) {
    let costs = inputs.iter().flatten().map(|state| state.cost);
    let empty = CostRange { min: f64::MAX, max: f64::MIN };
    let range =
        costs.fold(empty, |range, cost| CostRange { min: range.min.min(cost), max: range.max.max(cost) });
    (range, WeightTree::new(inputs.iter().map(|&state| weight(rule, state, range))))
}
