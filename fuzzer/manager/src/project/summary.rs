//! Says at the end of a run what it has left undone.

use anyhow::{Result, anyhow};
use kraken_os::text::gist;
use kraken_targets::usage_error::UsageError;
use kraken_triage::events::CampaignEvent;

use super::member::Member;
use super::routing::Router;

/// Lists the first few of `members`. There is no list if there are none.
fn titles<'a>(members: impl Iterator<Item = &'a Member>) -> Option<String> {
    const SHOWN: usize = 8;
    let titles: Vec<&str> = members.map(|member| &*member.title).collect();
    let rest = titles.len().saturating_sub(SHOWN);
    let more = if rest > 0 { format!(" and {rest} more") } else { String::new() };
    (!titles.is_empty()).then(|| titles[..titles.len() - rest].join(", ") + &more)
}

/// The warnings for a run that has come to its limit.
pub(super) fn warnings(members: &[Member], router: &Router) -> Vec<String> {
    let sound = || members.iter().enumerate().filter(|(_, member)| member.failure.is_none());
    let those = |wanted: &dyn Fn(usize, &Member) -> bool| {
        titles(sound().filter(|&(build, member)| wanted(build, member)).map(|(_, member)| member))
    };
    let not_run = those(&|_, member| member.executions() == 0).map(|titles| {
        format!("warning: the run ended before these had run an input: {titles}. Give it more time, or choose some with --only")
    });
    let not_seeded = those(&|_, member| member.executions() > 0 && !member.has_been_seeded).map(|titles| {
        format!("warning: the run ended before these had run all their seeds: {titles}. The same command begins with the rest")
    });
    let is_behind =
        |build, member: &Member| !member.is_main && member.has_been_seeded && router.unchecked(build) > 0;
    let unchecked = those(&is_behind).map(|titles| {
        format!(
            "warning: the latest inputs have not been checked on {titles}. The same command begins with that"
        )
    });
    [not_run, not_seeded, unchecked].into_iter().flatten().collect()
}

/// The event for the builds that could not be fuzzed or synced, if there are any. It is an error if none has run.
pub(super) fn failures(members: &[Member]) -> Result<Option<CampaignEvent>> {
    let failed = || members.iter().filter_map(|member| Some((member, member.failure.as_ref()?)));
    let Some((first, failure)) = failed().next() else {
        let unsent =
            members.iter().find_map(|member| Some(anyhow!("{}: {}", member.title, member.unsent.as_ref()?)));
        return Ok(unsent.map(CampaignEvent::Incomplete));
    };
    let names = titles(failed().map(|(member, _)| member)).unwrap_or_default();
    let reason = gist(&failure.reason);
    let error = match failed().count() {
        1 => anyhow!("{names} could not be fuzzed: {reason}"),
        _ => anyhow!("these could not be fuzzed: {names}. For {}, the reason is: {reason}", first.title),
    };
    if failed().count() == members.len() && failed().all(|(_, failure)| failure.is_usage) {
        return Err(UsageError(error).into());
    }
    Ok(Some(CampaignEvent::Incomplete(error)))
}
