//! A call that goes through a provider's batch takes two attempts. The first hands its request back. The second makes the
//! same prompt, and is given the batch's answer in place of the model's. All that follows is as for a live call.

use muster_llm::{Exchange, Prompt, Request, Response};
use muster_types::{blob::sha256, codec};
use serde::{Deserialize, Serialize};

use crate::{context::ModelGateway, outcome::Halt};

/// A storage format.
#[derive(Serialize, Deserialize)]
pub struct DeferredRequest {
    /// A hash of the prompt, so that no other takes its answer.
    prompt: String,
    pub request: Request,
}

fn hash(prompt: &Prompt) -> String {
    sha256(serde_json::json!([prompt.system, prompt.user, prompt.schema]).to_string().as_bytes())
}

impl ModelGateway<'_> {
    pub(super) fn defer(&self, prompt: &Prompt, request: Request) -> Halt {
        self.log.add("deferred", "The call waits for the provider's batch.");
        match self.bounds(&request) {
            Ok(bounds) => Halt::Deferred {
                request: codec::encode(&DeferredRequest { prompt: hash(prompt), request }),
                bounds,
                asked: vec![],
            },
            Err(halt) => halt,
        }
    }

    /// The request that a batch has answered for `prompt`, and how that went.
    pub(super) async fn take_batch_answer(
        &mut self,
        prompt: &Prompt,
    ) -> Result<Option<(Request, Exchange, Result<(), Halt>)>, Halt> {
        let Some(answer) = self.batch_answer else { return Ok(None) };
        let backend = &self.host.backend;
        let deferred: DeferredRequest = codec::decode(&backend.get(&self.ticket.run, &answer.call.request).await?)?;
        if deferred.prompt != hash(prompt) {
            return Ok(None);
        }
        self.batch_answer = None;
        let response: Response = codec::decode(&backend.get(&self.ticket.run, &answer.response).await?)?;
        let mut exchange = Exchange::default();
        let result = self.provider()?.receive(&deferred.request, &response, &mut exchange);
        self.log.add("answer", &exchange.text);
        Ok(Some((deferred.request, exchange, result.map_err(Halt::from))))
    }
}
