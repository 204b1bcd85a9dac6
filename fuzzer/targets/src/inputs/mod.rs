//! Reads and writes inputs: seeds, dictionaries and the corpus.

pub mod corpus;
pub mod dictionary;
pub mod seeds;
pub mod stored;
