//! Gives each input to the parser that the variable `PARSER` names. None may panic, hang or hoard memory.

#![no_main]

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use kraken_os::watch::Limits;
use kraken_sync::format::self_fuzzing as store;
use kraken_targets::conditions::Conditions;
use kraken_targets::config::Config;
use kraken_targets::flags::Flags;
use kraken_targets::inputs::{dictionary, stored};
use kraken_targets::options::help;
use kraken_targets::oss_fuzz_files::OssFuzzFiles;
use kraken_targets::{Kind, Target};
use kraken_triage::dedup::Deduplicator;
use kraken_workdir::{Signature, WorkDir};
use libafl_kraken::arguments;
use libafl_kraken::launcher::failure::{Cause, Sequence};

/// A folder within `TMPDIR` that only this process uses.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join(std::process::id().to_string());
    std::fs::create_dir_all(&folder).unwrap();
    folder
});

fn file(name: &str, content: &[u8]) -> PathBuf {
    std::fs::write(FOLDER.join(name), content).unwrap();
    FOLDER.join(name)
}

/// Uses the values of `flags` as a campaign does.
fn apply(flags: &Flags) {
    let limits = Limits::new(flags.duration("timeout"), flags.positive("rss_limit_mb").unwrap_or(0));
    _ = (std::time::Instant::now() + 2 * limits.timeout, flags.checks(1), flags.max_len(), flags.names());
}

fn state(data: &[u8]) {
    let mut parts = data.splitn(2, |&byte| byte == b'\n');
    file("format", &[parts.next().unwrap_or_default(), b"\n"].concat());
    file("status.json", parts.next().unwrap_or_default());
    _ = WorkDir::open(&FOLDER).map(|folder| folder.status().expect("damage is no error"));
    let sequence = Sequence(data.into());
    assert!(data.starts_with(&Sequence::from_iter(sequence.iter()).0));
}

fn conditions(data: &[u8]) {
    static TARGET: LazyLock<Target> =
        LazyLock::new(|| Target::new("/proc/self/exe".as_ref(), Kind::Harness).unwrap());
    file("conditions.json", data);
    // A store's conditions may choose no argument, variable or path.
    if let Some(conditions) = Conditions::read(&FOLDER).map(Conditions::redacted) {
        let target = conditions.restore(TARGET.clone(), &Default::default()).unwrap().replayer.target;
        assert!(target.arguments.is_empty() && target.variables.is_empty() && !target.suffix.contains('/'));
        assert!(target.folder.is_none() && target.input_file.is_none());
    }
}

fn report(data: &[u8]) {
    static DEDUPLICATOR: LazyLock<Mutex<Deduplicator>> = LazyLock::new(|| {
        Mutex::new(Deduplicator::new(&Target::new("/proc/self/exe".as_ref(), Kind::Harness).unwrap(), 0x9000))
    });
    let (mut deduplicator, output) = (DEDUPLICATOR.lock().unwrap(), String::from_utf8_lossy(data));
    kraken_triage::stacks::further_stacks(&deduplicator.symbols.symbolise(&output));
    for cause in [Cause::Signal(6), Cause::Exit(1), Cause::Timeout] {
        let signatures = deduplicator.signatures_of(cause, &output);
        assert!(!signatures.is_empty());
        for Signature { id, .. } in signatures {
            let is_name =
                id.len() < 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            assert!(is_name && !id.starts_with('-'), "{id:?}");
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap());
    match PARSER.as_str() {
        "dictionary" => {
            let tokens = dictionary::load(&file("words", data)).unwrap_or_default();
            assert!(tokens.iter().all(|token| (1..data.len()).contains(&token.len())));
        }
        "flags" => {
            let words: Vec<OsString> =
                data.split(|&byte| byte == b' ').map(|word| OsStr::from_bytes(word).into()).collect();
            Flags::parse(&words).iter().for_each(|(flags, _)| apply(flags));
        }
        "options" => {
            let target = file("target.options", data).with_extension("");
            OssFuzzFiles::of(&target).iter().for_each(|found| apply(&found.flags));
        }
        "help" => {
            let options = help::parse(&String::from_utf8_lossy(data)).concat();
            assert!(options.iter().all(|option| option.name.starts_with('-') && option.name.is_ascii()));
        }
        "arguments" => {
            let (content, lines) = arguments::split(data);
            assert_eq!(arguments::join(content, lines), data);
            file("input.arguments", data);
            _ = stored::read(&file("input", &[]));
        }
        "sources" => kraken_init::self_fuzzing::read_source(data),
        "go-profile" => kraken_builder::go::read_as_profile(&String::from_utf8_lossy(data)),
        "project" => _ = Config::parse(&String::from_utf8_lossy(data), "kraken.toml".as_ref()),
        "patch" => _ = kraken_coverage::change::patch::parse(&String::from_utf8_lossy(data)),
        "messages" => libafl_kraken::launcher::manager::self_fuzzing::read_as_messages(data),
        "state" => state(data),
        "conditions" => conditions(data),
        "reports" | "tracebacks" => report(data),
        "store-names" => _ = store::read_name(data),
        "store-envelope" => _ = store::read_envelope(data),
        "store-runs" => _ = store::read_runs(data),
        "store-findings" => _ = store::read_findings(data),
        other => panic!("there is no parser called {other}"),
    }
});
