//! Cuts a source file into the pieces that the page shows. A piece holds many lines, so that a large file has few elements.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

/// So many lines without code are shown on each side of one that has some.
const CONTEXT: u32 = 6;
/// A section has about so many lines. A browser lays out only those that are in view.
const SECTION_LINES: usize = 400;
const MAX_LINE_CHARS: usize = 300;

/// Lines that look the same.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Piece {
    /// `y` if they are reached, `n` if they are not, and empty if they have no code.
    pub class: &'static str,
    /// The number of its only line, if a link leads there.
    pub anchor: Option<u32>,
    /// Each line, after its number and a mark that does not depend on colour.
    pub text: String,
}

/// Makes the sections of `source`, whose lines with code have these `counts` of inputs. Links lead to the `anchors`.
pub(super) fn sections(
    source: &str,
    counts: &BTreeMap<u32, u64>,
    anchors: &BTreeSet<u32>,
) -> Vec<Vec<Piece>> {
    let is_near_code =
        |number: u32| counts.range(number.saturating_sub(CONTEXT)..=number + CONTEXT).next().is_some();
    let shown = Vec::from_iter(
        (1..).zip(source.lines()).filter(|(number, _)| is_near_code(*number) || anchors.contains(number)),
    );
    let mut previous = 0;
    let section = |lines: &[(u32, &str)]| {
        let mut pieces: Vec<Piece> = Vec::new();
        for &(number, line) in lines {
            let (class, mark) = counts
                .get(&number)
                .map_or(("", ' '), |&inputs| if inputs > 0 { ("y", '+') } else { ("n", '-') });
            let anchor = anchors.get(&number).copied();
            let gap = if std::mem::replace(&mut previous, number) + 1 < number { "     …\n" } else { "" };
            if pieces
                .last()
                .is_none_or(|last| last.class != class || last.anchor.is_some() || anchor.is_some())
            {
                pieces.push(Piece { class, anchor, text: String::new() });
            }
            let line = &line[..line.floor_char_boundary(MAX_LINE_CHARS)];
            pieces
                .last_mut()
                .iter_mut()
                .for_each(|piece| _ = writeln!(piece.text, "{gap}{number:>6}{mark} {line}"));
        }
        pieces
    };
    shown.chunks(SECTION_LINES).map(section).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_lines_share_a_piece_and_those_far_from_code_are_left_out() {
        let source = "x\r\n".repeat(30);
        let pieces = sections(&source, &[(1, 2), (2, 1), (3, 0), (4, 0)].into(), &[4, 30].into()).remove(0);
        let shapes = pieces.iter().map(|piece| (piece.class, piece.anchor, piece.text.lines().count()));
        assert_eq!(
            Vec::from_iter(shapes),
            [("y", None, 2), ("n", None, 1), ("n", Some(4), 1), ("", None, 6), ("", Some(30), 2)]
        );
        assert_eq!(pieces[0].text, "     1+ x\n     2+ x\n");
    }
}
