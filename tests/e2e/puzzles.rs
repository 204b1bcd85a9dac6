//! Each puzzle must be solved under fixed seeds, within the executions that its source allows.

use crate::support::{FINDING, Sandbox, checkout, expect};

fn solve(name: &str) {
    let source = format!("puzzles/{name}.c");
    let text = std::fs::read_to_string(checkout().join("tests").join(&source)).unwrap();
    let lines = |prefix| text.lines().filter_map(|line| line.strip_prefix(prefix)).collect::<Vec<_>>();
    let sandbox = Sandbox::with(&source, "");
    sandbox.seed(&[&[""], &lines("// seed: ")[..]].concat());
    let options = format!("-i seeds -j 1 --runs {} --stop-on-finding", lines("// budget: ")[0]);
    let role = lines("// role: ").pop();
    let roles = role.map_or(String::new(), |role| format!("--roles {role}"));
    for seed in 1..=5 {
        println!("--seed {seed}");
        sandbox.fuzz(FINDING, &format!("{options} {roles} --seed {seed} -o work{seed}"));
        let id = &sandbox.list(&format!("work{seed}/findings"))[0];
        assert!(id.starts_with("sigabrt-"), "{id}");
    }
    if role.is_some() {
        sandbox.fuzz(0, &format!("{options} --roles plain --seed 1 -o plain"));
    }
}

macro_rules! puzzles {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            solve(stringify!($name));
        }
    )*};
}

puzzles!(
    magic_bytes,
    constant32,
    constant64,
    memcmp,
    strcmp,
    masked,
    switch,
    length_field,
    chain,
    nested_checksums,
    text_checksum,
    digest,
    nesting,
    nested_sizes,
    shadowed,
    maximize,
    minimize,
    state
);

#[test]
fn a_seed_repeats_a_run_even_across_crashes() {
    let sandbox = Sandbox::new();
    let sources = ["harness.c", "parser.c"].map(|name| checkout().join("harnesses/tutorial").join(name));
    expect(0, sandbox.command("kraken-cc", "-O1 -fsanitize=fuzzer,address -o target").args(sources));
    let corpus = |seed: u32, folder: &str| {
        sandbox.fuzz(FINDING, &format!("-j 1 --seed {seed} --runs 1000000 -o {folder}"));
        assert_eq!(sandbox.list(&format!("{folder}/findings")).len(), 3, "the tutorial has three bugs");
        sandbox.list(&format!("{folder}/corpus"))
    };
    let first = corpus(7, "first");
    assert_eq!(corpus(7, "again"), first);
    assert_ne!(corpus(8, "other"), first);
}
