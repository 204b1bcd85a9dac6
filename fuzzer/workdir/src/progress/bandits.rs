//! The statistics of the bandits in `progress.json`. Each arm has a name there, so a release may add or remove arms.

use std::collections::BTreeMap;

use kraken_os::shm::SharedCells;
use kraken_policy::roles::Role;
use libafl_kraken::launcher::Learned;
use libafl_kraken::{mutators, stages};
use serde::{Deserialize, Serialize};

/// The number of cells that hold one arm's statistics in [`Learned`].
const CELLS: usize = 6;
/// The first arm in the table of the roles holds the campaign's age.
const AGE: &str = "age";

/// The cells of each arm that has been pulled, by its name.
type Arms = BTreeMap<String, [u32; CELLS]>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Bandits {
    pub roles: Arms,
    pub stages: Arms,
    pub mutations: Arms,
    depths: Arms,
}

/// The names of a table's arms. Those after the `known` ones, such as added stages, are numbered.
fn names<'a>(known: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = String> {
    known.into_iter().map(String::from).chain((0usize..).map(|number| number.to_string()))
}

/// Divides `cells` among the arms. The zeros at their end may have been left out.
fn arms_in<'a>(cells: &[u32], known: impl IntoIterator<Item = &'a str>) -> Arms {
    let arms = cells.chunks(CELLS).map(|arm| std::array::from_fn(|cell| arm.get(cell).copied().unwrap_or(0)));
    names(known).zip(arms).filter(|(_, arm)| *arm != [0; CELLS]).collect()
}

/// The tables of `learned` with the names of their arms, in the order of the fields of [`Bandits`].
fn tables(learned: &Learned) -> [(SharedCells, Vec<&'static str>); 4] {
    let [mutations, depths] = learned.mutations();
    [
        (learned.labels(), [AGE].into_iter().chain(Role::ALL.map(Role::name)).collect()),
        (learned.stages(), stages::NAMES.into()),
        (mutations, mutators::operator_names()),
        (depths, Vec::new()),
    ]
}

impl Bandits {
    pub(super) fn of(learned: &Learned) -> Self {
        let [roles, stages, mutations, depths] = tables(learned).map(|(cells, known)| {
            arms_in(&Vec::from_iter((0..cells.all().len()).map(|index| cells.get(index))), known)
        });
        Self { roles, stages, mutations, depths }
    }

    /// An arm that this release does not have is left out.
    pub(super) fn write_to(&self, learned: &Learned) {
        let saved = [&self.roles, &self.stages, &self.mutations, &self.depths];
        for ((cells, known), arms) in tables(learned).into_iter().zip(saved) {
            for (first, name) in (0..cells.all().len()).step_by(CELLS).zip(names(known)) {
                (first..)
                    .zip(arms.get(&name).into_iter().flatten())
                    .for_each(|(index, &cell)| cells.set(index, cell));
            }
        }
    }
}

/// The same in work folders of format 1, where an arm is known only by its position.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Unnamed {
    roles: Vec<u32>,
    stages: Vec<u32>,
    mutations: [Vec<u32>; 2],
}

impl Unnamed {
    pub(super) fn add_to(self, bandits: &mut Bandits) {
        const ROLES: &str = "age plain subset deep thorough comparisons tables allocations limits";
        const STAGES: &str = "checksums sizes trim solve climb sweep mutate";
        const MUTATIONS: &str = "flip-bit random-byte add-to-integer boundary-integer small-integer length-integer delete insert-copy \
            overwrite-copy repeat insert-fill overwrite-fill insert-splice overwrite-splice splice-in-place \
            cross-over splice-at-anchors resize-field insert-known-token overwrite-known-token write-any-token \
            replace-integer replace-bytes word-to-token word-to-word insert-token punctuate change-number \
            delete-phrase wrap-phrase copy-phrase splice-phrase copy-target-phrase splice-after-lexeme \
            concatenate nest-phrase";
        bandits.roles.extend(arms_in(&self.roles, ROLES.split(' ')));
        bandits.stages.extend(arms_in(&self.stages, STAGES.split(' ')));
        bandits.mutations.extend(arms_in(&self.mutations[0], MUTATIONS.split(' ')));
        bandits.depths.extend(arms_in(&self.mutations[1], []));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arm_of_format_1_keeps_its_statistics_at_its_new_position() {
        // The first cell of each arm is one more than its old position.
        let table = |arms: u32| Vec::from_iter((1..=arms).flat_map(|arm| [arm, 0, 0, 0, 0, 0]));
        let mut bandits = Bandits::default();
        Unnamed { roles: table(9), stages: table(8), mutations: [table(36), vec![1]] }.add_to(&mut bandits);
        let learned = Learned::private().unwrap();
        bandits.write_to(&learned);
        assert_eq!(learned.stages().get(CELLS * (stages::NAMES.len() - 1)), 7);
        let read = Bandits::of(&learned);
        assert_eq!([read.stages["mutate"][0], read.stages["0"][0], read.roles["subset"][0]], [7, 8, 3]);
        assert!(!read.stages.contains_key("sweep") && !read.roles.contains_key("limits"));
        assert_eq!((read.mutations, read.depths), (bandits.mutations, bandits.depths));
    }
}
