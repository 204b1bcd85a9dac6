//! The work folder. Its layout is in `docs/work-folder.md`.

mod bug;
mod dropped_inputs;
pub(crate) mod earlier_ids;
mod files;
mod finding;
mod finding_state;
mod finding_store;
mod folder;
mod format;
mod history;
mod inbox;
pub mod metrics;
mod progress;
mod project_folder;
mod seed_order;
mod sent_log;
mod status;
mod totals;
mod workspace;

pub use bug::{Bug, Frame};
pub use dropped_inputs::Dropped;
pub use finding::{Details, Finding, Reproduces, Sighting};
pub use finding_state::{FindingState, StateRecord};
pub(crate) use finding_store::{FindingStore, ReplaySummary};
pub use folder::WorkDir;
pub(crate) use history::HistoryWriter;
pub use history::Sample;
pub(crate) use inbox::InboxFile;
pub(crate) use progress::{Progress, SavedProgress};
pub(crate) use project_folder::{ProjectFolder, ProjectRecord};
pub(crate) use seed_order::SeedOrder;
pub use sent_log::{Fingerprint, SentLog};
pub use status::{Contribution, Overhead, RoleContribution, Status, SyncStatus, TimeUse};
pub(crate) use totals::BuildPart;
pub use totals::{BuildStatus, State, TargetStatus, project_total};
pub use workspace::Workspace;
