//! Providers' batch APIs. Nothing here remembers anything: each function is one look at the provider, or one change there.

mod anthropic;
mod openai;

use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use muster_jobfile::settings::Api;
use muster_types::{
    failure::{Cause, Failure},
    money::Tokens,
    wire::BatchTask,
};
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Exchange, Provider, Request, exchange::broken, limit::Limit, rejection::Rejection};

/// What is read of a batch's results.
const RESULTS_BYTES: u64 = 2 << 30;
/// How far the provider's clock may be behind the coordinator's.
const CLOCK_SKEW_SECONDS: u64 = 3600;
const LOOKS_FOR_RESULTS: usize = 4;
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);
const PAGE_SIZE: &str = "100";

pub struct BatchApi<'a> {
    provider: &'a Provider,
    task: &'a BatchTask,
}

/// What one request was answered. It is stored, so this is a storage format.
#[derive(Serialize, Deserialize)]
pub struct Response {
    pub(crate) status: u16,
    pub(crate) body: Value,
}

pub struct BatchError {
    /// `None` if no answer came.
    pub status: Option<u16>,
    pub failure: Failure,
}

/// Whether the provider has a batch that was sent with no word of its id.
pub enum Search {
    Found(String),
    /// One looks like it, and only its results can tell.
    Undecided,
    Absent,
}

pub enum BatchStatus {
    Running { is_cancelling: bool },
    Ended(Collected),
}

#[derive(Default)]
pub struct Collected {
    /// In the order of the requests. One that expired, was cancelled or is missing has none.
    pub responses: Vec<Option<Response>>,
    /// Whether the provider counts answers that are not among those, and so has charged for them.
    pub has_lost_answers: bool,
    pub refusal: Option<Failure>,
    pub is_too_large: bool,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

impl From<Failure> for BatchError {
    fn from(failure: Failure) -> Self {
        Self { status: None, failure }
    }
}

impl BatchError {
    /// Whether the provider has no such thing, or shows it to no one with this key.
    pub fn is_hidden(&self) -> bool {
        matches!(self.status, Some(403..=405 | 410 | 501))
    }

    fn is_gone(&self) -> bool {
        matches!(self.status, Some(404 | 410))
    }
}

impl Provider {
    pub fn batch_api<'a>(&'a self, task: &'a BatchTask) -> BatchApi<'a> {
        BatchApi { provider: self, task }
    }
}

impl BatchApi<'_> {
    fn is_anthropics(&self) -> bool {
        self.provider.api == Api::Messages
    }

    /// Puts the requests where `create` needs them. This starts no work, so it is safe to repeat.
    pub async fn upload(&self, requests: &[Request]) -> Result<Bytes, BatchError> {
        let mut entries = vec![];
        for (request, index) in requests.iter().zip(0..) {
            entries.push((self.request_id(index), without_streaming(request)?));
        }
        if self.is_anthropics() { Ok(anthropic::creation(entries)) } else { openai::upload(self, entries).await }
    }

    /// Starts the batch and gives its id. Repeating this would be paid for twice.
    pub async fn create(&self, uploaded: Bytes) -> Result<String, BatchError> {
        let request = self.request(Method::POST, self.collection())?;
        id_of(&self.json(request.header(reqwest::header::CONTENT_TYPE, "application/json").body(uploaded)).await?)
    }

    pub async fn search(&self) -> Result<Search, BatchError> {
        if self.is_anthropics() { anthropic::search(self).await } else { openai::search(self).await }
    }

    pub async fn status(&self, id: &str) -> Result<BatchStatus, BatchError> {
        let batch = self.describe(id).await?;
        if self.is_anthropics() { anthropic::status(self, &batch).await } else { openai::status(self, &batch).await }
    }

    pub async fn cancel(&self, id: &str) -> Result<(), BatchError> {
        match self.fetch(self.request(Method::POST, &format!("{}/{id}/cancel", self.collection()))?).await {
            // It has ended since it was last seen.
            Err(BatchError { status: Some(400 | 409), .. }) => Ok(()),
            other => other.map(drop),
        }
    }

    /// Deletes the requests and the results. With no `id`, that is any upload that no batch was made of.
    pub async fn delete(&self, id: Option<&str>) -> Result<(), BatchError> {
        match (id, self.is_anthropics()) {
            (Some(id), true) => self.delete_at(&format!("{}/{id}", self.collection())).await,
            (Some(id), false) => openai::delete_files(self, &self.describe(id).await?).await,
            (None, true) => Ok(()),
            (None, false) => openai::delete_uploads(self).await,
        }
    }

    /// What a response was charged, if that is known, and the failure that it stands for, if it is an error.
    pub fn inspect(&self, response: &Response) -> (Option<Tokens>, Option<Failure>) {
        if !response.is_success() {
            return (Some(Tokens::default()), Some(self.failure(response.status, &response.body)));
        }
        let mut exchange = Exchange::default();
        exchange.read_whole(self.provider.api, response.body.clone());
        (exchange.tokens, None)
    }

    fn collection(&self) -> &'static str {
        if self.is_anthropics() { "messages/batches" } else { "batches" }
    }

    async fn describe(&self, id: &str) -> Result<Value, BatchError> {
        self.json(self.request(Method::GET, &format!("{}/{id}", self.collection()))?).await
    }

    fn request_id(&self, index: usize) -> String {
        format!("{}-{index}", self.task.tag)
    }

    /// The place among the requests of the one that a line of the results answers.
    fn index_of(&self, line: &Value) -> Option<usize> {
        let index = line["custom_id"].as_str()?.strip_prefix(&self.task.tag)?.strip_prefix('-')?.parse().ok()?;
        (index < self.task.count).then_some(index)
    }

    /// `charged` is how many answers the provider counts.
    fn collect(&self, lines: &[Value], charged: u64, read: fn(&Value) -> Option<Response>) -> Collected {
        let mut responses: Vec<Option<Response>> = std::iter::repeat_with(|| None).take(self.task.count).collect();
        for line in lines {
            if let Some((index, response)) = self.index_of(line).zip(read(line))
                && !responses[index].as_ref().is_some_and(Response::is_success)
            {
                responses[index] = Some(response);
            }
        }
        let answers = responses.iter().flatten().filter(|response| response.is_success()).count();
        Collected { responses, has_lost_answers: charged > answers as u64, ..Collected::default() }
    }

    /// The entries of a list that comes newest first, as far back as this batch could be.
    async fn list(
        &self,
        path: &str,
        cursor: &str,
        created: fn(&Value) -> Option<u64>,
    ) -> Result<Vec<Value>, BatchError> {
        let mut entries: Vec<Value> = vec![];
        loop {
            let mut request = self.request(Method::GET, path)?.query(&[("limit", PAGE_SIZE)]);
            if let Some(last) = entries.last() {
                request = request.query(&[(cursor, id_of(last)?)]);
            }
            let page = self.json(request).await?;
            let more = page["data"].as_array().ok_or_else(|| broken("its list is not a list"))?;
            let goes_on = more.last().is_some_and(|last| self.is_recent(created(last)) && Some(last) != entries.last());
            entries.extend_from_slice(more);
            if !(goes_on && page["has_more"] == true) {
                return Ok(entries);
            }
        }
    }

    /// Whether what was `created` then, in seconds since 1970, could be this batch's.
    fn is_recent(&self, created: Option<u64>) -> bool {
        created.is_none_or(|created| created + CLOCK_SKEW_SECONDS >= self.task.since / 1000)
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Failure> {
        let provider = self.provider;
        Ok(provider.authorise(provider.client()?.request(method, format!("{}/{path}", provider.base)), provider.api))
    }

    /// The whole body. One that breaks off is an error, and never a shorter list of results.
    async fn fetch(&self, request: RequestBuilder) -> Result<Vec<u8>, BatchError> {
        let name = &self.provider.name;
        let lost = |error: reqwest::Error| {
            broken(format_args!(
                "{name}: no whole answer from its batch API: {}",
                anyhow::Error::from(error).root_cause()
            ))
        };
        let response = request.send().await.map_err(lost)?;
        let status = response.status();
        let limit = Limit::new(RESULTS_BYTES);
        let body = limit.read(response).map_ok(Vec::from).try_concat().await.map_err(lost)?;
        if limit.is_passed() {
            return Err(broken(format_args!("{name}: its batch API gave an answer with no end")).into());
        } else if status.is_success() {
            return Ok(body);
        }
        let error = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        Err(BatchError { status: Some(status.as_u16()), failure: self.failure(status.as_u16(), &error) })
    }

    async fn json(&self, request: RequestBuilder) -> Result<Value, BatchError> {
        let body = self.fetch(request).await?;
        Ok(serde_json::from_slice(&body).map_err(|_| broken("the batch API's answer is not JSON"))?)
    }

    /// JSON Lines. Results that the provider no longer has, as after 29 days, are none.
    async fn lines(&self, path: &str) -> Result<Vec<Value>, BatchError> {
        for _ in 0..LOOKS_FOR_RESULTS {
            match self.fetch(self.request(Method::GET, path)?).await {
                // A file may be named a moment before it can be read.
                Err(error) if error.is_gone() => tokio::time::sleep(BETWEEN_LOOKS).await,
                body => {
                    return Ok(body?
                        .split(|byte| *byte == b'\n')
                        .filter_map(|line| serde_json::from_slice(line).ok())
                        .collect());
                }
            }
        }
        Ok(vec![])
    }

    async fn delete_at(&self, path: &str) -> Result<(), BatchError> {
        match self.fetch(self.request(Method::DELETE, path)?).await {
            Err(error) if error.is_gone() => Ok(()),
            other => other.map(drop),
        }
    }

    fn failure(&self, status: u16, error: &Value) -> Failure {
        let Failure { cause, reason, .. } = self.provider.failure(&Rejection::read(Some(status), error));
        Failure::new(cause, format!("{}: {}", self.provider.name, self.provider.redact(&reason)))
    }
}

fn without_streaming(request: &Request) -> Result<Value, Failure> {
    let mut body: serde_json::Map<String, Value> =
        serde_json::from_slice(&request.body).map_err(|error| Failure::new(Cause::WorkerError, error))?;
    body.retain(|field, _| !["stream", "stream_options"].contains(&field.as_str()));
    Ok(body.into())
}

fn id_of(entry: &Value) -> Result<String, BatchError> {
    Ok(as_id(&entry["id"]).ok_or_else(|| broken("the batch API's answer has no usable id"))?.into())
}

/// An id goes into addresses, so it may not lead anywhere else.
fn as_id(id: &Value) -> Option<&str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:=".contains(c);
    id.as_str().filter(|id| (1..=256).contains(&id.len()) && id.chars().all(is_plain) && !id.starts_with('.'))
}
