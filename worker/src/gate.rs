//! The one gate that every model call passes: ask for a permit, call, settle.

use std::time::Duration;

use muster_shared::{
    money::Tokens,
    outcome::{Cause, Failure},
    retry::Backoff,
    wire::{Ask, Call, Settlement, Verdict},
};
use tokio::time::Instant;

use crate::{
    attempt::{Attempt, Halt},
    model::{Exchange, Prompt},
};

/// What a provider may add to a request's own bytes: its chat template, and its wording for a schema.
const PROVIDER_TOKENS: u64 = 300;
/// How long one call may be refused for its rate before the attempt fails.
const THROTTLE_PATIENCE: Duration = Duration::from_secs(30 * 60);

impl Attempt<'_> {
    /// The model's whole answer. One that was cut off or refused is never returned.
    pub(crate) async fn call(&mut self, prompt: &Prompt) -> Result<String, Halt> {
        let unavailable = |why: String| Halt::from(Failure::new(Cause::Unavailable, why));
        let model =
            self.assignment.model.as_ref().ok_or_else(|| unavailable("the assignment names no model".into()))?;
        let provider = self.worker.providers.get(&model.name).map_err(|why| unavailable(why.to_string()))?;
        let body = provider.body(model, prompt);
        // No tokenizer makes more tokens than bytes.
        let bounds =
            Tokens { input: body.len() as u64 + PROVIDER_TOKENS, output: model.max_output_tokens, ..Tokens::default() };
        self.log("system prompt", &prompt.system);
        self.log("prompt", &prompt.user);
        let (mut backoff, mut throttled) =
            (Backoff::new(Duration::from_secs(1), Duration::from_secs(30)), Duration::ZERO);
        loop {
            let call =
                Call { run: self.ticket.run.clone(), attempt: self.ticket.attempt, number: self.calls.len() as u32 };
            self.permit(&call, bounds).await?;
            let (mut exchange, started) = (Exchange::default(), Instant::now());
            let result = self.timed(provider.send(body.clone(), &mut exchange)).await;
            let failure = result.as_ref().ok().and_then(|sent| sent.as_ref().err());
            let outcome = failure
                .map_or(if result.is_ok() { "answered".into() } else { "interrupted".into() }, |failure| {
                    failure.cause.to_string()
                });
            self.worker
                .metrics
                .calls
                .with_label_values(&[model.name.to_string(), outcome])
                .observe(started.elapsed().as_secs_f64());

            let is_throttled = failure.is_some_and(|failure| failure.cause == Cause::RateLimit);
            let retry_after = is_throttled.then(|| {
                exchange
                    .retry_after
                    .unwrap_or_else(|| backoff.next_delay())
                    .clamp(Duration::from_millis(50), THROTTLE_PATIENCE)
            });
            self.calls.push(Settlement { call: call.number, tokens: exchange.tokens });
            self.worker.bus.tell(&Ask::Settle { call, tokens: exchange.tokens, retry_after }).await;
            if let Some(wait) = retry_after.filter(|_| throttled < THROTTLE_PATIENCE) {
                // The coordinator holds the whole fleet for this long, but may not have been told.
                self.cancel.run_until_cancelled(tokio::time::sleep(wait)).await.ok_or(Halt::Suspended)?;
                throttled += wait;
                continue;
            }
            self.log("answer", &exchange.text);
            return match result? {
                Ok(()) => Ok(exchange.text),
                Err(failure) if failure.cause == Cause::Truncated => {
                    let feedback = format!(
                        "Your last answer was cut off at the limit of {} tokens. Give a shorter one.",
                        model.max_output_tokens
                    );
                    Err(Halt::Failed { failure, feedback: Some(feedback) })
                }
                Err(failure) => Err(failure.into()),
            };
        }
    }

    /// Waits for leave to call. The wait does not count toward the timeout.
    async fn permit(&self, call: &Call, bounds: Tokens) -> Result<(), Halt> {
        let asking = async {
            let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
            loop {
                match self.worker.bus.ask(&Ask::Permit { call: call.clone(), bounds }).await {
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
}
