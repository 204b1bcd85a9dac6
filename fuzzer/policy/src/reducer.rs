//! Minimises a failing input: removes or blanks the bytes that the failure does not need.

use std::ops::ControlFlow::{self, Continue};

/// Runs an input and says whether it still fails, or breaks to end the search. Each input that still fails
/// becomes the best one so far.
pub type Test<'a, T, B> = dyn FnMut(&[T]) -> ControlFlow<B, bool> + 'a;

/// Removes ever smaller runs of bytes or other items, until no single item can be removed.
pub fn shorten<T: Clone, B>(input: &mut Vec<T>, still_fails: &mut Test<T, B>) -> ControlFlow<B> {
    loop {
        let before = input.len();
        let halves = std::iter::successors(Some(before / 2), |width| Some(width / 2));
        // Fields and escapes are a few bytes wide and can begin anywhere, so widths up to 4 are tried at
        // every offset.
        for width in halves.take_while(|&width| width > 4).chain([4, 3, 2, 1]) {
            let mut end = input.len();
            while end >= width {
                let shorter = [&input[..end - width], &input[end..]].concat();
                let fails = still_fails(&shorter)?;
                if fails {
                    *input = shorter;
                }
                end -= if fails || width > 4 { width } else { 1 };
            }
        }
        if input.len() == before {
            return Continue(());
        }
    }
}

/// Treats each byte as a length field, and tries to shorten the field's value and its payload together.
pub fn shorten_fields<B>(input: &mut Vec<u8>, still_fails: &mut Test<u8, B>) -> ControlFlow<B> {
    let mut at = 0;
    while at < input.len() {
        let len = usize::from(input[at]);
        let mut has_shrunk = false;
        let cuts =
            [len, len / 2, 1].into_iter().filter(|&cut| cut > 0 && cut <= len && at + len < input.len());
        for (start, cut) in
            cuts.flat_map(|cut| [(at + 1 + len - cut, cut), (at + 1, cut)]).collect::<Vec<_>>()
        {
            let mut shorter = [&input[..start], &input[start + cut..]].concat();
            shorter[at] -= cut as u8;
            if still_fails(&shorter)? {
                (*input, has_shrunk) = (shorter, true);
                break;
            }
        }
        at += usize::from(!has_shrunk);
    }
    Continue(())
}

/// Removes from a short list, such as a command line, every run of items that the failure does not need.
pub fn drop_runs<T: Clone, B>(items: &mut Vec<T>, still_fails: &mut Test<T, B>) -> ControlFlow<B> {
    'again: loop {
        // An option may go only together with its value, or with another option.
        for len in [items.len(), 1, 2, 3, 4].into_iter().filter(|&len| len > 0) {
            for start in 0..(items.len() + 1).saturating_sub(len) {
                let fewer = [&items[..start], &items[start + len..]].concat();
                if still_fails(&fewer)? {
                    *items = fewer;
                    continue 'again;
                }
            }
        }
        return Continue(());
    }
}

/// Applies [`shorten`] and [`shorten_fields`] in turn, until neither makes `input` shorter.
pub fn minimise<B>(input: &mut Vec<u8>, still_fails: &mut Test<u8, B>) -> ControlFlow<B> {
    loop {
        shorten(input, still_fails)?;
        let before = input.len();
        shorten_fields(input, still_fails)?;
        if input.len() == before {
            return Continue(());
        }
    }
}

/// Overwrites each byte that the failure does not need with a space or 0xff, so that little private data is
/// left.
pub fn blank<B>(input: &mut [u8], still_fails: &mut Test<u8, B>) -> ControlFlow<B> {
    const BLANKS: [u8; 2] = [b' ', 0xff];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (at, blank) in (0..input.len()).flat_map(|at| BLANKS.map(|blank| (at, blank))) {
            if !BLANKS.contains(&input[at]) {
                let old = std::mem::replace(&mut input[at], blank);
                if still_fails(input)? {
                    changed = true;
                } else {
                    input[at] = old;
                }
            }
        }
    }
    Continue(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_shrinks_with_its_length() {
        let mut fails = |input: &[u8]| -> ControlFlow<(), bool> {
            Continue(
                matches!(input, [b'T', len, rest @ ..] if usize::from(*len) == rest.len() && rest.contains(&b'!')),
            )
        };
        let mut input = b"T\x09some!text".to_vec();
        assert!(minimise(&mut input, &mut fails).is_continue());
        assert_eq!(input, b"T\x01!");
    }

    #[test]
    fn an_option_goes_together_with_its_value() {
        for (given, expected) in
            [("-x", "-x"), ("-a 1 -x -b 2", "-x"), ("-v -a 1 -x -v", "-x"), ("-v -v", "")]
        {
            let mut words = Vec::from_iter(given.split(' '));
            // An option without its value, or a value without its option, hides the failure.
            let mut fails = |fewer: &[&str]| -> ControlFlow<(), bool> {
                let has = |word| fewer.contains(&word);
                Continue(has("-x") == given.contains("-x") && has("-a") == has("1") && has("-b") == has("2"))
            };
            assert!(drop_runs(&mut words, &mut fails).is_continue());
            assert_eq!(words.join(" "), expected);
        }
    }

    #[test]
    fn only_what_the_failure_needs_is_left() {
        // The failure needs an even length, so no single byte can be removed.
        let mut fails = |input: &[u8]| -> ControlFlow<(), bool> {
            Continue(input.len().is_multiple_of(2) && input.contains(&b'x') && input.contains(&b'y'))
        };
        let mut input = b"a long text with x and then y, twice".to_vec();
        assert!(shorten(&mut input, &mut fails).is_continue());
        assert!(input.len() <= 4 && fails(&input) == Continue(true), "{input:?}");
        let mut input = *b"axby";
        assert!(blank(&mut input, &mut fails).is_continue());
        assert_eq!(&input, b" x y");
    }
}
