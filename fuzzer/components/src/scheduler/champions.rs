//! A prior for η: inputs that are the cheapest way to some edge deserve most of the time.

use crate::coverage::{Coverage, edge_of};

/// The prior of an input that is the cheapest way to nothing.
const OUTCLASSED: f64 = 0.05;

#[derive(Debug, Clone, Copy)]
struct Champion {
    input: u32,
    cost: f32,
}

/// For each edge, the input that reaches it with the least time × length.
#[derive(Debug, Default)]
pub(super) struct Champions {
    by_edge: Vec<Option<Champion>>,
    /// For each input, the number of edges that it holds.
    titles: Vec<u32>,
}

impl Champions {
    /// Lets `input` take every edge that it reaches more cheaply, and reports the priors that change.
    pub(super) fn challenge(
        &mut self,
        input: usize,
        coverage: &Coverage,
        len: usize,
        mut set_prior: impl FnMut(usize, f64),
    ) {
        let challenger = Champion { input: input as u32, cost: coverage.cost as f32 * len.max(1) as f32 };
        self.titles.resize(self.titles.len().max(input + 1), 0);
        for edge in coverage.features.iter().map(edge_of) {
            if edge >= self.by_edge.len() {
                self.by_edge.resize(edge + 1, None);
            }
            if self.by_edge[edge].is_some_and(|holder| holder.cost <= challenger.cost) {
                continue;
            }
            self.titles[input] += 1;
            if let Some(loser) = self.by_edge[edge].replace(challenger).map(|loser| loser.input as usize) {
                self.titles[loser] -= 1;
                if self.titles[loser] == 0 {
                    set_prior(loser, OUTCLASSED);
                }
            }
        }
        set_prior(input, if self.titles[input] > 0 { 1.0 } else { OUTCLASSED });
    }

    /// Frees the edges of an input that has left the corpus.
    pub(super) fn retire(&mut self, input: usize) {
        if self.titles.get_mut(input).is_some_and(|titles| std::mem::take(titles) > 0) {
            for holder in &mut self.by_edge {
                holder.take_if(|holder| holder.input as usize == input);
            }
        }
    }
}
