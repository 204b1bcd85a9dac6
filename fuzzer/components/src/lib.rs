//! Program-adaptive parallel fuzzing components for LibAFL.
