//! Runs a finding on the *base* build, which is the target without a change, to learn whether the change has caused it.

use std::collections::HashMap;
use std::time::Duration;

use kraken_targets::FailureKind;
use kraken_targets::inputs::corpus::name_of;
use kraken_workdir::{Finding, Likeness, Rate, Signature};

use crate::probe::{Answer, Build, probe, runs_needed};
use crate::reproducer::slices;

/// If both builds were alike, the changed one would have all of so many failures once in a thousand times.
const ENOUGH_FAILURES: u32 = 10;
/// After this long fewer will do, if the changed build has failed reliably enough.
const QUICK: Duration = Duration::from_secs(2);
/// The search for a bug that shows on neither build ends after so many pairs of runs, or after this long.
const MAX_SEARCHES: u32 = 200;
const SEARCH_TIME: Duration = Duration::from_secs(20);
/// In that search, one process runs an input up to so many times, or up to so many bytes of it.
const MAX_COPIES: usize = 256;
const MAX_COPIED_BYTES: usize = 1 << 20;

/// Whether a signature is old.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    /// It is `None` if that could not be found out.
    pub is_old: Option<bool>,
    /// The experiment, or the reason why there was none.
    pub evidence: String,
}

impl Verdict {
    pub(super) fn new(is_old: Option<bool>, evidence: impl Into<String>) -> Self {
        Self { is_old, evidence: evidence.into() }
    }
}

/// Compares two builds. It remembers its verdicts, so that a finding can be compared again whenever it has got more inputs.
#[derive(Debug, Default)]
pub struct Comparer {
    /// By the key of a signature and the hash of an input, and by whether there was a search.
    verdicts: HashMap<(String, String, bool), Option<Verdict>>,
}

/// The two builds, and the time since their comparison of a finding began.
pub struct Builds<'a> {
    /// The target.
    pub changed: &'a mut dyn Build,
    /// The target without the change.
    pub base: &'a mut dyn Build,
    /// The clock.
    pub elapsed: &'a dyn Fn() -> Duration,
}

impl Comparer {
    /// Gives a verdict for the key of each signature of `finding` that the changed `build` has shown.
    pub fn compare(&mut self, builds: &mut Builds, finding: &Finding, build: &str) -> Vec<(String, Verdict)> {
        let current = finding.signatures.iter().filter(|kept| kept.build == build);
        let current = Vec::from_iter(current.map(|kept| (&kept.signature, finding.inputs_of(kept))));
        let mut judge = |signature: &Signature, input: &[u8], searches| {
            let known = self.verdicts.entry((signature.key.clone(), name_of(input), searches));
            known.or_insert_with(|| builds.judge(finding, signature, input, searches)).clone()
        };
        // One input of each signature comes first, since time may run out. The shortest may be one that fails no longer.
        let mut verdicts = Vec::new();
        for (signature, inputs) in &current {
            let by_each = inputs.iter().find_map(|(_, input)| judge(signature, input, false));
            let verdict = by_each.or_else(|| judge(signature, &inputs.first()?.1, true));
            let verdict = verdict.unwrap_or_else(|| Verdict::new(None, "neither build has shown it again"));
            verdicts.push((signature.key.clone(), verdict));
        }
        // A change may let more inputs reach an old bug. Each input of a hang would cost a whole timeout.
        for ((signature, inputs), (_, verdict)) in current.iter().zip(&mut verdicts) {
            if verdict.is_old == Some(true) && !signature.kind.is_over_limit() {
                let mut each = inputs.iter().filter_map(|(_, input)| judge(signature, input, false));
                *verdict = each.find(|verdict| verdict.is_old == Some(false)).unwrap_or(verdict.clone());
            }
        }
        verdicts
    }
}

impl Builds<'_> {
    /// Gives both builds the same tries at `input`, until the base shows the bug or the changed build has done so often enough.
    /// If neither shows it at first, there is no verdict, unless this `searches`.
    fn judge(
        &mut self,
        finding: &Finding,
        signature: &Signature,
        input: &[u8],
        searches: bool,
    ) -> Option<Verdict> {
        let (needed, recent) = (finding.earlier(), finding.recent_inputs());
        let mut earlier = slices(&needed);
        let started = (self.elapsed)();
        let elapsed = || (self.elapsed)().saturating_sub(started);
        let mut rate = Rate::default();
        let mut fruitless = 0;
        while rate.failures < ENOUGH_FAILURES
            && (elapsed() < QUICK || runs_needed(rate).is_none_or(|needed| rate.runs < needed))
        {
            let on_base = probe(self.base, signature, &earlier, input, 1);
            // The base's function is no earlier form of ours if we still have it too.
            let on_base_shown = on_base.shown().filter(|shown| match shown.signature.compare(signature) {
                Likeness::SameIfRenamed(index) => self.changed.lacks(&shown.signature.frames[index]),
                likeness => likeness == Likeness::Same,
            });
            // Two leaks in one function may be alike, so they are counted.
            let needs_run = on_base_shown.is_none() || signature.kind == FailureKind::Leak;
            let on_changed =
                if needs_run { probe(self.changed, signature, &earlier, input, 1) } else { Answer::Gone };
            if let Some(shown) =
                on_base_shown.filter(|shown| on_changed.shown().is_none_or(|own| own.count <= shown.count))
            {
                let module = &shown.signature.module;
                return Some(if !module.is_empty() && *module == signature.module {
                    Verdict::new(
                        None,
                        format!("the base runs the target's own {module}: give it a copy without the change"),
                    )
                } else if !shown.signature.is_on_line_of(signature) {
                    Verdict::new(
                        None,
                        "the base fails in the same function, but perhaps on another line, and its sources are not where it was built",
                    )
                } else {
                    Verdict::new(
                        Some(true),
                        format!("the base fails in the same way on an input of {} bytes", input.len()),
                    )
                });
            }
            match on_base.why_unknown().or(on_changed.why_unknown()) {
                Some(reason) if rate.failures == 0 => return Some(Verdict::new(None, reason)),
                Some(_) => break,
                None => {}
            }
            rate = Rate {
                failures: rate.failures + u32::from(on_changed.shown().is_some()),
                runs: rate.runs + 1,
            };
            if rate.failures == 0 {
                fruitless += 1;
                (searches && fruitless < MAX_SEARCHES && elapsed() < SEARCH_TIME).then_some(())?;
                // It may need the inputs that its worker had run before it, or many tries.
                let most = if signature.kind.is_over_limit() {
                    0
                } else {
                    MAX_COPIES.min(MAX_COPIED_BYTES / (input.len() + 1))
                };
                let copies = std::iter::repeat_n(input, 2usize.saturating_pow(fruitless / 2).min(most));
                earlier = if fruitless == 1 {
                    recent.iter().collect()
                } else {
                    slices(&needed).into_iter().chain(copies).collect()
                };
                rate = Rate::default();
            }
        }
        let Rate { failures, runs } = rate;
        let evidence = format!(
            "an input of {} bytes showed it in {failures} of {runs} runs, and in none of as many on the base",
            input.len()
        );
        Some(Verdict::new(Some(false), evidence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::Scripted;

    #[test]
    fn a_bug_is_old_only_if_the_base_shows_it_and_new_only_if_the_target_does_again() {
        for (bug, changed, base, expected, runs_of_base) in [
            ("sigabrt f:1", "sigabrt f:1", "sigabrt f:5", Some(Some(true)), 1),
            ("sigabrt f:1", "sigabrt f:1", "pass", Some(Some(false)), 10),
            ("sigabrt f:1", "sigabrt f:1", "sigabrt g:2", Some(Some(false)), 10),
            ("sigabrt renamed:1", "sigabrt renamed:1", "sigabrt renamed_too:1", Some(Some(true)), 1),
            ("sigabrt renamed:1", "sigabrt renamed:1", "sigabrt still_there:1", Some(Some(false)), 10),
            (
                "sigabrt f:1",
                "pass; pass; sigabrt f:1; pass",
                "pass; pass; pass; pass; sigabrt f:1",
                Some(Some(true)),
                5,
            ),
            ("sigabrt f:1", "pass", "pass", None, 200),
            ("sigabrt f:1", "sigabrt f:1", "cancelled", Some(None), 1),
            ("sigabrt f:1", "sigabrt f:1", "pass; cancelled", Some(Some(false)), 2),
            ("leak f:1", "leak f:1 + leak g:2", "leak f:3", Some(Some(true)), 1),
            ("leak f:1", "leak f:1 + leak f:2", "leak f:3", Some(Some(false)), 10),
        ] {
            let finding = Finding::example(bug);
            let [mut changed, mut on_base] = [changed, base].map(|script| Scripted { script, runs: 0 });
            let mut builds =
                Builds { changed: &mut changed, base: &mut on_base, elapsed: &|| Duration::ZERO };
            let verdict = builds.judge(&finding, finding.signature(), b"input", true);
            assert_eq!(
                (verdict.map(|verdict| verdict.is_old), on_base.runs),
                (expected, runs_of_base),
                "{bug}: {base}"
            );
        }
    }
}
