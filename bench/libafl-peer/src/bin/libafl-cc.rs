//! Clang with LibAFL's edge, comparison and token instrumentation. A name ending in `++` compiles C++.

use libafl_cc::{ClangWrapper, CompilerWrapper, LLVMPasses, ToolWrapper};

fn main() -> Result<(), libafl_cc::Error> {
    let mut arguments: Vec<String> = std::env::args().collect();
    // Clang's runtimes have weak, empty coverage hooks, which would keep LibAFL's out of the link. ASan's is needed,
    // so beside it the engine's archive is linked whole.
    let has_asan = arguments.iter().any(|argument| argument == "-fsanitize=address");
    for archive in arguments.iter_mut().filter(|argument| has_asan && argument.ends_with(".a")) {
        *archive = format!("-Wl,--whole-archive,{archive},--no-whole-archive");
    }
    let status = ClangWrapper::new()
        .cpp(arguments[0].ends_with("++"))
        .silence(true)
        // Every engine gets the same -O level; the wrapper would append -O3.
        .dont_optimize()
        .parse_args(&arguments)?
        .add_arg("-fsanitize-coverage=trace-pc-guard,trace-cmp")
        .add_link_arg(if has_asan { "-fsanitize-link-runtime" } else { "-fno-sanitize-link-runtime" })
        .add_pass(LLVMPasses::CmpLogRtn)
        .add_pass(LLVMPasses::AutoTokens)
        .run()?;
    std::process::exit(status.unwrap_or(1));
}
