//! Whole runs of a cascade, on pretend models that are right as often as each test says.

use muster_types::{
    cascade::{CascadeTask, Fingerprint, Score},
    model::Role,
    money::Tokens,
    report::CascadeReport,
    status::RunStatus,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::{
    assignment,
    policy::Moment,
    report,
    run::{Event, Run},
    scenario::{cascade_outcome, report_of, start_with_rows, success},
};

const ROWS: usize = 3000;
const AGREEMENT: f64 = 0.95;
/// Of a call, and of each row in it.
const CALL_TOKENS: u64 = 150;
const ROW_TOKENS: u64 = 40;
/// What a confidence adds to each of the cheap model's rows.
const CONFIDENCE_TOKENS: u64 = 4;

#[derive(Clone, Copy, Debug)]
enum Cheap {
    /// Right on 90%. It doubts 90% of its wrong answers, and 10% of its right ones.
    Good,
    /// Right on 10%, with any confidence.
    Useless,
    /// Right on 85%, and certain of everything.
    Overconfident,
    /// Right on 93%, and surest where it is wrong.
    Misleading,
}

impl Cheap {
    fn answer(self, random: &mut StdRng) -> Fingerprint {
        let is_right = random.random_bool(match self {
            Self::Good => 0.9,
            Self::Useless => 0.1,
            Self::Overconfident => 0.85,
            Self::Misleading => 0.93,
        });
        let is_sure = random.random_bool(if is_right { 0.9 } else { 0.1 });
        let confidence = match self {
            Self::Good => random.random_range(if is_sure { 0.8..1.0 } else { 0.0..0.8 }),
            Self::Useless => random.random(),
            Self::Overconfident => 1.0,
            Self::Misleading => random.random_range(if is_right { 0.0..1.0 } else { 0.9..1.0 }),
        };
        Fingerprint { score: Score::new(confidence, random.random()), hash: u64::from(!is_right) }
    }
}

struct Played {
    agreement: f64,
    /// As a share of what the job's model alone would cost.
    cost: f64,
    report: CascadeReport,
}

fn play(cheap: Cheap, seed: u64) -> Played {
    let mut random = StdRng::seed_from_u64(seed);
    let answers: Vec<Fingerprint> = (0..=ROWS).map(|_| cheap.answer(&mut random)).collect();
    let each = json!({"rows": "t.csv", "instruction": "{n}", "batch": 20, "schema": {"type": "integer"}});
    let job = json!({"task": format!("seed {seed}"), "each": each, "cascade": {"model": "local/cheap", "agreement": AGREEMENT}});
    let mut run = Run::start("run".parse().unwrap(), start_with_rows(job, ROWS));
    let first_row = run.state().spec().table_rows().start;
    let answer_at = |position: u32| answers[(position - first_row) as usize];
    let moment = Moment { now: 1, jitter: 0.5 };
    let next = |run: &Run| run.state().ready().filter_map(|(_, queue)| queue.next(1)).min();
    while let Some((_, node)) = next(&run) {
        let attempt = run.dispatch(node, moment).unwrap();
        let assignment = assignment::for_attempt(run.state(), attempt).unwrap();
        let files = &run.state().subtask(node).unwrap().files;
        let (outcome, row_tokens) = match assignment.cascade {
            Some(CascadeTask::Try { .. }) => (
                cascade_outcome(&assignment, files.iter().copied().map(answer_at).collect()),
                ROW_TOKENS + CONFIDENCE_TOKENS,
            ),
            Some(CascadeTask::Compare {}) => (
                cascade_outcome(&assignment, vec![Fingerprint { score: Score::LOWEST, hash: 0 }; files.len()]),
                ROW_TOKENS,
            ),
            None => (success("answers"), ROW_TOKENS),
        };
        let mut report = report_of(attempt, outcome);
        report.calls[0].tokens = Tokens { input: CALL_TOKENS + row_tokens * files.len() as u64, ..Tokens::default() };
        run.handle(Event::Reported(report, None), moment);
    }
    let state = run.state();
    assert_eq!(state.status(), RunStatus::Succeeded);
    let report = report::cascade(state).unwrap();
    assert_eq!(report.cheap + report.escalated + report.sampled, ROWS);
    let wrong = state.inputs_answered_by(Role::Cheap).filter(|&position| answer_at(position).hash != 0).count();
    let alone = (ROWS as u64 / 20 * CALL_TOKENS + ROWS as u64 * ROW_TOKENS) as f64 / 1e6;
    let cost = report::progress(state).usage.usd.unwrap().to_dollars() / alone;
    Played { agreement: 1.0 - wrong as f64 / ROWS as f64, cost, report }
}

#[test]
fn a_good_cheap_model_keeps_the_agreement_for_under_two_fifths_of_the_cost() {
    let Played { agreement, cost, report } = play(Cheap::Good, 0);
    assert!(agreement >= AGREEMENT && cost < 0.4, "{agreement}, {cost}");
    assert_eq!(report.sampled, 240);
    assert!(report.agreement.unwrap() > AGREEMENT && report.cheap_agreement.unwrap() < AGREEMENT);
}

#[test]
fn a_useless_cheap_model_is_dropped_after_the_sample() {
    let Played { agreement, cost, report } = play(Cheap::Useless, 0);
    assert!(agreement == 1.0 && cost < 1.02 && report.stopped, "{cost}");
    assert!(report.saved_usd.unwrap().to_dollars() < 0.0);
}

#[test]
#[ignore = "plays 4,000 runs"]
fn the_agreement_is_missed_in_at_most_one_run_of_twenty() {
    for cheap in [Cheap::Good, Cheap::Useless, Cheap::Overconfident, Cheap::Misleading] {
        let runs: Vec<Played> = (0..1000).map(|seed| play(cheap, seed)).collect();
        let missed = runs.iter().filter(|run| run.agreement < AGREEMENT - 1e-9).count();
        let mean = |of: fn(&Played) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        let dearest = runs.iter().map(|run| run.cost).fold(0.0, f64::max);
        let (agreement, cost) = (mean(|run| run.agreement), mean(|run| run.cost));
        println!(
            "{cheap:?}: missed in {missed}; mean agreement {agreement:.3}; mean cost {cost:.3}, at most {dearest:.3}"
        );
        assert!(missed <= 50, "{cheap:?}");
    }
}
