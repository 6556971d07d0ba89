//! A request, and what a protocol makes its body of.

use bytes::Bytes;
use muster_jobfile::settings::{Api, StructuredOutput};
use muster_types::model::Model;
use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Prompt, dialect::Dialect};

/// What is sent to a provider. One that waits for a batch is stored, so this is a storage format.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub api: Api,
    pub body: Bytes,
    /// In place of muster's own of the same names.
    #[serde(skip)]
    pub headers: HeaderMap,
    /// The most that its body can be counted as.
    pub most_input_tokens: u64,
    /// The cap on its answer's tokens.
    pub cap: u64,
    /// How it asks for JSON.
    pub(crate) format: StructuredOutput,
    /// The fields in it that a call can do without.
    pub(crate) optional: Vec<String>,
}

/// What a protocol's adapter makes a body of.
pub(crate) struct Form<'a> {
    pub model: &'a Model,
    pub prompt: &'a Prompt,
    pub format: StructuredOutput,
    pub dialect: &'a Dialect,
    pub optional: Vec<String>,
}

impl Form<'_> {
    /// Whether to send a field that some servers refuse. It is left out for a model that has refused it.
    pub fn offers(&mut self, field: &'static str) -> bool {
        let is_offered = !self.dialect.refused_fields.contains(field);
        self.optional.extend(is_offered.then(|| field.into()));
        is_offered
    }

    /// Whether the server wants `reasoning_content` in each of the model's turns, though it gave none.
    pub fn needs_reasoning_field(&self) -> bool {
        self.dialect.needs_reasoning_field
    }

    /// The system prompt and the first message as OpenAI's content parts of `kind`, with a cache breakpoint at the
    /// end of what other subtasks send too. `None` for a model that finds a shared prefix by itself.
    pub fn with_breakpoints(&mut self, kind: &str) -> Option<[Value; 2]> {
        let prompt = self.prompt;
        let is_wanted = prompt.shared.is_some() && is_gpt_from(self.model, (5, 6));
        if !is_wanted || !self.offers("prompt_cache_breakpoint") {
            return None;
        }
        let marked = |text: &str| json!({"type": kind, "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}});
        let user = match prompt.divided() {
            Some((start, rest)) => json!([marked(start), {"type": kind, "text": rest}]),
            None => prompt.user.as_str().into(),
        };
        Some([json!([marked(&prompt.system)]), user])
    }

    /// Keeps the rest of a single call out of the cache, since writing it there costs more than reading it once.
    /// A conversation's next call does read it.
    pub fn cache_only_breakpoints(&mut self, body: &mut Value) {
        if self.prompt.tools.is_empty() && self.offers("prompt_cache_options") {
            body["prompt_cache_options"] = json!({"mode": "explicit"});
        }
    }
}

/// Whether `model` is named as a GPT of this version or a later one, with any gateway's prefix.
pub(crate) fn is_gpt_from(model: &Model, least: (u32, u32)) -> bool {
    let version = || {
        let (_, rest) = model.name.name().split_once("gpt-")?;
        let version = rest.split('-').next()?;
        let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
        // Azure writes 3.5 as 35.
        Some((major.parse::<u32>().ok().filter(|major| *major != 35)?, minor.parse::<u32>().ok()?))
    };
    version().is_some_and(|version| version >= least)
}
