//! The end of a round, at which a scheduler learns from it.

/// A scheduler that learns from each round.
pub trait Credit<S> {
    /// Ends the round on the input last picked, and credits it with the inputs found since.
    fn credit(&mut self, state: &mut S) -> Result<(), libafl::Error>;

    /// The mean τ of the inputs, if the scheduler has pheromones.
    fn mean_pheromone(&self) -> Option<f64>;
}
