//! The one way to a model. For every call it asks the leader for a permit, sends the request, and settles its cost.

mod answers;
mod deferring;
mod spans;

use std::{
    convert::Infallible,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use muster_llm::{Exchange, Prompt, Provider, Request};
use muster_types::{
    failure::{Cause, Failure},
    model::{Delivery, Model},
    money::Tokens,
    retry::Backoff,
    wire::{
        AnnouncedLimit, Assignment, BatchAnswer, Call, CallBounds, CallOutcome, LeaderRequest, Permission, Settlement,
        Ticket,
    },
};
use tokio::{sync::oneshot, time::Instant};

pub use self::deferring::DeferredRequest;
use self::spans::CallSpan;
use super::{Log, Timer};
use crate::{host::Host, outcome::Halt};

/// What a provider may add to a request's own bytes: its chat template, and its wording for a schema.
const PROVIDER_TOKENS: u64 = 300;
/// The longest that a provider may hold the fleet's calls with one refusal.
const LONGEST_HOLD: Duration = Duration::from_secs(30 * 60);

pub struct ModelGateway<'a> {
    host: &'a Host,
    ticket: &'a Ticket,
    assignment: &'a Assignment,
    log: &'a Log,
    timer: &'a Timer,
    /// Every call so far, for the report.
    pub calls: Vec<Settlement>,
    /// The nonce of a claim that has yet to be made. The first request for a permit carries it.
    pub claim: Option<u64>,
    /// The answer from a provider's batch, until a call takes it.
    batch_answer: Option<&'a BatchAnswer>,
}

impl<'a> ModelGateway<'a> {
    pub fn new(host: &'a Host, ticket: &'a Ticket, assignment: &'a Assignment, log: &'a Log, timer: &'a Timer) -> Self {
        Self {
            host,
            ticket,
            assignment,
            log,
            timer,
            calls: vec![],
            claim: None,
            batch_answer: assignment.batch_answer.as_ref(),
        }
    }

    pub fn model(&self) -> anyhow::Result<&'a Model> {
        self.assignment.model.as_ref().ok_or_else(|| anyhow::anyhow!("the assignment names no model"))
    }

    pub fn provider(&self) -> Result<&'a Provider, Halt> {
        let provider = self.host.providers.get(&self.model()?.name);
        Ok(provider.map_err(|why| Failure::new(Cause::Unavailable, why.to_string()))?)
    }

    /// The most that `request` can be charged for.
    fn bounds(&self, request: &Request) -> Result<Tokens, Halt> {
        let input = request.most_input_tokens + PROVIDER_TOKENS;
        Ok(Tokens { input, output: self.provider()?.most_output(self.model()?, request), ..Tokens::default() })
    }

    /// Makes a call, waits out any rate limit, and says how it went. One with no `prompt` is an outside agent's.
    pub async fn send(
        &mut self,
        request: &Request,
        prompt: Option<&Prompt>,
    ) -> Result<(Exchange, Result<(), Halt>), Halt> {
        let model = self.model()?;
        let provider = self.provider()?;
        let unseen = Prompt::default();
        let bounds = self.bounds(request)?;
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        let mut throttled = Duration::ZERO;
        loop {
            let waiting = self.host.metrics.permit_wait.with_label_values(&[model.name.to_string()]).start_timer();
            let call = self.get_permit(CallBounds::Tokens(bounds)).await?;
            waiting.observe_duration();
            let mut exchange = Exchange::recording(prompt.is_none());
            let started = Instant::now();
            let time_left = self.timer.left();
            let announcing = self.announce(&call, &mut exchange);
            let sending = async {
                tokio::select! { sent = provider.send(request, &mut exchange) => sent, never = announcing => match never {} }
            };
            let result = self.timer.run(sending).await.and_then(|sent| Ok(sent?));
            let (outcome_word, outcome) =
                classify(&result, || exchange.retry_after.unwrap_or_else(|| backoff.next_delay()));
            let timer = self.host.metrics.calls.with_label_values(&[&model.name.to_string(), &outcome_word]);
            timer.observe(started.elapsed().as_secs_f64());
            let error = result.is_err().then_some(outcome_word);
            CallSpan {
                call: &call,
                model,
                cap: request.cap,
                prompt: prompt.unwrap_or(&unseen),
                exchange: &exchange,
                error,
            }
            .send(started.elapsed());
            provider.note_output(model, request, exchange.tokens.map_or(0, |tokens| tokens.output));
            self.settle(call, request, bounds, &exchange, outcome).await;
            match (outcome, result) {
                (CallOutcome::Throttled { wait }, _) if throttled + wait <= self.assignment.limits.rate_limit => {
                    // The coordinator holds the whole fleet for this long, but may not have been told.
                    self.unless_stopped(tokio::time::sleep(wait)).await.ok_or(Halt::Suspended)?;
                    throttled += wait;
                    self.timer.set_left(time_left);
                }
                (_, result) => {
                    self.log.add("answer", &exchange.text);
                    return Ok((exchange, result));
                }
            }
        }
    }

    /// Says when the model begins its answer, if other calls may be waiting for the provider to cache their prefix.
    fn announce(&self, call: &Call, exchange: &mut Exchange) -> impl Future<Output = Infallible> + use<'a> {
        let (begun, heard) = oneshot::channel();
        let backend = &self.host.backend;
        exchange.begun = (call.number == 0 && self.assignment.shared_prefix.is_some()).then_some(begun);
        let call = call.clone();
        async move {
            if heard.await.is_ok() {
                backend.tell(&LeaderRequest::Answering { call }).await;
            }
            std::future::pending().await
        }
    }

    pub async fn get_permit(&mut self, bounds: CallBounds) -> Result<Call, Halt> {
        let call = Call {
            run: self.ticket.run.clone(),
            generation: self.ticket.generation,
            attempt: self.ticket.attempt,
            number: self.calls.len() as u32,
        };
        let worker = self.host.name.clone();
        let previous = self.calls.last().copied();
        let nonce = self.claim;
        self.wait_for_permission(&LeaderRequest::Permit { call: call.clone(), bounds, worker, previous, nonce })
            .await?;
        self.claim = None;
        Ok(call)
    }

    /// Waits until the coordinator grants `ask`. The wait does not count toward the timeout.
    pub async fn wait_for_permission(&self, request: &LeaderRequest) -> Result<(), Halt> {
        match self.unless_stopped(self.host.wait_for_answer(request)).await {
            Some(Permission::Granted) => Ok(()),
            Some(Permission::Stop) | None => Err(Halt::Suspended),
        }
    }

    /// For a wait before a call. Nothing is paid for yet, so an interruption ends it too.
    async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        self.timer.cancel.run_until_cancelled(self.host.interrupted.run_until_cancelled(wait)).await.flatten()
    }

    async fn settle(
        &mut self,
        call: Call,
        request: &Request,
        bounds: Tokens,
        exchange: &Exchange,
        outcome: CallOutcome,
    ) {
        let settlement = Settlement {
            call: call.number,
            tokens: exchange.tokens.unwrap_or(bounds),
            metered: exchange.tokens.is_some(),
            self_reported: None,
            request: Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(&request.body)),
            // Whoever asks for flex through `extra_body` may have given its prices in the settings.
            is_discounted: exchange.is_flex && self.model().is_ok_and(|model| model.delivery == Delivery::Flex),
        };
        // The headers came at the start of the answer.
        let aged = |(limit, heard): &(AnnouncedLimit, Instant)| AnnouncedLimit {
            resets_in: limit.resets_in.map(|time| time.saturating_sub(heard.elapsed())),
            ..*limit
        };
        self.report_cost(call, settlement, outcome, exchange.announced_limits.iter().map(aged).collect()).await;
    }

    pub async fn report_cost(
        &mut self,
        call: Call,
        settlement: Settlement,
        outcome: CallOutcome,
        announced_limits: Vec<AnnouncedLimit>,
    ) {
        self.calls.push(settlement);
        let settle = LeaderRequest::Settle { call, settlement, outcome, announced_limits };
        // The report repeats the settlement, so a full send buffer is not worth waiting on.
        let _ = tokio::time::timeout(Duration::from_millis(500), self.host.backend.tell(&settle)).await;
    }
}

/// A call's outcome as a word for the metrics, and as what it shows of the provider.
fn classify(result: &Result<(), Halt>, wait: impl FnOnce() -> Duration) -> (String, CallOutcome) {
    let failure = match result {
        Ok(()) => return ("answered".into(), CallOutcome::Answered {}),
        Err(Halt::Failed { failure, .. }) => failure,
        Err(_) => return ("interrupted".into(), CallOutcome::Unknown {}),
    };
    let outcome = match failure.cause {
        Cause::RateLimit => CallOutcome::Throttled { wait: wait().clamp(Duration::from_millis(50), LONGEST_HOLD) },
        Cause::ProviderError | Cause::Timeout => CallOutcome::Faulted { error: failure.signature() },
        _ => CallOutcome::Answered {},
    };
    (failure.cause.to_string(), outcome)
}
