//! Instruments the C and C++ that the build scripts of a Rust target compile.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::text::shell_word;

use crate::rust::RustSanitizer;
use crate::wrapper::kraken_cc;

/// The compiler of the crate `cc`. Cargo sets the variable only for code that goes into the target, and not into a build script.
const C_COMPILER: &str = r#"#!/bin/sh
[ -n "${CARGO_CFG_KRAKEN+set}" ] || exec PLAIN "$@"
exec KRAKEN -gline-tables-only FLAGS "$@"
"#;

/// Writes compilers for C and C++ into `folder`, and returns the variables that name them. The user's own choice stays.
pub(super) fn c_compilers(folder: &Path, sanitizer: RustSanitizer) -> Result<Vec<(&'static str, PathBuf)>> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let flags = if sanitizer == RustSanitizer::Address { "-fsanitize=address" } else { "" };
    let mut variables = Vec::new();
    for (variable, plain, name) in [("CC", "cc", "kraken-cc"), ("CXX", "c++", "kraken-cxx")] {
        if std::env::var_os(variable).is_none() {
            let script = C_COMPILER.replace("PLAIN", plain).replace("FLAGS", flags);
            let script = script
                .replace("exec KRAKEN", &format!("exec {}", shell_word(&kraken_cc()?.with_file_name(name))));
            let path = std::path::absolute(folder.join(name))?;
            AtomicWriter { folder: folder.into(), mode: 0o777 }.write(&path, script.as_bytes())?;
            variables.push((variable, path));
        }
    }
    Ok(variables)
}
