//! Compares the public Rust API with `listing.txt`.
//!
//! The listing names each item by a path that a user can write, wherever the item is defined. It has `_` for a
//! type or trait of ours that has no such path. An item of the standard library has only its name, and an item
//! of another project has its crate and its name, as in `libafl::..::Stage`.

mod surface;
mod workspace;

use std::fs;
use std::path::Path;

use kraken_tests::assert_as_listed;

/// The packages that a user may depend on. Of all others, only what these re-export is API.
const PACKAGES: [&str; 3] = ["libafl_kraken", "kraken-campaign", "kraken-runtime"];

#[test]
fn the_api_is_as_listed() {
    let mut workspace = workspace::document(&PACKAGES);
    surface::reduce(&mut workspace);
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("api.json");
    fs::write(&file, workspace.to_string()).unwrap();
    let api = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build().unwrap();
    assert_as_listed("api/listing.txt", surface::lines(&workspace, &api));
}
