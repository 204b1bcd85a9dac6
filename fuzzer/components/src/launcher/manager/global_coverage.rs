//! The broker's hook. It checks each worker's new inputs against the coverage of the whole campaign, and
//! broadcasts only those that add to it.

use std::collections::HashMap;

use kraken_policy::holders::Holders;
use libafl::events::{Event, EventWithStats};
use libafl::inputs::Input;
use libafl_bolts::HasLen;

use super::events::{LauncherEvent, Totals};
use super::user_stats::{MAX_NAMES, UserStatsTable};
use crate::coverage::{FeatureSet, SeenFeatures};
use crate::launcher::llmp::broker::MessageHandler;
use crate::launcher::messages::{InputOrigin, Notice, TestcaseInfo};
use crate::limits::MAX_INPUT_LEN;

/// What the manager keeps of an input in the campaign's corpus.
#[derive(Debug)]
struct CorpusEntry {
    /// The features that this input was the first to have. Every feature of the campaign is in exactly one
    /// such set.
    novel: FeatureSet,
    len: usize,
}

/// The coverage and the statistics of the whole campaign.
#[derive(Debug)]
pub(super) struct GlobalCoverage<I> {
    pub seen: SeenFeatures,
    /// Whether each region has been entered.
    regions: Vec<bool>,
    /// The inputs of the corpus, by their serial numbers.
    corpus: HashMap<u32, CorpusEntry>,
    holders: Holders,
    pub totals: Totals,
    pub stage_names: Vec<String>,
    pub user_stats: UserStatsTable,
    /// The events that the launcher has yet to return from its `poll`.
    pub reports: Vec<LauncherEvent<I>>,
}

impl<I: Input + HasLen> GlobalCoverage<I> {
    pub(super) fn new() -> Self {
        Self {
            seen: SeenFeatures::default(),
            regions: Vec::new(),
            corpus: HashMap::new(),
            holders: Holders::default(),
            totals: Totals::default(),
            stage_names: Vec::new(),
            user_stats: UserStatsTable::default(),
            reports: Vec::new(),
        }
    }

    /// Adds an input to the corpus if it has new coverage, or if it is a valid shorter replacement. Returns
    /// its serial number if so. The novel features in `info` become those that are new to the whole campaign.
    fn add_to_corpus(&mut self, info: &mut TestcaseInfo, len: usize) -> Option<u32> {
        (len <= MAX_INPUT_LEN && info.is_plausible()).then_some(())?;
        let TestcaseInfo { origin, label, coverage, regions } = info;
        let serial = coverage.serial?;
        if *origin == InputOrigin::Replacement {
            let entry = self.corpus.get_mut(&serial)?;
            (len < entry.len && coverage.features.contains_all(&entry.novel)).then(|| entry.len = len)?;
            coverage.novel = entry.novel.clone();
        } else {
            if self.corpus.contains_key(&serial) {
                return None;
            }
            let has_only_scores = coverage.has_only_scores();
            // A feature that was old to the worker is also old to the campaign, so only its novel features
            // are checked.
            (coverage.novel, coverage.new_edges) = self.seen.merge(&coverage.novel);
            let is_new = !coverage.novel.is_empty() || coverage.is_pinned;
            // Best scores come and go in numbers that say nothing about the worth of a worker or a stage.
            if let (InputOrigin::Mutation(stage), false) = (*origin, has_only_scores) {
                *(if is_new { &mut self.totals.new } else { &mut self.totals.collisions }) += 1;
                let stage = self.totals.stages.get_mut(usize::from(stage));
                for share in stage.into_iter().chain([&mut self.totals.labels[label.index()]]) {
                    share.inputs += u64::from(is_new);
                    share.edges += u64::from(coverage.new_edges);
                }
            }
            is_new.then(|| self.corpus.insert(serial, CorpusEntry { novel: coverage.novel.clone(), len }))?;
            self.totals.edges += u64::from(coverage.new_edges);
            self.totals.features +=
                coverage.novel.iter().filter(|feature| feature.score().is_none()).count() as u64;
            if !coverage.is_pinned {
                for retired in self.holders.add(serial as usize, coverage.novel.iter()) {
                    self.corpus.remove(&(retired as u32));
                    self.reports.push(LauncherEvent::Retired { serial: retired as u32 });
                }
            }
        }
        for region in regions.0.iter().map(|region| region as usize) {
            self.regions.resize(self.regions.len().max(region + 1), false);
            self.totals.regions += u64::from(!std::mem::replace(&mut self.regions[region], true));
        }
        Some(serial)
    }
}

impl<I: Input + HasLen> MessageHandler for GlobalCoverage<I> {
    /// Returns the message to broadcast for the event in `message`, if any. A damaged message is dropped.
    fn on_event(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let mut event: EventWithStats<I> = postcard::from_bytes(message).ok()?;
        let Event::NewTestcase { input, observers_buf: Some(encoded), .. } = event.event_mut() else {
            return None;
        };
        let mut info: TestcaseInfo = postcard::from_bytes(encoded).ok()?;
        let before = self.totals;
        let serial = self.add_to_corpus(&mut info, input.len())?;
        *encoded = postcard::to_allocvec(&info).ok()?;
        self.reports.push(LauncherEvent::Input {
            serial,
            input: input.clone(),
            origin: info.origin,
            edges: self.totals.edges - before.edges,
            features: self.totals.features - before.features,
            is_pinned: info.coverage.is_pinned,
        });
        postcard::to_allocvec(&event).ok()
    }

    fn on_notice(&mut self, message: &[u8]) {
        match postcard::from_bytes(message) {
            Ok(Notice::Failure(failure)) => self.reports.push(LauncherEvent::Failure(failure)),
            Ok(Notice::Cut(input)) => self.reports.push(LauncherEvent::Cut(input)),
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
    use crate::coverage::Coverage;
    use crate::coverage::Regions;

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
        global
            .add_to_corpus(&mut TestcaseInfo { origin, label: Default::default(), coverage, regions }, len)
            .is_some()
    }

    #[test]
    fn an_input_is_new_once_and_a_collision_after_that() {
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
    fn a_replacement_must_be_shorter_and_keep_the_novel_features() {
        let mut global = GlobalCoverage::new();
        offer(&mut global, InputOrigin::Seed, 0, &[0], 9);
        offer(&mut global, InputOrigin::Mutation(0), 1, &[0, 8, 16], 9);
        assert!(!offer(&mut global, InputOrigin::Replacement, 1, &[0, 8], 5));
        assert!(!offer(&mut global, InputOrigin::Replacement, 1, &[8, 16], 9));
        assert!(!offer(&mut global, InputOrigin::Replacement, 7, &[8, 16], 5));
        assert!(offer(&mut global, InputOrigin::Replacement, 1, &[8, 16], 5));
    }
}
