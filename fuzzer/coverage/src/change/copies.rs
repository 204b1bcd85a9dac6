//! Finds a source's lines in a generated file that has a copy of it, as an amalgamation has.

use std::collections::HashMap;

/// A copy has at least this share of a source's lines. Its generator may drop or rewrite some, such as `#include`.
const MIN_SHARE: f64 = 0.6;

/// The index of each line of `lines` by its text, or `None` if several have that.
fn unique<'a>(lines: &[&'a str]) -> HashMap<&'a str, Option<usize>> {
    let mut indices = HashMap::new();
    for (index, line) in lines.iter().enumerate() {
        indices.entry(*line).and_modify(|known| *known = None).or_insert(Some(index));
    }
    indices
}

/// For the numbers of the lines of `generated` that are copied from `source`, their numbers there. It is `None` if there is no copy.
pub(crate) fn lines_in_copy(source: &str, generated: &str) -> Option<HashMap<u32, u32>> {
    let [source, generated] = [source, generated].map(|text| Vec::from_iter(text.lines().map(str::trim)));
    (generated.len() * 2 >= source.len()).then_some(())?;
    let (in_source, in_generated) = (unique(&source), unique(&generated));
    let mut copied = HashMap::new();
    // A line that each file has only once pairs them, and so do the equal lines around it.
    for (own, line) in
        source.iter().enumerate().filter(|(_, line)| line.len() > 3 && in_source[**line].is_some())
    {
        let Some(&Some(other)) =
            in_generated.get(line).filter(|other| other.is_some_and(|other| !copied.contains_key(&other)))
        else {
            continue;
        };
        let is_equal = |&(own, other): &(usize, usize)| source[own] == generated[other];
        let after = (own..source.len()).zip(other..generated.len()).take_while(is_equal);
        let before = (0..own).rev().zip((0..other).rev()).take_while(is_equal);
        copied.extend(after.chain(before).map(|(own, other)| (other, own)));
    }
    let has_text = |index: &usize| source[*index].len() > 3;
    let [found, all] =
        [copied.values().copied().filter(has_text).count(), (0..source.len()).filter(has_text).count()];
    let numbered = |(other, own): (usize, usize)| (other as u32 + 1, own as u32 + 1);
    (found > 1 && found as f64 >= MIN_SHARE * all as f64).then(|| copied.into_iter().map(numbered).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_may_lack_some_lines_and_a_file_that_shares_a_few_is_none() {
        let source = "#include <a.h>\nint f() {\n  one();\n  return 0;\n}\n";
        for (generated, expected) in [
            (
                "int g() {\r\nreturn 0;\r\n}\r\nint f() {\r\none();\r\nreturn 0;\r\n}",
                Some(vec![(4, 2), (5, 3), (6, 4), (7, 5)]),
            ),
            ("#include <a.h>\nint g() {\n  two();\n  return 0;\n}\n", None),
            ("", None),
        ] {
            let mut found = lines_in_copy(source, generated).map(Vec::from_iter);
            found.iter_mut().for_each(|pairs| pairs.sort());
            assert_eq!(found, expected, "{generated}");
        }
    }
}
