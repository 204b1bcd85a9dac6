//! The dashboard, in a real terminal.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Sandbox, assert_has, expect, path_with_kraken, wait_until};

/// A shell in a tmux server of its own, 80 by 24.
struct Terminal(Sandbox);

impl Terminal {
    fn open() -> Self {
        let terminal = Self(Sandbox::with_tutorial());
        let mut start = terminal.0.command("tmux", "-u -S socket -f /dev/null new-session -d -x 80 -y 24");
        start.arg(format!("env PS1='ready> ' PATH='{}' bash --norc", path_with_kraken()));
        expect(0, start.env_remove("CI").env_remove("NO_COLOR").env_remove("TMUX"));
        terminal.enter("echo before$((1 + 1))");
        terminal.await_text("before2");
        terminal
    }

    fn tmux(&self, arguments: &str) -> String {
        expect(0, &mut self.0.command("tmux", &format!("-u -S socket {arguments}")))
    }

    fn enter(&self, line: &str) {
        expect(0, self.0.command("tmux", "-S socket send-keys").args([line, "Enter"]));
    }

    fn await_text(&self, text: &str) -> String {
        let mut screen = String::new();
        wait_until(&format!("the screen shows {text:?}"), || {
            screen = self.tmux("capture-pane -p");
            screen.contains(text)
        });
        screen
    }

    fn is_alternate(&self) -> bool {
        self.tmux("display-message -p #{alternate_on}").trim() == "1"
    }

    fn await_usual_screen(&self) {
        wait_until("the usual screen is back", || !self.is_alternate());
        assert_eq!(self.tmux("display-message -p #{cursor_flag}").trim(), "1");
        assert_has(&self.tmux("capture-pane -p -S -"), "before2");
    }

    fn has_colour(&self) -> bool {
        let screen = self.tmux("capture-pane -p -e");
        screen.contains("\x1b[3") && screen.split("\x1b[3").skip(1).any(|rest| !rest.starts_with("9m"))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.0.command("tmux", "-S socket kill-server").output();
    }
}

#[test]
fn the_dashboard_fits_follows_a_resize_and_leaves_the_terminal_as_it_was() {
    let terminal = Terminal::open();
    terminal.enter("kraken fuzz ./target -o work -j 2 --parallelism fixed");
    for part in [
        "last new edge",
        "edges ",
        "speed ",
        "workers 2 of 2",
        "annealer: the count is fixed",
        "#1 ",
        "parser.c:41 parse_body",
    ] {
        terminal.await_text(part);
    }
    wait_until("it is in colour", || terminal.is_alternate() && terminal.has_colour());
    terminal.tmux("resize-window -x 20 -y 6");
    terminal.await_text("Ctrl-C ends");
    terminal.tmux("resize-window -x 120 -y 40");
    terminal.await_text(&format!("└{}┘", "─".repeat(118)));

    terminal.tmux("send-keys C-z");
    terminal.await_text("Stopped");
    terminal.await_usual_screen();
    terminal.enter("fg");
    terminal.await_text("Ctrl-C ends");
    terminal.tmux("send-keys C-c");
    terminal.await_text("saved in work");
    terminal.await_usual_screen();
    assert_has(&terminal.tmux("capture-pane -p -S -"), "see it with: kraken repro work/findings/");
}

#[test]
fn even_a_kill_restores_the_screen_and_no_color_is_honoured() {
    let terminal = Terminal::open();
    terminal.enter("NO_COLOR=1 kraken fuzz ./target -o work -j 1");
    terminal.await_text("parser.c:41 parse_body");
    assert!(!terminal.has_colour());
    kill(Pid::from_raw(terminal.0.read("work/lock").trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    terminal.await_usual_screen();
}

#[test]
fn a_pipe_ci_and_a_background_job_get_plain_lines() {
    let terminal = Terminal::open();
    for command in ["FUZZ 2>&1 | cat", "CI=true FUZZ", "FUZZ --plain", "FUZZ & wait"] {
        terminal.enter(&format!(
            "clear; {}; echo over$((1 + 1))",
            command.replace("FUZZ", "kraken fuzz ./target -o work -j 1 --time 1s")
        ));
        terminal.await_text("over2");
        assert_has(&terminal.tmux("capture-pane -p -S -"), "  workers 1 of 1  speed ");
        terminal.enter("clear; echo next$((1 + 1))");
        terminal.await_text("next2");
        terminal.tmux("clear-history");
    }
}

#[test]
fn another_terminal_can_watch_until_the_campaign_ends() {
    let terminal = Terminal::open();
    let campaign = terminal.0.start("-j 1");
    terminal.enter("kraken status work --watch");
    terminal.await_text("parser.c:41 parse_body");
    terminal.await_text("#0 ");
    campaign.end(Signal::SIGINT);
    terminal.await_text("(stopped)");
    terminal.await_usual_screen();
}
