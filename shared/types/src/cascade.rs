//! A cascade: a cheap model answers first, and the job's model takes what that one is unsure of.
//!
//! The guarantee is exact. Sort all the inputs on which the two models disagree by the cheap one's score, highest first.
//! The threshold stops short of the first sampled one after `allowed_misses`. Too many wrong answers are then kept only if
//! the sample holds unusually few of the top of that list, and that chance is hypergeometric.

use serde::{Deserialize, Serialize};

use crate::{
    limits::tolerated,
    money::{Tokens, Usd},
};

/// The chance that a run misses its `agreement`.
const RISK: f64 = 0.05;
/// A sample has room for about this many disagreements at the job's `agreement`. With fewer, it proves too little.
const SAMPLED_MISSES: f64 = 12.0;
/// Where a check decides, this many inputs show whether the cheap model passes often enough.
pub const CHECKED_SAMPLE: usize = 30;
/// Two models' prices are compared on this.
pub const TYPICAL_CALL: Tokens = Tokens { input: 1000, output: 100, cache_read: 0, cache_write: 0 };
const CONFIDENCE_STEPS: f64 = 1e9;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CascadePlan {
    pub agreement: f64,
    /// How many inputs the cheap model may answer for, with those of the sample.
    pub inputs: usize,
    /// Whether the answers are free text, so that passing the check is all that counts.
    pub is_by_check: bool,
}

/// A subtask's part in its job's cascade.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CascadePart {
    Sample,
    /// It waits for what the sample shows.
    Rest,
}

/// What an attempt does with its answers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CascadeTask {
    /// The cheap model keeps those that score above `threshold`, and escalates the rest.
    Try { threshold: Score },
    /// The job's model answers for the sample.
    Compare {},
}

/// A confidence, with a number drawn from the input's name that orders equal ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Score(u64);

impl Score {
    /// Below every answer's.
    pub const LOWEST: Self = Self(0);
    /// Above every answer's.
    pub const HIGHEST: Self = Self(u64::MAX);

    pub fn new(confidence: f64, draw: u32) -> Self {
        let steps = (confidence.clamp(0.0, 1.0) * CONFIDENCE_STEPS) as u64;
        Self((steps << 32 | u64::from(draw)) + 1)
    }

    pub fn confidence(self) -> f64 {
        (self.0.saturating_sub(1) >> 32) as f64 / CONFIDENCE_STEPS
    }
}

/// All that the coordinator knows of one answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub score: Score,
    /// The same for answers that agree.
    pub hash: u64,
}

/// What an attempt in a cascade reports beside its result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CascadeResult {
    /// For each of the subtask's inputs, unless it has no answer that passed.
    pub answers: Vec<Option<Fingerprint>>,
    /// The places of the inputs that the cheap model leaves to the job's.
    pub escalated: Vec<usize>,
}

/// What the sample has shown.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// `None` if the cheap model is not worth its cost.
    pub threshold: Option<Score>,
    pub sampled: usize,
    /// The sampled inputs on which the two models agree.
    pub agreed: usize,
    /// Those that score above the threshold, and the ones among them on which the models disagree.
    pub confident: usize,
    pub missed: usize,
    /// What each sampled input cost on the job's model.
    pub usd_per_input: Option<Usd>,
}

/// How many of `inputs` both models answer. `None` where that would be most of them.
pub fn sample_size(inputs: usize, agreement: f64) -> Option<usize> {
    let odds = Odds::new(inputs, agreement);
    let least = (1..=inputs * 2 / 3).find(|&sampled| odds.risk(sampled, 0) <= RISK)?;
    let wanted = (SAMPLED_MISSES / (1.0 - agreement)).max((inputs as f64).powf(2.0 / 3.0));
    Some((wanted.round() as usize).min(inputs / 4).max(least))
}

/// The lowest threshold that keeps the guarantee, if any does. `sample` has the cheap model's score for each sampled input
/// that it answered, and whether the job's model agreed.
pub fn lowest_threshold(plan: &CascadePlan, sample: &[(Score, bool)]) -> Option<Score> {
    let odds = Odds::new(plan.inputs, plan.agreement);
    let allowed_misses = (0..sample.len()).take_while(|&misses| odds.risk(sample.len(), misses) <= RISK).last()?;
    let mut misses: Vec<Score> = sample.iter().filter(|(_, agrees)| !agrees).map(|(score, _)| *score).collect();
    misses.sort_unstable();
    Some(misses.into_iter().nth_back(allowed_misses).unwrap_or(Score::LOWEST))
}

struct Odds {
    inputs: usize,
    /// How many outputs may differ from the job's model's.
    allowed_wrong: usize,
    log_factorials: Vec<f64>,
}

impl Odds {
    fn new(inputs: usize, agreement: f64) -> Self {
        let mut log_factorials = vec![0.0];
        for number in 1..=inputs {
            log_factorials.push(log_factorials[number - 1] + (number as f64).ln());
        }
        Self { inputs, allowed_wrong: tolerated(1.0 - agreement, inputs), log_factorials }
    }

    /// The chance of too many wrong outputs at worst, if the threshold lets `misses` of the sample's disagreements by.
    fn risk(&self, sampled: usize, misses: usize) -> f64 {
        let top = (self.allowed_wrong + 1 + misses).min(self.inputs);
        let log_ways = |drawn: usize| {
            Some(self.log_choose(top, drawn)? + self.log_choose(self.inputs - top, sampled.checked_sub(drawn)?)?)
        };
        let all_ways = self.log_choose(self.inputs, sampled).unwrap_or_default();
        (0..=misses).filter_map(log_ways).map(|ways| (ways - all_ways).exp()).sum()
    }

    fn log_choose(&self, from: usize, count: usize) -> Option<f64> {
        let rest = from.checked_sub(count)?;
        Some(self.log_factorials[from] - self.log_factorials[count] - self.log_factorials[rest])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_risk_is_that_of_drawing_without_replacement() {
        // Of 100 inputs 5 may be wrong. A sample of 10 has none of the top 6 with a chance of C(94, 10) / C(100, 10).
        assert!((Odds::new(100, 0.95).risk(10, 0) - 0.522_305).abs() < 1e-6);
    }

    #[test]
    fn the_sample_grows_with_the_agreement_and_more_slowly_than_the_job() {
        let sizes = |inputs| [0.9, 0.95, 0.99].map(|agreement| sample_size(inputs, agreement));
        assert_eq!(sample_size(20, 0.95), None);
        assert_eq!(sizes(100), [Some(25), Some(39), None]);
        assert_eq!(sizes(3000), [Some(208), Some(240), Some(750)]);
        assert_eq!(sizes(1_000_000), [Some(10_000); 3]);
    }

    #[test]
    fn a_score_orders_by_confidence_first() {
        assert!(Score::LOWEST < Score::new(0.0, 0));
        assert!(Score::new(0.5, u32::MAX) < Score::new(0.6, 0));
        assert!(Score::new(1.0, u32::MAX) < Score::HIGHEST);
        assert_eq!(Score::new(0.5, u32::MAX).confidence(), 0.5);
    }
}
