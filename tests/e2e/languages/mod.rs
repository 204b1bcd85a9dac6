//! Harnesses in other languages than C and C++.

mod gcc;
mod go;
mod go_tests;
mod python;
mod rust;

use crate::support::Sandbox;

/// The kind, the top function and the place of each finding, sorted. The place is the comment at the end of its line.
fn named_places(sandbox: &Sandbox) -> Vec<String> {
    let findings = sandbox.findings();
    let mut places = Vec::from_iter(findings.items().iter().map(|finding| {
        let frame = &finding["frames"][0];
        let source = sandbox.read(frame["file"].text().rsplit('/').next().unwrap());
        let line = source.lines().nth(frame["line"].count() as usize - 1).unwrap();
        let comment = line.split_once(" // ").or(line.split_once(" # ")).map_or("", |(_, comment)| comment);
        format!("{} {} {comment}", finding["kind"].text(), frame["function"].text()).trim().into()
    }));
    places.sort();
    places
}
