//! The `UserStats` that LibAFL components fire in the workers, combined into one value for each name.

use std::collections::BTreeMap;

use libafl::monitors::stats::{AggregatorOps, UserStats, UserStatsValue};
use serde::{Deserialize, Serialize};

/// The most names that are kept.
pub(super) const MAX_NAMES: usize = 64;
/// A name or a text is cut after this many characters.
const MAX_CHARS: usize = 200;

/// One statistic of the whole campaign.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserStat {
    /// Its value, unless it is text. A ratio or a percentage is a fraction of 1.
    pub value: Option<f64>,
    /// The value for people to read.
    pub text: String,
}

/// The latest value from each worker, by the statistic's name and then by the worker's index.
#[derive(Debug, Default)]
pub(super) struct UserStatsTable {
    latest: BTreeMap<String, BTreeMap<usize, UserStats>>,
    has_overflowed: bool,
}

impl UserStatsTable {
    /// Records a worker's `stats`. Returns true the first time that one is left out for lack of room.
    pub(super) fn update(&mut self, worker: usize, stats: Vec<(String, UserStats)>) -> bool {
        let had_overflowed = self.has_overflowed;
        for (name, value) in stats {
            let name = shortened(&name);
            if self.latest.len() < MAX_NAMES || self.latest.contains_key(&name) {
                self.latest.entry(name).or_default().insert(worker, value);
            } else {
                self.has_overflowed = true;
            }
        }
        self.has_overflowed && !had_overflowed
    }

    /// Each statistic over the workers, of which the first `active` are running.
    pub(super) fn combined(&self, active: usize) -> BTreeMap<String, UserStat> {
        let combined =
            |(name, values): (&String, _)| Some((name.clone(), describe(&combine(values, active)?)));
        self.latest.iter().filter_map(combined).collect()
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_CHARS).collect()
}

fn number(value: &UserStatsValue) -> Option<f64> {
    match *value {
        UserStatsValue::Number(number) => Some(number as f64),
        UserStatsValue::Float(number) | UserStatsValue::Percent(number) => Some(number),
        UserStatsValue::Ratio(part, whole) => Some(part as f64 / whole as f64),
        UserStatsValue::String(_) => None,
    }
    .filter(|number| number.is_finite())
}

fn describe(value: &UserStatsValue) -> UserStat {
    let text = match value {
        UserStatsValue::Ratio(part, whole) => format!("{part} of {whole}"),
        other => shortened(&other.to_string()),
    };
    UserStat { value: number(value), text }
}

/// Combines the workers' `values` as their `AggregatorOps` asks. Text is never combined: the first worker's stands.
///
/// A retired worker still counts towards a sum or a maximum. Otherwise its value is out of date, and is left out.
fn combine(values: &BTreeMap<usize, UserStats>, active: usize) -> Option<UserStatsValue> {
    let first = values.values().next()?;
    let all: Vec<&UserStatsValue> = values.values().map(UserStats::value).collect();
    let current = &all[..values.range(..active).count().max(1)];
    let size = |value: &UserStatsValue| number(value).unwrap_or(0.0);
    let by_size = |one: &&&UserStatsValue, other: &&&UserStatsValue| size(one).total_cmp(&size(other));
    match first.aggregator_op() {
        _ if number(first.value()).is_none() => Some(first.value().clone()),
        AggregatorOps::None => Some(first.value().clone()),
        AggregatorOps::Sum => Some(divided_sum(&all, 1)),
        AggregatorOps::Avg => Some(divided_sum(current, current.len() as u64)),
        AggregatorOps::Min => current.iter().min_by(by_size).map(|&value| value.clone()),
        AggregatorOps::Max => all.iter().max_by(by_size).map(|&value| value.clone()),
    }
}

/// The sum of `values` over `divisor`, in the form of the first value.
fn divided_sum(values: &[&UserStatsValue], divisor: u64) -> UserStatsValue {
    let result = values.iter().filter_map(|value| number(value)).sum::<f64>() / divisor as f64;
    match *values[0] {
        UserStatsValue::Number(_) if result.fract() == 0.0 => UserStatsValue::Number(result as u64),
        UserStatsValue::Ratio(_, whole) => {
            UserStatsValue::Ratio((result * whole as f64).round() as u64, whole)
        }
        UserStatsValue::Percent(_) => UserStatsValue::Percent(result),
        _ => UserStatsValue::Float(result),
    }
}

#[cfg(test)]
mod tests {
    use AggregatorOps::{Avg, Max, Min, Sum};
    use UserStatsValue::{Number, Percent, Ratio};

    use super::*;

    #[test]
    fn the_workers_values_are_combined_as_they_ask() {
        let text = |text: &'static str| UserStatsValue::String(text.into());
        // The third worker is retired.
        let cases = [
            (Sum, [Number(1), Number(2), Number(4)], Some(7.0), "7"),
            (Max, [Number(1), Number(2), Number(4)], Some(4.0), "4"),
            (Min, [Number(3), Number(2), Number(1)], Some(2.0), "2"),
            (Avg, [Number(1), Number(3), Number(50)], Some(2.0), "2"),
            (Avg, [Ratio(2, 16), Ratio(6, 16), Ratio(0, 16)], Some(0.25), "4 of 16"),
            (Avg, [Percent(0.25), Percent(0.75), Percent(0.0)], Some(0.5), "50.000%"),
            (Avg, [Ratio(1, 0), Ratio(1, 0), Ratio(1, 0)], None, "1 of 0"),
            (AggregatorOps::None, [Number(5), Number(6), Number(7)], Some(5.0), "5"),
            (Sum, [text("first"), text("second"), Number(1)], None, "first"),
        ];
        for (operation, values, value, text) in cases {
            let mut table = UserStatsTable::default();
            for (worker, value) in values.into_iter().enumerate() {
                table.update(worker, vec![("name".into(), UserStats::new(value, operation))]);
            }
            assert_eq!(table.combined(2)["name"], UserStat { value, text: text.into() }, "{operation:?}");
        }
    }

    #[test]
    fn names_past_the_limit_are_left_out_with_one_warning() {
        let mut table = UserStatsTable::default();
        let mut update =
            |name: usize| table.update(0, vec![(name.to_string(), UserStats::new(Number(1), Sum))]);
        let warned: Vec<usize> = (0..MAX_NAMES + 3).filter(|&name| update(name)).collect();
        assert_eq!(warned, [MAX_NAMES]);
        assert_eq!(table.combined(1).len(), MAX_NAMES);
    }
}
