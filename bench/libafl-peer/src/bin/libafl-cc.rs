//! Clang with LibAFL's edge, comparison and token instrumentation. A name ending in `++` compiles C++.

use libafl_cc::{ClangWrapper, CompilerWrapper, LLVMPasses, ToolWrapper};

fn main() -> Result<(), libafl_cc::Error> {
    let arguments: Vec<String> = std::env::args().collect();
    let status = ClangWrapper::new()
        .cpp(arguments[0].ends_with("++"))
        .silence(true)
        // Every engine gets the same -O level; the wrapper would append -O3.
        .dont_optimize()
        .parse_args(&arguments)?
        .add_arg("-fsanitize-coverage=trace-pc-guard,trace-cmp")
        // Clang's runtime has weak, empty coverage hooks, which would keep LibAFL's out of the link.
        .add_link_arg("-fno-sanitize-link-runtime")
        .add_pass(LLVMPasses::CmpLogRtn)
        .add_pass(LLVMPasses::AutoTokens)
        .run()?;
    std::process::exit(status.unwrap_or(1));
}
