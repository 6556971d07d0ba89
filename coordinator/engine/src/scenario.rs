//! For tests: one run on a pretend clock. After every step it checks that replaying the encoded decisions gives the
//! same state.

use std::{ops::Deref, sync::Arc};

use bytes::Bytes;
use muster_jobfile::{compile, plan::check, settings::Settings};
use muster_types::{
    blob::{Blob, Object},
    cascade::{CascadeResult, CascadeTask, Fingerprint},
    code::Patch,
    codec,
    failure::{Cause, Failure},
    ids::{AttemptId, Generation, NodeId, Pool, RunId, Writer},
    money::Tokens,
    output::{Form, Output},
    page::Page,
    plan::{Origin, Plan},
    report::{SubtaskReport, Usage},
    result::{AttemptResult, Choice, ReviewFlag, Verdict},
    spec::RunSpec,
    steps::{InputFailure, RecordFacts, Records},
    time::Millis,
    wire::{Assignment, AttemptReport, CallBounds, Checkpoint, Claim, Delegation, Outcome, Request, Settlement},
};
use serde_json::{Value, json};

use crate::{
    assignment,
    decision::{Decision, Loaded, Start},
    policy::{Decisions, Moment, budget::Admission},
    report,
    run::{Event, Run},
    state::{CallId, RunState},
};

pub struct Scenario {
    run: Run,
    replayed: RunState,
    pub moment: Moment,
}

impl Deref for Scenario {
    type Target = RunState;

    fn deref(&self) -> &RunState {
        self.run.state()
    }
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn subtask(id: &str) -> Value {
    json!({"id": id, "instruction": id})
}

pub fn with(id: &str, keys: Value) -> Value {
    merged(subtask(id), keys)
}

pub fn after<const N: usize>(id: &str, dependencies: [&str; N]) -> Value {
    with(id, json!({"depends_on": dependencies[..]}))
}

/// A job's keys, with a plan of `subtasks`.
pub fn plan_of(subtasks: impl IntoIterator<Item = Value>, keys: Value) -> Value {
    merged(json!({"plan": {"subtasks": Value::from_iter(subtasks)}}), keys)
}

/// A plan is recorded by reference, so here the reference is the encoded plan itself.
fn loaded(plan: Plan) -> Loaded<Plan> {
    Loaded { blob: Blob::Inline(codec::encode(&plan)), value: Some(Arc::new(plan)) }
}

/// Decodes decisions as a replay would, and loads their plans.
pub fn replay(state: &mut RunState, decision: &Decision) {
    let mut decision: Decision = codec::decode(&codec::encode(decision)).unwrap();
    if let Some(plan) = decision.plan_mut() {
        let Blob::Inline(encoded) = &plan.blob else { panic!("the plan is an object") };
        plan.value = Some(Arc::new(codec::decode(encoded).unwrap()));
    }
    state.apply(&decision);
}

pub fn start_of(keys: Value) -> Start {
    start_with_rows(keys, 0)
}

/// The job may name `t.csv`, whose column `n` counts its `rows` from 1.
pub fn start_with_rows(keys: Value, rows: usize) -> Start {
    let table: String = (1..=rows).map(|number| format!("{number}\n")).collect();
    let files = Vec::from_iter((rows > 0).then(|| json!({"name": "t.csv", "text": format!("n\n{table}")})));
    let merge = if keys.get("steps").is_some() { json!({}) } else { json!({"merge": "collect"}) };
    let job = merged(merged(json!({"task": "t", "model": "local/m"}), merge), keys);
    let model = json!({"context": 100_000, "usd_per_million": {"input": 1, "output": 1}});
    let base = json!({"commit": "0".repeat(40), "author": "a"});
    let cheap = json!({"context": 100_000, "usd_per_million": {"input": 0.1, "output": 0.1}});
    let repository = job.get("repo").map(|_| json!({"base": base, "bundle": {"name": "b", "text": ""}, "files": []}));
    let submission = json!({"deliveries": {"local": ["batch"]}, "job": job, "files": files, "repository": repository, "models": {"local/m": model, "local/spare": model, "local/cheap": cheap}});
    let compiled = compile::compile(
        serde_json::from_value(submission).unwrap(),
        &Settings::default(),
        &mut compile::Objects::default(),
    )
    .unwrap();
    Start {
        generation: Generation::UNKNOWN,
        spec: Loaded { blob: Blob::Inline(Bytes::new()), value: Some(Arc::new(compiled.spec)) },
        prepared: compiled.plan.map(loaded),
        pool: Pool::default(),
        plan_only: false,
        pilot: None,
        user: None,
        at: 0,
    }
}

pub fn output(text: &str) -> Output {
    Output { blob: Blob::Inline(text.to_owned().into()), form: Form::Text }
}

pub fn success(text: &str) -> Outcome {
    Outcome::Succeeded(AttemptResult::new(output(text)))
}

/// A batch's result, which lacks the inputs at `failed`.
pub fn partly(failed: impl IntoIterator<Item = usize>) -> AttemptResult {
    let failure =
        |index| InputFailure { index, failure: Failure::new(Cause::CheckFailed, "it failed"), feedback: None };
    AttemptResult { failed_inputs: failed.into_iter().map(failure).collect(), ..AttemptResult::new(output("answers")) }
}

/// What a worker makes of these answers in a cascade.
pub fn cascade_outcome(assignment: &Assignment, answers: Vec<Fingerprint>) -> Outcome {
    let is_escalated = |index: &usize| matches!(assignment.cascade, Some(CascadeTask::Try { threshold }) if answers[*index].score <= threshold);
    let escalated = (0..answers.len()).filter(is_escalated).collect();
    let cascade = Some(Box::new(CascadeResult { answers: answers.into_iter().map(Some).collect(), escalated }));
    Outcome::Succeeded(AttemptResult { cascade, ..AttemptResult::new(output("answers")) })
}

/// Records of `bytes` each, by the place of the input that each is from and by its group. Only their facts are real.
pub fn records(made: impl IntoIterator<Item = (Option<u32>, u64)>, bytes: u32) -> Option<Box<Records>> {
    let items: Vec<RecordFacts> = made
        .into_iter()
        .map(|(from, group)| RecordFacts { from, hash: group, group: Some(group.to_string()) })
        .collect();
    let lines = Blob::Object(Object { writer: Writer::coordinator(), sha256: String::new(), size: 0 });
    let pages =
        (!items.is_empty()).then(|| Page { lines, ends: (1..=items.len() as u32).map(|nth| nth * bytes).collect() });
    Some(Box::new(Records { pages: Vec::from_iter(pages), items }))
}

pub fn verdict(text: &str, verdict: Verdict) -> Outcome {
    Outcome::Succeeded(AttemptResult { verdict: Some(Box::new(verdict)), ..AttemptResult::new(output(text)) })
}

/// A result with two sides, which waits for a person.
pub fn conflict(one: &str, other: &str) -> Outcome {
    let choices = [one, other].map(|side| Choice { from: side.into(), output: output(side) }).into();
    let review_flag = Some(Box::new(ReviewFlag { reason: "a tie".into(), choices }));
    Outcome::Succeeded(AttemptResult { review_flag, ..AttemptResult::new(output(one)) })
}

/// One unit for each of `subagents`, of which `spare` may go missing.
pub fn delegation(subagents: u32, spare: u32) -> Outcome {
    let task = |number: u32| Delegation {
        key: number.to_string(),
        task: Blob::Inline(Bytes::new()),
        units: vec![number.to_string()],
        spare,
        capabilities: vec![],
    };
    Outcome::Delegated { tasks: (0..subagents).map(task).collect() }
}

/// A planner's result, and the plan in it.
pub fn planner_result(plan: Plan, verdict: Option<Verdict>) -> (Outcome, Option<Arc<Plan>>) {
    let Loaded { blob, value } = loaded(plan);
    let result = AttemptResult::new(Output { blob, form: Form::Text });
    (Outcome::Succeeded(AttemptResult { verdict: verdict.map(Box::new), ..result }), value)
}

pub fn checked_plan(spec: &RunSpec, subtasks: impl IntoIterator<Item = Value>) -> Plan {
    let draft = serde_json::from_value(json!({"subtasks": Value::from_iter(subtasks)})).unwrap();
    check::resolve(&draft, spec, Origin::Job, None).unwrap()
}

pub fn checkpoint_with_patch(commit: &str) -> Box<Checkpoint> {
    let patch = Patch { commit: commit.into(), bundle: Blob::Inline(Bytes::new()), files: 1 };
    Box::new(Checkpoint { patch: Some(patch), ..Checkpoint::default() })
}

/// The report of an attempt that made one call of 10 tokens.
pub fn report_of(attempt: AttemptId, outcome: Outcome) -> AttemptReport {
    let tokens = Tokens { input: 10, ..Tokens::default() };
    let calls =
        vec![Settlement { call: 0, tokens, metered: true, self_reported: None, request: None, is_discounted: false }];
    AttemptReport { generation: Generation::UNKNOWN, attempt, outcome, calls, transcript: None, checkpoint: None }
}

impl Scenario {
    pub fn new(keys: Value) -> Self {
        Self::started(start_of(keys))
    }

    pub fn planned(subtasks: impl IntoIterator<Item = Value>, keys: Value) -> Self {
        Self::new(plan_of(subtasks, keys))
    }

    pub fn started(start: Start) -> Self {
        let id: RunId = "run".parse().unwrap();
        let replayed = RunState::new(id.clone(), start.clone());
        let mut scenario = Self { run: Run::start(id, start), replayed, moment: Moment { now: 1, jitter: 0.5 } };
        scenario.check_replay();
        scenario
    }

    fn check_replay(&mut self) {
        self.run.take_decisions().iter().for_each(|decision| replay(&mut self.replayed, decision));
        assert!(*self.run.state() == self.replayed, "replay gives another state");
    }

    pub fn decide(&mut self, policy: impl FnOnce(&RunState) -> Decisions) {
        self.run.decide(self.moment, policy);
        self.check_replay();
    }

    pub fn event(&mut self, event: Event) {
        self.run.handle(event, self.moment);
        self.check_replay();
    }

    pub fn request(&mut self, request: Request) {
        self.event(Event::Requested(request, None));
    }

    /// Starts the next attempt that is ready, if any is.
    pub fn dispatch(&mut self) -> Option<AttemptId> {
        loop {
            let (_, node) = self.ready().filter_map(|(_, queue)| queue.next(self.moment.now)).min()?;
            let attempt = self.run.dispatch(node, self.moment);
            self.check_replay();
            if attempt.is_some() {
                return attempt;
            }
        }
    }

    #[track_caller]
    pub fn expect_dispatch(&mut self, name: &str) -> AttemptId {
        let attempt = self.dispatch().expect("nothing is ready");
        assert_eq!(self.assignment(attempt).subtask, name);
        attempt
    }

    /// Dispatches the node of this name, and has it succeed.
    #[track_caller]
    pub fn complete(&mut self, name: &str, text: &str) {
        let attempt = self.expect_dispatch(name);
        self.finish(attempt, text);
    }

    /// Moves the clock to the end of the next backoff, and returns how long that took.
    pub fn wait_for_backoff(&mut self) -> Option<Millis> {
        let end = self.ready().filter_map(|(_, queue)| queue.wake_at(self.moment.now)).min()?;
        Some(end - std::mem::replace(&mut self.moment.now, end))
    }

    pub fn claim(&mut self, attempt: AttemptId) {
        self.event(Event::Claimed(Claim { generation: Generation::UNKNOWN, attempt, worker: "w".into(), nonce: 0 }));
    }

    pub fn admit(&mut self, attempt: AttemptId, tokens: u64) -> Admission {
        let bounds = CallBounds::Tokens(Tokens { input: tokens, ..Tokens::default() });
        let admission = self.run.admit(CallId { attempt, number: 0 }, bounds, None, self.moment);
        self.check_replay();
        admission
    }

    pub fn report(&mut self, attempt: AttemptId, outcome: Outcome) {
        self.event(Event::Reported(report_of(attempt, outcome), None));
    }

    pub fn report_plan(&mut self, attempt: AttemptId, subtasks: impl IntoIterator<Item = Value>) {
        let (outcome, plan) = planner_result(checked_plan(self.spec(), subtasks), None);
        self.event(Event::Reported(report_of(attempt, outcome), plan));
    }

    pub fn finish(&mut self, attempt: AttemptId, text: &str) {
        self.report(attempt, success(text));
    }

    pub fn finish_with_patch(&mut self, attempt: AttemptId, commit: &str) {
        let report =
            AttemptReport { checkpoint: Some(checkpoint_with_patch(commit)), ..report_of(attempt, success("")) };
        self.event(Event::Reported(report, None));
    }

    pub fn fail(&mut self, attempt: AttemptId, cause: Cause) {
        self.report(attempt, Outcome::Failed { failure: Failure::new(cause, "it failed"), feedback: None });
    }

    pub fn lose(&mut self, attempt: AttemptId) {
        self.event(Event::Lost { attempt, alone: true });
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> NodeId {
        self.graph().all().find(|&node| self.name(node) == name).expect("no node has that name")
    }

    pub fn assignment(&self, attempt: AttemptId) -> Assignment {
        assignment::for_attempt(self, attempt).unwrap()
    }

    pub fn subtask_report(&self, position: usize) -> SubtaskReport {
        report::subtask(self, position).unwrap()
    }

    pub fn usage(&self) -> Usage {
        report::progress(self).usage
    }
}
