//! Finds out whether a failure happens only beside another copy of the target, as with a fixed scratch file.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kraken_campaign::target::replay::Replayer;

/// How many copies run side by side.
const COPIES: usize = 3;
/// Copies must fail in this many rounds side by side, and may pass in one.
const FAILED_ROUNDS: usize = 2;
/// One copy must then pass this many rounds, which gives it more time than all the copies had.
const ROUNDS_ALONE: usize = 4;
/// The most inputs, and bytes, that one process of a round is given.
const MAX_INPUTS: usize = 2048;
const MAX_BYTES: usize = 4 << 20;

/// Decides whether copies of the target break each other. `round` runs so many copies for a while, and says whether
/// any failed, or gives `None` to abandon the job.
pub(super) fn is_interfering(round: &mut dyn FnMut(usize) -> Option<bool>) -> Option<bool> {
    let mut failed = 0;
    let mut passed = 0;
    while failed < FAILED_ROUNDS {
        *(if round(COPIES)? { &mut failed } else { &mut passed }) += 1;
        if passed > 1 {
            return Some(false);
        }
    }
    for _ in 0..ROUNDS_ALONE {
        if round(1)? {
            return Some(false);
        }
    }
    Some(true)
}

/// Runs `inputs`, which pass by themselves, over and over in several `copies` of the target for `time`. Returns
/// whether any copy failed.
pub(super) fn run_round(
    replayer: &Replayer,
    inputs: &[&[u8]],
    copies: usize,
    time: Duration,
    cancelled: &AtomicBool,
) -> Option<bool> {
    let deadline = Instant::now() + time;
    let has_failed = AtomicBool::new(false);
    let must_stop = || cancelled.load(Relaxed) || has_failed.load(Relaxed) || Instant::now() >= deadline;
    let longest = inputs.iter().map(|input| input.len()).max().unwrap_or(0);
    let repeated: Vec<&[u8]> =
        inputs.iter().copied().cycle().take(MAX_INPUTS.min(MAX_BYTES / (longest + 1))).collect();
    let run_copy = |copy: usize| {
        // A program that has no loop runs only the last input, so the copies take different ones.
        for last in inputs.iter().cycle().skip(copy).take_while(|_| !must_stop()) {
            let replay = replayer.run_after(&repeated, last, &must_stop);
            has_failed.fetch_or(
                replay.is_ok_and(|replay| replay.is_some_and(|replay| replay.cause.is_some())),
                Relaxed,
            );
        }
    };
    std::thread::scope(|scope| (0..copies).for_each(|copy| _ = scope.spawn(move || run_copy(copy))));
    (!cancelled.load(Relaxed)).then(|| has_failed.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_interfere_only_if_they_fail_together_and_never_alone() {
        // Each letter is a round: it fails, passes or is cancelled.
        for (script, expected) in [
            ("ffpppp", Some(true)),
            ("pffpppp", Some(true)),
            ("pp", Some(false)),
            ("fpp", Some(false)),
            ("ffppf", Some(false)),
            ("ffc", None),
        ] {
            let mut rounds = script.chars();
            let result = is_interfering(&mut |_| {
                Some(rounds.next().unwrap()).filter(|&round| round != 'c').map(|round| round == 'f')
            });
            assert_eq!((result, rounds.next()), (expected, None), "{script}");
        }
    }
}
