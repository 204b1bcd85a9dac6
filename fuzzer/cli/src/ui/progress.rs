//! Shows how far long work has got: as a bar on a terminal, and elsewhere as a line now and then.

use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kraken_coverage::progress::Progress;

use super::is_watched;

const PLAIN_INTERVAL: Duration = Duration::from_secs(5);

/// Shows the progress of one piece of work. Its bar is cleared when this is dropped.
#[derive(Debug)]
struct ProgressDisplay {
    bar: Option<ProgressBar>,
    what: &'static str,
    total: usize,
    printed: Instant,
}

impl Progress for ProgressDisplay {
    fn set(&mut self, done: usize) {
        if let Some(bar) = &self.bar {
            bar.set_position(done as u64);
        } else if self.printed.elapsed() >= PLAIN_INTERVAL {
            self.printed = Instant::now();
            _ = writeln!(stderr(), "{}: {done} of {}", self.what, self.total);
        }
    }
}

/// Starts to show the progress of work on `total` items.
pub(crate) fn start_progress(what: &'static str, total: usize) -> Box<dyn Progress> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} {elapsed}").ok();
    let bar = style.filter(|_| is_watched()).map(|style| {
        let bar = ProgressBar::new(total as u64).with_style(style).with_message(what);
        bar.enable_steady_tick(Duration::from_millis(500));
        bar.with_finish(ProgressFinish::AndClear)
    });
    Box::new(ProgressDisplay { bar, what, total, printed: Instant::now() })
}
