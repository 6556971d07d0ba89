//! The state machine on a pretend clock. Every scenario also checks that replaying its encoded decisions gives the same run.

use std::sync::Arc;

use bytes::Bytes;
use muster_shared::{
    blob::Blob,
    codec,
    money::Tokens,
    outcome::{Cause, Form, Outcome, Output, Product},
    report::Status,
    settings::Settings,
    wire::{Claim, Report, Request, Restart, Settlement},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

struct Scenario {
    run: Run,
    replayed: Run,
    moment: Moment,
}

fn loaded<T>(value: T) -> Loaded<T> {
    Loaded { blob: Blob::Inline(Bytes::new()), value: Some(Arc::new(value)) }
}

/// The start of a job of `subtasks`, each an id with its dependencies. `more` adds keys or replaces them.
pub fn start(subtasks: &[(&str, &[&str])], more: Value) -> Start {
    let subtasks: Value =
        subtasks.iter().map(|(id, after)| json!({"id": id, "instruction": id, "depends_on": after})).collect();
    let mut job = json!({"task": "t", "model": "local/m", "merge": "collect", "plan": {"subtasks": subtasks}});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let model = json!({"context": 100_000, "usd_per_million": {"input": 1, "output": 1}});
    let submission = serde_json::from_value(json!({"job": job, "models": {"local/m": model, "local/spare": model}}));
    let (setup, plan, _) = crate::intake::resolve(submission.unwrap(), &Settings::default()).unwrap();
    Start {
        generation: Default::default(),
        setup: loaded(setup),
        prepared: plan.map(loaded),
        pool: Pool::default(),
        plan_only: false,
        pilot: None,
        at: 0,
    }
}

pub fn success(text: &str) -> Outcome {
    let output = Output { blob: Blob::Inline(text.to_owned().into()), form: Form::Text };
    Outcome::Succeeded(Product::new(output))
}

impl Scenario {
    fn planned(subtasks: &[(&str, &[&str])], more: Value) -> Self {
        let start = start(subtasks, more);
        let id: RunId = "run".parse().unwrap();
        let mut scenario = Self {
            run: Run::start(id.clone(), start.clone()),
            replayed: Run::new(id, start),
            moment: Moment { now: 1, jitter: 0.5 },
        };
        scenario.step(|_, _| {});
        scenario
    }

    fn step<T>(&mut self, change: impl FnOnce(&mut Run, Moment) -> T) -> T {
        let result = change(&mut self.run, self.moment);
        for decision in self.run.take_decisions() {
            self.replayed.apply(&codec::decode(&codec::encode(&decision)).unwrap());
        }
        assert!(self.run == self.replayed, "replay gives another state");
        result
    }

    fn event(&mut self, event: Event) {
        self.step(|run, moment| run.handle(event, moment));
    }

    fn dispatch(&mut self) -> Option<AttemptId> {
        let (_, node) = self.run.lanes().filter_map(|(_, queue)| queue.next(self.moment.now)).min()?;
        self.step(|run, moment| run.dispatch(node, moment.now))
    }

    fn wake_at(&self) -> Option<Millis> {
        self.run.lanes().filter_map(|(_, queue)| queue.wake_at(self.moment.now)).min()
    }

    fn lose(&mut self, attempt: AttemptId) {
        self.event(Event::Lost { attempt, alone: true });
    }

    #[track_caller]
    fn expect_dispatch(&mut self, id: &str) -> AttemptId {
        let attempt = self.dispatch().expect("nothing is ready");
        assert_eq!(self.run.assignment(attempt).unwrap().subtask, id);
        attempt
    }

    fn report(&mut self, attempt: AttemptId, outcome: Outcome) {
        let calls = vec![Settlement {
            call: 0,
            tokens: Tokens { input: 10, ..Tokens::default() },
            metered: true,
            hearsay: None,
            request: None,
        }];
        self.event(Event::Reported(
            Report { generation: Default::default(), attempt, outcome, calls, transcript: None, checkpoint: None },
            None,
        ));
    }

    fn finish(&mut self, attempt: AttemptId, text: &'static str) {
        self.report(attempt, success(text));
    }

    fn fail(&mut self, attempt: AttemptId, cause: Cause, feedback: Option<&'static str>) {
        self.report(
            attempt,
            Outcome::Failed {
                failure: Failure::new(cause, "it failed"),
                feedback: feedback.map(|text| Blob::Inline(text.into())),
            },
        );
    }

    fn admit(&mut self, attempt: AttemptId, tokens: u64) -> Admission {
        self.step(|run, moment| run.admit(attempt, 0, &Tokens { input: tokens, ..Tokens::default() }, moment))
    }

    fn claim(&mut self, attempt: AttemptId) {
        self.event(Event::Claimed(Claim { generation: Default::default(), attempt, worker: "w".into(), nonce: 0 }));
    }
}

#[test]
fn a_late_answer_from_a_replaced_worker_counts_for_its_cost_alone() {
    let mut run = Scenario::planned(&[("models", &[]), ("api", &["models"])], json!({"attempts": 1}));
    let first = run.expect_dispatch("models");
    run.lose(first);
    let second = run.expect_dispatch("models");

    run.finish(first, "stale schema");
    assert_eq!(run.dispatch(), None);

    run.finish(second, "fresh schema");
    run.finish(second, "fresh schema");
    let api = run.expect_dispatch("api");
    assert_eq!(run.run.assignment(api).unwrap().results[0].output.blob, Blob::Inline("fresh schema".into()));
    assert_eq!(run.run.progress().usage.input_tokens, 20);
}

#[test]
fn the_longest_chain_starts_first() {
    let mut run =
        Scenario::planned(&[("alone", &[]), ("head", &[]), ("middle", &["head"]), ("tail", &["middle"])], json!({}));
    run.expect_dispatch("head");
    run.expect_dispatch("alone");
}

#[test]
fn a_transient_failure_backs_off_and_does_not_erase_what_a_check_said() {
    let mut run = Scenario::planned(&[("a", &[])], json!({}));
    let first = run.expect_dispatch("a");
    run.fail(first, Cause::CheckFailed, Some("line 7"));
    let second = run.expect_dispatch("a");
    run.fail(second, Cause::ProviderError, None);
    assert_eq!((run.dispatch(), run.wake_at()), (None, Some(1001)));

    run.moment.now = 1001;
    let third = run.expect_dispatch("a");
    assert_eq!(run.run.assignment(third).unwrap().feedback, Some(Blob::Inline("line 7".into())));
}

#[test]
fn a_subtask_that_kills_every_worker_fails_for_good() {
    let mut run = Scenario::planned(&[("a", &[])], json!({}));
    while let Some(attempt) = run.dispatch() {
        run.lose(attempt);
    }
    assert_eq!(
        (run.run.progress().status, run.run.subtask_report(0).unwrap().cause),
        (RunStatus::Failed, Some(Cause::WorkerLost))
    );
}

#[test]
fn backoff_doubles_then_the_breaker_allows_one_try_after_its_cooldown_and_never_adds_to_attempts() {
    for (attempts, waits, cause) in [
        (10, vec![500, 1000, 30_000], Cause::CircuitBreaker),
        (4, vec![500, 1000, 30_000], Cause::CircuitBreaker),
        (3, vec![500, 1000], Cause::ProviderError),
    ] {
        let (mut run, mut waited) = (Scenario::planned(&[("a", &[])], json!({"attempts": attempts})), vec![]);
        while let Some(attempt) = run.dispatch() {
            run.fail(attempt, Cause::ProviderError, None);
            waited.extend(run.wake_at().map(|at| at - std::mem::replace(&mut run.moment.now, at)));
        }
        let report = run.run.subtask_report(0).unwrap();
        assert_eq!((report.attempts as usize, waited, report.cause), (waits.len() + 1, waits, Some(cause)));
    }
}

#[test]
fn a_bad_shape_gets_one_repair_and_then_the_fallback_model_and_neither_uses_an_attempt() {
    let mut run = Scenario::planned(&[("a", &[])], json!({"attempts": 1, "models": {"fallback": "local/spare"}}));
    let mut models = vec![];
    while let Some(attempt) = run.dispatch() {
        models.push(run.run.model_of(attempt).unwrap().name.to_string());
        run.fail(attempt, Cause::BadOutput, Some("no `ok`"));
    }
    assert_eq!(models, ["local/m", "local/m", "local/spare"]);
    assert_eq!(run.run.subtask_report(0).map(|report| (report.attempts, report.degraded)), Some((1, false)));

    run.event(Event::Requested(Request::Retry(Restart::default())));
    let again = run.expect_dispatch("a");
    assert_eq!(run.run.model_of(again).unwrap().name.name(), "m");
}

#[test]
fn a_lost_call_counts_at_its_worst_until_a_late_report_says_what_it_cost() {
    let mut run = Scenario::planned(&[("a", &[])], json!({}));
    let first = run.expect_dispatch("a");
    assert_eq!(run.admit(first, 100), Admission::Free);
    run.lose(first);
    let usage = run.run.progress().usage;
    assert_eq!((usage.input_tokens, usage.unmetered_tokens, usage.usd, usage.calls), (100, 100, Some(0.0001), 1));

    run.finish(first, "late");
    let usage = run.run.progress().usage;
    assert_eq!((usage.input_tokens, usage.unmetered_calls, usage.usd, usage.calls), (10, 0, Some(0.00001), 1));
}

#[test]
fn tolerate_is_a_share_rounded_down() {
    let tolerated = |share: f64, count: usize| {
        muster_shared::job::Job { tolerate: Some(share), ..Default::default() }.tolerated(count)
    };
    assert_eq!(
        [tolerated(0.1, 9), tolerated(0.1, 10), tolerated(0.29, 100), tolerated(0.57, 100), tolerated(0.0, 250_000)],
        [0, 1, 29, 57, 0]
    );
}

#[test]
fn a_run_pauses_for_money_only_when_no_permit_is_outstanding_and_a_lost_call_counts_as_spent() {
    let mut run = Scenario::planned(&[("a", &[]), ("b", &[])], json!({"budget": {"tokens": 150}}));
    let (a, b) = (run.expect_dispatch("a"), run.expect_dispatch("b"));
    assert_eq!(
        [run.admit(a, 100), run.admit(a, 100), run.admit(b, 100)],
        [Admission::Permitted, Admission::Permitted, Admission::Wait]
    );

    run.lose(a);
    assert_eq!(run.admit(b, 100), Admission::Stop);
    assert_eq!(run.run.progress().cause, Some(Cause::CostCeiling));
}

#[test]
fn work_in_flight_is_kept_when_a_run_pauses() {
    let mut run = Scenario::planned(&[("a", &[]), ("b", &[])], json!({}));
    let (a, b) = (run.expect_dispatch("a"), run.expect_dispatch("b"));
    run.claim(b);
    run.fail(a, Cause::BadKey, None);
    assert_eq!((run.dispatch(), run.run.progress().status), (None, RunStatus::Running));

    run.finish(b, "paid for");
    let progress = run.run.progress();
    assert_eq!((progress.status, progress.counts.succeeded), (RunStatus::Paused, 1));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_comes_in_whatever_order_the_run_keeps_its_promises(
        edges in prop::collection::vec(any::<u8>(), 1..8),
        moves in prop::collection::vec((0..15u8, any::<u32>()), 0..120),
        tolerate in 0.0..1.0,
        synthesize: bool,
    ) {
        let ids = ["a", "b", "c", "d", "e", "f", "g"];
        let after: Vec<Vec<&str>> = edges.iter().enumerate().map(|(index, bits)| (0..index).filter(|other| bits >> other & 1 == 1).map(|other| ids[other]).collect()).collect();
        let subtasks: Vec<(&str, &[&str])> = ids.iter().copied().zip(after.iter().map(Vec::as_slice)).collect();
        let mut run = Scenario::planned(&subtasks, json!({"tolerate": tolerate, "attempts": 2, "merge": if synthesize { "synthesize" } else { "collect" }}));
        let dispatch = |run: &mut Scenario| {
            let attempt = run.dispatch()?;
            let graph = &run.run.graph;
            let node = &graph[run.run.attempts[attempt as usize].node];
            assert!(node.product.is_none(), "finished work is dispatched again");
            assert!(node.feeds.iter().all(|feed| graph[feed.node].status == Status::Succeeded), "it starts before its dependencies");
            Some(attempt)
        };
        for (choice, pick) in moves {
            let attempt = pick % (run.run.attempts.len() as u32 + 1);
            run.moment.now += u64::from(pick % 700);
            match choice {
                0..=3 => drop(dispatch(&mut run)),
                4 | 5 => run.finish(attempt, "done"),
                6 | 7 => run.fail(attempt, [Cause::CheckFailed, Cause::ProviderError, Cause::BadRequest, Cause::BadKey, Cause::BadOutput][(pick >> 8) as usize % 5], None),
                8 => run.lose(attempt),
                9 => run.claim(attempt),
                10 => run.event(Event::Requested(Request::Cancel {})),
                11 => run.event(Event::Requested(Request::Abandon { pool: None })),
                12 => run.event(Event::Requested(Request::Resume(Restart::default()))),
                13 => run.event(Event::Requested(Request::Resume(Restart { finish: true, ..Restart::default() }))),
                _ => run.event(Event::Requested(Request::Retry(Restart::default()))),
            }
        }
        // Once nothing more goes wrong, retrying brings any run to success.
        for _ in 0..50 {
            run.moment.now += 60_000;
            run.event(Event::Requested(Request::Retry(Restart::default())));
            while dispatch(&mut run).is_some() {}
            run.run.live().clone().into_iter().for_each(|attempt| run.finish(attempt, "done"));
        }
        prop_assert_eq!(run.run.progress().status, RunStatus::Succeeded);
        for node in run.run.graph.own() {
            let accepted = run.run.graph[node].attempts.iter().filter(|&&attempt| run.run.attempts[attempt as usize].ending == Some(Ending::Succeeded {}));
            prop_assert_eq!(accepted.count(), 1);
        }
        prop_assert!(run.run.merge.is_none_or(|merge| run.run.graph[merge].feeds.len() == edges.len()), "the synthesis lacks a result");
    }
}
