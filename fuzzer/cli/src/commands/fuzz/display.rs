//! Shows the events of a running campaign, and works out how the command ends.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use kraken_manager::plan::Plan;
use kraken_os::signals::SignalFlags;
use kraken_os::text::{one_line, shell_word};
use kraken_targets::spec::Choices;
use kraken_triage::events::CampaignEvent;
use kraken_workdir::Workspace;
use log::{debug, warn};

use super::{FailOn, Options};
use crate::commands::report::summarise_change;
use crate::outcome::Outcome;
use crate::ui::{Console, states_line, summary};

/// Has git ignore all that is in `folder`, unless the user has put rules there.
fn ignore_in_git(folder: &Path) {
    _ = File::create_new(folder.join(".gitignore")).and_then(|mut file| file.write_all(b"*\n"));
}

/// Shows the campaign that `fuzz` runs for this `plan`, and then prints a summary.
pub(super) fn show_campaign(
    options: &Options,
    choices: &Choices,
    plan: &Plan,
    fuzz: impl FnOnce(&SignalFlags, &mut dyn FnMut(CampaignEvent)) -> Result<()>,
) -> Result<Outcome> {
    let folder = &plan.folder;
    let signals = SignalFlags::from_signals()?;
    signals.is_idle.store(true, Relaxed);
    let console = Console::new(Arc::clone(&signals.stop), options.plain);
    let mut outcome = Outcome::Clean;
    let mut latest = None;
    let mut incomplete = None;
    let result = fuzz(&signals, &mut |event| match event {
        CampaignEvent::Status(status) => {
            if latest.is_none()
                && let Ok(workspace) = Workspace::open(folder)
            {
                options.ignored_by_git.iter().for_each(|folder| ignore_in_git(folder));
                console.set_findings(|| workspace.findings().unwrap_or_default());
                console.set_history(|| workspace.history());
            }
            console.show(latest.insert(*status));
        }
        CampaignEvent::Resized(note) => debug!("{note}"),
        CampaignEvent::Suspending => console.hide_dashboard(),
        CampaignEvent::Note(note) | CampaignEvent::Unsaved(note) => console.say(&note),
        CampaignEvent::Unwritable => {}
        CampaignEvent::Incomplete(error) => incomplete = Some(error),
        CampaignEvent::Finding(finding) => {
            outcome = Outcome::Finding;
            let title = one_line(&finding.title());
            let seen = Some(one_line(&finding.sightings_in_words())).filter(|words| !words.is_empty());
            let seen = seen.map(|words| format!("\n  shown by {words}")).unwrap_or_default();
            console.say(&format!(
                "{}: {title}{seen}\n  see it with: kraken repro {}",
                finding.news(),
                shell_word(&finding.path)
            ));
            console.add_finding(*finding);
        }
    });
    console.hide_dashboard();
    if let (Ok(()), Some(status)) = (&result, latest) {
        console.say(&format!("saved in {}\n{}", folder.display(), summary(&status)));
        let findings = Workspace::open(folder).and_then(|workspace| workspace.findings()).unwrap_or_default();
        states_line(&findings).iter().for_each(|line| console.say(line));
        // A finding whose inputs have been dropped has not been seen in this run, and may have been fixed.
        let open =
            findings.iter().filter(|finding| finding.record.state.is_open() && finding.has_inputs()).count();
        if options.fail_on == FailOn::Any && open > 0 {
            console.say(&format!("{open} findings are open, which fails the run under --fail-on any"));
            outcome = Outcome::Finding;
        }
    }
    drop(console);
    if let Some(change) =
        plan.options.change.as_ref().filter(|_| result.is_ok() && !signals.stop.load(Relaxed))
    {
        // Everything is saved, so Ctrl-C may end the measuring.
        signals.is_idle.store(outcome == Outcome::Clean, Relaxed);
        match summarise_change(folder, change, choices, plan.options.cap) {
            Ok(summary) => eprint!("{summary}"),
            Err(error) => warn!("it is unknown how much of the change was reached: {error:#}"),
        }
    }
    match incomplete {
        Some(error) if result.is_ok() && outcome == Outcome::Clean => return Err(error),
        Some(error) => warn!("{error:#}"),
        None => {}
    }
    result.map(|()| outcome)
}
