//! Checks the toolchain and the system's settings.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kraken_builder::wrapper::kraken_cc;
use kraken_os::confinement::{Landlock, MAX_BYTES, MAX_FILES, Means};
use kraken_targets::info::TargetInfo;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::{Diagnosis, Grade, remedies};
use crate::args::values::cpus;

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn run_compiler(arguments: &[&str], folder: &Path) -> Result<String> {
    let output = Command::new(kraken_cc()?)
        .args(arguments)
        .current_dir(folder)
        .output()
        .context("cannot run kraken-cc")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Builds and starts a harness, and returns clang's version.
fn try_toolchain() -> Result<String> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let harness =
        "int LLVMFuzzerTestOneInput(const char *data, unsigned long size) { return size > 1 && *data; }";
    fs::write(folder.path().join("trial.c"), harness)?;
    run_compiler(&["-fsanitize=fuzzer,address", "trial.c", "-o", "trial"], folder.path())?;
    TargetInfo::take(&kraken_targets::target_file::open(&folder.path().join("trial"))?)?;
    run_compiler(&["-dumpversion"], folder.path())
}

/// Checks that `kraken-cc` can build a harness that starts.
pub(crate) fn toolchain() -> Diagnosis {
    match try_toolchain() {
        Ok(version) => {
            Diagnosis::good("toolchain", format!("clang {version} builds a harness with ASan, and it starts"))
        }
        Err(error) => Diagnosis::problem("toolchain", &error, remedies::NO_TOOLCHAIN),
    }
}

/// Checks `llvm-symbolizer`. It looks where a sanitizer does: at its variable, on the `PATH`, and beside clang.
pub(crate) fn symboliser() -> Diagnosis {
    let from_clang = || {
        run_compiler(&["-print-prog-name=llvm-symbolizer"], Path::new("."))
            .ok()
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let named = std::env::var_os("ASAN_SYMBOLIZER_PATH").map(PathBuf::from);
    let path = named
        .or_else(|| which::which("llvm-symbolizer").ok())
        .or_else(from_clang)
        .unwrap_or("llvm-symbolizer".into());
    let works = Command::new(&path).arg("--version").output().is_ok_and(|output| output.status.success());
    Diagnosis::good(
        "symboliser",
        format!("{} {}", path.display(), if works { "works" } else { "cannot be run" }),
    )
    .unless(!works, Grade::Warning, remedies::NO_SYMBOLISER)
}

/// Decides whether core dumps would slow crashes down. Workers set their limit on core files to 1, which also keeps
/// the kernel from starting a handler, but a hard limit of 0 forbids that.
fn diagnose_core_dumps(pattern: &str, hard_limit: u64) -> Diagnosis {
    let is_slow = pattern.starts_with('|') && hard_limit == 0 || pattern.starts_with('@');
    let fact = format!("the pattern is {pattern:?}{}", if is_slow { "" } else { ", and workers write none" });
    Diagnosis::good("core dumps", fact).unless(is_slow, Grade::Warning, remedies::CORE_HANDLER)
}

/// Checks how the kernel handles core dumps.
pub(crate) fn core_dumps() -> Diagnosis {
    diagnose_core_dumps(
        &read("/proc/sys/kernel/core_pattern"),
        getrlimit(Resource::RLIMIT_CORE).map_or(0, |limits| limits.1),
    )
}

/// Checks that the CPUs are available, idle and not set to save power.
pub(crate) fn processors() -> Diagnosis {
    let present = read("/proc/stat").lines().filter(|line| line.starts_with("cpu")).count().saturating_sub(1);
    let load: f64 = read("/proc/loadavg").split(' ').next().and_then(|load| load.parse().ok()).unwrap_or(0.0);
    let saves_power = read("/sys/devices/system/cpu/cpu0/cpufreq/energy_performance_preference") == "power";
    Diagnosis::good("CPUs", format!("{} of {present} may be used, and the load is {load:.1}", cpus()))
        .unless(cpus() < present, Grade::Warning, remedies::FEW_CPUS)
        .unless(load > 0.75 * present as f64, Grade::Warning, remedies::BUSY_CPUS)
        .unless(saves_power, Grade::Warning, remedies::SLOW_CPUS)
}

/// Checks that `ulimit` leaves room for the shared memory, which is large but sparse.
pub(crate) fn limits() -> Diagnosis {
    let is_set =
        |resource| getrlimit(resource).is_ok_and(|(soft, _)| soft != RLIM_INFINITY && soft < 80 << 30);
    match [(Resource::RLIMIT_AS, "-v"), (Resource::RLIMIT_FSIZE, "-f")]
        .into_iter()
        .find(|limit| is_set(limit.0))
    {
        None => Diagnosis::good("limits", "address space and file size leave room for the shared memory"),
        Some((_, flag)) => {
            Diagnosis::good("limits", format!("`ulimit {flag}` leaves no room for sparse shared memory"))
                .unless(true, Grade::Problem, format!("run `ulimit {flag} unlimited`"))
        }
    }
}

/// Checks which means there are to keep a target from changing files.
pub(crate) fn confinement() -> Diagnosis {
    let means = Means::available();
    let whole = || {
        format!(
            "with Landlock and a mount namespace, a target writes only to a private area of {} MiB and {MAX_FILES} files",
            MAX_BYTES >> 20
        )
    };
    Diagnosis::good("confinement", means.gap().unwrap_or_else(whole))
        .unless(!means.has_namespace, Grade::Warning, remedies::NO_NAMESPACE)
        .unless(means.landlock == Landlock::Missing, Grade::Warning, remedies::NO_LANDLOCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handler_of_core_dumps_matters_only_if_workers_cannot_turn_it_off() {
        let grade = |pattern, limit| diagnose_core_dumps(pattern, limit).grade;
        assert_eq!([grade("core", 0), grade("|/bin/handler", 9)], [Grade::Good; 2]);
        assert_eq!(grade("|/bin/handler", 0), Grade::Warning);
    }
}
