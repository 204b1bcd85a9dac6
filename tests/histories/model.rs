//! Makes a random history of a program, runs a campaign after each step, and checks Kraken's words against the truth.

use std::collections::{BTreeMap, BTreeSet};

use kraken_workdir::{Finding, FindingState};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::program::{Bug, Fault, Function, INPUTS, Program, Statement};

const STEPS: usize = 10;

/// Kraken, or its decisions alone.
pub trait World {
    /// Builds `program`, runs each input on it, and returns whether a finding was announced. With `kill_at`, a first campaign is
    /// killed after about that share of its work.
    fn campaign(&mut self, program: &Program, base: Option<&Program>, kill_at: Option<f64>) -> bool;
    fn findings(&self) -> Vec<Finding>;
    fn ignore(&mut self, id: &str);
    /// Goes on in an empty work folder, with the same store.
    fn change_node(&mut self);
}

/// A bug's number, and whether the inputs that reach it in this way are odd.
type Route = (u32, bool);

struct History {
    random: StdRng,
    program: Program,
    /// The bugs that have been taken out, with the indices of their functions.
    removed: Vec<(Bug, usize)>,
    numbers: u32,
    /// The bug of each finding that is not in `store`, by its id.
    bug_of: BTreeMap<String, u32>,
    ignored: BTreeSet<Route>,
    /// The bugs that no input could follow through a renaming of their function.
    lost_track_of: BTreeSet<u32>,
    /// The bugs whose findings may have been seen under ASan.
    need_asan: BTreeSet<u32>,
    log: Vec<String>,
}

impl History {
    fn next_number(&mut self) -> u32 {
        self.numbers += 1;
        self.numbers
    }

    fn insert(&mut self, function: usize, statement: Statement) {
        let statements = &mut self.program.functions[function].statements;
        statements.insert(self.random.random_range(0..=statements.len()), statement);
    }

    /// The routes of the bugs that `finding` has.
    fn routes_of(&mut self, finding: &Finding) -> BTreeSet<Route> {
        let mut routes = BTreeSet::new();
        for frames in finding.signatures.iter().map(|kept| &kept.signature.frames) {
            let shared = frames.iter().find_map(|frame| frame.function.strip_prefix("via_")?.parse().ok());
            let by_line = || {
                let is_there = |(_, function, index): &(_, &Function, usize)| {
                    self.program.line_of(function, *index) == frames[0].line
                };
                self.program
                    .bugs()
                    .find(is_there)
                    .unwrap_or_else(|| panic!("{} is at no bug", finding.id))
                    .0
                    .number
            };
            let number =
                shared.unwrap_or_else(|| *self.bug_of.entry(finding.id.clone()).or_insert_with(by_line));
            routes.insert((number, frames.iter().any(|frame| frame.function == "odd")));
        }
        routes
    }

    /// The routes of the findings whose states are `wanted`.
    fn routes(&mut self, findings: &[Finding], wanted: impl Fn(FindingState) -> bool) -> BTreeSet<Route> {
        findings.iter().filter(|one| wanted(one.record.state)).flat_map(|one| self.routes_of(one)).collect()
    }

    /// Changes the program or the findings, and says how.
    fn change(&mut self, world: &mut dyn World) -> String {
        use Fault::{Abort, Read, Shared, Trap, UseAfterFree, Write};
        let (number, function) =
            (self.next_number(), self.random.random_range(0..self.program.functions.len()));
        let bugs = Vec::from_iter(self.program.bugs().map(|(bug, ..)| bug.clone()));
        let chosen = bugs.choose(&mut self.random).cloned();
        let findings = Vec::from_iter(world.findings().into_iter().filter(|one| one.record.state.is_open()));
        match (self.random.random_range(0..16), chosen) {
            (0..=2, Some(bug)) => {
                let has_it =
                    |function: &Function| function.statements.contains(&Statement::Faulty(bug.clone()));
                let index = self.program.functions.iter().position(has_it).unwrap();
                self.program.functions[index].statements.retain(|one| *one != Statement::Faulty(bug.clone()));
                self.removed.push((bug.clone(), index));
                format!("fix {bug:?}")
            }
            (3, _) if let Some((bug, function)) = self.removed.pop() => {
                self.insert(function, Statement::Faulty(bug.clone()));
                format!("bring back {bug:?}")
            }
            (4 | 5, _) => {
                self.insert(function, Statement::Harmless(number));
                "move lines".into()
            }
            (6, _) => {
                let shown = BTreeSet::from_iter(seen(&self.program));
                let hidden = bugs.iter().filter(|bug| {
                    bug.inputs.iter().any(|input| !shown.contains(&(bug.number, input % 2 == 1)))
                });
                self.lost_track_of
                    .extend(hidden.chain(self.removed.iter().map(|(bug, _)| bug)).map(|bug| bug.number));
                self.program.functions[function].name = format!("step_{number}");
                "rename a function".into()
            }
            (7, _) => {
                self.program.name = format!("target_{number}");
                "rename the target".into()
            }
            (8, _) => {
                self.program.has_asan ^= true;
                format!("build with ASan: {}", self.program.has_asan)
            }
            (9 | 10, _) if let Some(finding) = findings.choose(&mut self.random) => {
                world.ignore(&finding.id);
                let routes = self.routes_of(finding);
                self.ignored.extend(routes);
                format!("ignore {}", finding.id)
            }
            (11, _) => {
                world.change_node();
                self.bug_of.clear();
                "go on as another node".into()
            }
            (kind, chosen) => {
                // It may hide a known bug, or hide behind one.
                let count = self.random.random_range(1..=2);
                let inputs = chosen.filter(|_| kind == 12).map_or_else(
                    || INPUTS.sample(&mut self.random, count).copied().collect(),
                    |bug| bug.inputs,
                );
                let fault = *[Abort, Abort, Trap, Read, Write, UseAfterFree, Shared, Shared]
                    .choose(&mut self.random)
                    .unwrap();
                let bug = Bug { number, fault, inputs };
                self.insert(function, Statement::Faulty(bug.clone()));
                format!("add {bug:?}")
            }
        }
    }

    fn step(&mut self, world: &mut dyn World) -> Result<(), String> {
        let earlier = self.program.clone();
        let change = self.change(world);
        let base = Program { has_asan: self.program.has_asan, ..earlier };
        let base = Some(&base).filter(|_| self.random.random_bool(0.3));
        let kill_at = self.random.random_bool(0.15).then(|| self.random.random());
        self.log.push(format!("{change}; base: {}; kill: {kill_at:?}", base.is_some()));

        let before = world.findings();
        let open = self.routes(&before, FindingState::is_open);
        let has_failed = world.campaign(&self.program, base, kill_at);
        self.check_status(has_failed, &open, base)?;
        self.check_states(&world.findings())
    }

    /// Checks that the run has failed for each new bug, and for nothing else. The routes of `open` were known before it.
    fn check_status(
        &self,
        has_failed: bool,
        open: &BTreeSet<Route>,
        base: Option<&Program>,
    ) -> Result<(), String> {
        let is_shared = |number| self.fault_of(number) == Fault::Shared;
        let has_bug = |routes: &BTreeSet<Route>, number| routes.iter().any(|route| route.0 == number);
        let is_new = |&(number, _): &Route| {
            // Only a base or a fix tells two bugs apart that fail on one line.
            let may_join = is_shared(number) && open.iter().any(|route| is_shared(route.0));
            !has_bug(&self.ignored, number)
                && base.map_or(!has_bug(open, number) && !may_join, |base| !base.has(number))
        };
        let is_known = |input: u8| {
            let Some((bug, ..)) = self.program.failure(input) else { return true };
            let is_old = |base: &Program| base.failure(input).is_some_and(|(old, ..)| old == bug);
            let is_tracked = !self.lost_track_of.contains(&bug.number);
            is_tracked && self.ignored.contains(&(bug.number, input % 2 == 1))
                || base.map_or(is_tracked && has_bug(open, bug.number), is_old)
        };
        match seen(&self.program).find(is_new) {
            Some(route) if !has_failed => Err(format!("the run has passed with the new bug {route:?}")),
            None if has_failed && INPUTS.into_iter().all(is_known) => {
                Err("the run has failed without a new bug".into())
            }
            _ => Ok(()),
        }
    }

    fn all_bugs(&self) -> impl Iterator<Item = &Bug> {
        self.program.bugs().map(|(bug, ..)| bug).chain(self.removed.iter().map(|(bug, _)| bug))
    }

    fn fault_of(&self, number: u32) -> Fault {
        self.all_bugs().find(|bug| bug.number == number).unwrap().fault
    }

    fn check_states(&mut self, findings: &[Finding]) -> Result<(), String> {
        let open = self.routes(findings, FindingState::is_open);
        if self.program.has_asan {
            self.need_asan.extend(open.iter().map(|route| route.0));
        }
        for route in seen(&self.program) {
            if !self.ignored.contains(&route) && !open.contains(&route) {
                return Err(format!("{route:?} is not ignored, and has no open finding"));
            }
        }
        for finding in findings {
            let bugs = BTreeSet::from_iter(self.routes_of(finding).into_iter().map(|route| route.0));
            let is_provably_gone = |bug: &Bug| {
                !self.program.has(bug.number)
                    && bug.inputs.iter().all(|&input| self.program.failure(input).is_none())
                    && (self.program.has_asan || !self.need_asan.contains(&bug.number))
            };
            let mut own = self.all_bugs().filter(|bug| bugs.contains(&bug.number));
            // A bug that has come back is still called fixed until it has been seen.
            let is_back = |number: &u32| {
                self.log.iter().any(|line| line.starts_with(&format!("bring back Bug {{ number: {number},")))
            };
            match finding.record.state {
                FindingState::Fixed
                    if bugs.iter().any(|number| self.program.has(*number) && !is_back(number)) =>
                {
                    return Err(format!("{} is called fixed, and is still in the source", finding.id));
                }
                state if state.is_open() && own.all(is_provably_gone) => {
                    return Err(format!(
                        "{} is out of the source, and stays open: {:?}",
                        finding.id, finding.record.evidence
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The routes at which the inputs of `program` fail.
fn seen(program: &Program) -> impl Iterator<Item = Route> {
    INPUTS.into_iter().filter_map(|input| Some((program.failure(input)?.0.number, input % 2 == 1)))
}

/// Runs the history that has this `seed` in `world`.
pub fn check(seed: u64, world: &mut dyn World) -> Result<(), String> {
    let mut random = StdRng::seed_from_u64(seed);
    let functions =
        ["first", "second", "third"].map(|name| Function { name: name.into(), statements: Vec::new() });
    let mut history = History {
        program: Program {
            name: "target".into(),
            functions: functions.into(),
            has_asan: random.random_bool(0.8),
        },
        random,
        removed: Vec::new(),
        numbers: 0,
        bug_of: BTreeMap::new(),
        ignored: BTreeSet::new(),
        lost_track_of: BTreeSet::new(),
        need_asan: BTreeSet::new(),
        log: Vec::new(),
    };
    let result = (0..STEPS).try_for_each(|_| history.step(world));
    result.map_err(|error| format!("history {seed}: {error}\n  {}\n", history.log.join("\n  ")))
}
