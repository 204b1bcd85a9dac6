//! Reads a target's file without running it.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use kraken_campaign::survey::{PROTOCOL, SECTION};
use object::{Object, ObjectSection, ReadCache};

/// The contents of all sections called `name` in the ELF file `path`.
pub(crate) fn sections(path: &Path, name: &str) -> Result<Vec<u8>> {
    let file = ReadCache::new(
        File::open(path).with_context(|| format!("cannot open the target {}", path.display()))?,
    );
    let elf =
        object::File::parse(&file).map_err(|_| anyhow!("{} is not a compiled program", path.display()))?;
    let mut contents = Vec::new();
    for section in elf.sections().filter(|section| section.name() == Ok(name)) {
        contents.extend(section.data().with_context(|| format!("{} is damaged", path.display()))?);
    }
    Ok(contents)
}

/// The absolute path of a target, if it has this version's runtime. Any other program could do
/// anything when started.
pub(crate) fn check(path: &Path) -> Result<PathBuf> {
    let name = path.display();
    match sections(path, SECTION)? {
        protocol if protocol == PROTOCOL => Ok(std::path::absolute(path)?),
        protocol if protocol.is_empty() => bail!(
            "{name} is not a Kraken target: build it with `kraken-cc -fsanitize=fuzzer`, from a harness that \
             defines LLVMFuzzerTestOneInput and no main"
        ),
        _ => bail!("{name} was built by another version of Kraken: build it again"),
    }
}
