//! Making a request of a prompt: in the protocol and the form that its model takes, with the user's parameters.

use muster_jobfile::settings::{Api, OutputCap, StructuredOutput};
use muster_types::model::{Delivery, Model};
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};

use crate::{
    Prompt, Provider, Request,
    attachment::attach,
    dialect::Dialect,
    protocol::{chat, messages, responses},
    request::Form,
};

impl Provider {
    /// A request whose answer may take up to `cap` tokens.
    pub fn request(&self, model: &Model, prompt: &Prompt, cap: u64) -> Request {
        let dialect = self.dialect(model);
        let api = prompt.api().unwrap_or(if prompt.tools.is_empty() { self.api } else { self.api_for_tools(model) });
        let format = prompt.schema.as_ref().map_or(StructuredOutput::None, |schema| dialect.format_for(schema));
        let format = format.min(self.structured_output);
        let mut form = Form { model, prompt, format, dialect: &dialect, optional: vec![] };
        let mut body = match api {
            Api::Messages => messages::body(&mut form),
            Api::Responses => responses::body(&mut form),
            Api::Chat => chat::body(&mut form),
        };
        attach(api, &mut body, &prompt.attachments);
        let mut request =
            Request { format: form.format, optional: form.optional, ..self.finish(model, api, body, cap) };
        for attached in &prompt.attachments {
            request.most_input_tokens =
                request.most_input_tokens - attached.encoded_bytes() + attached.most_tokens(model);
        }
        request
    }

    /// Adds what every request to `model` has: its name, the output cap, and the user's parameters.
    pub(crate) fn finish(&self, model: &Model, api: Api, mut body: Value, cap: u64) -> Request {
        let dialect = self.dialect(model);
        let cap = cap.min(dialect.most_output.unwrap_or(cap));
        body["model"] = model.name.name().into();
        for field in self.cap_fields(api, &dialect) {
            body[field] = cap.into();
        }
        merge(&mut body, model.extra_body.clone().into());
        merge(&mut body, parameters(model, api));
        if model.delivery == Delivery::Flex {
            body["service_tier"] = "flex".into();
        }
        let body = serde_json::to_vec(&body).expect("a value is JSON");
        Request {
            api,
            // No tokenizer makes more tokens than bytes.
            most_input_tokens: body.len() as u64,
            body: body.into(),
            headers: HeaderMap::new(),
            cap,
            format: StructuredOutput::None,
            optional: vec![],
        }
    }

    /// A server that refuses a name for the cap says so, and one that ignores it does not. So where `openai` has
    /// been moved to an unknown server, both names go.
    pub(crate) fn cap_fields(&self, api: Api, dialect: &Dialect) -> &'static [&'static str] {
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
