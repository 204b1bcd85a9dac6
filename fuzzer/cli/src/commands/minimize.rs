//! `kraken minimize`.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use kraken_manager::triage::reproducer::{ReproResult, slices};
use kraken_manager::usage_error::UsageError;
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::signals::SignalFlags;
use kraken_os::text::shell_word;

use crate::Outcome;
use crate::args::input::{InputArgs, NamedInput};
use crate::args::run_args::reproducer;
use crate::args::values::duration;
use crate::ui::start_progress;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken minimize work/findings/sigfpe-0339a438
  kraken minimize crash.bin --target ./target --output small.bin")]
pub(crate) struct Options {
    #[command(flatten)]
    choice: InputArgs,
    /// Where the result goes [default: a finding's own input, or FILE.min]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the best so far after this long, as at Ctrl-C
    #[arg(long, default_value = "10m", value_parser = duration)]
    time: Duration,
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let NamedInput { replayer, path, mut input, finding, earlier } =
        options.choice.resolve().map_err(UsageError)?;
    let output = options.output.clone().unwrap_or_else(|| path.with_added_extension("min"));
    let drafts = AtomicWriter { folder: std::path::absolute(&output)?.with_file_name(""), mode: 0o666 };
    if !drafts.folder.is_dir() || output.is_dir() {
        return Err(
            UsageError(anyhow!("{} cannot be a file: give --output another", output.display())).into()
        );
    }
    let (mut reproducer, earlier, before) = (reproducer(replayer)?, slices(&earlier), input.len());
    let ReproResult::Failed { bug, .. } = reproducer.run(&earlier, &input, &|| false)? else {
        bail!("the target does not fail on {}, so there is nothing to keep", path.display())
    };
    let (requests, started) = (SignalFlags::to_stop()?, Instant::now());
    let is_over = || requests.stop.load(Relaxed) || started.elapsed() >= options.time;
    let mut progress = start_progress("bytes removed", before);
    let has_ended = reproducer
        .minimise(&bug.id, &earlier, &mut input, &is_over, &mut |len| progress.set(before - len))?;
    drop(progress);
    let written: &Path = match finding.filter(|finding| finding.id == bug.id && options.output.is_none()) {
        Some(finding) => finding.shorten_to(&input).map(|()| &path)?,
        None => drafts.write(&output, &input).map(|()| &output)?,
    };
    let ending = if has_ended { "" } else { " (cut short)" };
    eprintln!("{}: {before} bytes are now {} in {}{ending}", bug.id, input.len(), shell_word(written));
    Ok(Outcome::Clean)
}
