//! A [job](crate::plan::Job) once all that it names has been opened and read.

use std::path::PathBuf;

use kraken_campaign::config::worker_config::FocusModule;
use kraken_targets::Target;
use kraken_targets::replay::Replayer;
use libafl_kraken::mutators::options::ProgramOption;

use crate::plan::CampaignOptions;

/// The settings of one run of a manager.
#[derive(Debug, Clone)]
pub struct Settings {
    /// What is fuzzed, with its limits.
    pub replayer: Replayer,
    /// The work folder.
    pub folder: PathBuf,
    /// See [`CampaignOptions`].
    pub options: CampaignOptions,
    /// The target without the change that is being judged. A project's base may lack it.
    pub base: Option<Target>,
    /// Every module in the order of its loading, if any has edges at or before that change.
    pub focus: Vec<FocusModule>,
    /// Whether the time counts only from the first execution, and not while the target initialises itself.
    pub waits_for_start: bool,
    /// The longest input. By default it is no shorter than the longest seed.
    pub max_len: Option<usize>,
    /// Whether every input but the seeds must be printable ASCII or white space.
    pub only_ascii: bool,
    /// Whether the same seed must repeat the run, which needs one worker and no coordinator.
    pub is_repeatable: bool,
    /// The options of a program, if those are fuzzed.
    pub program_options: Option<Vec<ProgramOption>>,
    /// The entries of the user's dictionaries.
    pub dictionary: Vec<Vec<u8>>,
}

impl Settings {
    /// Makes the settings with the usual value for all that is not given.
    pub fn new(replayer: Replayer, folder: PathBuf, options: CampaignOptions) -> Self {
        Self {
            replayer: Replayer { reports: kraken_targets::ReportStyle::Raw, ..replayer },
            folder,
            options,
            base: None,
            focus: Vec::new(),
            waits_for_start: false,
            max_len: None,
            only_ascii: false,
            is_repeatable: false,
            program_options: None,
            dictionary: Vec::new(),
        }
    }
}
