//! Decides which finding a failure belongs to, without running anything.

use kraken_workdir::{Finding, FindingState, KeptSignature, Likeness, Signature};

/// The most signatures of one finding. A further one begins another finding, so that it is not hidden.
const MAX_SIGNATURES: usize = 256;

/// What a finding has to do with a failure. Of several findings, the one with the least claim has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    /// The failure has its signature at this index.
    Known(usize),
    /// The failure has a new signature at its place.
    Joins,
    /// The failure has the signature of a leak that has so far come only together with its first.
    Companion,
    /// It was fixed, and the failure has one of its signatures.
    Regresses,
}

/// Whether `signature`, which `build` has shown, is at the place of `kept`.
pub(super) fn is_related(kept: &KeptSignature, signature: &Signature, build: &str) -> bool {
    if kept.build == build {
        kept.signature.groups_with(signature)
    } else {
        kept.signature.may_have_become(signature)
    }
}

/// The claim of `finding`, which is in this `state`, to a failure that has `signature` on `build`. What is gone has none on another bug that has taken
/// its place, and what is ignored has one only on the signatures that were ignored.
pub(super) fn claim(
    finding: &Finding,
    state: FindingState,
    signature: &Signature,
    build: &str,
) -> Option<Claim> {
    let claim_of = |(index, kept): (usize, &KeptSignature)| {
        is_related(kept, signature, build).then_some(())?;
        let is_known = if kept.build == build {
            kept.signature.key == signature.key
        } else {
            kept.signature.has_callers_of(signature)
        };
        let may_join = state.is_open()
            || kept.is_for_all_callers && kept.signature.compare_places(signature) == Likeness::Same;
        match state {
            FindingState::Fixed => is_known.then_some(Claim::Regresses),
            _ if kept.is_gone && kept.signature.has_text_of(signature).is_none() => None,
            _ if kept.is_companion => Some(Claim::Companion),
            _ if is_known => Some(Claim::Known(index)),
            _ => (may_join && finding.signatures.len() < MAX_SIGNATURES).then_some(Claim::Joins),
        }
    };
    finding.signatures.iter().enumerate().filter_map(claim_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_open_finding_takes_in_new_signatures_and_none_takes_a_bug_that_has_replaced_it() {
        use Claim::{Joins, Known, Regresses};
        use FindingState::{Fixed, Ignored, Open};
        for (state, shown_on, is_gone, failure, expected) in [
            (Open, "this", false, "sigsegv f:1 g:2 read text=1", Some(Known(0))),
            (Open, "this", false, "sigsegv f:1 h:2 write text=1", Some(Joins)),
            (Open, "this", false, "sigsegv file=other/a.c f:1 g:2 read text=1", None),
            (Open, "this", false, "sigsegv f:2 g:2 read text=1", None),
            (Ignored, "this", false, "sigsegv f:1 g:2 read text=1", Some(Known(0))),
            (Ignored, "this", false, "sigsegv f:1 h:2 read text=1", None),
            // Its inputs have not shown it on this build.
            (Ignored, "", false, "sigsegv f:5 g:7 read text=1", Some(Known(0))),
            (Ignored, "", true, "sigsegv f:1 g:2 read text=1", Some(Known(0))),
            (Ignored, "", true, "sigsegv f:1 g:2 read text=5", None),
            (Ignored, "", true, "sigsegv f:1 g:2 read", None),
            (Open, "", false, "sigsegv f:1 g:2 read text=2,1", None),
            (Fixed, "", true, "sigsegv f:1 g:2 read text=1", Some(Regresses)),
            (Fixed, "", true, "sigsegv f:1 h:2 read text=1", None),
            (Fixed, "", true, "sigsegv f:1 g:2 write text=1", None),
        ] {
            let mut finding = Finding::example("sigsegv f:1 g:2 read text=1");
            finding.signatures[0].build = shown_on.into();
            finding.signatures[0].is_gone = is_gone;
            assert_eq!(
                claim(&finding, state, &Signature::example(failure), "this"),
                expected,
                "{state:?} {shown_on}: {failure}"
            );
        }
    }

    #[test]
    fn a_full_finding_takes_in_no_more() {
        let mut finding = Finding::example("sigsegv f:1");
        finding.signatures = vec![finding.signatures[0].clone(); MAX_SIGNATURES];
        assert_eq!(claim(&finding, FindingState::Open, &Signature::example("sigsegv f:1 g:2"), ""), None);
    }
}
