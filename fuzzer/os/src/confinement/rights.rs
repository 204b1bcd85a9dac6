//! Takes rights away from this process for good: root's powers over the machine, and through Landlock the right to write.

use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};
use serde::{Deserialize, Serialize};

/// A write to these changes no file.
const HARMLESS_DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];

/// With these root still reads every file, and does in the scratch area what it would do elsewhere. It can no longer
/// mount, make devices, or look into Kraken's own processes.
const KEPT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::IPC_LOCK)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::SYS_NICE)
    .union(CapabilitySet::SYS_RESOURCE);

/// Which writes Landlock can refuse.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Landlock {
    /// None, as before Linux 5.13.
    #[default]
    Missing,
    /// All but `truncate`, as before Linux 6.2.
    WithoutTruncation,
    /// All.
    Whole,
}

fn ruleset(abi: ABI) -> Result<Ruleset, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_write(abi))
}

impl Landlock {
    pub(super) fn available() -> Self {
        let has = |abi| ruleset(abi).and_then(Ruleset::create).is_ok();
        match () {
            () if has(ABI::V3) => Self::Whole,
            () if has(ABI::V1) => Self::WithoutTruncation,
            () => Self::Missing,
        }
    }
}

/// Refuses every write but those at or below the paths `writable`, as far as `landlock` can. If the process `is_isolated`, that
/// refuses its signals to others too.
pub(super) fn restrict<'a>(
    landlock: Landlock,
    writable: impl Iterator<Item = &'a PathBuf>,
    is_isolated: bool,
) -> io::Result<()> {
    // Without this, root would get all its capabilities back at exec.
    set_no_new_privs(true)?;
    let kept = capabilities(None)?.permitted & KEPT_CAPABILITIES;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    if landlock == Landlock::Missing {
        return Ok(());
    }
    let access = AccessFs::from_write(ABI::V3);
    let paths = writable.map(PathBuf::as_path).chain(HARMLESS_DEVICES.map(Path::new));
    ruleset(ABI::V1)
        .and_then(|ruleset| {
            let ruleset = ruleset.set_compatibility(CompatLevel::BestEffort).handle_access(access)?;
            if is_isolated { ruleset.scope(Scope::Signal)? } else { ruleset }.create()
        })
        .and_then(|ruleset| ruleset.add_rules(path_beneath_rules(paths, access)))
        .and_then(RulesetCreated::restrict_self)
        .map(drop)
        .map_err(io::Error::other)
}
