//! `WORK/format`: which layout the folder has.

pub(super) const TEXT: &str = "kraken work folder 1\n";
const VERSION: u64 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Current,
    /// It names no version that is newer than ours, so the folder can be read as ours.
    Damaged,
    Newer(u64),
}

impl Format {
    pub(super) fn of(content: &[u8]) -> Self {
        let text = str::from_utf8(content).unwrap_or_default();
        let digits = text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
        match digits.map(|digits| digits.parse().unwrap_or(u64::MAX)) {
            Some(version) if version > VERSION => Self::Newer(version),
            _ if text == TEXT => Self::Current,
            _ => Self::Damaged,
        }
    }
}
