//! The options that give a target more than it has by default.

use std::path::PathBuf;

use kraken_targets::credentials::look_up;

/// See the [module](self).
#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct PermissionArgs {
    /// Let the target change this real file or folder; may be repeated [default: its writes stay private, or are refused]
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,
    /// Let the target change any of your files
    #[arg(long)]
    pub unconfined: bool,
    /// Give the target this variable, even if it looks like a credential; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub env: Vec<(String, String)>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some(("", _)) => Err("it has no name"),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => look_up(text).ok_or("no variable of that name is set: export it, or give NAME=VALUE"),
    }
}
