//! The work folder. Its layout is in `docs/work-folder.md`.

#![forbid(unsafe_code)]

mod bisection;
mod dropped_inputs;
mod files;
mod finding;
mod finding_state;
mod finding_store;
mod folder;
mod format;
mod history;
mod inbox;
mod kept_signature;
pub mod metrics;
pub mod migrations;
mod progress;
mod project_folder;
pub mod same_bug;
mod seed_order;
pub mod seeds;
mod sent_log;
mod severity;
mod signature;
pub mod source_paths;
mod status;
#[cfg(any(test, feature = "testing"))]
mod testing;
mod totals;
mod workspace;

pub use bisection::{Bisection, Commit, Sight};
pub use dropped_inputs::Dropped;
pub use finding::{Code, Details, FailureWords, Finding, Rate, Reproduces, Revision, Sighting};
pub use finding_state::{FindingState, StateRecord};
pub use finding_store::FindingStore;
pub use folder::WorkDir;
pub use history::HistoryWriter;
pub use history::Sample;
pub use inbox::InboxFile;
pub use kept_signature::{KeptSignature, MAIN_INPUT};
pub use progress::{Progress, SavedProgress};
pub use project_folder::{ProjectFolder, ProjectRecord};
pub use seed_order::SeedOrder;
pub use sent_log::{Fingerprint, SentLog};
pub use severity::{Assessment, Severity};
pub use signature::{Access, Frame, Lateness, Likeness, Signature, Site};
pub use status::{Contribution, Overhead, RoleContribution, Status, SyncStatus, TimeUse};
pub use totals::BuildPart;
pub use totals::{BuildStatus, State, TargetStatus, project_total};
pub use workspace::Workspace;
