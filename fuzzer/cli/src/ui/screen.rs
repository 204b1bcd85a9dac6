//! Turns frames into text for the terminal's alternate screen.
//!
//! That screen is the only state that is changed. The cursor stays visible and the terminal's modes stay as they
//! are, so Ctrl-C and Ctrl-Z work as they always do.

use std::io::{Write, stderr};
use std::process::{Child, Command, Stdio};

use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::{Position, Rect};
use ratatui::style::Color;
use ratatui::widgets::Widget;

use super::dashboard::Dashboard;
use super::is_set;

const ENTER: &str = "\x1b[?1049h";
const LEAVE: &str = "\x1b[?1049l";
/// A shell script that is told on its standard input whether the alternate screen is in use. If its input ends
/// while that is so, it leaves the alternate screen.
const GUARD: &str = r#"trap '' INT QUIT HUP TERM TSTP; while read -r line; do state=$line; done
                       [ "$state" != shown ] || printf '\033[?1049l' >&2"#;

/// Knows whether the alternate screen is in use, and makes the text that enters, draws and leaves it.
#[derive(Debug)]
pub(super) struct Screen {
    pub dashboard: Dashboard,
    pub is_shown: bool,
    /// A shell that restores the terminal even after SIGKILL.
    guard: Option<Child>,
}

impl Screen {
    pub(super) fn new() -> Self {
        let guard = Command::new("/bin/sh").args(["-c", GUARD]).stdin(Stdio::piped()).spawn().ok();
        Self { dashboard: Dashboard::default(), is_shown: false, guard }
    }

    /// The text that enters or leaves the alternate screen. It is empty if nothing changes.
    fn switch(&mut self, is_shown: bool) -> String {
        if std::mem::replace(&mut self.is_shown, is_shown) == is_shown {
            return String::new();
        }
        if let Some(pipe) = self.guard.as_mut().and_then(|guard| guard.stdin.as_mut()) {
            _ = pipe.write_all(if is_shown { b"shown\n" } else { b"hidden\n" });
        }
        if is_shown { ENTER } else { LEAVE }.into()
    }

    /// The text that brings the usual screen back.
    pub(super) fn leave(&mut self) -> String {
        self.switch(false)
    }

    /// The text that draws the dashboard over the whole screen. A background job must not draw, and gets `None`.
    pub(super) fn draw(&mut self) -> Option<String> {
        if tcgetpgrp(stderr()).is_ok_and(|foreground| foreground != getpgrp()) {
            return None;
        }
        let size =
            terminal_size::terminal_size_of(stderr()).map_or((80, 24), |(width, height)| (width.0, height.0));
        let area = Rect::new(0, 0, size.0.min(1000), size.1.min(500));
        let mut frame = Buffer::empty(area);
        self.dashboard.render(area, &mut frame);
        if is_set("NO_COLOR") {
            frame.content.iter_mut().for_each(|cell| _ = cell.set_fg(Color::Reset));
        }
        let mut text = self.switch(true).into_bytes();
        let mut backend = CrosstermBackend::new(&mut text);
        backend.draw(Buffer::filled(area, Cell::new("\u{fffd}")).diff(&frame).into_iter()).ok()?;
        backend
            .set_cursor_position(Position::new(area.width.saturating_sub(1), area.height.saturating_sub(1)))
            .ok()?;
        Some(String::from_utf8_lossy(&text).into())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.guard.iter_mut().for_each(|guard| _ = guard.wait());
    }
}
