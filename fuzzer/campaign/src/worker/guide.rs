//! Gives the edges of the control flow, and those near a change, the numbers that they have in this campaign.

use libafl_bolts::HasLen;
use libafl_kraken::coverage::EdgeObserver;
use libafl_kraken::launcher::worker::ManagerConnection;
use libafl_kraken::scheduler::{Focus, Guide};
use libafl_kraken::shim::Section;

use super::LateMap;
use crate::config::worker_config::{Mode, WorkerConfig};

/// Makes the guide for a worker that starts with these `edges`. It takes the blocks out of `config`.
pub(super) fn numbered(
    config: &mut WorkerConfig,
    edges: &EdgeObserver,
    connection: &ManagerConnection,
) -> Guide {
    let mut blocks = std::mem::take(&mut config.blocks);
    for block in &mut blocks {
        block.edge = block.edge.and_then(|offset| edges.edge_at(offset as usize)).map(|edge| edge as u32);
    }
    Guide { focus: focus(config, edges, connection), blocks: blocks.into() }
}

/// Numbers the focus of `config`, for a worker that starts with these `edges`. A library that the target has yet to load gets
/// its numbers now, so that the supervisor knows them too.
fn focus(config: &WorkerConfig, edges: &EdgeObserver, connection: &ManagerConnection) -> Focus {
    let mut distances = Vec::new();
    let mut offset = 0;
    let mut late_offset = None;
    for (nth, module) in config.focus.iter().enumerate() {
        let first = edges.edge_at(offset).or_else(|| {
            let (late_offset, first_late) = *late_offset.get_or_insert((offset, nth));
            let place = if matches!(config.mode, Mode::Program { .. }) {
                // A program's late libraries are one map.
                let len = config.focus[first_late..].iter().map(|module| module.len).sum();
                connection.place(Section::Counters, &LateMap::name(b"", late_offset), len)? + offset
                    - late_offset
            } else {
                connection.place(
                    Section::Counters,
                    &LateMap::name(module.path.as_encoded_bytes(), 0),
                    module.len,
                )?
            };
            Some(edges.len() + place)
        });
        distances.extend(
            module.distances.iter().filter_map(|(index, distance)| Some((first? + index, *distance))),
        );
        offset += module.len;
    }
    Focus::new(distances.into_iter().collect())
}
