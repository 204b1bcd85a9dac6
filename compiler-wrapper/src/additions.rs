//! The arguments that the wrapper adds to a clang command line.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use kraken_toolchain::Toolchain;
use libafl_cc::{ClangWrapper, ToolWrapper};

use crate::intent::Intent;
use crate::{Language, afl, assets};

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
    language: Language,
    engine: Option<&Path>,
) -> Result<Vec<String>> {
    let mut wrapper = ClangWrapper::new();
    wrapper.linking(false);
    add_instrumentation(&mut wrapper, toolchain, intent)?;
    if links {
        wrapper.add_args(&link_arguments(toolchain, intent, language, engine)?);
    }
    let command = wrapper.command().map_err(|error| anyhow!("{error:?}"))?;
    Ok(command.into_iter().skip(1).collect())
}

/// The arguments that a command gets if it links.
pub(crate) fn link_arguments(
    toolchain: &Toolchain,
    intent: &Intent,
    language: Language,
    engine: Option<&Path>,
) -> Result<Vec<String>> {
    let mut added = Vec::new();
    let links_harness = intent.engine && !intent.shared && !intent.relocatable;
    // A sanitizer runtime prints a harness's stack when it crashes. Other programs must behave as usual.
    if intent.sanitizers.is_empty() && !links_harness {
        added.push("-fno-sanitize-link-runtime".into());
    }
    if intent.relocatable {
        return Ok(added);
    }
    if let Some(flag) = &intent.foreign_architecture {
        bail!("{flag} cannot work, because Kraken's runtime is built only for {}", std::env::consts::ARCH);
    }
    ensure!(
        intent.shared || !intent.omits_start_files,
        "a program that has no start files cannot work, because Kraken's runtime needs the C library: link it with clang"
    );
    if let Some(name) = ["safe-stack", "dataflow"].iter().find(|name| intent.sanitizers.contains(**name)) {
        bail!("-fsanitize={name} cannot work together with Kraken's instrumentation: leave it out");
    }
    // The linker takes gcc's hook from this archive only if an object calls it.
    added.extend(["-x".into(), "none".into(), text(assets::gcc_hooks()?)?]);
    if intent.shared {
        added.extend(library_shim(intent)?);
    } else {
        added.push(format!("-Wl,--dynamic-list={}", text(assets::exported_symbols()?)?));
        // The shim must see every exit, to hand over the coverage.
        added.push("-Wl,--wrap=_exit,--wrap=_Exit".into());
        added.extend(if links_harness {
            engine_arguments(toolchain, intent, engine)?
        } else {
            program_shim(intent)?
        });
        if language == Language::Cxx && !intent.is_static && !intent.omits_cxx_library {
            added.push(text(assets::exceptions()?)?);
        }
        added.extend(["-lpthread", "-ldl", "-lm"].map(String::from));
    }
    if intent.omits_c_library {
        added.push("-lc".into());
    }
    Ok(added)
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
    wrapper.add_args(&definitions(intent));
    Ok(())
}

/// The macros that instrumented code gets.
pub(crate) fn definitions(intent: &Intent) -> Vec<String> {
    // This turns on the annotations of `include/kraken.h`.
    let mut definitions = vec!["-D__KRAKEN__=1".into()];
    if !intent.for_libfuzzer {
        definitions.extend(afl::definitions());
        if !intent.sets_build_mode {
            definitions.push(format!("-D{}=1", afl::BUILD_MODE));
        }
    }
    definitions
}

fn library_shim(intent: &Intent) -> Result<Vec<String>> {
    // The program that loads the library keeps pointers into it.
    let mut added = vec!["-Wl,-z,nodelete".into(), text(assets::library_shim()?)?];
    // A sanitizer's runtime is in that program too. Gold has no such flag.
    if !intent.sanitizers.is_empty() && !intent.uses_gold {
        added.push("-Wl,-z,undefs".into());
    }
    Ok(added)
}

fn program_shim(intent: &Intent) -> Result<Vec<String>> {
    let mut added =
        vec!["-Wl,--wrap=close,--wrap=close_range,--wrap=closefrom".into(), text(assets::shim()?)?];
    if !intent.is_static {
        added.extend(["-Wl,--wrap=__libc_start_main".into(), text(assets::arguments()?)?]);
    }
    // A static program has no second `memcmp` to pass the call on to, and these sanitizers bring their own.
    let has_own = ["address", "memory", "thread"].iter().any(|name| intent.sanitizers.contains(*name));
    if !intent.is_static && !has_own {
        added.push(text(assets::interceptors()?)?);
    }
    Ok(added)
}

fn engine_arguments(toolchain: &Toolchain, intent: &Intent, engine: Option<&Path>) -> Result<Vec<String>> {
    ensure!(
        !intent.is_static,
        "a harness cannot be linked with -static, because it needs a sanitizer's runtime"
    );
    toolchain.check_runtimes()?;
    let mut added = Vec::new();
    if let Some(library) = engine {
        added.push(text(assets::engine(toolchain, library)?)?);
    }
    // The harness may be in an archive, which the linker has passed by the time it reaches ours. Ours has the shim too.
    let runtime = assets::runtime()?;
    added.extend([
        "-Wl,--undefined=LLVMFuzzerTestOneInput".into(),
        "-L".into(),
        text(runtime.with_file_name(""))?,
    ]);
    added.push(text(runtime)?);
    // libFuzzer is written in C++, so clang links that library even for C. It reads this name as that of `-stdlib`.
    if !intent.omits_cxx_library {
        added.extend(["-Wl,--push-state,--as-needed", "-lstdc++", "-Wl,--pop-state"].map(String::from));
    }
    Ok(added)
}
