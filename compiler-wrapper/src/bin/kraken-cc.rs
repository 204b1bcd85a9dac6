//! `clang` with Kraken's instrumentation.

fn main() -> std::process::ExitCode {
    kraken_cc::run(kraken_cc::Language::C)
}
