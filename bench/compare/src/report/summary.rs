//! The figures that the trials on one library come to.

use crate::engines::Contender;
use crate::results::Trial;
use crate::statistics::{median, median_time};

/// Medians this close to the highest mean that the library cannot tell the engines apart.
const PLATEAU: f64 = 0.99;

/// One contender's trials. There is at least one.
pub struct Sample<'a> {
    pub contender: &'a Contender,
    pub trials: Vec<Trial>,
}

impl Sample<'_> {
    pub fn branches(&self) -> Vec<f64> {
        self.trials.iter().map(|trial| trial.branches() as f64).collect()
    }

    pub fn speeds(&self) -> Vec<f64> {
        self.trials.iter().map(Trial::speed).collect()
    }

    pub fn median(&self) -> f64 {
        median(&self.branches())
    }

    /// The median seconds until `bug`, which are infinite if most trials missed it.
    pub fn time_to_bug(&self, bug: &str) -> f64 {
        median_time(&Vec::from_iter(self.trials.iter().map(|trial| trial.bugs.get(bug).copied())))
    }

    /// The seconds and the median branches at each checkpoint.
    pub fn curve(&self) -> Vec<(f64, f64)> {
        let at = |index: usize| -> Vec<f64> {
            self.trials.iter().filter_map(|trial| Some(trial.coverage.get(index)?.branches as f64)).collect()
        };
        self.trials[0]
            .coverage
            .iter()
            .enumerate()
            .map(|(index, point)| (point.seconds, median(&at(index))))
            .collect()
    }

    /// The first checkpoint at which the median has reached `branches`.
    pub fn time_to(&self, branches: f64) -> Option<f64> {
        self.curve().into_iter().find(|&(_, reached)| reached >= branches).map(|(seconds, _)| seconds)
    }
}

pub struct Summary<'a> {
    pub library: &'a str,
    pub samples: Vec<Sample<'a>>,
}

impl Summary<'_> {
    pub fn sample(&self, contender: &Contender) -> Option<&Sample<'_>> {
        self.samples.iter().find(|sample| sample.contender == contender)
    }

    /// The trials of all contenders.
    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.samples.iter().flat_map(|sample| &sample.trials)
    }

    /// Kraken itself, or without it the first variant.
    pub fn baseline(&self) -> Option<&Sample<'_>> {
        self.samples.iter().find(|sample| !sample.contender.is_peer())
    }

    pub fn best_peer(&self) -> Option<&Sample<'_>> {
        let peers = self.samples.iter().filter(|sample| sample.contender.is_peer());
        peers.max_by(|a, b| a.median().total_cmp(&b.median()))
    }

    /// A contender's median over the best peer's.
    pub fn ratio(&self, contender: &Contender) -> Option<f64> {
        Some(self.sample(contender)?.median() / self.best_peer()?.median()).filter(|ratio| ratio.is_finite())
    }

    pub fn is_plateau(&self) -> bool {
        let highest = self.samples.iter().map(Sample::median).fold(0.0, f64::max);
        self.samples.len() > 1 && self.samples.iter().all(|sample| sample.median() >= PLATEAU * highest)
    }
}

/// The geometric mean of a contender's ratios, over the libraries that tell the engines apart.
pub fn mean_ratio(summaries: &[Summary], contender: &Contender) -> Option<f64> {
    let telling = summaries.iter().filter(|summary| !summary.is_plateau());
    let ratios: Vec<f64> = telling.filter_map(|summary| summary.ratio(contender)).collect();
    (!ratios.is_empty()).then(|| statrs::statistics::Statistics::geometric_mean(ratios))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engines::Engine;
    use crate::results::Point;

    /// Each trial is its branches after 10 and 20 seconds.
    fn sample<'a>(contender: &'a Contender, trials: &[[u64; 2]]) -> Sample<'a> {
        let trial = |&[early, late]: &[u64; 2]| Trial {
            coverage: vec![Point { seconds: 10.0, branches: early }, Point { seconds: 20.0, branches: late }],
            ..Trial::default()
        };
        Sample { contender, trials: trials.iter().map(trial).collect() }
    }

    #[test]
    fn the_mean_is_against_each_librarys_best_peer_and_skips_plateaus() {
        let all = [Engine::Kraken, Engine::Aflpp, Engine::Libafl].map(Contender::plain);
        let summaries = [[200, 100, 50], [800, 20, 100], [1000, 995, 991]].map(|branches| Summary {
            library: "",
            samples: all.iter().zip(branches).map(|(one, last)| sample(one, &[[0, last]])).collect(),
        });
        assert_eq!(summaries.each_ref().map(Summary::is_plateau), [false, false, true]);
        assert!((mean_ratio(&summaries, &all[0]).unwrap() - 4.0).abs() < 1e-9);
        assert_eq!(mean_ratio(&summaries[2..], &all[0]), None);
    }

    #[test]
    fn time_to_follows_the_median_trial() {
        let kraken = Contender::plain(Engine::Kraken);
        let sample = sample(&kraken, &[[90, 99], [50, 80], [10, 20]]);
        assert_eq!([50.0, 51.0, 81.0].map(|goal| sample.time_to(goal)), [Some(10.0), Some(20.0), None]);
    }
}
