//! The broker's hook: it judges each find against the whole campaign, and broadcasts only what is new.

use super::user_stats::{MAX_NAMES, UserStatsTable};
use crate::launcher::messages::Notice;
use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, Release};

use kraken_os::shm::futex;
use libafl::events::{Event, EventWithStats};
use libafl::inputs::Input;
use libafl_bolts::{ClientId, HasLen};

use super::events::{LauncherEvent, Totals};
use crate::coverage::ids::FeatureSet;
use crate::coverage::seen::SeenFeatures;
use crate::launcher::llmp::broker::MessageHandler;
use crate::launcher::messages::{InputOrigin, TestcaseInfo};
use crate::launcher::shm::worker::WorkerShm;
use crate::limits::MAX_INPUT_LEN;

/// An input of the campaign's corpus.
#[derive(Debug)]
struct Owner {
    /// The features that it answers for. Every feature of the campaign has exactly one owner.
    novel: FeatureSet,
    len: usize,
}

/// The campaign's coverage, and what the hook has to tell the launcher.
#[derive(Debug)]
pub(super) struct GlobalCoverage<I> {
    pub seen: SeenFeatures,
    regions: Vec<bool>,
    owners: HashMap<u32, Owner>,
    pub clients: HashMap<ClientId, WorkerShm>,
    pub totals: Totals,
    pub stage_names: Vec<String>,
    pub user_stats: UserStatsTable,
    pub reports: Vec<LauncherEvent<I>>,
}

impl<I: Input + HasLen> GlobalCoverage<I> {
    pub(super) fn new() -> Self {
        Self {
            seen: SeenFeatures::default(),
            regions: Vec::new(),
            owners: HashMap::new(),
            clients: HashMap::new(),
            totals: Totals::default(),
            stage_names: Vec::new(),
            user_stats: UserStatsTable::default(),
            reports: Vec::new(),
        }
    }

    /// The message to broadcast for the event in `message`, if any. One that is damaged is dropped.
    pub(super) fn judge(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let mut event: EventWithStats<I> = postcard::from_bytes(message).ok()?;
        let Event::NewTestcase { input, observers_buf: Some(encoded), .. } = event.event_mut() else {
            return None;
        };
        let mut info: TestcaseInfo = postcard::from_bytes(encoded).ok()?;
        let before = self.totals;
        let serial = self.admit(&mut info, input.len())?;
        *encoded = postcard::to_allocvec(&info).ok()?;
        let (edges, features) = (self.totals.edges - before.edges, self.totals.features - before.features);
        let origin = info.origin;
        let is_pinned = info.coverage.is_pinned;
        self.reports.push(LauncherEvent::Input {
            serial,
            input: input.clone(),
            origin,
            edges,
            features,
            is_pinned,
        });
        postcard::to_allocvec(&event).ok()
    }

    /// Takes an input into the corpus if it belongs there, and says in `info` what it answers for.
    fn admit(&mut self, info: &mut TestcaseInfo, len: usize) -> Option<u32> {
        (len <= MAX_INPUT_LEN && info.is_plausible()).then_some(())?;
        let TestcaseInfo { origin, coverage, regions } = info;
        let serial = coverage.serial?;
        if *origin == InputOrigin::Replacement {
            let owner = self.owners.get_mut(&serial)?;
            (len < owner.len && coverage.features.contains_all(&owner.novel)).then(|| owner.len = len)?;
            coverage.novel = owner.novel.clone();
        } else {
            if self.owners.contains_key(&serial) {
                return None;
            }
            // What was old to the worker is old to the campaign, so the rest need not be looked at.
            (coverage.novel, coverage.new_edges) = self.seen.merge(&coverage.novel);
            let is_new = !coverage.novel.is_empty() || coverage.is_pinned;
            if let InputOrigin::Mutation(stage) = *origin {
                *(if is_new { &mut self.totals.new } else { &mut self.totals.collisions }) += 1;
                if let Some(share) = self.totals.stages.get_mut(usize::from(stage)) {
                    share.inputs += u64::from(is_new);
                    share.edges += u64::from(coverage.new_edges);
                }
            }
            is_new.then(|| self.owners.insert(serial, Owner { novel: coverage.novel.clone(), len }))?;
            self.totals.edges += u64::from(coverage.new_edges);
            self.totals.features += coverage.novel.iter().count() as u64;
        }
        for region in regions.0.iter().map(|region| region as usize) {
            self.regions.resize(self.regions.len().max(region + 1), false);
            self.totals.regions += u64::from(!std::mem::replace(&mut self.regions[region], true));
        }
        Some(serial)
    }
}

impl<I: Input + HasLen> MessageHandler for GlobalCoverage<I> {
    fn on_event(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        self.judge(message)
    }

    fn after_event(&mut self, client: ClientId) {
        if let Some(shm) = self.clients.get(&client) {
            let header = shm.header();
            header.inputs_judged.fetch_add(1, Release);
            // Only a supervisor between two lives of its worker waits for this.
            if header.pid.load(Relaxed) == 0 {
                futex::wake(&header.inputs_judged);
            }
        }
    }

    fn on_notice(&mut self, _client: ClientId, message: &[u8]) {
        match postcard::from_bytes(message) {
            Ok(Notice::Failure(failure)) => self.reports.push(LauncherEvent::Failure(failure)),
            Ok(Notice::StageNames(names)) => self.stage_names = names,
            Ok(Notice::UserStats { worker, stats }) => {
                if self.user_stats.update(worker, stats) {
                    let warning = format!(
                        "the status has room for {MAX_NAMES} UserStats, and further names are left out"
                    );
                    self.reports.push(LauncherEvent::Warning(warning));
                }
            }
            // The target has written over the message.
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use libafl::inputs::BytesInput;

    use super::*;
    use crate::coverage::metadata::Coverage;
    use crate::coverage::regions::Regions;

    fn offer(
        global: &mut GlobalCoverage<BytesInput>,
        origin: InputOrigin,
        serial: u32,
        features: &[u32],
        len: usize,
    ) -> bool {
        let features: FeatureSet = features.iter().map(|&number| number.into()).collect();
        let coverage =
            Coverage { serial: Some(serial), novel: features.clone(), features, ..Coverage::default() };
        let regions = Regions([serial].into_iter().collect());
        global.admit(&mut TestcaseInfo { origin, coverage, regions }, len).is_some()
    }

    #[test]
    fn a_find_is_new_once_and_a_collision_after_that() {
        let mut global = GlobalCoverage::new();
        assert!(offer(&mut global, InputOrigin::Seed, 0, &[0, 8], 9));
        assert!(!offer(&mut global, InputOrigin::Seed, 1, &[8], 9));
        assert!(offer(&mut global, InputOrigin::Mutation(0), 2, &[8, 9, 16], 9));
        assert!(!offer(&mut global, InputOrigin::Mutation(0), 3, &[9, 16], 9));
        let Totals { new, collisions, edges, features, regions, .. } = global.totals;
        assert_eq!((new, collisions, edges, features, regions), (1, 1, 3, 4, 2));
    }

    #[test]
    fn numbers_past_the_limits_are_not_passed_on() {
        let mut global = GlobalCoverage::new();
        assert!(!offer(&mut global, InputOrigin::Mutation(0), 0, &[0, u32::MAX], 9));
        assert!(!offer(&mut global, InputOrigin::Mutation(0), u32::MAX, &[0], 9));
        assert!(!offer(&mut global, InputOrigin::Mutation(0), 0, &[0], MAX_INPUT_LEN + 1));
        assert_eq!(global.totals, Totals::default());
    }

    #[test]
    fn a_replacement_must_be_shorter_and_keep_what_the_input_answers_for() {
        let mut global = GlobalCoverage::new();
        offer(&mut global, InputOrigin::Seed, 0, &[0], 9);
        offer(&mut global, InputOrigin::Mutation(0), 1, &[0, 8, 16], 9);
        assert!(!offer(&mut global, InputOrigin::Replacement, 1, &[0, 8], 5));
        assert!(!offer(&mut global, InputOrigin::Replacement, 1, &[8, 16], 9));
        assert!(!offer(&mut global, InputOrigin::Replacement, 7, &[8, 16], 5));
        assert!(offer(&mut global, InputOrigin::Replacement, 1, &[8, 16], 5));
    }
}
