//! The coordinator's HTTP API.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use muster_jobfile::settings::is_http_url;
use muster_types::{
    api::{Page, Problem},
    ids::RunId,
    report::{Progress, Record, Report, SubtaskReport},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::{Serialize, de::DeserializeOwned};

use crate::exit::Exit;

const HELD_BYTES: u64 = 32 << 20;
/// The default is each input with its output, or the last step's records.
#[derive(Default)]
pub struct RecordChoice<'a> {
    pub step: Option<&'a str>,
    pub by_input: bool,
    pub finished: bool,
}

impl<'a> RecordChoice<'a> {
    pub fn of_step(step: Option<&'a str>) -> Self {
        Self { step, ..Self::default() }
    }
}

pub struct Client {
    http: reqwest::Client,
    base: String,
    token: Option<String>,
}

impl Client {
    pub fn new(base: &str, token: Option<String>) -> Result<Self> {
        if !is_http_url(base) {
            return Err(
                Exit::BadInput.error(format!("--server {base:?} is not a URL; write it like http://127.0.0.1:7400"))
            );
        }
        let http = muster_service::http_client(base)
            .timeout(Duration::from_secs(600))
            .build()
            .context("cannot set up HTTP")?;
        Ok(Self { http, base: base.trim_end_matches('/').into(), token })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        parse(&self.send(self.request(Method::GET, path).query(query)).await?)
    }

    pub async fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        parse(&self.send(self.request(Method::POST, path).json(body)).await?)
    }

    pub async fn progress(&self, run: &RunId) -> Result<Progress> {
        parse(
            &self
                .send(self.request(Method::GET, &format!("runs/{run}/progress")).timeout(Duration::from_secs(30)))
                .await?,
        )
    }

    /// Every page of a list.
    pub async fn all<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.pages(path.into()).try_concat().await
    }

    pub fn pages<T: DeserializeOwned>(&self, path: String) -> impl Stream<Item = Result<Vec<T>>> {
        stream::try_unfold((path, Some(0)), move |(path, next): (String, Option<usize>)| async move {
            let Some(offset) = next else { return Ok(None) };
            let page: Page<T> = self.get(&path, &[("offset", &offset.to_string()), ("limit", "10000")]).await?;
            Ok(Some((page.items, (path, page.next))))
        })
    }

    pub async fn put(&self, path: &str, body: Bytes) -> Result<()> {
        self.send(self.request(Method::PUT, path).body(body)).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(self.request(Method::DELETE, path)).await.map(drop)
    }

    /// The report without its inputs and subtasks.
    pub async fn head(&self, run: &RunId) -> Result<Report> {
        self.head_at(&format!("runs/{run}")).await
    }

    /// The same, without collected results that are too large to hold at once. `subtask_pages` gives those in turn.
    pub async fn bounded_head(&self, run: &RunId) -> Result<Report> {
        self.head_at(&format!("runs/{run}?most_bytes={HELD_BYTES}")).await
    }

    /// The same, without any result.
    pub async fn brief_head(&self, run: &RunId) -> Result<Report> {
        self.head_at(&format!("runs/{run}?brief=true")).await
    }

    /// The subtasks with their outputs. The server ends a page once those pass some tens of megabytes.
    pub fn subtask_pages(&self, run: &RunId) -> impl Stream<Item = Result<Vec<SubtaskReport>>> {
        self.pages(format!("runs/{run}/subtasks"))
    }

    async fn head_at(&self, path: &str) -> Result<Report> {
        let body = self.send(self.request(Method::GET, path)).await?;
        Report::from_head(&body).map_err(misread)
    }

    pub async fn report(&self, run: &RunId) -> Result<Report> {
        let head = self.head(run).await?;
        Ok(Report {
            inputs: Some(self.all(&format!("runs/{run}/inputs")).await?),
            subtasks: Some(self.all(&format!("runs/{run}/subtasks")).await?),
            ..head
        })
    }

    /// The report without its inputs, its result or any output, and with only the worst of many subtasks.
    pub async fn brief(&self, run: &RunId, most: usize) -> Result<Report> {
        let head = self.brief_head(run).await?;
        let worst_first = head.progress.counts.total > most;
        let path = format!("runs/{run}/subtasks?brief=true&limit={most}&worst_first={worst_first}");
        Ok(Report { subtasks: Some(self.get::<Page<_>>(&path, &[]).await?.items), ..head })
    }

    pub fn record_pages(
        &self,
        run: &RunId,
        choice: &RecordChoice<'_>,
    ) -> impl Stream<Item = Result<Vec<Record>>> + use<'_> {
        let RecordChoice { step, by_input, finished } = choice;
        let step =
            step.map(|step| format!("&step={}", utf8_percent_encode(step, NON_ALPHANUMERIC))).unwrap_or_default();
        self.pages(format!("runs/{run}/records?by_input={by_input}&finished={finished}{step}"))
    }

    /// The coordinator's own answer, whatever its status. Its body is yet to be read.
    pub async fn forward(&self, method: Method, path: &str, body: Vec<u8>) -> Result<reqwest::Response> {
        self.request(method, path).body(body).send().await.map_err(|error| self.unanswered(error))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.token
            .iter()
            .fold(self.http.request(method, format!("{}/v1/{path}", self.base)), RequestBuilder::bearer_auth)
    }

    fn unreachable(&self, why: String) -> anyhow::Error {
        Exit::Unreachable.error(format!(
            "cannot reach the coordinator at {}: {why}; check --server, and that muster-coordinator is running",
            self.base
        ))
    }

    fn unanswered(&self, error: reqwest::Error) -> anyhow::Error {
        self.unreachable(anyhow::Error::from(error).root_cause().to_string())
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<(StatusCode, Vec<u8>)> {
        let answered = async {
            let response = request.send().await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?.into()))
        };
        answered.await.map_err(|error| self.unanswered(error))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        let (status, body) = self.exchange(request).await?;
        if status.is_success() {
            return Ok(body);
        }
        Err(match serde_json::from_slice::<Problem>(&body) {
            Ok(problem) if !problem.faults.0.is_empty() => problem.faults.into(),
            Ok(problem) if status.is_client_error() => Exit::BadInput.error(problem.error),
            Ok(problem) => Exit::Unreachable.error(problem.error),
            Err(_) if status == StatusCode::PAYLOAD_TOO_LARGE => Exit::BadInput
                .error("the job and its files are more than the server, or a proxy before it, accepts; split the job"),
            Err(_) => self.unreachable(format!("it answered {status}")),
        })
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(misread)
}

fn misread(error: serde_json::Error) -> anyhow::Error {
    Exit::Unreachable.error(format!("the server's answer is not what a coordinator gives ({error}); check --server"))
}
