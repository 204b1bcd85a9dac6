//! A parallel coverage-guided fuzzer that adapts to the program.
