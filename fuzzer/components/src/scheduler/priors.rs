//! What an input's coverage says about it before it is fuzzed: the prior in η.

use super::popularity::Popularity;
use crate::coverage::ids::IdSet;
use crate::coverage::metadata::Coverage;

/// The factor for an input that is the champion of no edge.
const OUTCLASSED: f64 = 0.04;
/// The factor for an input that brought new hit counts but no new edge.
const HIT_COUNTS_ONLY: f64 = 0.3;
const TITLES_EXPONENT: f64 = 0.7;
const POPULARITY_EXPONENT: f64 = -0.6;
/// What an input gains if all the edges, or all the regions, around its rarest are unreached.
const OPEN_EDGES_WEIGHT: f64 = 16.0;
const OPEN_REGIONS_WEIGHT: f64 = 7.0;

#[derive(Debug, Clone, Copy, Default)]
struct Standing {
    /// The number of edges of which it is the champion.
    titles: u32,
    /// Its least popular edge and region when it was added.
    rarest_edge: Option<u32>,
    rarest_region: Option<u32>,
    found_edges: bool,
}

#[derive(Debug, Default)]
pub(super) struct Priors {
    /// For each edge, the input that reaches it with the least time × length, and that product.
    champions: Vec<Option<(u32, f32)>>,
    edges: Popularity,
    regions: Popularity,
    inputs: Vec<Standing>,
}

impl Priors {
    /// Favours an input that is the cheapest way to many edges, that has an edge which few others have,
    /// and that comes near to code which none has reached.
    pub(super) fn of(&self, input: usize) -> f64 {
        let Some(&Standing { titles, rarest_edge, rarest_region, found_edges }) = self.inputs.get(input)
        else {
            return 1.0;
        };
        let popularity = rarest_edge.map_or(1, |edge| self.edges.of(edge as usize));
        let champion = if titles > 0 { f64::from(titles).powf(TITLES_EXPONENT) } else { OUTCLASSED };
        let finder = if found_edges { 1.0 } else { HIT_COUNTS_ONLY };
        let open_edges = rarest_edge.map_or(0.0, |edge| self.edges.unreached_near(edge, -16..=48));
        let open_regions = rarest_region.map_or(0.0, |region| self.regions.unreached_near(region, -2..=4));
        let nearness = (1.0 + OPEN_EDGES_WEIGHT * open_edges) * (1.0 + OPEN_REGIONS_WEIGHT * open_regions);
        champion * finder * nearness * f64::from(popularity).powf(POPULARITY_EXPONENT)
    }

    /// Takes in a new or replaced input. Returns the inputs that have lost their last title to it.
    pub(super) fn enter(
        &mut self,
        input: usize,
        coverage: &Coverage,
        regions: &IdSet,
        len: usize,
    ) -> Vec<usize> {
        let cost = coverage.cost as f32 * len.max(1) as f32;
        self.inputs.resize(self.inputs.len().max(input + 1), Standing::default());
        let (is_new, mut outclassed) = (self.inputs[input].rarest_edge.is_none(), Vec::new());
        let contest = |&edge: &usize| {
            if edge >= self.champions.len() {
                self.champions.resize(edge + 1, None);
            }
            if self.champions[edge].is_none_or(|(_, best)| cost < best) {
                self.inputs[input].titles += 1;
                if let Some((loser, _)) = self.champions[edge].replace((input as u32, cost)) {
                    let titles = &mut self.inputs[loser as usize].titles;
                    *titles -= 1;
                    outclassed.extend((*titles == 0).then_some(loser as usize));
                }
            }
        };
        let rarest_edge = self.edges.enter(coverage.edges().inspect(contest), is_new);
        let rarest_region = self.regions.enter(regions.iter().map(|region| region as usize), is_new);
        let found_edges = !coverage.is_minor();
        self.inputs[input] = Standing { rarest_edge, rarest_region, found_edges, ..self.inputs[input] };
        outclassed
    }

    /// Frees the titles of an input that has left the corpus.
    pub(super) fn retire(&mut self, input: usize) {
        if self.inputs.get_mut(input).is_some_and(|standing| std::mem::take(&mut standing.titles) > 0) {
            for champion in &mut self.champions {
                champion.take_if(|(champion, _)| *champion as usize == input);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use kraken_policy::feature::Feature;

    use super::*;

    fn enter(priors: &mut Priors, input: usize, edges: &[u32], cost: u64) -> Vec<usize> {
        let features = edges.iter().map(|&edge| Feature::of_edge(edge as usize, 0)).collect();
        priors.enter(
            input,
            &Coverage { features, cost, new_edges: 1, ..Coverage::default() },
            &IdSet::default(),
            1,
        )
    }

    #[test]
    fn an_input_loses_standing_as_others_reach_its_edges_and_more_when_they_are_cheaper() {
        let mut priors = Priors::default();
        enter(&mut priors, 0, &[0, 1], 10);
        let alone = priors.of(0);
        assert!(enter(&mut priors, 1, &[0, 1, 2], 20).is_empty());
        let common = priors.of(0);
        assert_eq!(enter(&mut priors, 2, &[0, 1], 5), [0]);
        assert!(alone > common && common > 10.0 * priors.of(0));
    }

    #[test]
    fn an_input_next_to_unreached_code_outranks_one_amid_reached_code() {
        let mut priors = Priors::default();
        enter(&mut priors, 0, &[100], 10);
        enter(&mut priors, 1, &[900], 10);
        enter(&mut priors, 6, &[9000], 10);
        assert_eq!(priors.of(0), priors.of(1));
        enter(&mut priors, 2, &Vec::from_iter((0..100).chain(101..200)), 10);
        assert!(priors.of(1) > 10.0 * priors.of(0));

        for (input, edge, regions) in
            [(3, 2000, vec![10]), (4, 3000, vec![50]), (5, 4000, vec![9, 11, 12, 90])]
        {
            let coverage = Coverage {
                features: [Feature::of_edge(edge, 0)].into_iter().collect(),
                ..Coverage::default()
            };
            priors.enter(input, &coverage, &regions.into_iter().collect(), 1);
        }
        assert!(priors.of(4) > priors.of(3));
    }
}
