//! The arguments that the wrapper adds to a clang command line.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use kraken_toolchain::Toolchain;
use libafl_cc::{ClangWrapper, ToolWrapper};

use crate::intent::Intent;
use crate::{afl, assets};

fn text(path: PathBuf) -> Result<String> {
    path.into_os_string().into_string().map_err(|path| anyhow!("{path:?} is not UTF-8"))
}

/// Returns the arguments to add. `engine` is the user's own, from `--kraken-engine`.
///
/// `ClangWrapper` assembles them, but never parses the user's: it would add `-O3`, and mistake several kinds of command
/// for links. Nor is it told of a link, since its `-pthread` would change how sources in the same command are compiled,
/// and clang would then refuse their precompiled headers and modules.
pub(crate) fn additions(
    toolchain: &Toolchain,
    intent: &Intent,
    links: bool,
    is_cxx: bool,
    engine: Option<&Path>,
) -> Result<Vec<String>> {
    let mut wrapper = ClangWrapper::new();
    wrapper.linking(false);
    add_instrumentation(&mut wrapper, toolchain, intent)?;
    let links_harness = links && intent.engine && !intent.shared && !intent.relocatable;
    // A sanitizer runtime prints a harness's stack when it crashes. Other programs must behave as usual.
    if links && intent.sanitizers.is_empty() && !links_harness {
        wrapper.add_arg("-fno-sanitize-link-runtime");
    }
    if links && !intent.relocatable {
        if let Some(flag) = &intent.foreign_architecture {
            bail!(
                "{flag} cannot work, because Kraken's runtime is built only for {}",
                std::env::consts::ARCH
            );
        }
        ensure!(
            intent.shared || !intent.omits_start_files,
            "a program that has no start files cannot work, because Kraken's runtime needs the C library: link it with clang"
        );
        if let Some(name) = ["safe-stack", "dataflow"].iter().find(|name| intent.sanitizers.contains(**name))
        {
            bail!("-fsanitize={name} cannot work together with Kraken's instrumentation: leave it out");
        }
        wrapper.add_args(&["-x", "none"]);
        if intent.shared {
            add_library_shim(&mut wrapper, intent)?;
        } else {
            wrapper.add_arg(format!("-Wl,--dynamic-list={}", text(assets::exported_symbols()?)?));
            // The shim must see every exit, to hand over the coverage.
            wrapper.add_arg("-Wl,--wrap=_exit,--wrap=_Exit");
            if links_harness {
                add_engine(&mut wrapper, toolchain, intent, engine)?;
            } else {
                wrapper.add_args(&[
                    "-Wl,--wrap=close,--wrap=close_range,--wrap=closefrom",
                    &text(assets::shim()?)?,
                ]);
                if !intent.is_static {
                    wrapper.add_args(&["-Wl,--wrap=__libc_start_main", &text(assets::arguments()?)?]);
                }
                // A static program has no second `memcmp` to pass the call on to, and these sanitizers bring their own.
                let has_own =
                    ["address", "memory", "thread"].iter().any(|name| intent.sanitizers.contains(*name));
                if !intent.is_static && !has_own {
                    wrapper.add_arg(text(assets::interceptors()?)?);
                }
            }
            if is_cxx && !intent.is_static && !intent.omits_cxx_library {
                wrapper.add_arg(text(assets::exceptions()?)?);
            }
            wrapper.add_args(&["-lpthread", "-ldl", "-lm"]);
        }
        if intent.omits_c_library {
            wrapper.add_arg("-lc");
        }
    }
    let command = wrapper.command().map_err(|error| anyhow!("{error:?}"))?;
    Ok(command.into_iter().skip(1).collect())
}

fn add_instrumentation(wrapper: &mut ClangWrapper, toolchain: &Toolchain, intent: &Intent) -> Result<()> {
    wrapper.add_arg("-fno-sanitize=fuzzer");
    // A sanitizer follows the frame pointers for the stack of each allocation, by which leaks are told apart.
    if !intent.sanitizers.is_empty() && !intent.omits_frame_pointers {
        wrapper.add_arg("-fno-omit-frame-pointer");
    }
    if intent.uninstrumented {
        return Ok(());
    }
    // Clang's own flag also keeps `memcmp` a call, and branches from becoming selects.
    wrapper.add_args(&["-fsanitize=fuzzer-no-link", "-fno-sanitize-coverage=indirect-calls"]);
    wrapper.add_arg(format!("-fpass-plugin={}", text(assets::plugin(toolchain)?)?));
    // This turns on the annotations of `include/kraken.h`.
    wrapper.add_arg("-D__KRAKEN__=1");
    if !intent.for_libfuzzer {
        wrapper.add_args(&afl::definitions());
        if !intent.sets_build_mode {
            wrapper.add_arg(format!("-D{}=1", afl::BUILD_MODE));
        }
    }
    Ok(())
}

fn add_library_shim(wrapper: &mut ClangWrapper, intent: &Intent) -> Result<()> {
    // The program that loads the library keeps pointers into it.
    wrapper.add_args(&["-Wl,-z,nodelete", &text(assets::library_shim()?)?]);
    // A sanitizer's runtime is in that program too. Gold has no such flag.
    if !intent.sanitizers.is_empty() && !intent.uses_gold {
        wrapper.add_arg("-Wl,-z,undefs");
    }
    Ok(())
}

fn add_engine(
    wrapper: &mut ClangWrapper,
    toolchain: &Toolchain,
    intent: &Intent,
    engine: Option<&Path>,
) -> Result<()> {
    ensure!(
        !intent.is_static,
        "a harness cannot be linked with -static, because it needs a sanitizer's runtime"
    );
    toolchain.check_runtimes()?;
    if let Some(library) = engine {
        wrapper.add_arg(text(assets::engine(toolchain, library)?)?);
    }
    // The harness may be in an archive, which the linker has passed by the time it reaches ours. Ours has the shim too.
    let runtime = assets::runtime()?;
    wrapper.add_args(&["-Wl,--undefined=LLVMFuzzerTestOneInput", "-L", &text(runtime.with_file_name(""))?]);
    wrapper.add_arg(text(runtime)?);
    // libFuzzer is written in C++, so clang links that library even for C. It reads this name as that of `-stdlib`.
    if !intent.omits_cxx_library {
        wrapper.add_args(&["-Wl,--push-state,--as-needed", "-lstdc++", "-Wl,--pop-state"]);
    }
    Ok(())
}
