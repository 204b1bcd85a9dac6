//! `kraken minimize` shortens an input for as long as it shows the same bug.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::signals::SignalFlags;
use kraken_os::text::shell_word;
use kraken_targets::inputs::stored;
use kraken_targets::usage_error::UsageError;
use kraken_triage::probe::Build;
use kraken_triage::reproducer::slices;
use kraken_triage::typed_value;
use kraken_workdir::{Finding, Likeness};
use libafl_kraken::arguments::split;

use crate::args::input::{InputArgs, NamedInput};
use crate::args::values::duration;
use crate::outcome::Outcome;
use crate::ui::start_progress;

#[derive(Debug, clap::Args)]
#[command(alias = "minimise")]
#[command(after_help = "\
Examples:
  kraken minimize work/findings/sigfpe-0339a438
  kraken minimize crash.bin --target ./target --output small.bin")]
/// The options of `kraken minimize`.
pub(crate) struct Options {
    #[command(flatten)]
    input: InputArgs,
    /// Where the result goes [default: a finding's own input, or FILE.min]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the best so far after this long, as at Ctrl-C
    #[arg(long, default_value = "10m", value_parser = duration)]
    time: Duration,
}

/// Minimises the input, and writes the best result even if it is cut short.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let named = options.input.resolve().map_err(UsageError)?;
    let NamedInput { path, finding, earlier, .. } = &named;
    let output = options.output.clone().unwrap_or_else(|| path.with_added_extension("min"));
    let writer = AtomicWriter { folder: std::path::absolute(&output)?.with_file_name(""), mode: 0o666 };
    if !writer.folder.is_dir() || output.is_dir() {
        return Err(
            UsageError(anyhow!("{} cannot be a file: give --output another", output.display())).into()
        );
    }
    let earlier = slices(earlier);
    let Some((mut reproducer, mut input, signature)) = named.find_failure()? else {
        named.warn_of_doubts();
        bail!("the target does not fail on {}, so there is nothing to keep", path.display())
    };
    let signals = SignalFlags::to_stop()?;
    reproducer.cancelled = Arc::clone(&signals.stop);
    reproducer.deadline = Instant::now().checked_add(options.time);
    let original_len = split(&named.input).0.len().max(split(&input).0.len());
    let mut progress = start_progress("bytes removed", original_len);
    let has_ended =
        reproducer.minimise(&signature, &earlier, &mut input, &mut |len| progress.set(original_len - len))?;
    // A finding's own input must go on showing its first signature, even if only another is left.
    let is_own = |finding: &&Finding| {
        let likeness = finding.signature().compare(&signature);
        likeness == Likeness::Same
            || matches!(likeness, Likeness::SameIfRenamed(index) if reproducer.lacks(&finding.signature().frames[index]))
    };
    let own = finding.as_ref().filter(|_| options.output.is_none()).filter(is_own);
    drop(progress);
    let written = match own {
        Some(finding) => {
            typed_value::save(finding, &reproducer.replayer, &input);
            (reproducer.deadline, reproducer.cancelled) = (None, Arc::default());
            let words = reproducer.words_on(&signature, &earlier, &input);
            finding.shorten_to(&input, words.as_ref())?;
            finding.save_shortening(words, has_ended)?;
            path.clone()
        }
        None if options.output.is_some() => stored::write(&writer, &output, &input).map(|()| output)?,
        None => stored::write_beside(&writer, &output, &input)?,
    };
    let ending = if has_ended { "" } else { " (cut short)" };
    eprintln!(
        "{}: {original_len} bytes are now {} in {}{ending}",
        signature.id,
        split(&input).0.len(),
        shell_word(&written)
    );
    Ok(Outcome::Clean)
}
