//! The build script of an example whose `target.c` has Kraken's instrumentation. `kraken-cc` must be on the `PATH`.

use std::process::Command;

fn main() {
    println!("cargo:rerun-if-changed=target.c");
    cc::Build::new().compiler("kraken-cc").file("target.c").opt_level(1).compile("target");
    // The object that receives the counters, the marks and the comparisons.
    let shim = Command::new("kraken-cc").arg("--kraken-print=shim").output().expect("cannot run kraken-cc");
    let shim = String::from_utf8(shim.stdout).expect("its path is not UTF-8");
    println!("cargo:rerun-if-changed={0}\ncargo:rustc-link-arg={0}", shim.trim_end());
}
