//! The one gate that every model call passes: ask for a permit, call, settle.

use std::{
    convert::Infallible,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use muster_shared::{
    money::Tokens,
    outcome::{Cause, Failure},
    retry::Backoff,
    wire::{Allowance, Ask, Call, Reception, Settlement, Verdict},
};
use tokio::{sync::oneshot, time::Instant};

use crate::{
    attempt::{Attempt, Halt},
    model::{Exchange, Prompt, Provider, Request},
    spans::CallSpan,
};

/// What a provider may add to a request's own bytes: its chat template, and its wording for a schema.
const PROVIDER_TOKENS: u64 = 300;
/// The longest that a provider may hold the fleet's calls with one refusal.
const LONGEST_HOLD: Duration = Duration::from_secs(30 * 60);

impl<'a> Attempt<'a> {
    pub(crate) fn provider(&self) -> Result<&'a Provider, Halt> {
        let provider = self.worker.providers.get(&self.model()?.name);
        Ok(provider.map_err(|why| Failure::new(Cause::Unavailable, why.to_string()))?)
    }

    /// Makes a call, waits out any rate limit, and says how it went. One with no `prompt` is an outside agent's.
    pub(crate) async fn pass(
        &mut self,
        request: &Request,
        prompt: Option<&Prompt>,
    ) -> Result<(Exchange, Result<(), Halt>), Halt> {
        let (model, provider, unseen) = (self.model()?, self.provider()?, Prompt::default());
        // No tokenizer makes more tokens than bytes.
        let input = request.body.len() as u64 + PROVIDER_TOKENS;
        let bounds = Tokens { input, output: provider.most_output(model, request), ..Tokens::default() };
        let (mut backoff, mut throttled) =
            (Backoff::new(Duration::from_secs(1), Duration::from_secs(30)), Duration::ZERO);
        loop {
            let waiting = self.worker.metrics.permit_wait.with_label_values(&[model.name.to_string()]).start_timer();
            let call = self.get_permit(bounds).await?;
            waiting.observe_duration();
            let (mut exchange, started, time_left) =
                (Exchange::recording(prompt.is_none()), Instant::now(), self.time_left);
            let announcing = self.announce(&call, &mut exchange);
            let sending = async {
                tokio::select! { sent = provider.send(request, &mut exchange) => sent, never = announcing => match never {} }
            };
            let result = self.timed(sending).await.and_then(|sent| Ok(sent?));
            let (outcome, reception) = judge(&result, || exchange.retry_after.unwrap_or_else(|| backoff.next_delay()));
            let timer = self.worker.metrics.calls.with_label_values(&[&model.name.to_string(), &outcome]);
            timer.observe(started.elapsed().as_secs_f64());
            let error = result.is_err().then_some(outcome);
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
            self.settle(call, request, bounds, &exchange, reception).await;
            match (reception, result) {
                (Reception::Throttled { wait }, _) if throttled + wait <= self.assignment.patience.rate_limit => {
                    // The coordinator holds the whole fleet for this long, but may not have been told.
                    self.cancel.run_until_cancelled(tokio::time::sleep(wait)).await.ok_or(Halt::Suspended)?;
                    (throttled, self.time_left) = (throttled + wait, time_left);
                }
                (_, result) => {
                    self.log("answer", &exchange.text);
                    return Ok((exchange, result));
                }
            }
        }
    }

    /// Says when the model begins its answer, if other calls may be waiting for the provider to cache their prefix.
    fn announce(&self, call: &Call, exchange: &mut Exchange) -> impl Future<Output = Infallible> + use<'a> {
        let ((begun, heard), bus) = (oneshot::channel(), &self.worker.bus);
        exchange.begun = (call.number == 0 && self.assignment.sharing.is_some()).then_some(begun);
        let call = call.clone();
        async move {
            if heard.await.is_ok() {
                bus.tell(&Ask::Answering { call }).await;
            }
            std::future::pending().await
        }
    }

    /// Empty `bounds` ask leave for an outside agent to make its own calls.
    pub(crate) async fn get_permit(&self, bounds: Tokens) -> Result<Call, Halt> {
        let call = Call {
            run: self.ticket.run.clone(),
            generation: self.ticket.generation,
            attempt: self.ticket.attempt,
            number: self.calls.len() as u32,
        };
        let (worker, previous) = (self.worker.name.clone(), self.calls.last().copied());
        self.get_leave(&Ask::Permit { call: call.clone(), bounds, worker, previous }).await.map(|()| call)
    }

    /// Waits until the coordinator grants `ask`. The wait does not count toward the timeout.
    pub(crate) async fn get_leave(&self, ask: &Ask) -> Result<(), Halt> {
        let asking = async {
            let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
            loop {
                match self.worker.bus.ask(ask).await {
                    Ok(verdict) => return verdict,
                    Err(_) => backoff.wait().await,
                }
            }
        };
        match self.cancel.run_until_cancelled(asking).await {
            Some(Verdict::Granted) => Ok(()),
            Some(Verdict::Stop) | None => Err(Halt::Suspended),
        }
    }

    async fn settle(
        &mut self,
        call: Call,
        request: &Request,
        bounds: Tokens,
        exchange: &Exchange,
        reception: Reception,
    ) {
        let settlement = Settlement {
            call: call.number,
            tokens: exchange.tokens.unwrap_or(bounds),
            metered: exchange.tokens.is_some(),
            hearsay: None,
            request: Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(&request.body)),
        };
        // The headers came at the start of the answer.
        let aged = |(allowance, heard): &(Allowance, Instant)| Allowance {
            resets_in: allowance.resets_in.map(|time| time.saturating_sub(heard.elapsed())),
            ..*allowance
        };
        self.tell_cost(call, settlement, reception, exchange.allowances.iter().map(aged).collect()).await;
    }

    pub(crate) async fn tell_cost(
        &mut self,
        call: Call,
        settlement: Settlement,
        reception: Reception,
        allowances: Vec<Allowance>,
    ) {
        self.calls.push(settlement);
        let settle = Ask::Settle { call, settlement, reception, allowances };
        // The report repeats the settlement, so a full send buffer is not worth waiting on.
        let _ = tokio::time::timeout(Duration::from_millis(500), self.worker.bus.tell(&settle)).await;
    }
}

/// A call's outcome as a word for the metrics, and as what it shows of the provider.
fn judge(result: &Result<(), Halt>, wait: impl FnOnce() -> Duration) -> (String, Reception) {
    let failure = match result {
        Ok(()) => return ("answered".into(), Reception::Answered {}),
        Err(Halt::Suspended | Halt::Blamed(_) | Halt::Delegated(_)) => {
            return ("interrupted".into(), Reception::Unknown {});
        }
        Err(Halt::Failed { failure, .. }) => failure,
    };
    let reception = match failure.cause {
        Cause::RateLimit => Reception::Throttled { wait: wait().clamp(Duration::from_millis(50), LONGEST_HOLD) },
        Cause::ProviderError | Cause::Timeout => Reception::Faulted { error: failure.signature() },
        _ => Reception::Answered {},
    };
    (failure.cause.to_string(), reception)
}
