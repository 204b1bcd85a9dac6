//! Compares the public Rust API with `listing.txt`. `UPDATE_API=1` adds new items to that.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Each package, and what its lines must name. Of the policies only what the library re-exports is API.
const PACKAGES: [(&str, &[&str]); 4] = [
    ("libafl_kraken", &[""]),
    ("kraken-policy", &["::parallelism::", "::Outcomes", "::Rule"]),
    ("kraken-campaign", &[""]),
    ("kraken-runtime", &[""]),
];

#[test]
fn the_api_is_as_listed() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("api");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["doc", "--quiet", "--locked", "--no-deps", "--lib", "--workspace"]);
    let status =
        cargo.env("RUSTDOC", here.join("rustdoc.sh")).env("RUSTDOCFLAGS", "-D warnings").status().unwrap();
    assert!(status.success());

    let mut actual = String::new();
    for (package, wanted) in PACKAGES {
        let json = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .with_file_name("doc")
            .join(package.replace('-', "_") + ".json");
        let builder =
            public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).omit_auto_trait_impls(true);
        let items = builder.omit_auto_derived_impls(true).build().unwrap();
        let lines = items.items().map(|item| format!("{item}\n"));
        actual.extend(lines.filter(|line| wanted.iter().any(|part| line.contains(part))));
    }
    let listed = fs::read_to_string(here.join("listing.txt")).unwrap();
    let only_in = |one: &str, other: &str| -> Vec<String> {
        one.lines().filter(|line| !other.lines().any(|other| other == *line)).map(String::from).collect()
    };
    let (lost, added) = (only_in(&listed, &actual), only_in(&actual, &listed));
    assert!(lost.is_empty(), "a release promised these: {lost:#?}");
    if std::env::var_os("UPDATE_API").is_some() {
        fs::write(here.join("listing.txt"), &actual).unwrap();
    } else {
        assert!(added.is_empty(), "these would become a promise: {added:#?}");
    }
}
