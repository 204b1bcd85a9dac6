//! Reads the limit on memory that a container or a service has.

use std::fs;
use std::path::{Path, PathBuf};

/// The cgroup with the lowest limit on memory, among this process's own and those above it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemoryCgroup {
    folder: PathBuf,
    /// The limit in bytes.
    pub limit: u64,
}

impl MemoryCgroup {
    /// Finds that cgroup, if any has a limit.
    pub fn of_this_process() -> Option<Self> {
        Self::find(&fs::read_to_string("/proc/self/cgroup").ok()?, "/sys/fs/cgroup".as_ref())
    }

    /// `memberships` is the text of `/proc/self/cgroup`, and `root` is where the hierarchies are mounted.
    fn find(memberships: &str, root: &Path) -> Option<Self> {
        /// Version 1 writes a number near `i64::MAX` for no limit.
        const UNLIMITED: u64 = 1 << 60;
        let mut limited = Vec::new();
        for line in memberships.lines() {
            let (mount, file, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", path] => (root.to_owned(), "memory.max", path),
                [_, "memory", path] => (root.join("memory"), "memory.limit_in_bytes", path),
                _ => continue,
            };
            for folder in Path::new(path.trim_start_matches('/')).ancestors().map(|path| mount.join(path)) {
                let limit =
                    fs::read_to_string(folder.join(file)).ok().and_then(|text| text.trim().parse().ok());
                limited.extend(limit.filter(|&limit| limit < UNLIMITED).map(|limit| Self { folder, limit }));
            }
        }
        limited.into_iter().min_by_key(|cgroup| cgroup.limit)
    }

    /// Returns the bytes in use that the kernel cannot free by dropping its cache of files.
    pub fn used(&self) -> u64 {
        let statistics = fs::read_to_string(self.folder.join("memory.stat")).unwrap_or_default();
        let value =
            |name: &str| statistics.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
        let names =
            if value("anon ").is_some() { ["anon ", "shmem "] } else { ["total_rss ", "total_shmem "] };
        names.into_iter().filter_map(value).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.stat", "anon 300\nfile 500\nshmem 20\nanon_thp 7\n"),
            ("pod/job/memory.max", "max\n"),
            ("pod/other/memory.max", "5\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/old/memory.limit_in_bytes", "2000\n"),
            ("memory/old/memory.stat", "shmem 1\ntotal_rss 600\ntotal_shmem 40\n"),
        ] {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        for (memberships, expected) in [
            ("0::/pod/job\n", Some((1000, 320))),
            ("4:memory:/old/unmounted\n1:cpu:/pod\n0::/\n", Some((2000, 640))),
            ("4:memory:/\n0::/\n", None),
        ] {
            let found = MemoryCgroup::find(memberships, root.path());
            assert_eq!(found.map(|cgroup| (cgroup.limit, cgroup.used())), expected, "{memberships}");
        }
    }
}
