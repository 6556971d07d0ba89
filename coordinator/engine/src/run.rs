//! A run that is being decided: its state, and the decisions that the journal has yet to be given.

use std::sync::Arc;

use muster_types::{
    ids::{AttemptId, Generation, NodeId, RunId, UserName},
    model::Role,
    plan::Plan,
    wire::{AttemptReport, CallBounds, Claim, Request, Saved},
};

use crate::{
    assignment::synthesis,
    decision::{Decision, Loaded, Start},
    policy,
    policy::{
        Decisions, FollowUp, Moment, Next, budget,
        budget::{Admission, Allowance, PermitRequest},
        dispatch, planning, reports, requests, retry, review,
    },
    state::{CallId, RunState},
};

/// A fact for the run to answer. Any may come twice, or late.
#[derive(Clone, Debug)]
pub enum Event {
    Requested(Request, Option<UserName>),
    /// With the plan that is to run in place of the one that waits.
    Approved(Option<Loaded<Plan>>, Option<UserName>),
    Claimed(Claim),
    Saved(Saved),
    /// With the plan itself, when the result is one.
    Reported(AttemptReport, Option<Arc<Plan>>),
    /// `alone` if its worker held nothing else.
    Lost {
        attempt: AttemptId,
        alone: bool,
    },
}

impl Event {
    /// That of the run which a worker's event is about.
    pub fn generation(&self) -> Option<Generation> {
        match self {
            Self::Claimed(Claim { generation, .. })
            | Self::Saved(Saved { generation, .. })
            | Self::Reported(AttemptReport { generation, .. }, _) => Some(*generation),
            Self::Requested(..) | Self::Approved(..) | Self::Lost { .. } => None,
        }
    }
}

#[derive(Debug)]
pub struct Run {
    state: RunState,
    unrecorded: Vec<Decision>,
    /// See `PermitRequest`. It is worked out when it is first needed.
    outline_bytes: Option<u64>,
}

impl Run {
    pub fn start(id: RunId, start: Start) -> Self {
        let moment = Moment { now: start.at, jitter: 0.0 };
        let mut run = Self::from_replay(RunState::new(id, start.clone()));
        run.decide(moment, |state| Decisions::of(Decision::Started(start)).then_all(planning::start(state)));
        run
    }

    pub fn from_replay(state: RunState) -> Self {
        Self { state, unrecorded: vec![], outline_bytes: None }
    }

    pub fn state(&self) -> &RunState {
        &self.state
    }

    /// The decisions made since the last call.
    #[must_use = "the run stalls unless these are recorded and carried out"]
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.unrecorded)
    }

    /// Asks `policy`, and applies its decisions and those of its follow-ups, in order.
    pub fn decide(&mut self, moment: Moment, policy: impl FnOnce(&RunState) -> Decisions) {
        for next in policy(&self.state).0 {
            self.take_step(next, moment);
        }
    }

    fn take_step(&mut self, next: Next, moment: Moment) {
        match next {
            Next::Decide(decision) => {
                self.state.apply(&decision);
                self.unrecorded.push(decision);
            }
            Next::Ask(question) => {
                for next in policy::follow_up(&self.state, question, moment).0 {
                    self.take_step(next, moment);
                }
            }
        }
    }

    pub fn handle(&mut self, event: Event, moment: Moment) {
        self.decide(moment, |state| {
            let answer = match event {
                Event::Requested(request, user) => {
                    let action = requests::action(&request, user, moment.now);
                    requests::recording(action, requests::answer(state, request, moment.now))
                }
                Event::Approved(plan, user) => {
                    let action = requests::action(&Request::Approve { plan: None }, user, moment.now);
                    requests::recording(action, review::approve(state, plan))
                }
                Event::Claimed(claim) => reports::claim(state, &claim),
                Event::Saved(saved) => reports::save(state, saved.attempt, saved.checkpoint),
                Event::Reported(report, plan) => reports::receive(state, report, plan),
                Event::Lost { attempt, alone } => retry::after_loss(state, attempt, alone, moment.now),
            };
            answer.then(FollowUp::Advance)
        });
    }

    /// Takes one step with a ready node. Returns its attempt, if that step was one.
    pub fn dispatch(&mut self, node: NodeId, moment: Moment) -> Option<AttemptId> {
        let attempt = self.state.next_attempt_id();
        self.decide(moment, |state| dispatch::start(state, node, moment.now));
        self.state.attempt(attempt).map(|_| attempt)
    }

    /// Answers a request to make a call within `bounds`.
    pub fn admit(
        &mut self,
        call: CallId,
        bounds: CallBounds,
        allowance: Option<Allowance>,
        moment: Moment,
    ) -> Admission {
        let request = PermitRequest { call, bounds, allowance, outline_bytes: self.outline_bytes() };
        let (admission, decisions) = budget::admit(&self.state, &request, moment);
        self.decide(moment, |_| decisions);
        admission
    }

    fn outline_bytes(&mut self) -> u64 {
        let state = &self.state;
        let Some(model) = state.plan().and(state.spec().models.get(&Role::Synthesizer)) else { return 0 };
        *self.outline_bytes.get_or_insert_with(|| synthesis::plan_outline(state, model).len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use muster_types::{
        failure::Cause,
        status::{RunStatus, Status},
        wire::Restart,
    };
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;
    use crate::{decision::AttemptEnd, scenario::*};

    const CAUSES: [Cause; 5] =
        [Cause::CheckFailed, Cause::ProviderError, Cause::BadRequest, Cause::BadKey, Cause::BadOutput];

    fn checked_dispatch(run: &mut Scenario) -> Option<AttemptId> {
        let attempt = run.dispatch()?;
        let node = &run[run[attempt].node];
        assert!(node.result.is_none(), "finished work is dispatched again");
        assert!(node.inputs.iter().all(|input| run[input.node].status == Status::Succeeded), "it starts too soon");
        Some(attempt)
    }

    fn make_move(run: &mut Scenario, choice: u8, pick: u32) {
        let attempt = AttemptId(pick % (run.next_attempt_id().0 + 1));
        run.moment.now += u64::from(pick % 700);
        match choice {
            0..=3 => drop(checked_dispatch(run)),
            4 | 5 => run.finish(attempt, "done"),
            6 | 7 => run.fail(attempt, CAUSES[(pick >> 8) as usize % CAUSES.len()]),
            8 => run.lose(attempt),
            9 => run.claim(attempt),
            10 => run.request(Request::Cancel {}),
            11 => run.request(Request::Abandon { pool: None }),
            12 => run.request(Request::Resume(Restart::default())),
            13 => run.request(Request::Resume(Restart { finish: true, ..Restart::default() })),
            _ => run.request(Request::Retry(Restart::default())),
        }
    }

    /// Each byte's bits say which earlier subtasks its own depends on.
    fn graph(edges: &[u8]) -> Vec<Value> {
        let node = |(index, bits): (usize, &u8)| {
            let earlier: Vec<String> =
                (0..index).filter(|other| bits >> other & 1 == 1).map(|it| it.to_string()).collect();
            with(&index.to_string(), json!({"depends_on": earlier}))
        };
        edges.iter().enumerate().map(node).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_comes_in_whatever_order_the_run_keeps_its_promises(
            edges in prop::collection::vec(any::<u8>(), 1..8),
            moves in prop::collection::vec((0..15u8, any::<u32>()), 0..120),
            tolerate in 0.0..1.0,
            merge in prop::sample::select(&["synthesize", "collect"]),
        ) {
            let mut run = Scenario::planned(graph(&edges), json!({"tolerate": tolerate, "attempts": 2, "merge": merge}));
            for (choice, pick) in moves {
                make_move(&mut run, choice, pick);
            }
            // Once nothing more goes wrong, retrying brings any run to success.
            for _ in 0..50 {
                run.moment.now += 60_000;
                run.request(Request::Retry(Restart::default()));
                while checked_dispatch(&mut run).is_some() {}
                run.live().clone().into_iter().for_each(|attempt| run.finish(attempt, "done"));
            }
            prop_assert_eq!(run.status(), RunStatus::Succeeded);
            for node in run.graph().subtasks() {
                let accepted = run[node].attempts.iter().filter(|&&it| run[it].end == Some(AttemptEnd::Succeeded {}));
                prop_assert_eq!(accepted.count(), 1);
            }
            let merged = run.closing().merge.map(|merge| run[merge].inputs.len());
            prop_assert!(merged.is_none_or(|merged| merged == edges.len()), "the synthesis lacks a result");
        }
    }
}
