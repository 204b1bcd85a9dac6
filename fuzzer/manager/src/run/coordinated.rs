//! A manager's side of its link to a coordinator, which gives it cores and inputs.

use std::collections::{HashSet, VecDeque};
use std::io::{stdin, stdout};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kraken_policy::project::portions::Portions;
use kraken_triage::events::CampaignEvent;
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::manager::Launcher;
use libafl_kraken::launcher::messages::{Import, InputOrigin};

use crate::protocol::{self, Assignment, Order, Progress, Report};

/// The part of a main build's time for the inputs of other targets.
const EXCHANGE_SHARE: f64 = 0.2;
/// The part of another build's time for the main build's new paths.
const PATH_SHARE: f64 = 0.5;

/// After waiting for this long, the workers free the target's memory.
const RENEWAL_TIME: Duration = Duration::from_millis(750);

/// The link of a process that a coordinator has started.
#[derive(Debug)]
pub struct CoordinatorLink {
    /// What it has been started for.
    pub assignment: Assignment,
    orders: Receiver<Order>,
}

/// Sends `report`. An error means that the coordinator has gone, which the end of the orders shows too.
fn send(report: &Report) {
    _ = protocol::send(&mut stdout().lock(), report);
}

impl CoordinatorLink {
    /// Reads the assignment, and starts a thread that reads the orders.
    pub fn connect() -> Result<Self> {
        let assignment =
            protocol::receive(&mut stdin()).context("only a coordinator may start this command")?;
        let (sender, orders) = channel();
        std::thread::spawn(move || {
            std::iter::from_fn(|| protocol::receive(&mut stdin())).try_for_each(|order| sender.send(order))
        });
        Ok(Self { assignment, orders })
    }

    /// Passes `event` on to the coordinator, which shows it to the user.
    pub fn forward(&self, event: CampaignEvent) {
        send(&match event {
            CampaignEvent::Status(status) => {
                Report::Status(serde_json::to_string(&status).unwrap_or_default())
            }
            CampaignEvent::Note(note) => Report::Note(note),
            CampaignEvent::Finding(finding) => Report::Finding(finding.path.into()),
            CampaignEvent::Unsaved(text) => Report::Unsaved(text),
            CampaignEvent::Unwritable => Report::Unwritable,
            CampaignEvent::Incomplete(error) => Report::Incomplete(format!("{error:#}")),
            CampaignEvent::Resized(_) | CampaignEvent::Suspending => return,
        });
    }

    /// Tells the coordinator whether the harness can reach the change.
    pub fn report_reach(&self, reaches_change: bool) {
        send(&Report::ReachesChange(reaches_change));
    }

    /// Tells the coordinator of the `error` with which this process ends.
    pub fn fail(&self, error: &anyhow::Error) {
        send(&Report::Failed(format!("{error:#}")));
    }
}

/// Carries out the coordinator's orders in the main loop.
#[derive(Debug)]
pub(super) struct CoordinatorBridge<'a> {
    link: &'a CoordinatorLink,
    /// Whether the build has no core.
    pub is_waiting: bool,
    pub must_stop: bool,
    /// When the workers are to be renewed, during a wait.
    renewal: Option<Instant>,
    checks: VecDeque<Vec<u8>>,
    /// How many checks the launcher has taken.
    checks_offered: usize,
    tries: VecDeque<(usize, Vec<u8>)>,
    portions: Portions,
    progress: Progress,
    /// The serial numbers of the inputs that the folder of another build holds.
    borrowed: HashSet<u32>,
}

impl<'a> CoordinatorBridge<'a> {
    pub(super) fn new(link: &'a CoordinatorLink) -> Self {
        Self {
            link,
            is_waiting: false,
            must_stop: false,
            renewal: None,
            checks: VecDeque::new(),
            checks_offered: 0,
            tries: VecDeque::new(),
            portions: Portions::new(if link.assignment.is_main { EXCHANGE_SHARE } else { PATH_SHARE }),
            progress: Progress::default(),
            borrowed: HashSet::new(),
        }
    }

    /// Takes the orders that have come, gives the workers their next inputs, and reports the progress. The build has
    /// worked for so many `seconds`.
    pub(super) fn serve(&mut self, launcher: &mut Launcher<BytesInput>, seconds: f64) {
        loop {
            match self.link.orders.try_recv() {
                Ok(Order::Cores(cores)) => {
                    self.is_waiting = cores == 0;
                    self.renewal = self.is_waiting.then(|| Instant::now() + RENEWAL_TIME);
                    if cores > 0 {
                        launcher.set_cap(cores);
                    }
                }
                Ok(Order::Check(inputs)) => self.checks.extend(inputs),
                Ok(Order::Try(inputs)) => self.tries.extend(inputs),
                Ok(Order::SendPaths(bytes)) => send(&Report::Paths(launcher.take_new_paths(bytes))),
                Ok(Order::Stop) | Err(TryRecvError::Disconnected) => break self.must_stop = true,
                Err(TryRecvError::Empty) => break,
            }
        }
        if self.renewal.take_if(|due| Instant::now() >= *due).is_some() {
            launcher.renew_parked();
        }
        let before = self.progress;
        self.progress.has_started |= launcher.totals().executions > 0;
        self.progress.is_seeded = launcher.is_seeded();
        if launcher.is_seeded() && launcher.backlog() == 0 {
            self.progress.checked = self.checks_offered;
            for _ in 0..self.portions.next(seconds, self.tries.len()) {
                let offer = |(source, input): &mut (usize, Vec<u8>)| {
                    launcher.offer(Import::OtherTarget(*source as u32), input)
                };
                self.progress.tried += usize::from(self.tries.pop_front_if(offer).is_some());
            }
        }
        while self.checks.pop_front_if(|input| launcher.offer(Import::OtherBuild, input)).is_some() {
            self.checks_offered += 1;
        }
        if self.progress != before {
            send(&Report::Progress(self.progress));
        }
    }

    /// Reports an `input` that has joined the corpus, if other builds or targets may not have it. Returns whether the
    /// folder of another build holds it, or a longer form of it.
    pub(super) fn on_input(&mut self, serial: u32, input: &[u8], origin: InputOrigin) -> bool {
        let Assignment { is_main, is_first_start, .. } = self.link.assignment;
        let source = match origin {
            InputOrigin::Import(Import::OtherTarget(source)) => Some(source),
            _ => None,
        };
        let is_own = source.is_some() || matches!(origin, InputOrigin::Mutation(_));
        let is_reported = match origin {
            InputOrigin::Seed => is_main && is_first_start,
            InputOrigin::Import(Import::OtherBuild) | InputOrigin::Replacement => false,
            InputOrigin::Import(_) | InputOrigin::Mutation(_) => is_main || is_own,
        };
        if is_reported {
            send(&Report::Kept { source: source.map(|source| source as usize), input: input.into() });
        }
        if !is_main && !is_own && origin != InputOrigin::Replacement {
            self.borrowed.insert(serial);
        }
        self.borrowed.contains(&serial)
    }
}
