//! What `kraken fuzz` makes of its command line.

use std::io::Write;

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
    assert_has(&output, "1 of the seeds are longer than --max-len");
    assert_eq!(sandbox.read("single"), "k2 is too long");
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
    assert!((1.0..60.0).contains(&sandbox.status()["seconds"].as_f64().unwrap()));
}
