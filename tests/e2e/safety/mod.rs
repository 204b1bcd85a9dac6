//! Under its defaults Kraken lets no target change the user's files, leaks no secret, and deletes nothing that is needed.

mod confinement;
mod deletion;
mod limits;
mod machines;
mod scratch;
mod secrets;

use crate::support::{Sandbox, expect};

const HARNESS: &str = "-fsanitize=fuzzer";

/// What the programs of these tests begin with. `ENTRY` is a harness under `-fsanitize=fuzzer`, and else a program that
/// reads the file that its argument names, or its standard input.
const HEAD: &str = r#"#include <fcntl.h>
    #include <sys/stat.h>
    static int run(const uint8_t *data, size_t size);
    HARNESS { return run(data, size); }
    #ifdef PROGRAM
    int main(int count, char **words) {
      uint8_t data[99]; return run(data, read(count > 1 ? open(words[1], O_RDONLY) : 0, data, sizeof data)); }
    #endif
    #define ENTRY static int run(const uint8_t *data, size_t size)
"#;
/// The flags that make a program of `ENTRY`.
const PROGRAM: &str = "-DPROGRAM";

/// Makes a sandbox with a target of `source`, which follows [`HEAD`], and with `seeds`.
#[track_caller]
fn sandbox(flags: &str, source: &str, seeds: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("t.c", flags, &format!("{HEAD}{source}"));
    sandbox.seed(seeds);
    sandbox
}

/// Whether a target gets a mount namespace on this machine.
pub fn has_namespace(sandbox: &Sandbox) -> bool {
    machines::Machine::THIS.has_namespace(sandbox)
}

/// Whether this machine has Landlock, which alone protects files once the namespace is taken away.
pub fn has_landlock(sandbox: &Sandbox) -> bool {
    machines::Machine::DOCKER.confines(sandbox)
}

/// The name, kind, mode, owner, times and content of everything in `folder`.
fn state_of(sandbox: &Sandbox, folder: impl AsRef<std::ffi::OsStr>) -> String {
    let listing = ["-printf", "%p %y %m %U %T@ %C@\n", "-type", "f", "-exec", "cksum", "{}", ";"];
    expect(0, sandbox.command("find", "").arg(folder).args(listing))
}
