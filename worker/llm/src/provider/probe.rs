//! A few tiny calls that show what works with a model. They take the path that a job's calls do, without a run.

use std::time::Duration;

use muster_jobfile::settings::StructuredOutput;
use muster_types::{
    failure::{Cause, Failure},
    model::Model,
};
use serde_json::{Value, json};

use crate::{Adaptation, Exchange, Prompt, Provider, Request, Tool, ToolResult, Turn, object};

const TINY_CAP: u64 = 16;
const TIMEOUT: Duration = Duration::from_secs(180);

pub enum Finding {
    Works(String),
    /// Jobs run, though some less well.
    Lacks(String),
    Fails(String),
}

struct Called {
    request: Request,
    exchange: Exchange,
    result: Result<(), Failure>,
}

fn asking(user: &str) -> Prompt {
    Prompt { system: "Do as you are asked.".into(), user: user.into(), ..Prompt::default() }
}

impl Provider {
    /// Each thing that was tried, and what was found. Nothing more is tried once the first call has failed.
    pub async fn probe(&self, model: &Model) -> Vec<(&'static str, Finding)> {
        let prompt = asking("Count from 1 to 50, with commas between.");
        let mut counting = self.try_call(model, &prompt, TINY_CAP).await;
        // A budget for thinking needs a cap above it.
        if counting.result.as_ref().is_err_and(|failure| failure.cause == Cause::BadRequest) {
            counting = self.try_call(model, &prompt, model.max_output_tokens).await;
        }
        if let Some(failure) = counting.result.as_ref().err().filter(|failure| failure.cause != Cause::Truncated) {
            let what = if failure.cause == Cause::BadKey { "key" } else { "call" };
            return vec![(what, Finding::Fails(failure.reason.clone()))];
        }
        vec![
            ("key", Finding::Works(format!("{} answers", self.place()))),
            ("usage", usage(&counting)),
            ("output cap", output_cap(&counting)),
            ("schemas", self.try_schema(model).await),
            ("tools", self.try_tools(model).await),
        ]
    }

    async fn try_call(&self, model: &Model, prompt: &Prompt, mut cap: u64) -> Called {
        loop {
            let request = self.request(model, prompt, cap);
            let mut exchange = Exchange::default();
            let sent = tokio::time::timeout(TIMEOUT, self.send(&request, &mut exchange)).await;
            let late = || Failure::new(Cause::Timeout, format!("no answer in {} s", TIMEOUT.as_secs()));
            let Err(failure) = sent.unwrap_or_else(|_| Err(late())) else {
                return Called { request, exchange, result: Ok(()) };
            };
            match self.adapt(model, Some(prompt), &request, &exchange, failure) {
                Adaptation::Resend { cap: lower, .. } => cap = lower,
                Adaptation::Fail(failure) => return Called { request, exchange, result: Err(failure) },
            }
        }
    }

    /// Only the schema names the field, so only a server that enforces it gives that.
    async fn try_schema(&self, model: &Model) -> Finding {
        let schema = Some(object([("sky_colour", json!({"type": "string"}))]));
        let prompt = Prompt { schema, ..asking("What colour is a clear sky? Answer with a short JSON object.") };
        let Called { request, exchange, result } = self.try_call(model, &prompt, model.max_output_tokens).await;
        let fits = serde_json::from_str::<Value>(&exchange.text).is_ok_and(|answer| answer["sky_colour"].is_string());
        let how = match (result, request.format) {
            (Err(failure), _) => return Finding::Fails(failure.reason),
            (Ok(()), StructuredOutput::Schema) if fits => return Finding::Works("enforced by the server".into()),
            (Ok(()), StructuredOutput::Schema) => "the server takes them and does not enforce them",
            (Ok(()), StructuredOutput::Json) => "not sent, and JSON mode is used",
            (Ok(()), StructuredOutput::None) => "not sent",
        };
        Finding::Lacks(format!("{how}; muster checks each answer itself"))
    }

    /// A call, and then its result, since many servers refuse only the second.
    async fn try_tools(&self, model: &Model) -> Finding {
        let tools = vec![Tool::new("get_code", "Get the code of a door.", &[("door", "string")])];
        let mut prompt =
            Prompt { tools, ..asking("Call the tool get_code for the door \"north\", then tell me the code.") };
        let lacks = |why: &str| Finding::Lacks(format!("{why}; agents need them"));
        let Called { request, exchange, result } = self.try_call(model, &prompt, model.max_output_tokens).await;
        if let Err(failure) = result {
            return lacks(&failure.reason);
        }
        let said = exchange.into_turn(request.api, &prompt.tools);
        if said.calls.is_empty() {
            return lacks("the model called none when it was asked to");
        }
        let results =
            said.calls.iter().map(|call| ToolResult { id: call.id.clone(), text: "4817".into(), is_error: false });
        let results = Turn::Results(results.collect());
        prompt.turns = vec![Turn::Assistant(said), results];
        match self.try_call(model, &prompt, model.max_output_tokens).await.result {
            Ok(()) => Finding::Works("the model calls one, and takes its result".into()),
            Err(failure) => lacks(&format!("a tool's result was refused: {}", failure.reason)),
        }
    }
}

fn usage(counting: &Called) -> Finding {
    match counting.exchange.tokens {
        Some(tokens) => Finding::Works(format!("reported, {} tokens in and {} out", tokens.input, tokens.output)),
        None => Finding::Lacks("not reported, so each call counts at its worst case".into()),
    }
}

fn output_cap(Called { request, exchange, result }: &Called) -> Finding {
    // Each number is a token or more.
    let written = exchange.tokens.map_or(exchange.text.split(',').count() as u64, |tokens| tokens.output);
    match result {
        _ if request.cap > TINY_CAP => Finding::Lacks("not tested, since the server refuses a small one".into()),
        _ if written > TINY_CAP + 1 => Finding::Fails(format!(
            "the model wrote {written} tokens under a cap of {TINY_CAP}, so a budget can be passed; \
             try the other `output_cap` in the settings, or a lower `effort`"
        )),
        Err(_) => Finding::Works("obeyed".into()),
        Ok(()) => Finding::Lacks("not tested, since the model stopped short of it".into()),
    }
}
