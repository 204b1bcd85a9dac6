//! Compiles the target with clang's own coverage, which `libafl_targets` receives. `CC` must be a clang.

fn main() {
    println!("cargo:rerun-if-changed=target.c");
    cc::Build::new().file("target.c").flag("-fsanitize-coverage=trace-pc-guard").compile("target");
}
