//! A scripted model that speaks Anthropic Messages, OpenAI Responses and Chat Completions.

mod batches;
mod history;
mod request;
mod stream;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Body,
    extract::DefaultBodyLimit,
    http::{HeaderMap, Response, Uri},
    routing::post,
};
use bytes::Bytes;
use muster_types::money::Tokens;
use serde_json::{Value, json};

pub use self::batches::Batches;
use crate::{Latch, RUNTIME};

/// What a provider bills for an image or a page, however small its file.
const ATTACHMENT_TOKENS: u64 = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Messages,
    Responses,
    Chat,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub api: Api,
    pub model: String,
    pub system: String,
    pub user: String,
    /// The media type and the bytes of each image and PDF.
    pub attached: Vec<(String, Vec<u8>)>,
    /// The start of the prompt that is marked for the provider's cache.
    pub marked: String,
    /// The native structured output that was asked for, or null.
    pub schema: Value,
    pub max_output_tokens: u64,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// For each of the model's earlier turns in this conversation, the tool results and the notes that answered it.
    pub heard: Vec<String>,
    /// The whole request.
    pub body: Arc<Value>,
    pub headers: HeaderMap,
    pub bytes: usize,
    /// How many calls before this one had the same `subject`.
    pub earlier: usize,
    /// Whether it came in a provider's batch.
    pub is_batched: bool,
}

impl Call {
    pub fn is_planning(&self) -> bool {
        self.system.starts_with("You split")
    }

    pub fn is_synthesis(&self) -> bool {
        self.system.starts_with("You write the final answer")
    }

    pub fn is_condensing(&self) -> bool {
        self.system.starts_with("You shorten")
    }

    /// The role, such as `plan` or `critic`, or for a worker the first line of the instruction.
    pub fn subject(&self) -> &str {
        let roles = [("drop", "replan"), ("action", "supervisor"), ("passes", "critic"), ("rulings", "judge")];
        if let Some((_, role)) = roles.iter().find(|(field, _)| self.schema["properties"].get(field).is_some()) {
            return role;
        }
        match self.user.split_once("Instruction: ") {
            _ if self.is_planning() => "plan",
            _ if self.is_synthesis() => "synthesis",
            _ if self.is_condensing() => "condense",
            instruction => instruction.and_then(|(_, rest)| rest.lines().next()).unwrap_or_default(),
        }
    }

    /// The subject as it reads without the tags around a row's values.
    pub fn plain_subject(&self) -> String {
        self.subject().replace("<value>", "").replace("</value>", "")
    }

    /// What the prompt holds between `<tag …>` and `</tag>`, each time.
    pub fn tagged(&self, tag: &str) -> Vec<&str> {
        let bodies = self.user.split(&format!("<{tag} ")).collect::<Vec<_>>().into_iter().skip(1);
        bodies.filter_map(|rest| Some(rest.split_once(">\n")?.1.split_once(&format!("</{tag}>"))?.0)).collect()
    }

    pub fn prompt(&self) -> String {
        format!("{}\n{}{}", self.system, self.user, self.heard.concat())
    }

    /// The reply for this turn of the conversation. Past the last, it says that it is done.
    pub fn turn(&self, turns: impl IntoIterator<Item = Reply>) -> Reply {
        turns.into_iter().nth(self.heard.len()).unwrap_or_else(|| Reply::text(format!("Did {}.", self.subject())))
    }

    /// Hands in a plan, in whichever way the call asks for one.
    pub fn plan(&self, plan: impl ToString) -> Reply {
        if self.tools.is_empty() { Reply::text(plan) } else { Reply::tool("submit_plan", plan) }
    }

    /// Answers for each row that it is shown, as a batch or alone. A lone row gives the value that the instruction names.
    pub fn for_each_row(&self, answer: impl Fn(&str) -> Value) -> Reply {
        match self.schema["properties"]["output"]["anyOf"][0]["properties"].get("input_1") {
            Some(_) => Reply::output(Value::from_iter(
                self.row_values().iter().zip(1..).map(|(value, nth)| (format!("input_{nth}"), answer(value))),
            )),
            None => Reply::output(answer(&self.row_values()[0])),
        }
    }

    /// The first value of each row that it is shown.
    pub fn row_values(&self) -> Vec<String> {
        let first = |row: &&str| muster_types::template::row(row.as_bytes()).unwrap().swap_remove_index(0).unwrap().1;
        let named = self.user.split_once("<value>").and_then(|(_, rest)| rest.split_once("</value>"));
        named.map_or_else(|| self.tagged("row").iter().map(first).collect(), |(value, _)| vec![value.into()])
    }

    /// An answer that names the call: `RESULT(subject)`.
    pub fn echo(&self) -> Reply {
        Reply::output(format!("RESULT({})", self.plain_subject()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Finished,
    CutOff,
    Refused,
    /// The connection breaks after the text, before any last event.
    Dropped,
    /// An error event follows the text.
    Errored,
}

#[derive(Clone)]
pub enum Reply {
    /// With `output`, a server that enforces the schema gives that in the form asked for, and not `text`.
    Stream {
        text: String,
        output: Option<Value>,
        tools: Vec<(String, String)>,
        end: End,
        tokens: Option<Tokens>,
    },
    Http {
        status: u16,
        headers: Vec<(&'static str, &'static str)>,
        body: String,
    },
}

impl Reply {
    pub fn text(text: impl ToString) -> Self {
        Self::Stream { text: text.to_string(), output: None, tools: vec![], end: End::Finished, tokens: None }
    }

    pub fn tool(name: &str, arguments: impl ToString) -> Self {
        Self::text("").and(name, arguments)
    }

    pub fn write(path: &str, content: &str) -> Self {
        Self::tool("write", json!({"path": path, "content": content}))
    }

    /// Adds a tool call to the same turn.
    pub fn and(mut self, name: &str, arguments: impl ToString) -> Self {
        if let Self::Stream { tools, .. } = &mut self {
            tools.push((name.into(), arguments.to_string()));
        }
        self
    }

    pub fn output(output: impl Into<Value>) -> Self {
        let output = output.into();
        let text = json!({"ok": true, "output": output, "summary": "Done.", "notes": ""}).to_string();
        Self::Stream { text, output: Some(output), tools: vec![], end: End::Finished, tokens: None }
    }

    /// A stream of exactly these events. The server's meter does not count it.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        let body =
            events.into_iter().map(|event| format!("data: {event}\n\n")).collect::<String>() + "data: [DONE]\n\n";
        Self::Http { status: 200, headers: vec![("content-type", "text/event-stream")], body }
    }

    /// An error with exactly this body.
    pub fn refusal(status: u16, body: Value) -> Self {
        Self::Http { status, headers: vec![("content-type", "application/json")], body: body.to_string() }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::Http { status, headers: vec![], body: json!({"error": {"type": code, "message": message}}).to_string() }
    }

    /// For a request in a batch, which the provider never gets to.
    pub fn expired() -> Self {
        Self::error(
            batches::EXPIRED,
            "batch_expired",
            "This request could not be executed before the completion window expired.",
        )
    }

    /// For a request in a batch, whose results have no line for it.
    pub fn missing() -> Self {
        Self::error(batches::MISSING, "", "")
    }

    pub fn throttled(retry_after: &'static str) -> Self {
        Self::Http { status: 429, headers: vec![("retry-after", retry_after)], body: "{}".into() }
    }

    pub fn ending(mut self, how: End) -> Self {
        if let Self::Stream { end, .. } = &mut self {
            *end = how;
        }
        self
    }

    /// Reports these figures, in place of a token per four bytes.
    pub fn using(mut self, figures: Tokens) -> Self {
        if let Self::Stream { tokens, .. } = &mut self {
            *tokens = Some(figures);
        }
        self
    }
}

pub struct Model {
    pub url: String,
    pub batches: Batches,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    calls: Vec<Call>,
    by_subject: HashMap<String, usize>,
    answered: usize,
    metered: u64,
}

/// Serves `router` on a free loopback port until the tests end, and gives its address.
pub fn serve(router: Router) -> String {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(axum::serve(listener, router.layer(DefaultBodyLimit::disable())).into_future());
    url
}

impl Model {
    /// `script` may block.
    pub fn new(script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        Self::reading(request::read, script)
    }

    /// For another program's requests, which need not be shaped as muster's are. `user` is the whole request.
    pub fn lenient(script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        Self::reading(request::read_any, script)
    }

    fn reading(
        read: fn(&str, &HeaderMap, &Value) -> Result<Call, String>,
        script: impl Fn(&Call) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let seen = Arc::new(Mutex::new(Seen::default()));
        let script = Arc::new(script);
        let shared = seen.clone();
        let ask: Arc<Ask> = Arc::new(move |path, headers, body, is_batched| {
            let mut call = match read(path, headers, body) {
                Ok(call) => Call { is_batched, ..call },
                Err(why) => return Reply::error(400, "invalid_request_error", &why).answer(None, &shared),
            };
            let mut seen = shared.lock().unwrap();
            let count = seen.by_subject.entry(call.subject().into()).or_default();
            call.earlier = *count;
            *count += 1;
            seen.calls.push(call.clone());
            drop(seen);
            script(&call).answer(Some(&call), &shared)
        });
        let batches = Batches::new(ask.clone());
        let router = batches.routes();
        let answer = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let respond = move || ask(uri.path(), &headers, &serde_json::from_slice(&body).unwrap(), false).response();
            tokio::task::spawn_blocking(respond).await.unwrap()
        };
        Self { url: serve(router.route("/{*path}", post(answer))), batches, seen }
    }

    pub fn echoing() -> Self {
        Self::new(Call::echo)
    }

    /// Answers with the subject and `earlier`, and holds its first answer about each of `subjects` until the latch opens.
    pub fn holding(subjects: &'static [&'static str]) -> (Self, Latch) {
        let latch = Latch::default();
        let held = latch.clone();
        let model = Self::new(move |call| {
            if subjects.contains(&call.subject()) && call.earlier == 0 {
                held.wait();
            }
            Reply::output(format!("{} {}", call.subject(), call.earlier))
        });
        (model, latch)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.seen.lock().unwrap().calls.clone()
    }

    pub fn calls_about(&self, subject: &str) -> Vec<Call> {
        self.seen.lock().unwrap().calls.iter().filter(|call| call.subject() == subject).cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().calls.len()
    }

    /// The calls that it has charged for.
    pub fn answered(&self) -> usize {
        self.seen.lock().unwrap().answered
    }

    /// The tokens on the provider's own meter.
    pub fn metered(&self) -> u64 {
        self.seen.lock().unwrap().metered
    }
}

/// Answers one request, by its path, its headers, its body and whether it is in a batch.
type Ask = dyn Fn(&str, &HeaderMap, &Value, bool) -> Answer + Send + Sync;

/// A reply that has been metered.
enum Answer {
    Model(stream::Said),
    Http { status: u16, headers: Vec<(&'static str, &'static str)>, body: String },
}

impl Reply {
    fn answer(self, call: Option<&Call>, seen: &Mutex<Seen>) -> Answer {
        let (text, output, tools, end, tokens) = match self {
            Self::Http { status, headers, body } => return Answer::Http { status, headers, body },
            Self::Stream { text, output, tools, end, tokens } => (text, output, tools, end, tokens),
        };
        let call = call.unwrap();
        let fields = call.schema["properties"].as_object().filter(|fields| fields.contains_key("output"));
        let text = output.zip(fields).map_or(text, |(output, fields)| {
            let whole = json!({"ok": true, "output": output, "summary": "Done.", "notes": "", "conflicts": []});
            fields.keys().map(|field| (field, whole[field].clone())).collect::<Value>().to_string()
        });
        let tokens = tokens.unwrap_or(Tokens {
            input: call.prompt().len() as u64 / 4 + call.attached.len() as u64 * ATTACHMENT_TOKENS,
            output: (text.len() + tools.iter().map(|(_, arguments)| arguments.len()).sum::<usize>()) as u64 / 4,
            ..Tokens::default()
        });
        let mut seen = seen.lock().unwrap();
        seen.answered += 1;
        seen.metered += tokens.total();
        Answer::Model(stream::Said {
            api: call.api,
            text,
            tools,
            end,
            tokens,
            is_flex: call.body["service_tier"] == "flex",
        })
    }
}

impl Answer {
    fn response(self) -> Response<Body> {
        match self {
            Self::Http { status, headers, body } => headers
                .into_iter()
                .fold(Response::builder().status(status), |response, (name, value)| response.header(name, value))
                .body(body.into())
                .unwrap(),
            Self::Model(said) => {
                Response::builder().header("content-type", "text/event-stream").body(stream::body(&said)).unwrap()
            }
        }
    }
}
