//! Tests of the protocol. Real nodes and merges run on a store and a clock that exist only in memory.

mod fake;
mod merges;
mod nodes;
mod test_node;
