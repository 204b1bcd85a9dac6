//! Reads a target's file without running it.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kraken_campaign::target::Target;
use kraken_campaign::target::info::SECTIONS;
use object::{Object, ObjectSection, ReadCache};

/// The contents of all sections called `name` in the ELF file `path`.
pub fn sections(path: &Path, name: &str) -> Result<Vec<u8>> {
    Ok(sections_with_addresses(path, name)?.into_iter().flat_map(|(_, contents)| contents).collect())
}

/// The address and the contents of each section called `name` in the ELF file `path`.
pub fn sections_with_addresses(path: &Path, name: &str) -> Result<Vec<(u64, Vec<u8>)>> {
    let file = ReadCache::new(
        File::open(path).with_context(|| format!("cannot open the target {}", path.display()))?,
    );
    let elf =
        object::File::parse(&file).map_err(|_| anyhow!("{} is not a compiled program", path.display()))?;
    let mut contents = Vec::new();
    for section in elf.sections().filter(|section| section.name() == Ok(name)) {
        let data = section.data().with_context(|| format!("{} is damaged", path.display()))?;
        contents.push((section.address(), data.into()));
    }
    Ok(contents)
}

/// Opens the target at `path`. It refuses a program that lacks this version's runtime or shim, since that could do
/// anything when it is started.
pub fn open(path: &Path) -> Result<Target> {
    let name = path.display();
    for (section, kind, expected) in SECTIONS {
        let protocol = sections(path, section)?;
        if !protocol.is_empty() {
            ensure!(protocol == expected, "{name} was built by another version of Kraken: build it again");
            return Ok(Target::new(path, kind)?);
        }
    }
    bail!(
        "{name} is not a Kraken target: build it with kraken-cc, adding -fsanitize=fuzzer if it is a harness \
         that defines LLVMFuzzerTestOneInput"
    )
}
