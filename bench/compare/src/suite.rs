//! The suites: which libraries each has, how they are built, and what the engines start from.

use std::time::Duration;

use clap::ValueEnum;

/// No constant or technique of Kraken's may be chosen by its results on these, in any suite.
pub const HELD_OUT: [&str; 8] =
    ["expat", "libwebp", "image", "pulldown-cmark", "rexif", "tiff", "gifsicle", "cflow"];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Suite {
    /// Branches from one small seed, with no sanitizer
    Small,
    /// Branches from real files and a dictionary, under ASan
    Realistic,
    /// New branches from the merged corpora of the `realistic` trials
    Saturated,
    /// Distinct bugs in old releases
    Bugs,
    /// Branches of command-line programs from real files, with no sanitizer
    Programs,
    /// Distinct crashes of four of those programs, under ASan
    Crashes,
}

impl Suite {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn libraries(self) -> Vec<String> {
        let names = match self {
            Self::Small => "libpng lua sqlite harfbuzz expat xmlwf planted empty",
            Self::Realistic | Self::Saturated => "libpng lua sqlite freetype expat libwebp",
            Self::Programs => "nasm faad dav1d mujs astyle jhead gifsicle cflow",
            Self::Crashes => "nasm faad mujs cflow",
            Self::Bugs => {
                "sqlite freetype lua expat goblin image jpeg-decoder mp3-metadata pulldown-cmark quick-xml rexif tiff \
                 ttf-parser"
            }
        };
        names.split(' ').map(String::from).collect()
    }

    pub fn time(self) -> Duration {
        Duration::from_mins(match self {
            Self::Small => 1,
            Self::Realistic | Self::Programs | Self::Crashes => 5,
            Self::Saturated => 2,
            Self::Bugs => 10,
        })
    }

    pub fn build(self) -> Build {
        match self {
            Self::Small | Self::Programs => Build::Plain,
            Self::Realistic | Self::Saturated | Self::Crashes => Build::Sanitized,
            Self::Bugs => Build::Old,
        }
    }
}

/// Which release of a library is built, and with which checks. It is the same for every engine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Build {
    Plain,
    /// Keeps every line, for llvm-cov.
    Unoptimised,
    Sanitized,
    /// At `-O1`, as users mostly build.
    Typical,
    TypicalSanitized,
    Old,
    /// The old release without a sanitizer.
    OldPlain,
    /// The release in which a bug must be gone. It only replays inputs.
    Current,
}

impl Build {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The package in `releases` that pins its sources, unless they are those of `harnesses`.
    pub fn release(self) -> Option<&'static str> {
        match self {
            Self::Plain | Self::Unoptimised | Self::Sanitized | Self::Typical | Self::TypicalSanitized => {
                None
            }
            Self::Old | Self::OldPlain => Some("old"),
            Self::Current => Some("current"),
        }
    }

    /// What is added to an engine's own flags.
    pub fn flags(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Unoptimised => "-O0",
            Self::Sanitized => "-gline-tables-only -fsanitize=address",
            Self::Typical => "-O1 -gline-tables-only",
            Self::TypicalSanitized => "-O1 -gline-tables-only -fsanitize=address",
            Self::Old => "-gline-tables-only -fsanitize=address -DSQLITE_DEBUG",
            Self::OldPlain => "-gline-tables-only -DSQLITE_DEBUG",
            Self::Current => "-O0 -gline-tables-only -fsanitize=address -DSQLITE_DEBUG",
        }
    }
}
