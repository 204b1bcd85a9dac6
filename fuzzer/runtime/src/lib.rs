//! The static library that turns a harness into a Kraken target.
