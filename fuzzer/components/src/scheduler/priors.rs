//! What an input's coverage says about it before it is fuzzed: the prior in η.

use crate::coverage::{Coverage, edge_of};

/// The factor for an input that is the champion of no edge.
const OUTCLASSED: f64 = 0.04;
/// The factor for an input that brought new hit counts but no new edge.
const HIT_COUNTS_ONLY: f64 = 0.3;
const TITLES_EXPONENT: f64 = 0.7;
const POPULARITY_EXPONENT: f64 = -0.6;

#[derive(Debug, Clone, Copy, Default)]
struct Edge {
    /// The input that reaches it with the least time × length, and that product.
    champion: Option<(u32, f32)>,
    /// How many inputs reach it.
    popularity: u32,
}

#[derive(Debug, Clone, Copy, Default)]
struct Standing {
    /// The number of edges of which it is the champion.
    titles: u32,
    /// Its least popular edge when it was added.
    rarest: Option<u32>,
    found_edges: bool,
}

#[derive(Debug, Default)]
pub(super) struct Priors {
    edges: Vec<Edge>,
    inputs: Vec<Standing>,
}

impl Priors {
    /// Favours an input that is the cheapest way to many edges, and that has an edge which few others have.
    pub(super) fn of(&self, input: usize) -> f64 {
        let Some(&Standing { titles, rarest, found_edges }) = self.inputs.get(input) else { return 1.0 };
        let popularity = rarest.map_or(1, |edge| self.edges[edge as usize].popularity);
        let champion = if titles > 0 { f64::from(titles).powf(TITLES_EXPONENT) } else { OUTCLASSED };
        let finder = if found_edges { 1.0 } else { HIT_COUNTS_ONLY };
        champion * finder * f64::from(popularity).powf(POPULARITY_EXPONENT)
    }

    /// Takes in a new or replaced input. Returns the inputs that have lost their last title to it.
    pub(super) fn enter(&mut self, input: usize, coverage: &Coverage, len: usize) -> Vec<usize> {
        let cost = coverage.cost as f32 * len.max(1) as f32;
        self.inputs.resize(self.inputs.len().max(input + 1), Standing::default());
        let is_new = self.inputs[input].rarest.is_none();
        let (mut outclassed, mut rarest, mut least) = (Vec::new(), None, u32::MAX);
        for number in coverage.features.iter().map(edge_of) {
            if number >= self.edges.len() {
                self.edges.resize(number + 1, Edge::default());
            }
            let edge = &mut self.edges[number];
            edge.popularity += u32::from(is_new || edge.popularity == 0);
            if edge.popularity < least {
                (rarest, least) = (Some(number as u32), edge.popularity);
            }
            if edge.champion.is_none_or(|(_, best)| cost < best) {
                self.inputs[input].titles += 1;
                if let Some((loser, _)) = edge.champion.replace((input as u32, cost)) {
                    let titles = &mut self.inputs[loser as usize].titles;
                    *titles -= 1;
                    outclassed.extend((*titles == 0).then_some(loser as usize));
                }
            }
        }
        self.inputs[input] = Standing { rarest, found_edges: coverage.new_edges > 0, ..self.inputs[input] };
        outclassed
    }

    /// Frees the titles of an input that has left the corpus.
    pub(super) fn retire(&mut self, input: usize) {
        if self.inputs.get_mut(input).is_some_and(|standing| std::mem::take(&mut standing.titles) > 0) {
            for edge in &mut self.edges {
                edge.champion.take_if(|(champion, _)| *champion as usize == input);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enter(priors: &mut Priors, input: usize, edges: &[u32], cost: u64) -> Vec<usize> {
        let features = edges.iter().map(|edge| 8 * edge).collect();
        priors.enter(input, &Coverage { features, cost, new_edges: 1, ..Coverage::default() }, 1)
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
}
