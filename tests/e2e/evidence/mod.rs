//! A failure's signature says where the bug is, and no verdict is given without an experiment. `tests/histories` has more.

mod signatures;
mod verdicts;
