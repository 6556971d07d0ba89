//! What each model's server is found to accept. A refused request costs nothing, so muster sends the best form that
//! it knows, reads the refusal, and sends a plainer one. No change is made twice, so they come to an end.
//!
//! A worker keeps this in memory, and learns it again after a restart.

use std::sync::{Arc, Mutex};

use muster_jobfile::settings::{Api, OutputCap, StructuredOutput};
use muster_types::{
    failure::{Cause, Failure},
    ids::RunId,
    model::{Delivery, Model},
};
use serde_json::{Value, json};

use crate::{
    Exchange, Prompt, Provider, Request,
    dialect::{Dialect, hash},
    rejection::Rejection,
};

const ABOUT_FORMAT: &[&str] = &[
    "response_format",
    "response format",
    "schema",
    "structured output",
    "structured_output",
    "output_config",
    "output format",
    "text.format",
    "json_object",
    "json mode",
    "grammar",
];
/// These fault one schema, and not the use of any.
const ABOUT_ONE_SCHEMA: &[&str] =
    &["invalid schema", "invalid json schema", "too complex", "too large", "too many", "format.schema"];
/// An output cap is not lowered below this, where the input is what has to shrink.
const LEAST_CAP: u64 = 1000;
const MOST_REFUSED_SCHEMAS: usize = 1000;

/// What follows from a refused request.
pub enum Adaptation {
    /// Make the request again, with up to this cap. The words say what has changed.
    Resend {
        cap: u64,
        change: String,
    },
    Fail(Failure),
}

impl Provider {
    pub(crate) fn dialect(&self, model: &Model) -> Arc<Dialect> {
        locked(&self.dialects).get(model.name.name()).cloned().unwrap_or_default()
    }

    pub(crate) fn learn(&self, model: &Model, change: impl FnOnce(&mut Dialect)) {
        change(Arc::make_mut(locked(&self.dialects).entry(model.name.name().into()).or_default()));
    }

    /// The most output that `request` may be billed for.
    pub fn most_output(&self, model: &Model, request: &Request) -> u64 {
        request.cap + self.dialect(model).overshoot
    }

    pub fn note_output(&self, model: &Model, request: &Request, output: u64) {
        if output > request.cap {
            self.learn(model, |dialect| dialect.overshoot = dialect.overshoot.max(output - request.cap));
        }
    }

    pub fn thinks_at_length(&self, model: &Model, run: &RunId) -> bool {
        self.dialect(model).thinks_at_length_in.as_ref() == Some(run)
    }

    pub fn note_long_thinking(&self, model: &Model, run: &RunId) {
        self.learn(model, |dialect| dialect.thinks_at_length_in = Some(run.clone()));
    }

    /// Learns from the `failure` of `request`. One with no `prompt` is an outside agent's.
    pub fn adapt(
        &self,
        model: &Model,
        prompt: Option<&Prompt>,
        request: &Request,
        exchange: &Exchange,
        failure: Failure,
    ) -> Adaptation {
        let is_about_request = matches!(failure.cause, Cause::BadRequest | Cause::ContextOverflow);
        let Some(rejection) = exchange.rejection.as_ref().filter(|_| is_about_request) else {
            return Adaptation::Fail(failure);
        };
        let resend = |change: String| Adaptation::Resend { cap: request.cap, change };
        if let Some(cap) = self.lower_cap(model, request, rejection) {
            return Adaptation::Resend { cap, change: format!("with an output cap of {cap}") };
        } else if failure.cause == Cause::ContextOverflow {
            return Adaptation::Fail(failure);
        } else if request.api == Api::Chat && rejection.says(&["/responses", "responses api"]) {
            self.learn(model, |dialect| dialect.takes_tools_through_responses = true);
            let can_move = prompt.is_some_and(|prompt| !prompt.tools.is_empty() && prompt.api().is_none());
            return if can_move { resend("through Responses".into()) } else { Adaptation::Fail(failure) };
        } else if let Some(field) = self.rename_cap(model, request, rejection) {
            return resend(format!("without `{field}`"));
        } else if let Some(field) = request.optional.iter().find(|field| rejection.says(&[field])) {
            self.learn(model, |dialect| dialect.refused_fields.extend([field.clone()]));
            return resend(format!("without `{field}`"));
        } else if rejection.names("reasoning_content") && prompt.is_some() && lacks_reasoning_field(request) {
            self.learn(model, |dialect| dialect.needs_reasoning_field = true);
            return resend("with `reasoning_content` in each turn".into());
        }
        let schema = prompt.and_then(|prompt| prompt.schema.as_ref());
        let param = refused_param(model, rejection);
        if let Some(schema) = schema.filter(|_| param.is_none())
            && let Some(change) = self.loosen_format(model, schema, request, rejection)
        {
            return resend(change.into());
        }
        let extra = model.extra_body.keys().find(|field| rejection.names(field));
        let remedy = match (param, extra) {
            (Some(param), _) => format!("`{param}`; change or remove it in `params`, in the job or in the settings"),
            (None, Some(field)) => format!("`{field}`; change or remove it in `extra_body` in the settings"),
            (None, None) if model.delivery == Delivery::Flex && rejection.says(&["service_tier", "flex"]) => {
                "the flex tier; remove `delivery`, or use `delivery: batch`".into()
            }
            (None, None) => return Adaptation::Fail(failure),
        };
        Adaptation::Fail(Failure::new(failure.cause, format!("{} refuses {remedy} ({})", model.name, failure.reason)))
    }

    /// A smaller cap, where that is what the server asks for.
    fn lower_cap(&self, model: &Model, request: &Request, rejection: &Rejection) -> Option<u64> {
        if let Some(excess) = rejection.excess_tokens() {
            return request.cap.checked_sub(excess.max(1)).filter(|cap| *cap >= LEAST_CAP);
        }
        let names_cap =
            rejection.says(&["max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens"]);
        let is_too_large = rejection.says(&["too large", "at most", "less than", "range", "maximum", "exceed"]);
        let is_about_cap = names_cap && is_too_large || rejection.says(&["in the completion", "max_new_tokens"]);
        let cap = Some(request.cap / 2).filter(|cap| is_about_cap && *cap >= LEAST_CAP)?;
        // What overflows the context is this prompt's affair alone.
        if rejection.cause() == Cause::BadRequest {
            self.learn(model, |dialect| dialect.most_output = Some(cap));
        }
        Some(cap)
    }

    /// Gives up the name for the cap that a chat server refuses, unless the settings chose it.
    fn rename_cap(&self, model: &Model, request: &Request, rejection: &Rejection) -> Option<&'static str> {
        if request.api != Api::Chat || self.output_cap.is_some() {
            return None;
        }
        let sent: Value = serde_json::from_slice(&request.body).ok()?;
        let has = |field: &str| sent.get(field).is_some();
        let (refused, kept) = match (rejection.names("max_tokens"), rejection.names("max_completion_tokens")) {
            (true, true) if has("max_tokens") => ("max_tokens", OutputCap::MaxCompletionTokens),
            (true, false) if has("max_tokens") && has("max_completion_tokens") => {
                ("max_tokens", OutputCap::MaxCompletionTokens)
            }
            (false, true) if has("max_tokens") && has("max_completion_tokens") => {
                ("max_completion_tokens", OutputCap::MaxTokens)
            }
            _ => return None,
        };
        self.learn(model, |dialect| dialect.output_cap = Some(kept));
        Some(refused)
    }

    fn loosen_format(
        &self,
        model: &Model,
        schema: &Value,
        request: &Request,
        rejection: &Rejection,
    ) -> Option<&'static str> {
        let (looser, change) = match request.format {
            _ if !rejection.says(ABOUT_FORMAT) => return None,
            StructuredOutput::Schema => (StructuredOutput::Json, "without the schema"),
            StructuredOutput::Json => (StructuredOutput::None, "without JSON mode"),
            StructuredOutput::None => return None,
        };
        self.learn(model, |dialect| {
            if rejection.says(ABOUT_ONE_SCHEMA) && dialect.refused_schemas.len() < MOST_REFUSED_SCHEMAS {
                let known = dialect.refused_schemas.entry(hash(schema)).or_insert(looser);
                *known = looser.min(*known);
            } else {
                dialect.format = dialect.format.min(looser);
            }
        });
        Some(change)
    }
}

fn lacks_reasoning_field(request: &Request) -> bool {
    let sent: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let mut messages = sent["messages"].as_array().into_iter().flatten();
    request.api == Api::Chat && messages.any(|turn| turn["role"] == "assistant" && turn["reasoning_content"].is_null())
}

/// The one of the model's `params` that `rejection` is about.
fn refused_param(model: &Model, rejection: &Rejection) -> Option<String> {
    let set = json!(model.params);
    let is_named = |param: &&String| match param.as_str() {
        "effort" => rejection.says(&["effort", "reasoning", "thinking"]),
        param => rejection.names(param),
    };
    set.as_object()?.keys().find(is_named).cloned()
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
