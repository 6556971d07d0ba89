//! The outside services that tasks come from and pull requests go to. The CLI calls them with the user's own tokens,
//! which no coordinator or worker ever sees.

pub mod figma;
pub mod github;
pub mod linear;
pub mod notion;
pub mod pulls;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use muster_export::figures;
use muster_jobfile::settings::is_http_url;
use muster_types::{retry::Backoff, text, time};
use reqwest::{
    Method, StatusCode,
    header::{HeaderMap, HeaderValue},
};
use serde_json::Value;

use crate::exit::Exit;

const TRIES: u32 = 5;
/// A longer wait for a rate limit is the user's to decide on.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// What GitHub says to wait after a secondary rate limit that names no time.
const SECONDARY_WAIT: Duration = Duration::from_secs(60);

/// A task as a service gave it.
pub struct Spec {
    pub text: String,
    /// Its address.
    pub source: String,
}

pub struct Service {
    name: &'static str,
    base: String,
    /// The variable that holds the token.
    variable: &'static str,
    http: reqwest::Client,
}

pub struct Answer {
    pub body: Value,
    pub headers: HeaderMap,
}

/// An answer that is an error.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    status: StatusCode,
    message: String,
}

/// How a service is reached. `{NAME}_API_URL` moves it.
struct Access {
    name: &'static str,
    url: &'static str,
    variable: &'static str,
    /// The token's header, and what comes before the token in it.
    header: (&'static str, &'static str),
    others: &'static [(&'static str, &'static str)],
}

impl Service {
    fn new(Access { name, url, variable, header, others }: Access, token: Option<String>) -> Result<Self> {
        let moved = format!("{}_API_URL", name.to_uppercase());
        let base = muster_service::variable(&moved).unwrap_or(url.into()).trim_end_matches('/').to_owned();
        if !is_http_url(&base) {
            return Err(Exit::BadInput.error(format!("{moved} is not a URL; start it with https://")));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in others {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        if let Some(token) = token {
            let value = HeaderValue::from_str(&format!("{}{token}", header.1));
            headers.insert(
                header.0,
                value.map_err(|_| Exit::BadInput.error(format!("{variable} holds more than a token")))?,
            );
        }
        // A redirect would take the token along.
        let same_origin = reqwest::redirect::Policy::custom(|to| match to.previous() {
            [first, ..] if first.origin() == to.url().origin() && to.previous().len() < 5 => to.follow(),
            _ => to.stop(),
        });
        let http = muster_service::http_client(&base)
            .default_headers(headers)
            .redirect(same_origin)
            .timeout(Duration::from_secs(60));
        Ok(Self { name, base, variable, http: http.build().context("cannot set up HTTP")? })
    }

    /// For a service that shows nothing without a token.
    fn with_token(access: Access) -> Result<Self> {
        let lacking = || Exit::BadInput.error(format!("{} needs a token; set {}", access.name, access.variable));
        let token = muster_service::variable(access.variable).ok_or_else(lacking)?;
        Self::new(access, Some(token))
    }

    async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Answer> {
        self.call(Method::GET, path, query, None).await
    }

    /// Waits out rate limits, and tries again after a server's fault. Whatever is sent must be safe to repeat.
    async fn call(&self, method: Method, path: &str, query: &[(&str, &str)], body: Option<&Value>) -> Result<Answer> {
        let name = self.name;
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        let mut tries = 0;
        loop {
            tries += 1;
            let request = self.http.request(method.clone(), format!("{}{path}", self.base)).query(query);
            let sent = body.into_iter().fold(request, |request, body| request.json(body)).send().await;
            let unreachable =
                |error: reqwest::Error| anyhow!("cannot reach {name}: {}", anyhow::Error::from(error).root_cause());
            let response = sent.map_err(unreachable)?;
            let status = response.status();
            let headers = response.headers().clone();
            let body: Option<Value> = serde_json::from_slice(&response.bytes().await.map_err(unreachable)?).ok();
            let is_json = body.is_some();
            let body = body.unwrap_or_default();
            // Only its words tell this limit of GitHub's from a token that lacks a permission.
            let is_secondary = words(&body["message"]).contains("secondary rate limit");
            let asked = asked_wait(&headers).or(is_secondary.then_some(SECONDARY_WAIT));
            let is_limited = status == StatusCode::TOO_MANY_REQUESTS
                || status == StatusCode::FORBIDDEN && asked.is_some()
                || body["errors"][0]["extensions"]["code"] == "RATELIMITED";
            let wait = asked.filter(|_| is_limited).unwrap_or_else(|| backoff.next_delay());
            if status.is_success() && is_json && body["errors"].is_null() {
                return Ok(Answer { body, headers });
            } else if is_limited && wait > LONGEST_WAIT {
                return Err(anyhow!("{name}'s rate limit is used up; try again in {}", figures::time(wait)));
            } else if tries == TRIES || !is_limited && !status.is_server_error() {
                return Err(self.refusal(status, &body));
            }
            tokio::time::sleep(wait).await;
        }
    }

    fn refusal(&self, status: StatusCode, body: &Value) -> anyhow::Error {
        let said =
            [&body["message"], &body["err"], &body["errors"][0]["message"]].into_iter().filter_map(Value::as_str);
        let said: String = said.map(|it| format!(": {}", text::line(it, 300).trim_end_matches('.'))).collect();
        let remedy = match status.as_u16() {
            401 | 403 => format!("; check {}", self.variable),
            404 => format!("; check the address, and that {} may see it", self.variable),
            _ => String::new(),
        };
        Refusal { status, message: format!("{} answered {status}{said}{remedy}", self.name) }.into()
    }
}

/// `retry-after`, or else the reset of a limit that is used up: GitHub's is in seconds, and Linear's in milliseconds.
fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<u64>().ok();
    let reset = |prefix: &str, unit: u64| {
        let at = number(&format!("{prefix}-reset")).filter(|_| number(&format!("{prefix}-remaining")) == Some(0))?;
        Some(Duration::from_millis(at.saturating_mul(unit).saturating_sub(time::now()) + 1000))
    };
    number("retry-after").map(Duration::from_secs).or(reset("x-ratelimit", 1000)).or(reset("x-ratelimit-requests", 1))
}

/// A JSON string's text, and nothing for any other value.
fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
