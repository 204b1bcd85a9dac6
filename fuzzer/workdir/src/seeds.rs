//! Reads what `-i` names: a folder, a work folder, a file or a zip archive.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kraken_targets::inputs::seeds::{read_all, read_one};
use kraken_targets::inputs::stored::{arguments_of, with_arguments_in};
use log::warn;

use crate::Workspace;

/// The most that one archive may unpack to.
const MAX_UNPACKED: usize = 4 << 30;

/// The extensions of the archives that are not unpacked. One may be a seed for a decompressor.
const OTHER_ARCHIVES: [&str; 14] =
    ["tar", "tgz", "tbz", "tbz2", "txz", "tzst", "gz", "bz2", "xz", "zst", "lz4", "7z", "rar", "cpio"];

/// Reads the seeds at `path`. A zip archive is unpacked only if `path` itself names it, since an archive inside a
/// folder may be a seed.
pub fn read(path: &Path) -> Result<Vec<Vec<u8>>> {
    read_for(None, path)
}

/// Like [`read`]. Of a project's work folder it reads only the corpus of the target called `name`, if it has that.
pub fn read_for(name: Option<&str>, path: &Path) -> Result<Vec<Vec<u8>>> {
    if let Ok(workspace) = Workspace::open(path) {
        let corpora = workspace.corpora(name).into_iter().map(|corpus| read(&corpus));
        return Ok(corpora.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect());
    }
    let extension =
        path.extension().filter(|_| path.is_file()).unwrap_or_default().to_string_lossy().to_lowercase();
    if OTHER_ARCHIVES.contains(&&*extension) {
        warn!(
            "{} is taken as one seed, since only zip archives are unpacked. If it holds seeds, unpack it and name the folder",
            path.display()
        );
    }
    let seeds = if extension == "zip" { unpack(path) } else { read_all(path).map_err(Into::into) };
    seeds.with_context(|| format!("cannot read the seeds in {}", path.display()))
}

/// Unpacks a zip archive into memory, so the names in it never become paths.
fn unpack(path: &Path) -> Result<Vec<Vec<u8>>> {
    let mut archive = zip::ZipArchive::new(File::open(path)?)?;
    let sizes = (0..archive.len()).map(|index| Ok(u128::from(archive.by_index_raw(index)?.size())));
    let declared: u128 = sizes.sum::<Result<_>>()?;
    let mut files = BTreeMap::new();
    let mut unpacked = 0;
    for index in 0..archive.len() {
        // The sizes that the archive declares may be false, so the unpacked bytes are counted too.
        ensure!(
            declared.max(unpacked) <= MAX_UNPACKED as u128,
            "it unpacks to over {} GiB",
            MAX_UNPACKED >> 30
        );
        let entry = archive.by_index(index)?;
        if entry.is_file() {
            let name = Path::new(entry.name()).to_owned();
            let seed = read_one(entry, &name).with_context(|| format!("{} is damaged", name.display()))?;
            unpacked += seed.len() as u128;
            files.insert(name, seed);
        }
    }
    let paths = BTreeSet::from_iter(files.keys().map(|name| arguments_of(name)));
    let texts = BTreeMap::from_iter(files.extract_if(.., |name, _| paths.contains(name)));
    let seeds = files.into_iter().map(|(name, seed)| match texts.get_key_value(&arguments_of(&name)) {
        Some((path, text)) => Ok(with_arguments_in(&seed, text, path)?),
        None => Ok(seed),
    });
    seeds.collect()
}
