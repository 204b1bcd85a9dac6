//! The trait by which a worker tells its scheduler that a round has ended.

/// A scheduler that learns from each round. A round is one pick, and the stages that run on the picked input.
pub trait Credit<S> {
    /// Ends the current round, and credits the picked input with the new inputs that the round found.
    fn credit(&mut self, state: &mut S) -> Result<(), libafl::Error>;

    /// The mean pheromone τ of the inputs, if the scheduler has pheromones.
    fn mean_pheromone(&self) -> Option<f64>;
}
