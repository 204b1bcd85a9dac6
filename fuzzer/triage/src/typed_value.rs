//! The value that a harness makes of an input, as a cargo-fuzz harness does through `Arbitrary`.

use std::io::Read;

use kraken_os::atomic_file::AtomicWriter;
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::replay::Replayer;
use kraken_targets::secrets::Secrets;
use kraken_workdir::Finding;

/// A longer value is cut.
const MAX_BYTES: u64 = 16 << 10;
/// The file in a finding's folder. Its first line has the SHA-1 of the input, and the value follows.
const FILE: &str = "value.txt";

/// Asks the target for its value of `input`. One that takes plain bytes has none.
pub fn of(replayer: &Replayer, input: &[u8]) -> Option<String> {
    let variable = replayer.target.facts.language.value_variable?;
    let file = tempfile::NamedTempFile::new().ok()?;
    let mut replayer = replayer.clone();
    replayer.target.variables.push((variable.into(), file.path().to_str()?.into()));
    replayer.target.permissions.writable.push(file.path().canonicalize().ok()?.into());
    replayer.run_after(&[], input, &|| false).ok()?;
    let mut bytes = Vec::new();
    let is_cut = file.as_file().take(MAX_BYTES).read_to_end(&mut bytes).ok()? as u64 == MAX_BYTES;
    let text = Secrets::of(&replayer.target).mask(&String::from_utf8_lossy(&bytes));
    let is_plain = format!("{input:?}").starts_with(text.trim_end());
    (!is_plain).then(|| format!("{}{}", text.trim_end(), if is_cut { " [cut short]" } else { "" }))
}

/// Saves the value of `input`, which is or will be that of `finding`.
pub fn save(finding: &Finding, replayer: &Replayer, input: &[u8]) {
    if finding.details.secret.is_none()
        && let Some(value) = of(replayer, input)
    {
        let writer = AtomicWriter { folder: finding.path.clone(), mode: 0o600 };
        // Without the file, `kraken repro` still shows the value.
        _ = writer.write(&finding.path.join(FILE), format!("{}\n{value}", name_of(input)).as_bytes());
    }
}

/// The saved value, if it is that of the finding's present input.
pub fn saved(finding: &Finding) -> Option<String> {
    let text = std::fs::read_to_string(finding.path.join(FILE)).ok()?;
    let (name, value) = text.split_once('\n')?;
    (name == name_of(&finding.input().ok()?)).then(|| value.into())
}
