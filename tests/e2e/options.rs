//! What `kraken fuzz` makes of its command line.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use crate::support::{FINDING, Sandbox, assert_has, checkout, expect};

#[test]
fn mistakes_are_named_before_any_work_starts() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    sandbox.write("script", "#!/bin/sh\ntouch ran\n");
    sandbox.write("torn.zip", "PK");
    let mut compile = sandbox.command("kraken-cc", "-c -fno-sanitize=fuzzer-no-link -o bare.o");
    expect(0, compile.arg(checkout().join("tests/programs/picky.c")));
    expect(0, &mut sandbox.command("kraken-cc", "-fsanitize=fuzzer bare.o -o bare"));
    for (arguments, message) in [
        ("./absent", "cannot open the target ./absent"),
        ("./script", "not a compiled program"),
        ("/bin/true", "not a Kraken target"),
        ("./bare", "has no instrumented code"),
        ("./target -i absent", "cannot read the seeds in absent"),
        ("./target -i torn.zip", "cannot read the seeds in torn.zip"),
        ("./target --dict absent", "cannot read the dictionary absent"),
        ("./target -j 0", "1..=1024"),
        ("./target --time 10", "a number and a unit"),
        ("./target --timeout 0s", "more than 0"),
        ("./target --max-len 99999999999", "--max-len"),
        ("./target --selection best", "aco, paper, standard"),
        ("./target --turbo", "--turbo"),
        ("./target -- @@", "is a harness"),
        ("./target --suffix a/b", "such as .xml"),
    ] {
        assert_has(&sandbox.kraken(2, &format!("fuzz -o work {arguments}")), message);
        assert!(!sandbox.path("work").exists(), "{arguments} made the work folder");
    }
    assert_has(&sandbox.kraken(2, "regions /bin/true"), "not instrumented");
}

#[test]
fn seeds_come_from_folders_files_and_archives() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    sandbox.write("seeds/deep/er/a", "k1");
    sandbox.write("single", "k2 is too long");
    std::os::unix::fs::symlink("..", sandbox.path("seeds/deep/loop")).unwrap();
    let mut archive = zip::ZipWriter::new(std::fs::File::create(sandbox.path("seeds.zip")).unwrap());
    archive.start_file("../escaped", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(b"k3").unwrap();
    archive.finish().unwrap();

    let output = sandbox.fuzz(0, "-i seeds -i single -i seeds.zip -j 1 --runs 4 --max-len 5");
    let mut corpus = sandbox.corpus();
    corpus.sort();
    assert_eq!(corpus, [&b"k1"[..], b"k2 is", b"k3"]);
    assert_has(&output, "loop");
    assert_has(&output, "1 of the seeds are over the limit on length");
    assert_eq!(sandbox.read("single"), "k2 is too long");
}

#[test]
fn of_an_afl_folder_only_the_inputs_are_seeds_and_odd_files_do_no_harm() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    let files = [
        "queue/id:0,orig:a",
        "crashes/id:0,sig:06",
        "fuzzer_stats",
        "crashes/README.txt",
        "queue/.state/x/id:0",
    ];
    for (number, name) in files.into_iter().enumerate() {
        sandbox.write(&format!("afl/default/{name}"), format!("k{number}"));
    }
    sandbox.write("odd/empty", "");
    sandbox.write("odd/again", "k0");
    std::fs::write(sandbox.path("odd").join(OsStr::from_bytes(b"\xff\x1b")), "k9").unwrap();
    std::os::unix::fs::symlink("nowhere", sandbox.path("odd/dangling")).unwrap();
    expect(0, &mut sandbox.command("chmod", "-R a-w odd"));
    assert_has(&sandbox.fuzz(0, "-i afl -i odd -j 1 --runs 4"), "dangling");
    expect(0, &mut sandbox.command("chmod", "-R u+w odd"));
    let mut corpus = sandbox.corpus();
    corpus.sort();
    assert_eq!(corpus, [b"k0", b"k1", b"k9"]);
}

fn zip_of(seed: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for name in ["a", "b"] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(seed).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn an_archive_that_says_it_is_too_large_is_refused() {
    const SIZE_FIELD: usize = 24;
    let (sandbox, mut archive) = (Sandbox::with("programs/picky.c", ""), zip_of(b"k"));
    for at in 0..archive.len() {
        if archive[at..].starts_with(b"PK\x01\x02") {
            archive[at + SIZE_FIELD + 3] = 0xf0;
        }
    }
    sandbox.write("bomb.zip", archive);
    assert_has(&sandbox.fuzz(2, "-i bomb.zip"), "it unpacks to over 4 GiB");
}

#[test]
fn the_files_beside_a_target_are_used_and_options_win_over_them() {
    let sandbox = Sandbox::with("programs/faults.c", "-fsanitize=address");
    sandbox.write("target_seed_corpus.zip", zip_of(b"passwordl and more"));
    sandbox.write("target.dict", "bare");
    sandbox.write(
        "target.options",
        "[libfuzzer]\nmax_len = 9\ndetect_leaks = 0\ntimeout = 7\nlen_control = 0\n",
    );
    let output = sandbox.fuzz(0, "-j 1 --runs 2");
    assert_has(&output, "target.dict:1: ");
    assert_has(&output, "-len_control is accepted, but has no effect");
    assert!(sandbox.corpus().contains(&b"passwordl".to_vec()));
    assert_eq!(sandbox.status()["timeout_seconds"], 7.0);

    sandbox.write("target.options", "[libfuzzer]\ntimeout = 7\n[asan]\ndetect_leaks = 0\n");
    sandbox.fuzz(0, "-j 1 --runs 3 --timeout 9s");
    assert_eq!(sandbox.status()["timeout_seconds"], 9.0);
    sandbox.write("target.options", "");
    sandbox.fuzz(FINDING, "-j 1 --runs 3");
    sandbox.write("target.options", "[libfuzzer]\ntimeout = soon\n");
    assert_has(&sandbox.fuzz(2, ""), "cannot use ./target.options: -timeout needs a whole number");
}

#[test]
fn a_dictionary_gets_past_what_nothing_else_can() {
    let sandbox = Sandbox::with("programs/faults.c", "");
    sandbox.write("words", "# for faults.c\r\nbare\r\nkey=\"pass\\x77orda\"\r\n");
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 100000 -o without");
    assert_has(
        &sandbox.fuzz(FINDING, "-j 1 --seed 1 --runs 100000 --dict words --stop-on-finding"),
        "words:2: ",
    );
}

#[test]
fn a_campaign_ends_at_its_time() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    assert_has(&sandbox.fuzz(0, "--time 1s"), "saved in work");
    assert!((1.0..60.0).contains(&sandbox.status()["seconds"].number()));
}
