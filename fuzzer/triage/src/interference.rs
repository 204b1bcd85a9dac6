//! Finds out whether a failure happens only beside another copy of the target, as with a fixed port.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kraken_targets::replay::Replayer;

/// No process of a round is started after this long.
const ROUND_TIME: Duration = Duration::from_millis(400);
/// How many copies run side by side.
const COPIES: usize = 3;
/// Copies must fail in this many rounds side by side, and may pass in one.
const FAILED_ROUNDS: usize = 2;
/// One copy must then pass this many rounds, which gives it more time than all the copies had.
const ROUNDS_ALONE: usize = 4;
/// The most inputs, and bytes, that one process of a round is given.
const MAX_INPUTS: usize = 2048;
const MAX_BYTES: usize = 4 << 20;

/// Inputs that differ in their lengths and their bytes. Copies that run the same input may not notice each other.
pub(super) const VARIED_INPUTS: [&[u8]; 3] = [b"\n", &[0; 300], &[b'a'; 20]];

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

/// Runs inputs that pass by themselves over and over, in one copy of the target or in several.
pub(super) struct Rounds<'a> {
    replayer: &'a Replayer,
    inputs: &'a [&'a [u8]],
    /// What each process runs before its last input.
    repeated: Vec<&'a [u8]>,
    /// A process that takes longer than this has hung. A replay's own timeout covers only its last input.
    hang_time: Duration,
    cancelled: &'a AtomicBool,
}

impl<'a> Rounds<'a> {
    /// Times the target, to give each process as many of `inputs` as fit in a round.
    pub(super) fn new(
        replayer: &'a Replayer,
        inputs: &'a [&'a [u8]],
        cancelled: &'a AtomicBool,
    ) -> Option<Self> {
        let time_after = |earlier: &[&[u8]]| {
            let started = Instant::now();
            replayer
                .run_after(earlier, inputs[0], &|| cancelled.load(Relaxed))
                .ok()?
                .map(|_| started.elapsed())
        };
        let start_time = time_after(&[])?;
        let input_time = time_after(inputs)?.saturating_sub(start_time) / inputs.len() as u32;
        let longest = inputs.iter().map(|input| input.len()).max().unwrap_or(0);
        let count = ((ROUND_TIME / 2).div_duration_f64(input_time) as usize)
            .min(MAX_INPUTS)
            .min(MAX_BYTES / (longest + 1));
        let hang_time =
            replayer.limits.timeout.saturating_add(2 * COPIES as u32 * (start_time + ROUND_TIME / 2));
        Some(Self {
            replayer,
            inputs,
            repeated: inputs.iter().copied().cycle().take(count).collect(),
            hang_time,
            cancelled,
        })
    }

    /// Runs one round in so many `copies`, and returns whether any failed.
    pub(super) fn run(&self, copies: usize) -> Option<bool> {
        let deadline = Instant::now() + ROUND_TIME;
        let has_failed = AtomicBool::new(false);
        let is_cancelled = || self.cancelled.load(Relaxed);
        let is_over = || is_cancelled() || has_failed.load(Relaxed);
        let run_copy = |copy: usize| {
            // A program that has no loop runs only the last input, so the copies take different ones.
            for last in
                self.inputs.iter().cycle().skip(copy).take_while(|_| !is_over() && Instant::now() < deadline)
            {
                let started = Instant::now();
                let has_hung = || started.elapsed() >= self.hang_time;
                // A copy runs to its end even if another has failed, or it might leave what they share locked.
                let replay = self.replayer.run_after(&self.repeated, last, &|| is_cancelled() || has_hung());
                has_failed.fetch_or(
                    replay.is_ok_and(|replay| replay.map_or_else(has_hung, |replay| replay.cause.is_some())),
                    Relaxed,
                );
            }
        };
        std::thread::scope(|scope| (0..copies).for_each(|copy| _ = scope.spawn(move || run_copy(copy))));
        (!self.cancelled.load(Relaxed)).then(|| has_failed.into_inner())
    }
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
