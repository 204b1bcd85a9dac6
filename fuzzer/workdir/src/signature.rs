//! What one failure has shown, and the one comparison that says whether two failures are the same bug.

use std::fmt;

use kraken_targets::inputs::corpus::name_of;
use kraken_targets::{FailureKind, crash_report};
use serde::{Deserialize, Serialize};

/// One frame of a stack. A field that is not known is empty or 0.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// The function's demangled name.
    pub function: String,
    /// Its source file.
    pub file: String,
    /// The line in that file.
    pub line: u32,
}

impl Frame {
    /// The function's name, without the parameters that a change may add to.
    pub fn name(&self) -> &str {
        let parameters = self.function.trim_end_matches(" const").strip_suffix(')');
        parameters.and_then(|rest| rest.rsplit_once('(')).map_or(&self.function, |(name, _)| name)
    }

    /// The last part of its file's path, which is the same in every checkout.
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it has a name, where a stripped target has only an address.
    pub fn is_named(&self) -> bool {
        !self.function.is_empty() && !self.function.starts_with("0x")
    }

    /// `FILE:LINE`, as far as that is known.
    pub fn place(&self) -> Option<String> {
        match (self.file.as_str(), self.line) {
            ("", _) => None,
            (file, 0) => Some(file.into()),
            (file, line) => Some(format!("{file}:{line}")),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.function)?;
        self.place().map_or(Ok(()), |place| write!(out, " at {place}"))
    }
}

/// Where a frame is in its function, in terms that outlast a move of its line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    /// The rank of its line among the function's lines with code, or else an offset or the line's text.
    pub rank: String,
    /// The size of its function and its own column, by which a renamed function is recognised.
    pub shape: String,
    /// A hash of its line's text, if the source that was built could be read.
    pub text: Option<u32>,
    /// The hashes of the lines around it.
    pub nearby: Vec<u32>,
}

impl Site {
    /// Whether its line is known to be another than that of `other`, and to have been beside it.
    fn is_beside(&self, other: &Self) -> bool {
        self.text.is_some_and(|own| other.text != Some(own) && other.nearby.contains(&own))
    }

    /// How many of its function's lines with code come before it and after it, and its column, if those are known.
    fn position(&self) -> Option<[i64; 3]> {
        let (size, column) = self.shape.split_once(' ')?;
        let [rank, size, column] = [&self.rank, size, column].map(|number| number.parse::<i64>().ok());
        Some([rank?, size? - rank? - 1, column?]).filter(|[_, after, _]| *after >= 0)
    }

    /// Whether two sites in one function may be one line of it. Two lines with different texts are not, if either is
    /// still beside the other. Otherwise the line has been edited, and must have kept its distance from one end.
    fn agrees_with(&self, other: &Self) -> bool {
        let is_as_far_from_end = self.position().zip(other.position()).is_some_and(|(a, b)| a[1] == b[1]);
        agree(self.text, other.text)
            || (self.rank == other.rank || is_as_far_from_end)
                && !self.is_beside(other)
                && !other.is_beside(self)
    }
}

/// What a bad access did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// It read.
    Read,
    /// It wrote.
    Write,
    /// It called.
    Call,
}

/// Whether a crash is the late effect of a bad access that its build could not notice when it happened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lateness {
    /// It is not.
    #[default]
    No,
    /// It is a wild access in a build without ASan, or Kraken's own memory has been changed there.
    Possibly,
    /// The C library has found its heap or the stack written over.
    Surely,
}

/// What one failure has shown.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    /// The kind of failure.
    pub kind: FailureKind,
    /// The kind, and a hash of the place. Signatures that have one id are shown as one finding, and that is all it means.
    pub id: String,
    /// A hash of all that tells it from the other signatures of its build. It is empty if it has been
    /// [migrated](crate::migrations), and its inputs have not been run since.
    pub key: String,
    /// One line of what the target printed.
    pub message: String,
    /// What a bad access did, if the report says.
    pub access: Option<Access>,
    /// Whether its address was so low that it has come from a null pointer.
    pub is_near_null: bool,
    /// The type of an exception.
    pub class: String,
    /// The target's own frames, from the one that failed outwards.
    pub frames: Vec<Frame>,
    /// How many of those frames are its place.
    pub id_frames: usize,
    /// The sites of those, and of their [callers](Self::CALLERS).
    pub sites: Vec<Site>,
    /// The frame that had the memory freed.
    pub freed_by: Option<Frame>,
    /// See [`Lateness`].
    pub lateness: Lateness,
    /// The instrumented library or the script's module that has its place. It is empty for the target's own file.
    pub module: String,
}

/// The answer of [`Signature::compare`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    /// They are one bug.
    Same,
    /// They are one bug if the function of the frame at this index has been renamed.
    SameIfRenamed(usize),
    /// They are two.
    Different,
}

/// Whether two facts are equal, or one is not known.
fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a == b)
}

impl Signature {
    /// The most callers of its place that are part of a signature. With more, each path to a bug would be one.
    pub const CALLERS: usize = 3;

    /// The id of the failures of this `kind` whose place the `text` describes.
    pub fn id_of(kind: &FailureKind, text: &str) -> String {
        format!("{kind}-{}", &name_of(text.as_bytes())[..8])
    }

    /// Takes what the last report in `output` says of a bad access.
    #[must_use]
    pub fn with_access_in(self, output: &str) -> Self {
        let report = crash_report::last_report(output).unwrap_or_default();
        let says = |words: &[&str]| {
            report.lines().take(4).any(|line| words.iter().any(|words| line.contains(words)))
        };
        let accesses = [
            (["READ of size", "a READ memory"], Access::Read),
            (["WRITE of size", "a WRITE memory"], Access::Write),
        ];
        // Of a pointer that is not canonical, neither the address nor the access is known, whatever is printed.
        let is_known = !says(&["high value address"]);
        let access = accesses.into_iter().find_map(|(words, access)| says(&words).then_some(access));
        let access = if output.contains(crash_report::WILD_CALL) {
            Some(Access::Call)
        } else {
            access.filter(|_| is_known)
        };
        Self { access, is_near_null: is_known && says(&["points to the zero page"]), ..self }
    }

    /// The frames of its place.
    pub fn place(&self) -> &[Frame] {
        &self.frames[..self.id_frames.max(1).min(self.frames.len())]
    }

    fn ubsan_says(&self, parts: &[&str]) -> bool {
        self.kind == FailureKind::UndefinedBehavior && parts.iter().any(|part| self.message.contains(part))
    }

    /// Whether it is a bad access of which the report does not say what was wrong with the memory.
    fn is_wild_access(&self) -> bool {
        matches!(self.kind, FailureKind::Sigsegv | FailureKind::Sigbus)
            || self.kind.word() == "unknown-crash"
            || self.ubsan_says(&["null pointer", "out of bounds", "insufficient space"])
    }

    /// Whether it is a sanitizer's report of a bad access.
    pub fn is_checked_access(&self) -> bool {
        self.kind.is_checked_access() || self.is_wild_access() && !self.kind.is_signal()
    }

    /// Whether `other` may be this fault as a build with other sanitizers reports it.
    fn is_reported_as(&self, other: &Self) -> bool {
        self.is_wild_access() && (other.is_wild_access() || other.is_checked_access())
            || self.kind == FailureKind::Sigfpe && other.ubsan_says(&["division by zero", "division of"])
    }

    /// Whether both have failed in the same way, wherever that was.
    pub fn has_way_of(&self, other: &Self) -> bool {
        let class = |one: &Self| Some(one.class.clone()).filter(|class| !class.is_empty());
        (self.kind == other.kind
            || self.kind.is_over_limit() && other.kind.is_over_limit()
            || self.is_reported_as(other)
            || other.is_reported_as(self))
            && agree(self.access, other.access)
            && agree(class(self), class(other))
    }

    /// Whether it is the bad access of which `late` is an effect.
    fn explains(&self, late: &Self) -> bool {
        let is_in_same_function =
            || self.frames.first().map(Frame::name) == late.frames.first().map(Frame::name);
        self.is_checked_access()
            && (late.lateness == Lateness::Surely
                || late.lateness == Lateness::Possibly && is_in_same_function())
    }

    /// Says whether two failures that **one input** has caused, on any two builds, are the same bug. A change may put a function
    /// between two callers or take one out. But if each has a caller that the other lacks, they have come by different ways.
    pub fn compare(&self, other: &Self) -> Likeness {
        let own_caller = |one: &Self, other: &Self| {
            let is_own =
                |frame: &Frame| frame.is_named() && other.frames.iter().all(|its| its.name() != frame.name());
            (one.id_frames..one.sites.len().min(one.frames.len())).find(|&index| is_own(&one.frames[index]))
        };
        let is_late = self.lateness != other.lateness || self.lateness == Lateness::Surely;
        match (self.compare_places(other), own_caller(self, other).zip(own_caller(other, self))) {
            (Likeness::Same, Some((own, others))) if !is_late => {
                if other.sites[others].is_beside(&self.sites[own]) {
                    Likeness::Different
                } else {
                    Likeness::SameIfRenamed(own)
                }
            }
            (likeness, _) => likeness,
        }
    }

    /// Like [`Self::compare`], whichever callers they have.
    pub fn compare_places(&self, other: &Self) -> Likeness {
        let same_if = |holds| if holds { Likeness::Same } else { Likeness::Different };
        if self.key.is_empty() {
            return same_if(crate::migrations::is_shown_by_own_input(self, other));
        }
        let are_late = [self.lateness, other.lateness] == [Lateness::Surely; 2];
        if are_late || self.explains(other) || other.explains(self) {
            return Likeness::Same;
        }
        // A freer that is on the stack is compared with that, since it may have been renamed.
        let freer = |one: &Self| {
            let name = one.freed_by.as_ref().filter(|frame| frame.is_named())?.name();
            Some(if one.frames.iter().any(|frame| frame.name() == name) {
                String::new()
            } else {
                name.into()
            })
        };
        if !self.has_way_of(other) || !agree(freer(self), freer(other)) {
            return Likeness::Different;
        }
        let (Some(own), Some(others)) = (self.frames.first(), other.frames.first()) else {
            return Likeness::Same;
        };
        if !own.is_named() || !others.is_named() || self.kind.is_race() {
            return Likeness::Same;
        }
        // Samples differ in how deep they see, and without lines so does the inlining.
        let has_lines = own.line > 0 && others.line > 0;
        if self.kind.is_over_limit() || self.kind == FailureKind::StackOverflow || !has_lines {
            let has = |one: &Self, frame: &Frame| one.frames.iter().any(|its| its.name() == frame.name());
            return same_if(has(self, others) || has(other, own));
        }
        let assertion = |one: &Self| {
            let has_text = one.sites.first().is_some_and(|site| site.text.is_some());
            (has_text, Some(one.message.clone()).filter(|message| crash_report::is_assertion(message)))
        };
        let ((has_text, own), (others_has_text, others)) = (assertion(self), assertion(other));
        let words = |message: String| message.replace(|c: char| c.is_ascii_digit(), "");
        if !(has_text && others_has_text || agree(own.map(words), others.map(words))) {
            return Likeness::Different;
        }
        let mut likeness = Likeness::Same;
        for (index, (own, others)) in
            self.sites.iter().zip(&other.sites).enumerate().take(self.id_frames.min(other.id_frames))
        {
            let (Some(frame), Some(others_frame)) = (self.frames.get(index), other.frames.get(index)) else {
                break;
            };
            let is_alike = (&own.rank, &own.shape) == (&others.rank, &others.shape)
                && !own.is_beside(others)
                && !others.is_beside(own)
                && (frame.file_name() == others_frame.file_name()
                    || own.text.is_some() && own.text == others.text);
            match frame.name() == others_frame.name() {
                true if own.agrees_with(others) => {}
                false if is_alike && likeness == Likeness::Same => likeness = Likeness::SameIfRenamed(index),
                _ => return Likeness::Different,
            }
        }
        likeness
    }

    /// Whether `other`, which **any input** has caused on the same build, is shown in the same finding.
    pub fn groups_with(&self, other: &Self) -> bool {
        self.id == other.id && self.place().iter().zip(other.place()).all(|(a, b)| a.file == b.file)
    }

    /// Like [`Self::groups_with`], where `other` is from another build, on which no input of this has been seen to fail.
    pub fn may_have_become(&self, other: &Self) -> bool {
        if self.key.is_empty() {
            return self.id == other.id || crate::migrations::has_frames_of(self, other);
        }
        let has_same_file = self.place().iter().zip(other.place()).all(|(a, b)| a.file == b.file);
        let is_on_same_line = match self.has_text_of(other) {
            Some(is_same) => is_same && (self.id == other.id || self.kind == other.kind && has_same_file),
            None => self.id == other.id && has_same_file,
        };
        is_on_same_line && self.compare_places(other) == Likeness::Same
    }

    /// Whether the lines of both places read the same, if that is known. A function that has been renamed may be on one line.
    pub fn has_text_of(&self, other: &Self) -> Option<bool> {
        let count = self.id_frames.min(other.id_frames);
        let is_renamed = self.place().iter().zip(other.place()).any(|(a, b)| a.name() != b.name());
        let texts =
            |one: &Self| one.sites.iter().take(count).map(|site| site.text).collect::<Option<Vec<_>>>();
        let (own, others) = texts(self).zip(texts(other)).filter(|(own, _)| !own.is_empty())?;
        (own == others || !is_renamed).then_some(own == others)
    }

    /// Whether `other`, which is [like](Self::compare) this, is known to be on its line. Without the text of both lines, that needs
    /// the same message and column, and no lines may have been added on one side and taken away on the other.
    pub fn is_on_line_of(&self, other: &Self) -> bool {
        let words = |one: &Self| {
            Vec::from_iter(
                one.message
                    .split(' ')
                    .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
                    .map(String::from),
            )
        };
        let is_in_place = |(own, others): (&Site, &Site)| {
            let is_alike = |(a, b): ([i64; 3], [i64; 3])| a[2] == b[2] && (a[0] - b[0]) * (a[1] - b[1]) >= 0;
            own.text.and(others.text).is_some()
                || own.position().zip(others.position()).is_none_or(is_alike)
                    && (self.kind != other.kind || words(self) == words(other))
        };
        self.sites
            .first()
            .zip(other.sites.first())
            .filter(|_| self.lateness == other.lateness && !self.kind.is_race())
            .is_none_or(is_in_place)
    }

    /// Whether `other`, which is from another build, has come to its place through the same functions.
    pub fn has_callers_of(&self, other: &Self) -> bool {
        let count = self.id_frames + Self::CALLERS;
        self.key.is_empty()
            || self.kind == FailureKind::StackOverflow
            || self.frames.iter().take(count).map(Frame::name).eq(other
                .frames
                .iter()
                .take(count)
                .map(Frame::name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_input_shows_one_bug_only_in_one_way_at_one_place() {
        use Likeness::{Different, Same, SameIfRenamed};
        for (a, b, expected) in [
            ("sigabrt f:1 g:5", "sigabrt f:4 g:9", Same),
            ("sigabrt f:1 g:5", "sigabrt f:4 h:9", SameIfRenamed(1)),
            ("sigabrt f:1 g:5 main:1", "sigabrt f:1 wrapper:3 g:5 main:1", Same),
            ("sigabrt f:1", "sigill f:1", Different),
            ("sigabrt f:1", "sigabrt g:2", Different),
            ("sigabrt f:1", "sigabrt g:1", SameIfRenamed(0)),
            ("sigabrt f(int):1", "sigabrt f(long):2", Same),
            ("sigabrt 0x10:0", "sigabrt 0x20:0", Same),
            // A line has moved, has been edited, or is another that was there before.
            ("sigabrt f:1 text=1,2", "sigabrt f:3 text=1,2,3", Same),
            ("sigabrt f:1 text=1,2", "sigabrt f:1 text=3,2", Same),
            ("sigabrt f:1 text=1,2", "sigabrt f:2 text=3,2", Different),
            ("sigabrt f:1 text=1,2 shape=5,3", "sigabrt f:2 text=3,2 shape=6,9", Same),
            ("sigabrt f:1 text=1,2", "sigabrt f:1 text=2", Different),
            ("sigabrt f:1 text=1", "sigabrt f:1 text=2,1", Different),
            ("sigabrt f:1 says=Assertion:a", "sigabrt f:2 says=Assertion:b", Different),
            ("heap-buffer-overflow f:1 read", "heap-buffer-overflow f:1 write", Different),
            ("heap-buffer-overflow f:1", "heap-use-after-free f:1", Different),
            ("heap-use-after-free f:1 freed=g", "heap-use-after-free f:1 freed=h", Different),
            ("heap-use-after-free f:1 freed=f", "heap-use-after-free g:1 freed=g", SameIfRenamed(0)),
            ("exception f:1 class=KeyError", "exception f:1 class=IndexError", Different),
            // Other sanitizers have other words for it, and notice it sooner.
            ("sigsegv f:1", "heap-buffer-overflow f:1", Same),
            ("sigfpe f:1", "undefined-behavior f:1 says=division~by~zero", Same),
            ("sigsegv f:1", "undefined-behavior f:1 says=signed~integer~overflow", Different),
            ("sigsegv f:9 possibly text=1,2", "heap-buffer-overflow f:3 text=2,1", Same),
            ("sigsegv g:9 possibly", "heap-buffer-overflow f:3", Different),
            ("sigabrt g:9 surely", "heap-buffer-overflow f:3", Same),
            ("sigabrt f:9", "heap-buffer-overflow f:3", Different),
            ("timeout step:1 spin:2", "out-of-memory spin:3", Same),
            ("timeout spin:1 run:2", "timeout other:1 run:3", Different),
        ] {
            let (first, second) = (Signature::example(a), Signature::example(b));
            assert_eq!([first.compare(&second), second.compare(&first)], [expected; 2], "{a} and {b}");
        }
    }

    #[test]
    fn without_its_text_a_line_is_known_by_its_message_its_column_and_its_rank() {
        for (a, b, expected) in [
            ("sigabrt f:1 text=1 shape=5,3", "sigabrt f:4 text=1 shape=5,9", true),
            ("sigabrt f:1 text=1 shape=5,3", "sigabrt f:3 shape=7,3", true),
            ("sigabrt f:1 text=1 shape=5,3", "sigabrt f:1 shape=5,9", false),
            ("sigabrt f:1 shape=6,3", "sigabrt f:3 shape=5,3", false),
            ("panic f:1 says=index~[5]", "panic f:1 says=index~[7]", true),
            ("panic f:1 says=index~[5]", "panic f:1 says=nil~map", false),
        ] {
            assert_eq!(Signature::example(a).is_on_line_of(&Signature::example(b)), expected, "{a} and {b}");
        }
    }

    #[test]
    fn without_an_input_to_say_so_a_bug_needs_its_id_or_its_text_and_nothing_against_it() {
        for (a, b, expected) in [
            ("sigabrt f:1", "sigabrt f:1", true),
            ("sigabrt f:1", "sigabrt f:2", false),
            ("sigabrt f:1 text=1", "sigabrt f:2 text=1,2", true),
            ("sigabrt f:1 text=1", "sigabrt f:1 text=2,1", false),
            ("sigsegv f:1 read", "sigsegv f:1 write", false),
        ] {
            assert_eq!(
                Signature::example(a).may_have_become(&Signature::example(b)),
                expected,
                "{a} and {b}"
            );
        }
    }
}
