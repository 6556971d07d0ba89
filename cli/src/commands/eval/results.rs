//! What an eval measured, and how that compares with an earlier one. Programs rely on these field names.

use indexmap::IndexMap;
use muster_types::{
    ids::{ModelName, RunId},
    money::Usd,
    plan::Origin,
};
use serde::{Deserialize, Serialize};

use super::scoring::PlanScore;

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub version: String,
    pub started_at: String,
    pub models: Vec<ModelName>,
    pub repeats: u16,
    /// Why it did not finish.
    pub stopped: Option<String>,
    /// Of every run, one that was stopped included.
    pub tokens: u64,
    pub usd: Option<Usd>,
    pub regressions: Vec<String>,
    /// A repeat's value here is its mean over the cases.
    pub overall: Compared,
    pub cases: Vec<Compared>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Compared {
    pub name: String,
    pub kind: String,
    pub muster: Side,
    pub baseline: Side,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Side {
    pub measures: IndexMap<String, Spread>,
    pub trials: Vec<Trial>,
}

/// One run of one case by one side.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Trial {
    /// None if muster refused the plan.
    pub run: Option<RunId>,
    /// The run's, or `refused`.
    pub status: String,
    pub reason: Option<String>,
    pub planned_by: Option<Origin>,
    pub plan: Option<PlanScore>,
    /// The share of its subtasks that succeeded. Like `success`, it is null where only plans are scored.
    pub completion: Option<f64>,
    pub success: Option<bool>,
    pub tokens: u64,
    pub usd: Option<Usd>,
    pub seconds: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub count: usize,
    pub mean: f64,
    /// The sample's standard deviation.
    pub deviation: f64,
    pub min: f64,
    pub max: f64,
}

pub struct Measure {
    pub key: &'static str,
    pub title: &'static str,
    of: fn(&Trial) -> Option<f64>,
    pub show: fn(f64) -> String,
    /// From 0 to 1.
    pub is_share: bool,
}

const fn share(key: &'static str, title: &'static str, of: fn(&Trial) -> Option<f64>) -> Measure {
    Measure { key, title, of, show: |share| format!("{:.0}%", share * 100.0), is_share: true }
}

const fn amount(
    key: &'static str,
    title: &'static str,
    of: fn(&Trial) -> Option<f64>,
    show: fn(f64) -> String,
) -> Measure {
    Measure { key, title, of, show, is_share: false }
}

pub const MEASURES: [Measure; 8] = [
    share("success", "Success", |it| it.success.map(f64::from)),
    share("completion", "Completion", |it| it.completion),
    share("plan", "Plan score", |it| Some(it.plan.as_ref()?.score)),
    share("coverage", "Coverage", |it| Some(it.plan.as_ref()?.coverage)),
    share("overlap", "Overlap", |it| Some(it.plan.as_ref()?.overlap)),
    amount(
        "tokens",
        "Tokens",
        |it| Some(it.tokens as f64),
        |tokens| indicatif::HumanCount(tokens.round() as u64).to_string(),
    ),
    amount("usd", "Cost", |it| it.usd.map(Usd::to_dollars), |dollars| Usd::from_dollars(dollars).to_string()),
    amount("seconds", "Time", |it| Some(it.seconds), |seconds| format!("{seconds:.1}s")),
];

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.collect();
        let count = values.len();
        let min = values.iter().copied().reduce(f64::min)?;
        let max = values.iter().copied().reduce(f64::max)?;
        let mean = values.iter().sum::<f64>() / count as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self { count, mean, deviation: (squares / (count - 1).max(1) as f64).sqrt(), min, max })
    }
}

impl Side {
    /// The mean, with the range if the repeats differ.
    pub fn describe(&self, Measure { key, show, .. }: &Measure) -> String {
        match self.measures.get(*key) {
            Some(it) if show(it.min) != show(it.max) => {
                format!("{} ({} to {})", show(it.mean), show(it.min), show(it.max))
            }
            Some(it) => show(it.mean),
            None => "-".into(),
        }
    }
}

/// Each measure's spread over the repeats that all of `sides` have, of its mean over those that ran at all.
fn measures(sides: &[&Side]) -> IndexMap<String, Spread> {
    let ran = || sides.iter().filter(|side| !side.trials.is_empty());
    let repeats = ran().map(|side| side.trials.len()).min().unwrap_or(0);
    let spread = |Measure { key, of, .. }: &Measure| {
        let mean = |repeat: usize| Some(Spread::of(ran().filter_map(|side| of(&side.trials[repeat])))?.mean);
        Some((key.to_string(), Spread::of((0..repeats).filter_map(mean))?))
    };
    MEASURES.iter().filter_map(spread).collect()
}

impl Results {
    pub fn summarise(&mut self) {
        for side in self.cases.iter_mut().flat_map(|case| [&mut case.muster, &mut case.baseline]) {
            side.measures = measures(&[side]);
        }
        self.overall.name = "overall".into();
        self.overall.muster.measures = measures(&Vec::from_iter(self.cases.iter().map(|case| &case.muster)));
        self.overall.baseline.measures = measures(&Vec::from_iter(self.cases.iter().map(|case| &case.baseline)));
    }

    /// What muster does worse than it did, by more than `tolerance` and twice the standard error of the difference. Time
    /// and prices depend on more than muster, and are left out.
    pub fn regressions_from(&self, earlier: &Self, tolerance: f64) -> Vec<String> {
        let pairs =
            self.cases.iter().filter_map(|now| Some((now, earlier.cases.iter().find(|then| then.name == now.name)?)));
        let pairs = pairs.filter(|(now, then)| !now.muster.trials.is_empty() && !then.muster.trials.is_empty());
        let (now, then): (Vec<&Side>, Vec<&Side>) =
            pairs.clone().map(|(now, then)| (&now.muster, &then.muster)).unzip();
        let overall = (now.len() > 1).then(|| ("overall", measures(&now), measures(&then)));
        let each = pairs.map(|(now, then)| (now.name.as_str(), measures(&[&now.muster]), measures(&[&then.muster])));
        let mut found = vec![];
        for (name, now, then) in overall.into_iter().chain(each) {
            for Measure { key, show, is_share, .. } in
                MEASURES.iter().filter(|it| ["success", "completion", "plan", "tokens"].contains(&it.key))
            {
                let (Some(now), Some(then)) = (now.get(*key), then.get(*key)) else { continue };
                let noise =
                    2.0 * [now, then].iter().map(|it| it.deviation.powi(2) / it.count as f64).sum::<f64>().sqrt();
                let (loss, allowed) = if *is_share {
                    (then.mean - now.mean, tolerance)
                } else {
                    (now.mean - then.mean, tolerance * then.mean)
                };
                if loss > allowed + noise + 1e-9 {
                    found.push(format!("{name}: {key} went from {} to {}", show(then.mean), show(now.mean)));
                }
            }
        }
        found
    }
}
