//! Rates an input by its coverage. The rating, called the prior, multiplies the ant colony's heuristic η.
//!
//! As in AFL, the *top-rated* input of an edge is the one that reaches it with the least time × length.

use std::collections::HashMap;
use std::rc::Rc;

use super::frequency::Frequencies;
use crate::coverage::{Coverage, IdSet};

/// The factor for an input that is not top-rated for any edge.
const NOT_TOP_RATED: f64 = 0.04;
/// The factor for an input that brought new hit counts but no new edge.
const HIT_COUNTS_ONLY: f64 = 0.3;
/// The prior grows with this power of the number of edges for which the input is top-rated.
const TOP_RATED_EXPONENT: f64 = 0.7;
/// The prior falls with this power of the number of inputs that reach the input's rarest edge.
const FREQUENCY_EXPONENT: f64 = -0.6;
/// The prior is multiplied by 1 plus this if all the edges around the input's rarest edge are unreached.
const UNREACHED_EDGES_WEIGHT: f64 = 16.0;
/// The prior is multiplied by 1 plus this if all the regions around the input's rarest region are unreached.
const UNREACHED_REGIONS_WEIGHT: f64 = 7.0;

/// The prior of the input that has the deepest stack.
const DEEPEST_STACK: f64 = 30.0;

/// The prior is multiplied by 1 plus this for an input that alone reaches a changed edge. Its pheromone soon falls to
/// a hundredth, since a bug may need only a value, and it must then still outweigh thousands of inputs that have not been fuzzed.
const FOCUS_WEIGHT: f64 = 3_000_000.0;
/// That weight falls by this factor for each edge between the input and the change.
const FOCUS_DECAY: f64 = 0.3;

/// The distance from a change of each edge that is near one.
pub type Focus = Rc<HashMap<usize, u8>>;

/// What one input's prior is computed from.
#[derive(Debug, Clone, Copy, Default)]
struct InputRating {
    /// The number of edges for which the input is top-rated.
    top_rated_edges: u32,
    /// The input's edge that the fewest inputs reached when it was added.
    rarest_edge: Option<u32>,
    /// The input's region that the fewest inputs reached when it was added.
    rarest_region: Option<u32>,
    /// Whether the input was kept for more than new hit counts.
    found_edges: bool,
}

/// The input that reaches an edge most cheaply.
#[derive(Debug, Clone, Copy)]
struct TopRated {
    input: u32,
    /// The input's time × length.
    cost: f32,
}

#[derive(Debug, Default)]
pub(super) struct Priors {
    /// The top-rated input of each edge.
    top_rated: Vec<Option<TopRated>>,
    edges: Frequencies,
    regions: Frequencies,
    inputs: Vec<InputRating>,
    /// The input that has the deepest stack.
    deepest: Option<usize>,
    pub focus: Focus,
    /// The edges of the focus that each input reaches, if it reaches any.
    focus_edges: HashMap<usize, Vec<usize>>,
}

impl Priors {
    /// Returns the prior of `input`. It is high if the input is top-rated for many edges, has an edge that
    /// few others have, and comes near to code that no input has reached.
    pub(super) fn of(&self, input: usize) -> f64 {
        // It is long and slow, and has no rare edge, so it would hardly be picked on its other merits.
        if self.deepest == Some(input) {
            return DEEPEST_STACK * self.focus_factor(input);
        }
        let Some(&InputRating { top_rated_edges, rarest_edge, rarest_region, found_edges }) =
            self.inputs.get(input)
        else {
            return 1.0;
        };
        let frequency = rarest_edge.map_or(1, |edge| self.edges.of(edge as usize));
        let rating = if top_rated_edges > 0 {
            f64::from(top_rated_edges).powf(TOP_RATED_EXPONENT)
        } else {
            NOT_TOP_RATED
        };
        let novelty = if found_edges { 1.0 } else { HIT_COUNTS_ONLY };
        let unreached_edges = rarest_edge.map_or(0.0, |edge| self.edges.unreached_near(edge, -16..=48));
        let unreached_regions =
            rarest_region.map_or(0.0, |region| self.regions.unreached_near(region, -2..=4));
        let nearness = (1.0 + UNREACHED_EDGES_WEIGHT * unreached_edges)
            * (1.0 + UNREACHED_REGIONS_WEIGHT * unreached_regions);
        rating * novelty * nearness * f64::from(frequency).powf(FREQUENCY_EXPONENT) * self.focus_factor(input)
    }

    /// The factor for coming near a change. The inputs that reach an edge share its weight, so that a part of the change
    /// which all of them reach does not hide one that few do. The cheapest of them gets more, since a mutation of a
    /// short input more often hits the bytes that matter.
    fn focus_factor(&self, input: usize) -> f64 {
        let weight = |edge: &usize| {
            let inputs = f64::from(self.edges.of(*edge).max(1));
            let is_top_rated = self.top_rated[*edge].is_some_and(|best| best.input as usize == input);
            FOCUS_DECAY.powi(self.focus[edge].into()) / if is_top_rated { inputs.sqrt() } else { inputs }
        };
        1.0 + FOCUS_WEIGHT
            * self.focus_edges.get(&input).into_iter().flatten().map(weight).fold(0.0, f64::max)
    }

    /// Adds a new or replaced input. Returns the inputs that, because of it, are not top-rated for any edge
    /// any more.
    pub(super) fn add_input(
        &mut self,
        input: usize,
        coverage: &Coverage,
        regions: &IdSet,
        len: usize,
    ) -> Vec<usize> {
        let cost = coverage.cost as f32 * len.max(1) as f32;
        self.inputs.resize(self.inputs.len().max(input + 1), InputRating::default());
        let is_new = self.inputs[input].rarest_edge.is_none();
        let mut displaced = Vec::new();
        if is_new && coverage.has_deepest_stack() {
            displaced.extend(self.deepest.replace(input));
        }
        let update_top_rated = |&edge: &usize| {
            if edge >= self.top_rated.len() {
                self.top_rated.resize(edge + 1, None);
            }
            if self.top_rated[edge].is_none_or(|best| cost < best.cost) {
                self.inputs[input].top_rated_edges += 1;
                if let Some(old) = self.top_rated[edge].replace(TopRated { input: input as u32, cost }) {
                    let top_rated_edges = &mut self.inputs[old.input as usize].top_rated_edges;
                    *top_rated_edges -= 1;
                    displaced.extend((*top_rated_edges == 0).then_some(old.input as usize));
                }
            }
        };
        let rarest_edge = self.edges.add_input(coverage.edges().inspect(update_top_rated), is_new);
        let rarest_region = self.regions.add_input(regions.iter().map(|region| region as usize), is_new);
        if !self.focus.is_empty() {
            self.focus_edges
                .insert(input, coverage.edges().filter(|edge| self.focus.contains_key(edge)).collect());
        }
        let found_edges = !coverage.has_only_new_hit_counts();
        self.inputs[input] = InputRating { rarest_edge, rarest_region, found_edges, ..self.inputs[input] };
        displaced
    }

    /// Removes an input that has left the corpus. The edges for which it was top-rated are left without such
    /// an input.
    pub(super) fn remove_input(&mut self, input: usize) {
        if self.inputs.get_mut(input).is_some_and(|rating| std::mem::take(&mut rating.top_rated_edges) > 0) {
            for best in &mut self.top_rated {
                best.take_if(|best| best.input as usize == input);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use kraken_policy::feature::Feature;

    use super::*;

    fn add_input(priors: &mut Priors, input: usize, edges: &[u32], cost: u64) -> Vec<usize> {
        let features = edges.iter().map(|&edge| Feature::of_edge(edge as usize, 0)).collect();
        priors.add_input(
            input,
            &Coverage { features, cost, new_edges: 1, ..Coverage::default() },
            &IdSet::default(),
            1,
        )
    }

    #[test]
    fn a_prior_falls_as_others_reach_its_edges_and_more_when_they_are_cheaper() {
        let mut priors = Priors::default();
        add_input(&mut priors, 0, &[0, 1], 10);
        let alone = priors.of(0);
        assert!(add_input(&mut priors, 1, &[0, 1, 2], 20).is_empty());
        let common = priors.of(0);
        assert_eq!(add_input(&mut priors, 2, &[0, 1], 5), [0]);
        assert!(alone > common && common > 10.0 * priors.of(0));
    }

    #[test]
    fn inputs_rank_by_how_near_they_come_to_a_change_and_the_cheapest_comes_first() {
        let mut priors = Priors { focus: Rc::new([(1, 0), (2, 2)].into()), ..Priors::default() };
        for (input, edges, cost) in [(0, &[1, 2][..], 5), (1, &[1, 2], 9), (2, &[2], 9), (3, &[3], 1)] {
            add_input(&mut priors, input, edges, cost);
        }
        let factors = [0, 1, 2, 3].map(|input| priors.focus_factor(input));
        assert!(factors.is_sorted_by(|a, b| a > b) && factors[3] == 1.0, "{factors:?}");
        priors.deepest = Some(0);
        assert!(priors.of(0) > priors.of(2), "the deepest stack has lost its weight");
    }

    #[test]
    fn an_input_next_to_unreached_code_outranks_one_amid_reached_code() {
        let mut priors = Priors::default();
        add_input(&mut priors, 0, &[100], 10);
        add_input(&mut priors, 1, &[900], 10);
        add_input(&mut priors, 6, &[9000], 10);
        assert_eq!(priors.of(0), priors.of(1));
        add_input(&mut priors, 2, &Vec::from_iter((0..100).chain(101..200)), 10);
        assert!(priors.of(1) > 10.0 * priors.of(0));

        for (input, edge, regions) in
            [(3, 2000, vec![10]), (4, 3000, vec![50]), (5, 4000, vec![9, 11, 12, 90])]
        {
            let coverage = Coverage {
                features: [Feature::of_edge(edge, 0)].into_iter().collect(),
                ..Coverage::default()
            };
            priors.add_input(input, &coverage, &regions.into_iter().collect(), 1);
        }
        assert!(priors.of(4) > priors.of(3));
    }
}
