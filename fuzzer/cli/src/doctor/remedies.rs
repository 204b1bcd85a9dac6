//! The advice that `kraken doctor` gives for each warning and problem.

pub(super) const NO_TARGET: &str = "build it with kraken-cc, and see that it starts by itself";
pub(super) const NO_CAMPAIGN: &str = "run it by itself on an empty file, and mend what stops it";
pub(super) const NO_PLUGIN: &str = "it was compiled without Kraken's plugin, so there are no regions or blockers: compile it with \
     kraken-cc, and without KRAKEN_GCC";
pub(super) const FEW_EDGES: &str =
    "that is very few: compile the code under test with kraken-cc too, not only the harness";
pub(super) const NO_SANITIZER: &str =
    "most memory errors of C and C++ go unseen: build with -fsanitize=address";
pub(super) const NO_LINES: &str =
    "build with -g, and do not strip, so that findings and reports name files and lines";
pub(super) const SHALLOW_BUGS: &str = "bugs so shallow cost speed, so fix them first";
pub(super) const SLOW_PROGRAM: &str = "each input starts a process: use __AFL_LOOP, or write a harness";
pub(super) const SLOW_HARNESS: &str =
    "move set-up into LLVMFuzzerInitialize, avoid files, sleeps and printing, and build with -O1 or more";
pub(super) const FLAKY: &str = "the same input takes different paths: reset global state for each input, and fix seeds, clocks and \
     threads";
pub(super) const NO_TOOLCHAIN: &str = "install clang 19 or later with its compiler-rt (Debian: clang-19 and libclang-rt-19-dev), and keep \
     kraken-cc beside kraken. KRAKEN_CLANG names another clang";
pub(super) const NO_SYMBOLISER: &str = "install llvm-symbolizer (Debian: llvm-19), or name it in ASAN_SYMBOLIZER_PATH. Findings have names \
     and lines without it, but a target that is run by itself prints only addresses";
pub(super) const CORE_HANDLER: &str = "each crash waits for that handler. Raise the hard limit of `ulimit -c` above 0, or run: echo core | \
     sudo tee /proc/sys/kernel/core_pattern";
pub(super) const FEW_CPUS: &str = "an affinity mask or a cgroup sets that, and -j follows it. For more, see `taskset -p $$`, or the \
     container's CPU limit";
pub(super) const BUSY_CPUS: &str = "other work would slow the workers: end it, or lower -j";
pub(super) const SLOW_CPUS: &str = "they are set to save power: choose the performance profile";
pub(super) const NO_NAMESPACE: &str = "a namespace needs Linux 5.12, and the right to make one. On Ubuntu, an administrator can set the sysctl \
     kernel.apparmor_restrict_unprivileged_userns to 0. In a container, its seccomp and AppArmor profiles must allow unshare and mount";
pub(super) const NO_LANDLOCK: &str =
    "Landlock needs Linux 5.13, with `landlock` among the kernel's security modules";
