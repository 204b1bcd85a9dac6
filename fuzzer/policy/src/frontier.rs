//! Picks inputs by the *frontier*: the branches that some input reaches, and that have a side which none has taken.
//!
//! A branch attracts rounds by the edges behind its untaken sides, and less with each round on an input that reaches
//! it. So the search moves on from a branch that does not yield.
//!
//! Not every block has a counter. An input has reached a block if it has reached one that the block dominates.

use std::rc::Rc;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

/// A branch counts at most this many edges behind it, since a library's unused parts lie behind a few.
const MAX_BEHIND: f32 = 200.0;
/// Each branch starts as if it had had this many rounds.
const FIRST_ROUNDS: f32 = 4.0;
/// A branch remembers a random sample of this many of its inputs.
const SAMPLE: usize = 8;
/// An input remembers a branch that more inputs than this have reached only by chance, which keeps the memory small.
const COMMON: u32 = 32;
/// The weights are computed again after this many picks, or after one for each so many blocks if that is more.
const MIN_PICKS: usize = 16;
const BLOCKS_PER_PICK: usize = 4096;
/// The edges behind the branches are counted again only at every so many of those times.
const WEIGHINGS_PER_COUNT: usize = 4;

/// A basic block of the target. Blocks are known by their indices, and each comes after its dominator.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FlowBlock {
    /// The nearest block that every path to it goes through. A function's first block is its own dominator.
    pub dominator: u32,
    /// The number of its counter, if it has one.
    pub edge: Option<u32>,
    /// The first blocks of the functions that it calls.
    pub callees: Vec<u32>,
}

/// What is known of one block. It is a branch of the frontier if it is reached and has edges behind it.
#[derive(Debug, Clone, Default)]
struct Branch {
    /// The number of the latest call of [`Frontier::add`] that has reached it, or 0 if none has.
    last_visit: u32,
    /// How many of the blocks that it dominates directly are unreached, and lead to a counter.
    untaken_sides: u32,
    /// The edges behind those.
    behind: f32,
    /// The rounds on inputs that reach it.
    rounds: f32,
    /// How many inputs reach it.
    inputs: u32,
    /// The least cost of such an input, and that input.
    cheapest: Option<(f32, u32)>,
    sample: [u32; SAMPLE],
}

impl Branch {
    /// The rounds even out at the square root of the edges behind a branch.
    fn weight(&self) -> f64 {
        let behind = self.behind.min(MAX_BEHIND);
        f64::from(behind * behind.sqrt()) / f64::from(self.rounds + FIRST_ROUNDS).powi(2)
    }

    /// Counts one more `input`, with a `random` number. If the input is to remember the branch, returns how many rounds
    /// each of its own stands for.
    fn add(&mut self, input: u32, cost: f32, random: u32) -> Option<f32> {
        if self.cheapest.is_none_or(|(least, _)| cost < least) {
            self.cheapest = Some((cost, input));
        }
        self.inputs += 1;
        let rank = if self.inputs as usize <= SAMPLE { self.inputs - 1 } else { random % self.inputs };
        self.sample.get_mut(rank as usize).into_iter().for_each(|slot| *slot = input);
        (rank < COMMON).then(|| (self.inputs as f32 / COMMON as f32).max(1.0))
    }
}

/// See the [module](self).
#[derive(Debug, Default)]
pub struct Frontier {
    blocks: Rc<[FlowBlock]>,
    block_of_edge: Vec<Option<u32>>,
    /// One for each block.
    branches: Vec<Branch>,
    /// For each input, the branches that it remembers, and what one of its rounds counts for at each.
    paths: Vec<Box<[(u32, f32)]>>,
    visits: u32,
    /// Whether a block has been reached since the edges behind the branches were counted.
    has_moved: bool,
    /// The branches of the frontier, each with the sum of the weights up to its own.
    weights: Vec<(u32, f64)>,
    picks: usize,
}

impl Frontier {
    /// The frontier of a target that has these `blocks`, before any input.
    pub fn new(blocks: Rc<[FlowBlock]>) -> Self {
        let mut block_of_edge = Vec::new();
        let mut branches = vec![Branch::default(); blocks.len()];
        for (index, &FlowBlock { dominator, edge, .. }) in blocks.iter().enumerate().rev() {
            if let Some(edge) = edge {
                block_of_edge.resize(block_of_edge.len().max(edge as usize + 1), None);
                block_of_edge[edge as usize] = Some(index as u32);
            }
            if dominator as usize != index && (edge.is_some() || branches[index].untaken_sides > 0) {
                branches[dominator as usize].untaken_sides += 1;
            }
        }
        Self { blocks, block_of_edge, branches, ..Self::default() }
    }

    /// Adds a new or replaced `input`, which reaches these `edges` at this `cost`.
    pub fn add(&mut self, input: usize, edges: impl Iterator<Item = usize>, cost: f32) {
        self.visits += 1;
        let mut reached = Vec::new();
        for mut block in edges.filter_map(|edge| *self.block_of_edge.get(edge)?) {
            while self.branches[block as usize].last_visit != self.visits {
                let dominator = self.blocks[block as usize].dominator;
                if std::mem::replace(&mut self.branches[block as usize].last_visit, self.visits) == 0 {
                    self.has_moved = true;
                    self.branches[dominator as usize].untaken_sides -= u32::from(dominator != block);
                }
                reached.push(std::mem::replace(&mut block, dominator));
            }
        }
        let remembered = |block: u32| {
            // A hash serves as the random number, since a supervisor and its fuzz processes must draw the same.
            let hash = (u64::from(self.visits) << 32 | u64::from(block)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let branch =
                Some(&mut self.branches[block as usize]).filter(|branch| branch.untaken_sides > 0)?;
            Some((block, branch.add(input as u32, cost, (hash >> 32) as u32)?))
        };
        let path = reached.into_iter().filter_map(remembered).collect();
        self.paths.resize(self.paths.len().max(input + 1), Box::default());
        self.paths[input] = path;
    }

    /// Counts a round on `input`, whoever has picked that.
    pub fn charge(&mut self, input: usize) {
        for &(block, rounds) in self.paths.get(input).into_iter().flatten() {
            self.branches[block as usize].rounds += rounds;
        }
    }

    /// For each block, adds up the unreached edges that it dominates through unreached blocks alone, and what `in_callee`
    /// gives for each function that those call.
    fn unreached_below(&self, in_callee: impl Fn(u32) -> f32) -> Vec<f32> {
        let mut edges = vec![0.0; self.blocks.len()];
        for (index, block) in self.blocks.iter().enumerate().rev() {
            let Branch { last_visit, untaken_sides, .. } = self.branches[index];
            // A block that leads to no counter cannot be seen to run.
            if last_visit == 0 && (block.edge.is_some() || untaken_sides > 0) {
                let called: f32 = block.callees.iter().map(|&entry| in_callee(entry)).sum();
                edges[index] += f32::from(block.edge.is_some()) + called;
                if block.dominator as usize != index {
                    edges[block.dominator as usize] += edges[index];
                }
            }
        }
        edges
    }

    /// Finds the branches of the frontier. The edges behind one include those of the unreached functions that are called there.
    fn count_behind(&mut self) {
        let own = self.unreached_below(|_| 0.0);
        let is_reached = |block: u32| self.branches[block as usize].last_visit != 0;
        let behind = self.unreached_below(|entry| if is_reached(entry) { 0.0 } else { own[entry as usize] });
        self.weights.clear();
        for ((index, branch), behind) in (0..).zip(&mut self.branches).zip(behind) {
            branch.behind = behind;
            self.weights.extend((branch.last_visit != 0 && behind > 0.0).then_some((index, 0.0)));
        }
    }

    /// Picks a branch by its weight, and then its cheapest input or a random one. There is none without a frontier.
    pub fn pick(&mut self, rng: &mut impl Rng) -> Option<usize> {
        let interval = MIN_PICKS.max(self.blocks.len() / BLOCKS_PER_PICK);
        if self.picks.is_multiple_of(WEIGHINGS_PER_COUNT * interval) && std::mem::take(&mut self.has_moved) {
            self.count_behind();
        }
        if self.picks.is_multiple_of(interval) {
            let mut total = 0.0;
            for (block, sum) in &mut self.weights {
                total += self.branches[*block as usize].weight();
                *sum = total;
            }
        }
        self.picks += 1;
        let point = self.weights.last()?.1 * rng.random::<f64>();
        let &(block, _) = self.weights.get(self.weights.partition_point(|&(_, sum)| sum < point))?;
        let Branch { cheapest, sample, inputs, .. } = &self.branches[block as usize];
        let (_, cheapest) = (*cheapest)?;
        let input =
            if rng.random() { cheapest } else { sample[rng.random_range(0..SAMPLE.min(*inputs as usize))] };
        // The input may not remember the branch, for instance since it has been trimmed. The round must count all the same.
        if self.paths[input as usize].iter().all(|&(remembered, _)| remembered != block) {
            self.branches[block as usize].rounds += 1.0;
        }
        Some(input as usize)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    /// A function chooses between the branches 1 and 4, each of which has two sides. Edge 1 calls a function of 99 edges.
    fn frontier() -> Frontier {
        let block = |dominator, edge, callees: &[u32]| FlowBlock { dominator, edge, callees: callees.into() };
        let mut blocks = vec![
            block(0, None, &[]),
            block(0, None, &[]),
            block(1, Some(0), &[]),
            block(1, Some(1), &[7]),
            block(0, None, &[]),
            block(4, Some(2), &[]),
            block(4, Some(3), &[]),
        ];
        blocks.extend((4..103).map(|edge| block(7, Some(edge), &[])));
        Frontier::new(blocks.into())
    }

    /// The rounds that each of the first three inputs gets.
    fn rounds(frontier: &mut Frontier) -> [u32; 3] {
        let (mut rng, mut rounds) = (StdRng::seed_from_u64(1), [0; 3]);
        for _ in 0..100 * WEIGHINGS_PER_COUNT * MIN_PICKS {
            if let Some(input) = frontier.pick(&mut rng) {
                frontier.charge(input);
                rounds[input] += 1;
            }
        }
        rounds
    }

    #[test]
    fn rounds_follow_the_root_of_the_code_behind_a_branch_until_it_is_passed() {
        let mut frontier = frontier();
        assert_eq!(rounds(&mut frontier), [0; 3]);
        frontier.add(0, [0].into_iter(), 1.0);
        frontier.add(1, [2, 999].into_iter(), 1.0);
        let [before_call, before_one_edge, _] = rounds(&mut frontier);
        assert!((8..12).contains(&(before_call / before_one_edge)), "{before_call} {before_one_edge}");
        frontier.add(2, [1].into_iter().chain(4..103), 1.0);
        assert_eq!(rounds(&mut frontier), [0, 6400, 0]);
    }

    #[test]
    fn a_branch_whose_input_no_longer_reaches_it_still_loses_its_weight() {
        let mut frontier = frontier();
        frontier.add(0, [0].into_iter(), 1.0);
        frontier.add(1, [2].into_iter(), 1.0);
        frontier.add(0, [].into_iter(), 1.0);
        let [before_call, before_one_edge, _] = rounds(&mut frontier);
        assert!((8..12).contains(&(before_call / before_one_edge)), "{before_call} {before_one_edge}");
    }

    #[test]
    fn few_inputs_remember_a_common_branch_and_their_rounds_stand_for_all() {
        let mut frontier = frontier();
        (0..20_000).for_each(|input| frontier.add(input, [0, 2].into_iter(), 1.0));
        (0..20_000).for_each(|input| frontier.charge(input));
        assert!(frontier.paths.iter().map(|path| path.len()).sum::<usize>() < 1000);
        assert!(
            (14_000.0..26_000.0).contains(&frontier.branches[1].rounds),
            "{}",
            frontier.branches[1].rounds
        );
    }
}
