//! Compiler wrappers that build targets for the Kraken fuzzer.
