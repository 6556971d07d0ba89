//! Getting a whole answer to a prompt. A request that the server refuses for its form, or that the model spends on
//! thinking, goes again in another.

use muster_llm::{Adaptation, AssistantTurn, Exchange, Prompt, Request};
use muster_types::{
    failure::{Cause, Failure},
    model::{BYTES_PER_TOKEN, Model},
};

use crate::{
    context::ModelGateway,
    outcome::Halt,
    prompt::{bad_output, failure_alone, find},
};

/// How many times the default output cap a model gets, once it has spent all of that on thinking.
const THINKING_FACTOR: u64 = 4;

impl ModelGateway<'_> {
    /// The model's whole answer. One that was cut off, refused, or given to a part of the prompt is never returned.
    pub async fn call(&mut self, prompt: &Prompt) -> Result<AssistantTurn, Halt> {
        self.get_answer(prompt, false).await
    }

    /// The same, but through a provider's batch if the assignment says so.
    pub async fn call_or_defer(&mut self, prompt: &Prompt) -> Result<AssistantTurn, Halt> {
        self.get_answer(prompt, self.assignment.defers).await
    }

    async fn get_answer(&mut self, prompt: &Prompt, defers: bool) -> Result<AssistantTurn, Halt> {
        let model = self.model()?;
        let provider = self.provider()?;
        if prompt.turns.is_empty() {
            self.log.add("system prompt", &prompt.system);
            self.log.add("prompt", &prompt.user);
        }
        let mut higher_cap = cap_for_thinking(model, prompt);
        let is_known_thinker = provider.thinks_at_length(model, &self.ticket.run);
        let mut cap = higher_cap.take_if(|_| is_known_thinker).unwrap_or(model.max_output_tokens);
        loop {
            let (request, exchange, result) = match self.take_batch_answer(prompt).await? {
                Some(answered) => answered,
                None if defers => return Err(self.defer(prompt, provider.request(model, prompt, cap))),
                None => {
                    let request = provider.request(model, prompt, cap);
                    let (exchange, result) = self.send(&request, Some(prompt)).await?;
                    (request, exchange, result)
                }
            };
            let failure = match result {
                Ok(()) => {
                    self.confirm_attachments_read(prompt, &request, &exchange).await?;
                    self.confirm_read_whole(prompt, &request, &exchange).await?;
                    return Ok(exchange.into_turn(request.api, &prompt.tools));
                }
                Err(Halt::Failed { failure, .. }) => failure,
                Err(halt) => return Err(halt),
            };
            if failure.cause == Cause::Truncated && exchange.was_all_thought() {
                // The server's own limit may be what held the cap down.
                let higher =
                    higher_cap.take().filter(|&higher| provider.request(model, prompt, higher).cap > request.cap);
                cap = higher.ok_or_else(|| spent_on_thinking(model, request.cap))?;
                provider.note_long_thinking(model, &self.ticket.run);
                self.log.add(
                    "sent again",
                    &format!("The model spent {} tokens on thinking, so the cap is now {cap}.", request.cap),
                );
                continue;
            }
            match provider.adapt(model, Some(prompt), &request, &exchange, failure.clone()) {
                Adaptation::Resend { cap: lower, change } => {
                    self.log.add("sent again", &format!("It goes {change}, after this from {}", failure.reason));
                    cap = lower;
                }
                Adaptation::Fail(failure) => return Err(with_advice(failure, request.cap)),
            }
        }
    }

    /// One call whose answer must be a `T`, with the answer's own text.
    pub async fn ask_for<T: serde::de::DeserializeOwned>(&mut self, prompt: Prompt) -> Result<(T, String), Halt> {
        let reply = self.call(&prompt).await?.text;
        match find(&reply) {
            Ok(answer) => Ok((answer, reply)),
            Err(why) => Err(bad_output(&reply, why)),
        }
    }

    async fn confirm_attachments_read(
        &mut self,
        prompt: &Prompt,
        request: &Request,
        exchange: &Exchange,
    ) -> Result<(), Halt> {
        let model = self.model()?;
        let provider = self.provider()?;
        let Some(with) = exchange.tokens else { return Ok(()) };
        while let Some((tested, test)) = provider.attachment_test(model, prompt, request) {
            self.log.add(
                "sent again",
                "Some servers drop what they cannot read, so a prompt without the file tests this one.",
            );
            let (recounted, result) = self.send(&test, Some(prompt)).await?;
            let Some(without) = recounted.tokens.filter(|tokens| tokens.input > 0) else { return result };
            provider.settle_attachment_test(model, &tested, with.input, without.input)?;
        }
        Ok(())
    }

    async fn confirm_read_whole(
        &mut self,
        prompt: &Prompt,
        request: &Request,
        exchange: &Exchange,
    ) -> Result<(), Halt> {
        let model = self.model()?;
        let provider = self.provider()?;
        let Some(suspicion) = provider.suspect(model, prompt, request, exchange) else { return Ok(()) };
        let mut recount = None;
        if let Some(test) = &suspicion.test {
            self.log.add("sent again", "The server's count of the prompt looks short, so a longer one tests it.");
            let (tested, result) = self.send(test, Some(prompt)).await?;
            recount = tested.tokens.map(|tokens| tokens.input).filter(|input| *input > 0);
            match result {
                // A server that refuses what it cannot read has cut nothing.
                Err(Halt::Failed { failure, .. }) if failure.cause == Cause::ContextOverflow => return Ok(()),
                Err(halt) if recount.is_none() => return Err(halt),
                _ => {}
            }
        }
        Ok(provider.settle_suspicion(model, &suspicion, recount)?)
    }
}

/// `None` where a user chose the cap, or the context has no room for more.
fn cap_for_thinking(model: &Model, prompt: &Prompt) -> Option<u64> {
    let input = prompt.bytes() as u64 / BYTES_PER_TOKEN;
    let left = model.context.map_or(u64::MAX, |context| context.saturating_sub(input * 3 / 2));
    Some(left.min(model.max_output_tokens * THINKING_FACTOR))
        .filter(|cap| model.has_default_cap && *cap > model.max_output_tokens)
}

fn spent_on_thinking(model: &Model, cap: u64) -> Failure {
    let reason = format!(
        "{} spent its output cap of {cap} tokens on thinking; raise max_output_tokens, or lower `effort` in `params`",
        model.name
    );
    Failure::new(Cause::Truncated, reason).permanent()
}

/// Adds what the next attempt's prompt should say of `failure`.
fn with_advice(failure: Failure, cap: u64) -> Halt {
    let feedback = match failure.cause {
        Cause::Truncated => {
            Some(format!("Your last answer was cut off at the limit of {cap} tokens. Give a shorter one."))
        }
        Cause::BadOutput => failure_alone(&failure.reason),
        _ => None,
    };
    Halt::Failed { failure, feedback }
}
