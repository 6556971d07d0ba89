//! What a model is sent and what it says, whatever the protocol.

use muster_jobfile::settings::Api;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::attachment::Attached;

#[derive(Clone, Default)]
pub struct Prompt {
    pub system: String,
    pub user: String,
    /// They go with `user`.
    pub attachments: Vec<Attached>,
    /// Set if other subtasks have the same system prompt: how many bytes of `user` they have too.
    pub shared: Option<usize>,
    /// The JSON Schema of the answer, where that must be JSON.
    pub schema: Option<Value>,
    pub tools: Vec<Tool>,
    /// Asks for the probability of each of the answer's tokens, where the server gives those.
    pub wants_logprobs: bool,
    /// What followed `user`. It only ever grows, since providers sign a model's reasoning over all that came before.
    pub turns: Vec<Turn>,
}

#[derive(Clone, Serialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

impl Tool {
    /// Each parameter is a name and a JSON type. A name that ends in `?` is optional.
    pub fn new(name: &str, description: impl Into<String>, parameters: &[(&str, &str)]) -> Self {
        let property = |(name, kind): &(&str, &str)| (name.trim_end_matches('?').to_owned(), json!({"type": kind}));
        let properties: serde_json::Map<String, Value> = parameters.iter().map(property).collect();
        let required: Vec<&str> =
            parameters.iter().map(|(name, _)| *name).filter(|name| !name.ends_with('?')).collect();
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        Self { name: name.into(), description: description.into(), parameters }
    }
}

/// Checkpoints hold these, so they are a storage format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    #[serde(rename = "said")]
    Assistant(AssistantTurn),
    /// One for each call of the turn before.
    Results(Vec<ToolResult>),
    Note(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AssistantTurn {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The same in the provider's own form, reasoning included, to be sent back as it came.
    pub(crate) native: Vec<Value>,
    /// The protocol that `native` is in, where that was recorded.
    #[serde(default)]
    pub(crate) api: Option<Api>,
    #[serde(skip)]
    pub logprobs: Vec<TokenLogprob>,
}

#[derive(Clone)]
pub struct TokenLogprob {
    pub bytes: Vec<u8>,
    pub logprob: f64,
}

impl TokenLogprob {
    /// Reads a list as both of OpenAI's protocols give it.
    pub(crate) fn list(tokens: &Value) -> impl Iterator<Item = Self> {
        tokens.as_array().into_iter().flatten().filter_map(|token| {
            let bytes = Vec::deserialize(&token["bytes"]).ok().or_else(|| Some(token["token"].as_str()?.into()))?;
            Some(Self { bytes, logprob: token["logprob"].as_f64()? })
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

impl AssistantTurn {
    /// Words that are no turn of a conversation, such as an outside agent's, with the call of muster's own tool that they stand for, if any.
    pub fn outside(text: String, tool: Option<(&str, Value)>) -> Self {
        let call = |(name, arguments): (&str, Value)| ToolCall::of(name, &arguments);
        Self { text, calls: tool.map(call).into_iter().collect(), ..Self::default() }
    }

    /// Whether a conversation can go on after it.
    pub fn can_be_replayed(&self) -> bool {
        !self.native.is_empty()
    }
}

impl ToolCall {
    /// A call that muster makes for what a model said in words.
    pub fn of(name: &str, arguments: &Value) -> Self {
        Self { id: name.into(), name: name.into(), arguments: arguments.to_string() }
    }

    pub(crate) fn new(id: &Value, name: &Value, arguments: &Value) -> Self {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Self { id: text(id), name: text(name), arguments: text(arguments) }
    }

    pub fn read<T: serde::de::DeserializeOwned>(&self) -> Result<T, BadArguments> {
        let arguments = if self.arguments.trim().is_empty() { "{}" } else { &self.arguments };
        serde_json::from_str(arguments).map_err(BadArguments)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the arguments are not valid: {0}")]
pub struct BadArguments(serde_json::Error);

#[derive(Clone, Serialize, Deserialize)]
pub struct ToolResult {
    pub id: String,
    pub text: String,
    pub is_error: bool,
}

impl Prompt {
    /// About how many bytes of the model's window it takes.
    pub fn bytes(&self) -> usize {
        let turn = |turn: &Turn| match turn {
            Turn::Assistant(said) => said.native.iter().map(|item| item.to_string().len()).sum(),
            Turn::Results(results) => results.iter().map(|result| result.id.len() + result.text.len() + 32).sum(),
            Turn::Note(note) => note.len(),
        };
        self.fixed_bytes() + self.user.len() + self.turns.iter().map(turn).sum::<usize>()
    }

    /// The bytes that any server reads as text. It may drop the model's own earlier reasoning.
    pub(crate) fn bytes_read(&self) -> usize {
        let turn = |turn: &Turn| match turn {
            Turn::Assistant(said) => {
                said.text.len() + said.calls.iter().map(|call| call.arguments.len()).sum::<usize>()
            }
            Turn::Results(results) => results.iter().map(|result| result.text.len()).sum(),
            Turn::Note(note) => note.len(),
        };
        self.fixed_bytes() + self.user.len() + self.turns.iter().map(turn).sum::<usize>()
    }

    /// The protocol that its turns were made in, and so have to be sent back in.
    pub(crate) fn api(&self) -> Option<Api> {
        self.turns.iter().find_map(|turn| if let Turn::Assistant(said) = turn { said.api } else { None })
    }

    /// The shared start of `user` and the rest, if it has both.
    pub(crate) fn divided(&self) -> Option<(&str, &str)> {
        self.user
            .split_at_checked(self.shared?)
            .filter(|(start, rest)| !start.trim().is_empty() && !rest.trim().is_empty())
    }

    /// Those that a new conversation would take too.
    pub fn fixed_bytes(&self) -> usize {
        self.system.len() + json!(self.tools).to_string().len()
    }

    /// `user` and the turns as one protocol's messages, given its form of tool results.
    pub(crate) fn messages(&self, results: impl Fn(&[ToolResult]) -> Vec<Value>) -> Vec<Value> {
        let user = |text: &str| json!({"role": "user", "content": text});
        let turns = self.turns.iter().flat_map(|turn| match turn {
            Turn::Assistant(said) => said.native.clone(),
            Turn::Results(given) => results(given),
            Turn::Note(note) => vec![user(note)],
        });
        [user(&self.user)].into_iter().chain(turns).collect()
    }
}

/// Adds a streamed piece to the string at `field`.
pub(crate) fn append(item: &mut Value, field: &str, piece: &Value) {
    let Some(piece) = piece.as_str() else { return };
    match &mut item[field] {
        Value::String(text) => *text += piece,
        other => *other = piece.into(),
    }
}
