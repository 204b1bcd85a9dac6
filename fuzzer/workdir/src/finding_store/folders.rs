//! Makes the folder of a finding, which appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use kraken_os::text::printable;
use kraken_targets::conditions;
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::inputs::stored::arguments_of;
use libafl_kraken::arguments::split;
use libafl_kraken::launcher::failure::{Failure, Sequence};

use super::FindingStore;
use crate::files::create_private;
use crate::finding::{INPUT_FILES, STAGING_PREFIX};
use crate::{Finding, MAIN_INPUT, WorkDir, kept_signature};

/// Adds `input` to the finding whose folder is at `path`, and returns the input's path within that.
pub(super) fn save_later_input(folder: &WorkDir, path: &Path, input: &[u8]) -> Result<String> {
    let name = format!("more/{}", name_of(input));
    create_private(&path.join("more"))?;
    folder.write_input(&path.join(&name), input).map(|()| name)
}

/// Whether the file of a finding that has this `name` is one input.
pub(super) fn is_input(name: &str) -> bool {
    [MAIN_INPUT, "original"].contains(&name)
}

impl FindingStore {
    /// The files that describe `failure`.
    pub(super) fn files_of(&self, failure: &Failure) -> Vec<(String, Vec<u8>)> {
        let output = String::from_utf8_lossy(&failure.output);
        let report = format!("{}\nThe process ended by: {}\n", printable(output.trim_end()), failure.cause);
        let history = Sequence::from_iter(
            failure.earlier.iter().filter(|input| self.secrets.secret_in(input).is_none()),
        );
        [
            ("input", failure.input.clone()),
            ("original", failure.input.clone()),
            ("report.txt", report.trim_start().into()),
            ("history", history.0),
            (conditions::FILE, self.conditions.to_json()),
        ]
        .map(|(name, content)| (name.into(), content))
        .into()
    }

    /// Makes the folder of `finding`, with these other `files`.
    pub(super) fn create(&self, finding: &Finding, mut files: Vec<(String, Vec<u8>)>) -> Result<()> {
        files.push(("finding.json".into(), serde_json::to_vec_pretty(&finding.details)?));
        files.push((kept_signature::FILE.into(), serde_json::to_vec(&finding.signatures)?));
        self.create_atomically(&finding.path, files, true)
            .with_context(|| format!("cannot save {}", finding.path.display()))
    }

    /// Makes a folder of `files` appear whole or not at all. If it `is_durable`, the files are synced to the disk.
    pub(super) fn create_atomically(
        &self,
        path: &Path,
        files: Vec<(String, Vec<u8>)>,
        is_durable: bool,
    ) -> io::Result<()> {
        // A rename cannot reach another file system, which the user may have linked or mounted here.
        let scratch = self.folder.scratch();
        let is_same_device = fs::metadata(&scratch)?.dev() == fs::metadata(&self.root)?.dev();
        let temporary = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(if is_same_device { &scratch } else { &self.root })?;
        let write = |path: &Path, content: &[u8]| {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            file.write_all(content).and_then(|()| if is_durable { file.sync_data() } else { Ok(()) })
        };
        for (name, content) in files {
            let (content, arguments) = if is_input(&name) { split(&content) } else { (&content[..], "") };
            let path = temporary.path().join(name);
            write(&path, content)?;
            if !arguments.is_empty() {
                write(&arguments_of(&path), arguments.as_bytes())?;
            }
        }
        if fs::rename(temporary.path(), path).is_ok() {
            return Ok(());
        }
        // The user may have deleted a finding's input, and left the rest of its folder with notes of their own.
        let earlier_files =
            INPUT_FILES.iter().chain(&["state.json", "builds.json"]).map(|name| path.join(name));
        earlier_files.for_each(|path| _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)));
        let mut names = fs::read_dir(temporary.path())?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        // The input comes last, since that makes the folder a finding.
        names.sort_by_key(|name| name == "input");
        names.iter().try_for_each(|name| fs::rename(temporary.path().join(name), path.join(name)))
    }
}
