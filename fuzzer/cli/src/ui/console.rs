//! Shows a campaign on standard error: as the dashboard on a terminal, and as plain lines elsewhere.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kraken_os::text::printable;
use kraken_workdir::metrics::{CORPUS, EDGES, FINDINGS, MAX_WORKERS, SECONDS, SPEED, STABILITY, WORKERS};
use kraken_workdir::{Finding, Sample, Status};

use super::dashboard::Dashboard;
use super::printer::Printer;
use super::screen::Screen;
use super::{is_watched, part};

/// How often a status line goes to a pipe or a file.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);
/// The status line shows the stability if it is less than this.
const GOOD_STABILITY: f64 = 0.99;

/// The display of the open [`Console`]. It is global because any thread may log a line.
static DISPLAY: Mutex<Option<Display>> = Mutex::new(None);

#[derive(Debug)]
struct Display {
    /// This field is dropped before the screen, so that everything is printed first.
    printer: Printer,
    screen: Option<Screen>,
    last_status_line: Option<Instant>,
}

/// Locks the display. Nothing may log while it holds this lock, since the logger takes it too.
fn display() -> MutexGuard<'static, Option<Display>> {
    DISPLAY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints a line on standard error, through the console if one is open. The logger prints with this.
pub(crate) fn print_line(line: &str) {
    match &mut *display() {
        Some(display) => display.say(line),
        None => _ = stderr().write_all(format!("{line}\n").as_bytes()),
    }
}

impl Display {
    fn say(&mut self, line: &str) {
        let line = format!("{line}\n");
        let Some(screen) = &mut self.screen else {
            return self.printer.print(line);
        };
        screen.dashboard.note = line.lines().last().unwrap_or_default().trim().into();
        let was_shown = screen.is_shown;
        self.printer.print(screen.leave() + &line);
        if was_shown && !self.printer.is_far_behind() {
            self.printer.print(screen.draw().unwrap_or_default());
        }
    }

    fn show(&mut self, status: &Status) {
        if let Some(screen) = &mut self.screen {
            screen.dashboard.update(status);
        }
        if self.printer.is_behind() {
            return;
        }
        if let Some(frame) = self.screen.as_mut().and_then(Screen::draw) {
            self.printer.print(frame);
        } else if self.last_status_line.is_none_or(|last| last.elapsed() >= PLAIN_INTERVAL) {
            self.last_status_line = Some(Instant::now());
            self.say(&status_line(status));
        }
    }
}

/// Owns standard error while a campaign is shown. Only one may be open at a time.
#[derive(Debug)]
pub(crate) struct Console {
    has_dashboard: bool,
}

impl Console {
    /// Opens the console. It has no dashboard while debugging lines are on, since they would keep pushing it aside.
    pub(crate) fn new(interrupted: Arc<AtomicBool>, is_plain: bool) -> Self {
        let is_debugging = log::log_enabled!(log::Level::Debug);
        let has_dashboard = !is_plain && !is_debugging && is_watched() && stdout().is_terminal();
        let screen = has_dashboard.then(Screen::new);
        *display() = Some(Display { printer: Printer::start(interrupted), screen, last_status_line: None });
        Self { has_dashboard }
    }

    /// Calls `read` only if there is a dashboard, and hands its result to `change`. Only `read` may log.
    fn update_dashboard<T>(&self, read: impl FnOnce() -> T, change: impl FnOnce(&mut Dashboard, T)) {
        if let Some(value) = self.has_dashboard.then(read)
            && let Some(Display { screen: Some(screen), .. }) = &mut *display()
        {
            change(&mut screen.dashboard, value);
        }
    }

    /// Prints a line that stays. Under the dashboard, it comes into view again when the dashboard has gone.
    pub(crate) fn say(&self, line: &str) {
        print_line(&printable(line));
    }

    /// Replaces the dashboard's findings.
    pub(crate) fn set_findings(&self, read: impl FnOnce() -> Vec<Finding>) {
        self.update_dashboard(read, |dashboard, findings| dashboard.findings = findings);
    }

    /// Replaces the samples that the dashboard plots.
    pub(crate) fn set_history(&self, read: impl FnOnce() -> Vec<Sample>) {
        self.update_dashboard(read, |dashboard, history| dashboard.history = history);
    }

    /// Adds a finding to the dashboard.
    pub(crate) fn add_finding(&self, finding: Finding) {
        self.update_dashboard(|| finding, |dashboard, finding| dashboard.findings.push(finding));
    }

    /// Redraws the dashboard, or prints a status line if one is due.
    pub(crate) fn show(&self, status: &Status) {
        if let Some(display) = &mut *display() {
            display.show(status);
        }
    }

    /// Takes the dashboard away until the next status, and waits a moment for the terminal.
    pub(crate) fn hide_dashboard(&self) {
        if let Some(Display { printer, screen: Some(screen), .. }) = &mut *display() {
            printer.print(screen.leave());
            printer.wait_briefly();
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.hide_dashboard();
        let closed = display().take();
        drop(closed);
    }
}

fn status_line(status: &Status) -> String {
    let mut parts = Vec::from([EDGES, CORPUS, FINDINGS].map(|metric| part(status, &metric, None)));
    parts.extend([part(status, &WORKERS, Some(&MAX_WORKERS)), part(status, &SPEED, None)]);
    if status.stability.is_some_and(|share| share < GOOD_STABILITY) {
        parts.push(part(status, &STABILITY, None));
    }
    parts.iter().fold(SECONDS.show(status), |line, (label, value)| format!("{line}  {label} {value}"))
}
