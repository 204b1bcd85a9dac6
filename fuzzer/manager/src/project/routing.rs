//! Decides which inputs go to which build: those to check on a target's other builds, and those to try on other targets.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use kraken_policy::project::exchange::Exchange;

use crate::protocol::{Order, Progress};

/// The bytes of all logs of one kind together, and the limits for one target's.
const ALL_LOGS: usize = 32 << 20;
const ONE_LOG: Range<usize> = 128 << 10..8 << 20;
/// What an input takes in memory, beside its bytes.
const INPUT_OVERHEAD: usize = 48;
/// A manager holds at most this many inputs to try, and is sent at most this many bytes of them at once.
const MAX_UNTRIED: usize = 4096;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// By this age a kept input is in its corpus folder, from which a build that starts later reads it.
const SAVING_TIME: Duration = Duration::from_secs(5);

/// The latest of a growing list of inputs, which are numbered from 0.
#[derive(Debug, Default)]
struct InputLog {
    first: usize,
    inputs: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl InputLog {
    fn numbers(&self) -> Range<usize> {
        self.first..self.first + self.inputs.len()
    }

    fn push(&mut self, input: Vec<u8>) {
        self.bytes += input.len() + INPUT_OVERHEAD;
        self.inputs.push_back(input);
    }

    /// Drops the oldest inputs, until none is below the number `first` and they take at most `bytes`.
    fn drop_oldest(&mut self, first: usize, bytes: usize) {
        while (self.first < first || self.bytes > bytes)
            && let Some(input) = self.inputs.pop_front()
        {
            self.bytes -= input.len() + INPUT_OVERHEAD;
            self.first += 1;
        }
    }

    fn get(&self, number: usize) -> &[u8] {
        &self.inputs[number - self.first]
    }
}

/// The inputs of one target.
#[derive(Debug, Default)]
struct TargetInputs {
    /// The numbers of its builds. The first is the main one.
    builds: Range<usize>,
    /// What its main build has kept, for other targets.
    kept: InputLog,
    /// The main build's new paths, for its other builds.
    paths: InputLog,
    /// Whether the main build has been asked for more of those.
    has_asked: bool,
}

/// The inputs that are on their way to one build.
#[derive(Debug, Default)]
struct Inbox {
    /// Those to check that have not been sent. One that is in a corpus has the time at which it was kept.
    checks: VecDeque<(Option<Instant>, Vec<u8>)>,
    /// How many have been left for it to read from the corpus at its next start.
    left_in_corpus: usize,
    /// How many inputs of each kind its present manager has been sent, and how far that has got.
    sent_checks: usize,
    sent_tries: usize,
    progress: Progress,
    /// The number of the next new path for it.
    next_path: usize,
    /// The target whose inputs it tries next.
    next_source: usize,
}

/// See the [module](self). Targets and builds are known by their numbers.
#[derive(Debug)]
pub(super) struct Router {
    targets: Vec<TargetInputs>,
    inboxes: Vec<Inbox>,
    /// The exchange from each target to each other.
    exchanges: HashMap<(usize, usize), Exchange>,
    /// The bytes of one log.
    log_bytes: usize,
}

impl Router {
    /// Makes a router for targets that have these `builds`.
    pub(super) fn new(builds: Vec<Range<usize>>) -> Self {
        Self {
            inboxes: builds.iter().flat_map(Range::clone).map(|_| Inbox::default()).collect(),
            log_bytes: (ALL_LOGS / builds.len()).clamp(ONE_LOG.start, ONE_LOG.end),
            targets: builds
                .into_iter()
                .map(|builds| TargetInputs { builds, ..TargetInputs::default() })
                .collect(),
            exchanges: HashMap::new(),
        }
    }

    fn queue_check(&mut self, target: usize, from: usize, kept_at: Option<Instant>, input: &[u8]) {
        for build in self.targets[target].builds.clone().filter(|&build| build != from) {
            self.inboxes[build].checks.push_back((kept_at, input.into()));
        }
    }

    /// Takes an `input` that `build` of `target` has kept. One that it has tried has the target that was its `source`.
    pub(super) fn on_kept(&mut self, target: usize, build: usize, source: Option<usize>, input: Vec<u8>) {
        // The target's other builds get the same new paths.
        if source != Some(target) {
            self.queue_check(target, build, Some(Instant::now()), &input);
        }
        let is_shared = self.targets.len() > 1 && input.len() < self.log_bytes / 4;
        match source.and_then(|source| self.exchanges.get_mut(&(source, target))) {
            Some(exchange) => exchange.count_kept(),
            None if is_shared && source.is_none() => {
                self.targets[target].kept.push(input);
                self.targets[target].kept.drop_oldest(0, self.log_bytes);
            }
            None => {}
        }
    }

    /// Takes the `input` of a finding, so that the target's other builds make their own reports of it.
    pub(super) fn on_finding(&mut self, target: usize, build: usize, input: &[u8]) {
        self.queue_check(target, build, None, input);
    }

    pub(super) fn on_paths(&mut self, target: usize, inputs: Vec<Vec<u8>>) {
        let TargetInputs { paths, has_asked, .. } = &mut self.targets[target];
        *has_asked = false;
        inputs.into_iter().for_each(|input| paths.push(input));
        paths.drop_oldest(
            0,
            self.log_bytes.max(paths.inputs.back().map_or(0, |last| last.len() + INPUT_OVERHEAD)),
        );
    }

    pub(super) fn on_progress(&mut self, build: usize, progress: Progress) {
        let inbox = &mut self.inboxes[build];
        if progress.is_seeded && !inbox.progress.is_seeded {
            inbox.left_in_corpus = 0;
        }
        inbox.progress = progress;
    }

    /// Notes that the manager of `build` of `target` has ended.
    pub(super) fn on_end(&mut self, target: usize, build: usize) {
        let inbox = &mut self.inboxes[build];
        inbox.left_in_corpus += std::mem::take(&mut inbox.sent_checks).saturating_sub(inbox.progress.checked);
        inbox.sent_tries = 0;
        inbox.progress = Progress::default();
        self.targets[target].has_asked &= build != self.targets[target].builds.start;
    }

    /// How many inputs of the target's other builds `build` has yet to run.
    pub(super) fn unchecked(&self, build: usize) -> usize {
        let Inbox { checks, left_in_corpus, sent_checks, progress, .. } = &self.inboxes[build];
        checks.len() + left_in_corpus + sent_checks.saturating_sub(progress.checked)
    }

    /// Frees the inputs that `build`, which has no manager, will find in the corpus.
    pub(super) fn forget_saved(&mut self, build: usize) {
        let Inbox { checks, left_in_corpus, .. } = &mut self.inboxes[build];
        let before = checks.len();
        checks.retain(|(kept_at, _)| kept_at.is_none_or(|time| time.elapsed() < SAVING_TIME));
        *left_in_corpus += before - checks.len();
    }

    /// The orders that are due for the manager of `build` of `target`. It gets optional work only while it `is_running`.
    pub(super) fn orders(&mut self, target: usize, build: usize, is_running: bool) -> Vec<Order> {
        let inbox = &mut self.inboxes[build];
        let checks: Vec<Vec<u8>> = inbox.checks.drain(..).map(|(_, input)| input).collect();
        inbox.sent_checks += checks.len();
        let mut orders = Vec::from_iter((!checks.is_empty()).then_some(Order::Check(checks)));
        if !is_running || !inbox.progress.is_seeded {
            return orders;
        }
        let untried = inbox.sent_tries.saturating_sub(inbox.progress.tried);
        let room = if untried < MAX_UNTRIED / 2 { MAX_UNTRIED - untried } else { 0 };
        let tries = if build == self.targets[target].builds.start {
            orders.extend(self.ask_for_paths(target));
            self.inputs_of_other_targets(target, build, room)
        } else {
            self.new_paths(target, build, room)
        };
        self.inboxes[build].sent_tries += tries.len();
        orders.extend((!tries.is_empty()).then_some(Order::Try(tries)));
        orders
    }

    /// Asks for more paths once the quickest of the other builds has room for them. A slower build then misses some.
    fn ask_for_paths(&mut self, target: usize) -> Option<Order> {
        let TargetInputs { builds, paths, has_asked, .. } = &mut self.targets[target];
        let cursors = || self.inboxes[builds.clone()].iter().skip(1).map(|inbox| inbox.next_path);
        paths.drop_oldest(cursors().min()?, usize::MAX);
        let unread = paths.numbers().end - cursors().max()?.max(paths.first);
        let unread_bytes = paths.bytes * unread / paths.inputs.len().max(1);
        let is_due = unread_bytes < self.log_bytes / 2 && !std::mem::replace(has_asked, true);
        is_due.then_some(Order::SendPaths(self.log_bytes / 16))
    }

    fn new_paths(&mut self, target: usize, build: usize, most: usize) -> Vec<(usize, Vec<u8>)> {
        let paths = &self.targets[target].paths;
        let next = &mut self.inboxes[build].next_path;
        *next = paths.first.max(*next);
        let mut tries = Vec::new();
        let mut bytes = 0;
        while *next < paths.numbers().end && tries.len() < most && bytes < MAX_BATCH_BYTES {
            bytes += paths.get(*next).len();
            tries.push((target, paths.get(*next).into()));
            *next += 1;
        }
        tries
    }

    /// Takes a few inputs of each other target in turn.
    fn inputs_of_other_targets(&mut self, target: usize, build: usize, most: usize) -> Vec<(usize, Vec<u8>)> {
        const AT_ONCE: usize = 256;
        let mut tries = Vec::new();
        let mut bytes = 0;
        for _ in 0..self.targets.len() {
            if tries.len() >= most || bytes >= MAX_BATCH_BYTES {
                break;
            }
            let next_source = &mut self.inboxes[build].next_source;
            let source = std::mem::replace(next_source, (*next_source + 1) % self.targets.len());
            let kept = &self.targets[source].kept;
            if source != target && !kept.inputs.is_empty() {
                for number in
                    self.exchanges.entry((source, target)).or_default().pick(kept.numbers(), AT_ONCE)
                {
                    bytes += kept.get(number).len();
                    tries.push((source, kept.get(number).into()));
                }
            }
        }
        tries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEDED: Progress = Progress { has_started: true, is_seeded: true, checked: 0, tried: 0 };

    /// A router for a target that has the builds 0, 1 and 2, and another that has build 3.
    fn router() -> Router {
        let mut router = Router::new(vec![0..3, 3..4]);
        (0..4).for_each(|build| router.on_progress(build, SEEDED));
        router
    }

    /// The inputs that each build is to check, and after a slash those that it is to try.
    fn deliveries(router: &mut Router) -> String {
        let of_build = |build: usize| {
            let mut checks = Vec::new();
            let mut tries = Vec::new();
            for order in router.orders(build / 3, build, true) {
                match order {
                    Order::Check(inputs) => checks.extend(inputs.concat()),
                    Order::Try(inputs) => tries.extend(inputs.into_iter().flat_map(|(_, input)| input)),
                    _ => {}
                }
            }
            format!("{}/{}", checks.escape_ascii(), tries.escape_ascii())
        };
        Vec::from_iter((0..4).map(of_build)).join(" ")
    }

    #[test]
    fn an_input_goes_once_to_each_build_that_may_lack_it() {
        let mut router = router();
        for (build, source, expected) in [
            (0, None, "/ x/ x/ /x"),
            (1, None, "x/ / x/ /x"),
            (3, None, "/x / / /"),
            (0, Some(1), "/ x/ x/ /"),
            (1, Some(0), "/ / / /"),
        ] {
            router.on_kept(build / 3, build, source, b"x".into());
            assert_eq!(deliveries(&mut router), expected, "build {build}, from {source:?}");
        }
        router.on_paths(0, vec![b"p".into(), b"q".into()]);
        assert_eq!(deliveries(&mut router), "/ /pq /pq /");
        assert_eq!(deliveries(&mut router), "/ / / /");
    }

    #[test]
    fn an_input_is_unchecked_until_it_has_been_run_or_read_from_the_corpus() {
        let mut router = router();
        (0..3).for_each(|_| router.on_kept(0, 0, None, b"x".into()));
        deliveries(&mut router);
        router.on_progress(1, Progress { checked: 1, ..SEEDED });
        assert_eq!([router.unchecked(0), router.unchecked(1), router.unchecked(2)], [0, 2, 3]);
        router.on_end(0, 1);
        assert_eq!(router.unchecked(1), 2);
        router.on_progress(1, SEEDED);
        assert_eq!(router.unchecked(1), 0);
    }

    #[test]
    fn paths_are_asked_for_only_while_a_build_has_room_for_them() {
        let mut router = router();
        assert!(
            router.ask_for_paths(0).is_some()
                && router.ask_for_paths(0).is_none()
                && router.ask_for_paths(1).is_none()
        );
        router.on_paths(0, vec![vec![0; router.log_bytes / 3]; 2]);
        assert!(router.ask_for_paths(0).is_none());
        router.orders(0, 2, true);
        assert!(router.ask_for_paths(0).is_some());
    }
}
