//! Support code for Kraken's end-to-end tests.
