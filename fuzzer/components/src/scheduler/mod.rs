//! Input selection by ant colony optimisation: the paper's Eq. 8 to 13.
//!
//! ```
//! use libafl::corpus::{Corpus, InMemoryCorpus, Testcase};
//! use libafl::inputs::ValueInput;
//! use libafl::schedulers::Scheduler;
//! use libafl::state::{HasCorpus, StdState};
//! use libafl_bolts::rands::StdRand;
//! use libafl_kraken::scheduler::{AntColonyScheduler, Rule};
//!
//! let (corpus, solutions) = (InMemoryCorpus::new(), InMemoryCorpus::new());
//! let mut state = StdState::new(StdRand::with_seed(1), corpus, solutions, &mut (), &mut ())?;
//! let mut scheduler = AntColonyScheduler::new(Rule::Tuned);
//! let id = state.corpus_mut().add(Testcase::new(ValueInput::new(7u32)))?;
//! scheduler.on_add(&mut state, id)?;
//!
//! // The first round finds nothing, so the input's pheromone evaporates.
//! assert_eq!([scheduler.next(&mut state)?, scheduler.next(&mut state)?], [id; 2]);
//! assert!(scheduler.pheromone(id) < 1.0);
//! # Ok::<(), libafl::Error>(())
//! ```

mod ant_colony;
mod frequency;
mod priors;
#[doc(hidden)]
pub mod region_table;

pub use ant_colony::AntColonyScheduler;
#[doc(hidden)]
pub use ant_colony::Guide;
pub use kraken_policy::colony::Rule;
#[doc(hidden)]
pub use priors::Focus;
