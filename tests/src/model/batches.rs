//! OpenAI's Files and Batch APIs and Anthropic's Message Batches, with the refusals that their documents give.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::{SystemTime, UNIX_EPOCH},
};

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
    routing::any,
};
use bytes::Bytes;
use serde_json::{Value, json};

use super::{Answer, Ask, stream};
use crate::KEY;

/// These stand for an outcome that has no status.
pub const EXPIRED: u16 = 1;
pub const MISSING: u16 = 2;
/// Far below the vendors' own, so that a list has pages.
const PAGE_SIZE: usize = 2;

/// Called once a step has taken effect, and before it is answered. It may block, or give a status to answer with.
type Hook = dyn Fn(&str) -> Option<u16> + Send + Sync;
type Refusal = (u16, String);

#[derive(Clone)]
pub struct Batches {
    ask: Arc<Ask>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Each one's name and text, by id.
    files: BTreeMap<String, (String, String)>,
    files_made: usize,
    batches: Vec<Batch>,
    is_held: bool,
    queue_limit: Option<usize>,
    hook: Option<Arc<Hook>>,
}

struct Batch {
    id: String,
    /// The body that made it.
    creation: Value,
    path: String,
    headers: HeaderMap,
    requests: Vec<(String, Value)>,
    created: SystemTime,
    /// Once it has ended, as the vendor shows it.
    results: Option<Vec<Value>>,
    status: &'static str,
    output_files: [Option<String>; 2],
    is_deleted: bool,
}

fn invalid<T>(message: &str) -> Result<T, Refusal> {
    Err((400, message.into()))
}

fn not_found() -> Refusal {
    (404, "No such object".into())
}

impl Batches {
    pub(super) fn new(ask: Arc<Ask>) -> Self {
        Self { ask, state: Arc::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// While this is set, no batch ends unless it is cancelled. A cancelled one has finished its first half.
    pub fn hold(&self, is_held: bool) {
        self.state().is_held = is_held;
    }

    /// OpenAI then fails any batch that brings its queue past this many requests.
    pub fn limit_queue(&self, requests: usize) {
        self.state().queue_limit = Some(requests);
    }

    /// The steps are `upload`, `create`, `list`, `poll`, `cancel`, `results` and `delete`.
    pub fn after(&self, hook: impl Fn(&str) -> Option<u16> + Send + Sync + 'static) {
        self.state().hook = Some(Arc::new(hook));
    }

    /// How many requests each batch that was made has.
    pub fn sizes(&self) -> Vec<usize> {
        self.state().batches.iter().map(|batch| batch.requests.len()).collect()
    }

    /// The body that made each batch, with its requests' bodies.
    pub fn sent(&self) -> Vec<Value> {
        let describe = |batch: &Batch| json!({"path": batch.path, "creation": batch.creation, "bodies": Value::from_iter(batch.requests.iter().map(|(_, body)| body.clone()))});
        self.state().batches.iter().map(describe).collect()
    }

    /// The files, and Anthropic's batches, that have not been deleted.
    pub fn leftovers(&self) -> usize {
        let state = self.state();
        state.files.len() + state.batches.iter().filter(|batch| batch.is_anthropics() && !batch.is_deleted).count()
    }

    pub(super) fn routes(&self) -> Router {
        let batches = self.clone();
        let handler = any(move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let answer =
                tokio::task::spawn_blocking(move || batches.serve(&method, &uri, headers, &body)).await.unwrap();
            let error = |message| json!({"error": {"type": "invalid_request_error", "message": message}}).to_string();
            answer.map_err(|(status, message)| (StatusCode::from_u16(status).unwrap(), error(message)))
        });
        let paths = ["files", "batches", "messages/batches"].into_iter();
        let paths = paths.flat_map(|path| [format!("/v1/{path}"), format!("/v1/{path}/{{*rest}}")]);
        paths.fold(Router::new(), |router, path| router.route(&path, handler.clone()))
    }

    fn serve(&self, method: &Method, uri: &Uri, headers: HeaderMap, body: &[u8]) -> Result<String, Refusal> {
        let is_anthropics = uri.path().starts_with("/v1/messages/");
        if headers.get("authorization").is_none_or(|key| *key != format!("Bearer {KEY}")) {
            return Err((401, "Incorrect API key provided".into()));
        } else if is_anthropics && !headers.contains_key("anthropic-version") {
            return invalid("anthropic-version: header is required");
        }
        let path: Vec<&str> = uri.path().split('/').skip(2 + usize::from(is_anthropics)).collect();
        let cursor = if is_anthropics { "after_id=" } else { "after=" };
        let after = uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix(cursor));
        let mut state = self.state();
        let (step, answer) = match (method.as_str(), &path[..]) {
            ("POST", ["files"]) => ("upload", state.upload(&String::from_utf8_lossy(body))?.to_string()),
            ("GET", ["files"]) => {
                let describe = |(id, (name, _)): (&String, &(String, String))| json!({"id": id, "filename": name});
                ("list", page(state.files.iter().rev().map(describe).collect(), after))
            }
            ("GET", ["files", id, "content"]) => ("results", state.files.get(*id).ok_or_else(not_found)?.1.clone()),
            ("DELETE", ["files", id]) => {
                ("delete", state.files.remove(*id).map(|_| "{}".into()).ok_or_else(not_found)?)
            }
            ("POST", ["batches"]) => {
                ("create", state.create(serde_json::from_slice(body).unwrap(), headers, is_anthropics)?)
            }
            ("GET", ["batches"]) => {
                let own = state
                    .batches
                    .iter()
                    .rev()
                    .filter(|batch| batch.is_anthropics() == is_anthropics && !batch.is_deleted);
                let own: Vec<String> = own.map(|batch| batch.id.clone()).collect();
                ("list", page(own.iter().map(|id| state.poll(id, &*self.ask).unwrap()).collect(), after))
            }
            ("GET", ["batches", id]) => ("poll", state.poll(id, &*self.ask)?.to_string()),
            ("POST", ["batches", id, "cancel"]) => {
                let batch = state.find(id)?;
                if batch.results.is_some() {
                    return Err((409, "Cannot cancel a batch that has ended".into()));
                }
                batch.status = "cancelling";
                ("cancel", batch.describe().to_string())
            }
            ("GET", ["batches", id, "results"]) => {
                ("results", lines(state.find(id)?.results.as_ref().ok_or_else(not_found)?))
            }
            ("DELETE", ["batches", id]) if is_anthropics => {
                let batch = state.find(id)?;
                batch.results.as_ref().ok_or((400, "A batch can be deleted only once it has ended".to_owned()))?;
                batch.is_deleted = true;
                ("delete", "{}".into())
            }
            _ => return Err(not_found()),
        };
        let hook = state.hook.clone();
        drop(state);
        hook.and_then(|hook| hook(step)).map_or(Ok(answer), |status| Err((status, "The server had an error".into())))
    }
}

fn lines<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

fn page(all: Vec<Value>, after: Option<&str>) -> String {
    let start = after.and_then(|after| all.iter().position(|entry| entry["id"] == after)).map_or(0, |at| at + 1);
    let data: Vec<&Value> = all[start..].iter().take(PAGE_SIZE).collect();
    json!({"data": data, "has_more": start + PAGE_SIZE < all.len()}).to_string()
}

impl State {
    fn add_file(&mut self, name: &str, text: String) -> String {
        self.files_made += 1;
        let id = format!("file-{:04}", self.files_made);
        self.files.insert(id.clone(), (name.into(), text));
        id
    }

    fn upload(&mut self, form: &str) -> Result<Value, Refusal> {
        let boundary = format!("\r\n{}", form.lines().next().unwrap_or_default());
        let part = |name: &str| {
            form.split(&boundary).find(|part| part.contains(&format!("; name=\"{name}\"")))?.split_once("\r\n\r\n")
        };
        let (Some((_, "batch")), Some((head, text))) = (part("purpose"), part("file")) else {
            return invalid("`purpose` and `file` are required");
        };
        match head.split("filename=\"").nth(1).and_then(|rest| rest.split('"').next()) {
            Some(name) if name.ends_with(".jsonl") => {
                Ok(json!({"id": self.add_file(name, text.into()), "object": "file"}))
            }
            _ => invalid("Invalid file format for Batch API. Must be .jsonl"),
        }
    }

    fn create(&mut self, creation: Value, headers: HeaderMap, is_anthropics: bool) -> Result<String, Refusal> {
        let (path, entries, body_field) = if is_anthropics {
            ("/v1/messages", creation["requests"].as_array().cloned().unwrap_or_default(), "params")
        } else {
            let file = creation["input_file_id"].as_str().and_then(|id| self.files.get(id));
            let (_, text) = file.ok_or((400, "No such file".to_owned()))?;
            let entries: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            let is_for_endpoint = |entry: &Value| entry["method"] == "POST" && entry["url"] == creation["endpoint"];
            let has_one_model = entries.iter().all(|entry| entry["body"]["model"] == entries[0]["body"]["model"]);
            if creation["completion_window"] != "24h" || !entries.iter().all(is_for_endpoint) || !has_one_model {
                return invalid("The window, an endpoint or a model does not fit");
            }
            (creation["endpoint"].as_str().unwrap(), entries, "body")
        };
        let requests: Vec<(String, Value)> = entries
            .iter()
            .map(|entry| (entry["custom_id"].as_str().unwrap().into(), entry[body_field].clone()))
            .collect();
        let is_fit = |id: &&String| {
            (1..=64).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        if requests.is_empty()
            || BTreeSet::from_iter(requests.iter().map(|(id, _)| id).filter(is_fit)).len() < requests.len()
        {
            return invalid("Each custom_id must be unique, and match ^[a-zA-Z0-9_-]{1,64}$");
        }
        let queued: usize =
            self.batches.iter().filter(|batch| batch.results.is_none()).map(|batch| batch.requests.len()).sum();
        let is_over = self.queue_limit.is_some_and(|limit| queued + requests.len() > limit);
        let batch = Batch {
            id: format!("batch_{}", self.batches.len() + 1),
            path: path.into(),
            creation: creation.clone(),
            headers,
            requests,
            created: SystemTime::now(),
            results: is_over.then(Vec::new),
            status: if is_over { "failed" } else { "in_progress" },
            output_files: [None, None],
            is_deleted: false,
        };
        let answer = batch.describe().to_string();
        self.batches.push(batch);
        Ok(answer)
    }

    fn find(&mut self, id: &str) -> Result<&mut Batch, Refusal> {
        self.batches.iter_mut().find(|batch| batch.id == id && !batch.is_deleted).ok_or_else(not_found)
    }

    /// A batch does its work when it is looked at.
    fn poll(&mut self, id: &str, ask: &Ask) -> Result<Value, Refusal> {
        let is_held = self.is_held;
        let batch = self.find(id)?;
        let is_cancelled = batch.status == "cancelling";
        if batch.results.is_some() || is_held && !is_cancelled {
            return Ok(batch.describe());
        }
        let finished = batch.requests.len() / if is_cancelled { 2 } else { 1 };
        let results: Vec<Value> =
            (0..batch.requests.len()).rev().filter_map(|index| batch.result(index, index < finished, ask)).collect();
        let has_expired = results.iter().any(|line| line["error"]["code"] == "batch_expired");
        batch.status = if is_cancelled {
            "cancelled"
        } else if has_expired {
            "expired"
        } else {
            "completed"
        };
        batch.results = Some(results.clone());
        if !batch.is_anthropics() {
            let (good, bad): (Vec<&Value>, Vec<&Value>) =
                results.iter().partition(|line| line["response"]["status_code"] == 200);
            let files = [good, bad].map(|part| (!part.is_empty()).then(|| self.add_file("output.jsonl", lines(part))));
            self.find(id)?.output_files = files;
        }
        Ok(self.find(id)?.describe())
    }
}

impl Batch {
    fn is_anthropics(&self) -> bool {
        self.path == "/v1/messages"
    }

    fn result(&self, index: usize, is_run: bool, ask: &Ask) -> Option<Value> {
        let (id, body) = &self.requests[index];
        let (status, answer) = if !is_run {
            (EXPIRED, json!({"error": {"type": "batch_cancelled"}}))
        } else if body.get("stream").is_some() || body.get("stream_options").is_some() {
            (
                400,
                json!({"error": {"type": "invalid_request_error", "message": "Streaming is not supported in a batch"}}),
            )
        } else {
            let mut live = body.clone();
            live["stream"] = true.into();
            live["stream_options"] = json!({"include_usage": true});
            match ask(&self.path, &self.headers, &live, true) {
                Answer::Model(said) => (200, stream::whole(&said)),
                Answer::Http { status, body, .. } => (status, serde_json::from_str(&body).unwrap()),
            }
        };
        Some(match (status, self.is_anthropics()) {
            (MISSING, _) => return None,
            (200, true) => json!({"custom_id": id, "result": {"type": "succeeded", "message": answer}}),
            (EXPIRED, true) => {
                json!({"custom_id": id, "result": {"type": if is_run { "expired" } else { "canceled" }}})
            }
            (_, true) => {
                json!({"custom_id": id, "result": {"type": "errored", "error": {"type": "error", "error": answer["error"]}}})
            }
            (EXPIRED, false) => json!({"custom_id": id, "response": null, "error": {"code": answer["error"]["type"]}}),
            (_, false) => json!({"custom_id": id, "response": {"status_code": status, "body": answer}, "error": null}),
        })
    }

    fn describe(&self) -> Value {
        let total = self.requests.len();
        let is_answer = |line: &&Value| line["result"]["type"] == "succeeded" || line["response"]["status_code"] == 200;
        let answered = self.results.iter().flatten().filter(is_answer).count();
        let ended = if self.results.is_some() { total } else { 0 };
        if self.is_anthropics() {
            let running = if self.status == "cancelling" { "canceling" } else { "in_progress" };
            return json!({
                "id": self.id, "type": "message_batch",
                "created_at": humantime::format_rfc3339_micros(self.created).to_string(),
                "processing_status": if self.results.is_some() { "ended" } else { running },
                "request_counts": {"processing": total - ended, "succeeded": answered, "errored": ended - answered, "canceled": 0, "expired": 0},
            });
        }
        let error = json!({"code": "token_limit_exceeded", "message": "Enqueued token limit reached for this model."});
        json!({
            "id": self.id, "object": "batch", "status": self.status,
            "created_at": self.created.duration_since(UNIX_EPOCH).unwrap().as_secs(),
            "input_file_id": self.creation["input_file_id"], "metadata": self.creation["metadata"],
            "output_file_id": self.output_files[0], "error_file_id": self.output_files[1],
            "request_counts": {"total": total, "completed": answered, "failed": ended - answered},
            "errors": (self.status == "failed").then(|| json!({"data": [error]})),
        })
    }
}
