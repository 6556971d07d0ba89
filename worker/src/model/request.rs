//! Making a request of a prompt: in the protocol and the form that its model takes, with the user's parameters.

use bytes::Bytes;
use muster_shared::{
    settings::{Api, OutputCap, StructuredOutput},
    setup::Model,
};
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};

use super::{Prompt, Provider, chat, dialect::Dialect, messages, responses};

/// What is sent to a provider.
pub struct Request {
    pub api: Api,
    pub body: Bytes,
    /// In place of muster's own of the same names.
    pub headers: HeaderMap,
    /// The cap on its answer's tokens.
    pub cap: u64,
    /// How it asks for JSON.
    pub(super) format: StructuredOutput,
    /// The fields in it that a call can do without.
    pub(super) optional: Vec<&'static str>,
}

/// What a protocol's adapter makes a body of.
pub(super) struct Form<'a> {
    pub model: &'a Model,
    pub prompt: &'a Prompt,
    pub format: StructuredOutput,
    dialect: &'a Dialect,
    optional: Vec<&'static str>,
}

impl Form<'_> {
    /// Whether to send a field that some servers refuse. It is left out for a model that has refused it.
    pub fn offers(&mut self, field: &'static str) -> bool {
        let is_offered = !self.dialect.refused_fields.contains(field);
        self.optional.extend(is_offered.then_some(field));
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
pub(super) fn is_gpt_from(model: &Model, least: (u32, u32)) -> bool {
    let version = || {
        let (_, rest) = model.name.name().split_once("gpt-")?;
        let version = rest.split('-').next()?;
        let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
        // Azure writes 3.5 as 35.
        Some((major.parse::<u32>().ok().filter(|major| *major != 35)?, minor.parse::<u32>().ok()?))
    };
    version().is_some_and(|version| version >= least)
}

impl Provider {
    /// A request whose answer may take up to `cap` tokens.
    pub fn request(&self, model: &Model, prompt: &Prompt, cap: u64) -> Request {
        let dialect = self.dialect(model);
        let api = prompt.api().unwrap_or(if prompt.tools.is_empty() { self.api } else { self.api_for_tools(model) });
        let format = prompt.schema.as_ref().map_or(StructuredOutput::None, |schema| dialect.format_for(schema));
        let format = format.min(self.structured_output);
        let mut form = Form { model, prompt, format, dialect: &dialect, optional: vec![] };
        let body = match api {
            Api::Messages => messages::body(&mut form),
            Api::Responses => responses::body(&mut form),
            Api::Chat => chat::body(&mut form),
        };
        Request { format: form.format, optional: form.optional, ..self.finish(model, api, body, cap) }
    }

    /// Adds what every request to `model` has: its name, the output cap, and the user's parameters.
    pub(super) fn finish(&self, model: &Model, api: Api, mut body: Value, cap: u64) -> Request {
        let dialect = self.dialect(model);
        let cap = cap.min(dialect.most_output.unwrap_or(cap));
        body["model"] = model.name.name().into();
        for field in self.cap_fields(api, &dialect) {
            body[field] = cap.into();
        }
        merge(&mut body, model.extra_body.clone().into());
        merge(&mut body, parameters(model, api));
        Request {
            api,
            body: serde_json::to_vec(&body).expect("a value is JSON").into(),
            headers: HeaderMap::new(),
            cap,
            format: StructuredOutput::None,
            optional: vec![],
        }
    }

    /// A server that refuses a name for the cap says so, and one that ignores it does not. So where `openai` has
    /// been moved to an unknown server, both names go.
    pub(super) fn cap_fields(&self, api: Api, dialect: &Dialect) -> &'static [&'static str] {
        match (api, self.output_cap.or(dialect.output_cap)) {
            (Api::Responses, _) => &["max_output_tokens"],
            (Api::Messages, _) | (Api::Chat, Some(OutputCap::MaxTokens)) => &["max_tokens"],
            (Api::Chat, Some(OutputCap::MaxCompletionTokens)) => &["max_completion_tokens"],
            (Api::Chat, None) if self.name == "openai" => &["max_completion_tokens", "max_tokens"],
            (Api::Chat, None) => &["max_tokens"],
        }
    }

    /// The protocol through which `model` takes tools. From 5.4 on, OpenAI's take them only through Responses.
    pub fn api_for_tools(&self, model: &Model) -> Api {
        if self.dialect(model).takes_tools_through_responses { Api::Responses } else { self.api }
    }
}

fn parameters(model: &Model, api: Api) -> Value {
    let mut fields = json!(model.params);
    if let Some(effort) = fields.as_object_mut().and_then(|fields| fields.remove("effort")) {
        match api {
            Api::Messages => fields["output_config"]["effort"] = effort,
            Api::Responses => fields["reasoning"]["effort"] = effort,
            Api::Chat => fields["reasoning_effort"] = effort,
        }
    }
    fields
}

/// Objects are merged field by field, and anything else is replaced.
fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(fields), Value::Object(more)) => merge_fields(fields, more),
        (into, more) => *into = more,
    }
}

fn merge_fields(fields: &mut Map<String, Value>, more: Map<String, Value>) {
    for (name, value) in more {
        merge(fields.entry(name).or_insert(Value::Null), value);
    }
}
