//! A campaign on standard error: the dashboard on a terminal, plain lines elsewhere.

use std::cell::RefCell;
use std::io::{IsTerminal, stdout};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kraken_manager::workdir::metrics::{
    CORPUS, EDGES, FINDINGS, MAX_WORKERS, SECONDS, SPEED, STABILITY, WORKERS,
};
use kraken_manager::workdir::{Finding, Status};
use kraken_os::text::printable;

use super::dashboard::Dashboard;
use super::printer::Printer;
use super::screen::Screen;
use super::{is_watched, part};
use crate::source::Source;

/// How often a status line goes to a pipe or a file.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);
/// The status line shows the stability if it is less than this.
const STEADY: f64 = 0.99;

#[derive(Debug)]
pub(crate) struct Console {
    /// Before the screen, so that all is printed before that is dropped.
    printer: Printer,
    board: Option<RefCell<(Screen, Dashboard)>>,
    last_plain: Option<Instant>,
}

impl Console {
    pub(crate) fn new(interrupted: Arc<AtomicBool>, is_plain: bool) -> Self {
        let has_board = !is_plain && is_watched() && stdout().is_terminal();
        let board = has_board.then(|| RefCell::new((Screen::new(), Dashboard::default())));
        Self { printer: Printer::start(interrupted), board, last_plain: None }
    }

    fn with_dashboard(&self, change: impl FnOnce(&mut Dashboard)) {
        if let Some(board) = &self.board {
            change(&mut board.borrow_mut().1);
        }
    }

    /// Prints a line that stays. Under the dashboard it is in view again when that has gone.
    pub(crate) fn say(&self, line: &str) {
        let line = format!("{}\n", printable(line));
        let Some(board) = &self.board else { return self.printer.print(line) };
        let (screen, dashboard) = &mut *board.borrow_mut();
        dashboard.note = line.lines().last().unwrap_or_default().trim().into();
        let was_shown = screen.is_shown();
        self.printer.print(screen.leave() + &line);
        if was_shown && !self.printer.is_far_behind() {
            self.printer.print(screen.draw(dashboard).unwrap_or_default());
        }
    }

    /// Prints a line that the dashboard has no need of.
    pub(crate) fn mention(&self, line: &str) {
        if self.board.is_none() {
            self.say(line);
        }
    }

    /// Gives the dashboard what was there before it.
    pub(crate) fn recall(&self, source: &mut Source) {
        self.with_dashboard(|dashboard| {
            dashboard.findings = source.findings().unwrap_or_default();
            if matches!(source, Source::Folder(_)) {
                dashboard.history = source.history();
            }
        });
    }

    pub(crate) fn list(&self, finding: Finding) {
        self.with_dashboard(|dashboard| dashboard.findings.push(finding));
    }

    pub(crate) fn show(&mut self, status: &Status) {
        self.with_dashboard(|dashboard| dashboard.update(status));
        if self.printer.is_behind() {
            return;
        }
        let frame =
            self.board.as_mut().map(RefCell::get_mut).and_then(|(screen, dashboard)| screen.draw(dashboard));
        if let Some(frame) = frame {
            self.printer.print(frame);
        } else if self.last_plain.is_none_or(|last| last.elapsed() >= PLAIN_INTERVAL) {
            self.last_plain = Some(Instant::now());
            self.say(&status_line(status));
        }
    }

    /// Takes the dashboard away until the next status, and waits a moment for the terminal.
    pub(crate) fn close(&mut self) {
        if let Some(board) = &mut self.board {
            self.printer.print(board.get_mut().0.leave());
            self.printer.wait_briefly();
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.close();
    }
}

fn status_line(status: &Status) -> String {
    let mut parts = Vec::from([EDGES, CORPUS, FINDINGS].map(|metric| part(status, &metric, None)));
    parts.extend([part(status, &WORKERS, Some(&MAX_WORKERS)), part(status, &SPEED, None)]);
    if status.stability.is_some_and(|share| share < STEADY) {
        parts.push(part(status, &STABILITY, None));
    }
    parts.iter().fold(SECONDS.show(status), |line, (label, value)| format!("{line}  {label} {value}"))
}
