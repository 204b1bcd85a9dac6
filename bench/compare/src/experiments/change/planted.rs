//! The regressions of `programs/regressions.tsv`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::experiments::lab::Lab;
use crate::insertion::Insertion;
use crate::library::Library;
use crate::suite::Build;

const TABLE: &str = include_str!("../../../programs/regressions.tsv");

#[derive(Debug, PartialEq)]
pub struct Regression {
    pub library: &'static str,
    /// A failure is this bug if the function is on its stack.
    pub function: &'static str,
    pub insertion: Insertion,
}

impl Regression {
    /// Returns those of the libraries that were chosen.
    pub fn chosen(lab: &Lab) -> Result<Vec<Self>> {
        let mut chosen = Vec::new();
        for name in lab.libraries(super::LIBRARIES) {
            let planted = Self::of(name)?;
            ensure!(
                !planted.is_empty(),
                "'{name}' has no planted regression; these have: {}",
                super::LIBRARIES
            );
            chosen.extend(planted);
        }
        Ok(chosen)
    }

    fn of(library: &str) -> Result<Vec<Self>> {
        let rows = TABLE.lines().filter(|row| row.split('\t').next() == Some(library));
        rows.map(|row| Self::parse(row).with_context(|| format!("regressions.tsv has a bad row: {row}")))
            .collect()
    }

    fn parse(row: &'static str) -> Option<Self> {
        let [library, name, file, line, function, code] = Vec::from_iter(row.split('\t')).try_into().ok()?;
        let name = format!("{library}-{name}");
        let insertion = Insertion { name, file, after_line: line.parse().ok()?, code: code.into() };
        Some(Self { library, function, insertion })
    }

    /// The library without the bug.
    pub fn base(&self) -> Result<Library> {
        Library::bundled(self.library, Build::Sanitized)
    }

    /// The library with the bug.
    pub fn changed(&self) -> Result<Library> {
        Ok(Library { insertion: Some(self.insertion.clone()), ..self.base()? })
    }

    /// The place for an input that shows the bug.
    pub fn failing_input(&self, lab: &Lab) -> PathBuf {
        lab.folder.join(format!("{}.input", self.insertion.name))
    }
}

#[test]
fn a_row_has_six_fields_and_a_number() {
    let insertion =
        Insertion { name: "lua-hang".into(), file: "a.c", after_line: 7, code: "for (;;);".into() };
    for (row, expected) in [
        (
            "lua\thang\ta.c\t7\trun\tfor (;;);",
            Some(Regression { library: "lua", function: "run", insertion }),
        ),
        ("lua\thang\ta.c\tseven\trun\tfor (;;);", None),
        ("lua\thang\ta.c\t7\trun", None),
    ] {
        assert_eq!(Regression::parse(row), expected, "{row}");
    }
    assert!(super::LIBRARIES.split(' ').all(|name| Regression::of(name).unwrap().len() == 4));
}
