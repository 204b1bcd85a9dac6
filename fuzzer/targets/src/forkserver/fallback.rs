//! How a program's inputs are run, and why it is forked for each if it is not rewound.

use kraken_os::shm::SharedCells;
use kraken_policy::rewinding::Verdict;
use serde::{Deserialize, Serialize};
use syscalls::Sysno;

/// How the user wants a program's inputs run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Executor {
    /// One process is rewound after each input, for as long as that works.
    #[default]
    Auto,
    /// Each input gets a forked process.
    Fork,
}

/// What keeps a process from being rewound: the number of a system call, or one of those in `shim/shim.h`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Obstacle(pub(super) u32);

impl Obstacle {
    pub(super) const NONE: Self = Self(1000);
    pub(super) const NO_MEANS: Self = Self(1001);
    const MANY_CALLS: Self = Self(1002);
    const MUCH_MEMORY: Self = Self(1003);
    /// The program runs many inputs in `__AFL_LOOP`, which needs neither forks nor rewinding.
    pub const LOOPS: Self = Self(1004);
    const DIFFERS: Self = Self(1005);
    const SLOWER: Self = Self(1006);

    /// The reason for a `verdict`, if this is the obstacle that the last input has met.
    pub(super) fn or(self, verdict: Verdict) -> Self {
        match verdict {
            Verdict::Obstructed => self,
            Verdict::Differs => Self::DIFFERS,
            Verdict::Slower => Self::SLOWER,
        }
    }

    /// The words that complete "it is forked for each input, since".
    pub fn in_words(self) -> String {
        match self {
            Self::NO_MEANS => "this machine cannot rewind it".into(),
            Self::MANY_CALLS => "it makes so many system calls that a fork is faster".into(),
            Self::MUCH_MEMORY => "it writes to so much memory that a fork is faster".into(),
            Self::DIFFERS => "it behaves otherwise when its process is rewound".into(),
            Self::SLOWER => "that has measured faster than rewinding it".into(),
            Self(call) => match Sysno::new(call as usize).map_or("an unknown one", |call| call.name()) {
                "clone" | "clone3" | "fork" | "vfork" | "execve" => {
                    "it starts threads or processes, or checks for leaks".into()
                }
                name => format!("it makes a system call that cannot be undone: {name}"),
            },
        }
    }
}

/// The obstacle that has ended the rewinding of a program. All workers of a campaign share it.
#[derive(Debug, Clone)]
pub struct Fallback(pub SharedCells);

impl Fallback {
    /// The number of cells that it needs. The first is left to the flags of [`KnownLeaks`](crate::known_leaks::KnownLeaks).
    pub(super) const CELLS: usize = 2;

    /// The obstacle, unless the program is still being rewound.
    #[inline]
    pub fn get(&self) -> Option<Obstacle> {
        self.0.get(1).checked_sub(1).map(Obstacle)
    }

    pub(super) fn set(&self, Obstacle(number): Obstacle) {
        self.0.set(1, number.wrapping_add(1));
    }
}
