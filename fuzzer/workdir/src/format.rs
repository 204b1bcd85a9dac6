//! The file `WORK/format`, which says which layout the folder has.

/// What this version of Kraken writes into the file.
pub(super) const TEXT: &str = "kraken work folder 1\n";
/// What it writes into that of a project, which has the same version.
pub(super) const PROJECT_TEXT: &str = "kraken project folder 1\n";
const VERSION: u64 = 1;

/// What the file says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// The folder has this version's layout.
    Current,
    /// The folder has this version's layout for a project.
    Project,
    /// The file is not as we write it, but names no newer version, so the folder can be read as ours.
    Damaged,
    /// A later version of Kraken wrote the folder, in the format of this number.
    Newer(u64),
}

impl Format {
    /// Reads the file's `content`. The first number in it is the version, whatever text is around that.
    pub(super) fn of(content: &[u8]) -> Self {
        let text = str::from_utf8(content).unwrap_or_default();
        let digits = text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
        match digits.map(|digits| digits.parse().unwrap_or(u64::MAX)) {
            Some(version) if version > VERSION => Self::Newer(version),
            _ if text == TEXT => Self::Current,
            _ if text == PROJECT_TEXT => Self::Project,
            _ => Self::Damaged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_later_version_is_newer_and_all_else_is_ours_or_damaged() {
        for (content, expected) in [
            (TEXT.as_bytes(), Format::Current),
            (PROJECT_TEXT.as_bytes(), Format::Project),
            (b"kraken project folder 2\n", Format::Newer(2)),
            (b"kraken work folder 2\n", Format::Newer(2)),
            (b"{\"version\": 12, \"minor\": 1}", Format::Newer(12)),
            (b"kraken work folder 99999999999999999999\n", Format::Newer(u64::MAX)),
            (b"kraken work folder 1", Format::Damaged),
            (b"kraken work folder 0\n", Format::Damaged),
            (b"", Format::Damaged),
            (b"\xff\0[[7", Format::Damaged),
        ] {
            assert_eq!(Format::of(content), expected, "{}", content.escape_ascii());
        }
    }
}
