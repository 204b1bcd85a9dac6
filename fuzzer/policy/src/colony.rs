//! Ant colony.
