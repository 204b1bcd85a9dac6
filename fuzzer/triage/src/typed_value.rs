//! The value that a harness makes of an input, as a cargo-fuzz harness does through `Arbitrary`, or a Go test with its arguments.

use std::io::Read;

use kraken_os::atomic_file::AtomicWriter;
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::languages::go_test;
use kraken_targets::replay::Replayer;
use kraken_targets::secrets::Secrets;
use kraken_workdir::Finding;
use tempfile::NamedTempFile;

/// A longer value is cut.
const MAX_BYTES: u64 = 16 << 10;
/// The file in a finding's folder. Its first line has the SHA-1 of the input, and the value follows.
const FILE: &str = "value.txt";

/// Has the target write its value of `input` to a file, if its language can.
fn write(replayer: &Replayer, input: &[u8]) -> Option<NamedTempFile> {
    let (variable, file) = (replayer.target.facts.language.value_variable?, NamedTempFile::new().ok()?);
    replayer.writing_to(variable, file.path()).ok()?.run(input, &|| false).ok().map(|_| file)
}

/// The content of a file in `testdata/fuzz` that gives a Go test the same arguments as `input` does.
pub fn for_go_test(replayer: &Replayer, input: &[u8]) -> Option<Vec<u8>> {
    let lines = std::fs::read(write(replayer, input)?).ok().filter(|lines| !lines.is_empty())?;
    Some([go_test::HEADER.as_bytes(), b"\n", &lines].concat())
}

/// Asks the target for its value of `input`. A cargo-fuzz harness that takes plain bytes has none.
pub fn of(replayer: &Replayer, input: &[u8]) -> Option<String> {
    let file = write(replayer, input)?;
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
