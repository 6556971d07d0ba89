//! Sending a request, and judging how its answer ended.

use muster_types::{
    failure::{Cause, Failure},
    limits,
    money::Tokens,
    text,
};
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Exchange, Provider, Request, Response,
    exchange::{Stop, broken},
    headers,
    limit::Limit,
    rejection::Rejection,
};

/// A count of zero for the input or the output of a longer answer shows that the report is of only a part of the cost.
const MOST_UNCOUNTED_BYTES: u64 = 200;

/// What is read of an error. The rest of it is left unread.
const ERROR_BYTES: u64 = 256 << 10;

/// What is read of an answer: this much, and more for each token of its cap, since each may come as an event.
const ANSWER_BYTES: u64 = 64 << 20;

const BYTES_PER_EVENT: u64 = 512;

impl Provider {
    /// Succeeds only if the model finished its answer.
    pub async fn send(&self, request: &Request, exchange: &mut Exchange) -> Result<(), Failure> {
        let result = self.exchange(request, exchange).await;
        self.tidy(result, exchange)
    }

    /// The same for a response that came in a batch.
    pub fn receive(&self, request: &Request, response: &Response, exchange: &mut Exchange) -> Result<(), Failure> {
        let result = if response.is_success() {
            exchange.read_whole(request.api, response.body.clone());
            self.judge_ending(request, exchange)
        } else {
            Err(self.reject(Rejection::read(Some(response.status), &response.body), request, exchange))
        };
        self.tidy(result, exchange)
    }

    /// Drops a count that is only partial, and keeps the key out of all that is passed on.
    fn tidy(&self, result: Result<(), Failure>, exchange: &mut Exchange) -> Result<(), Failure> {
        let is_long = exchange.answer_bytes() > MOST_UNCOUNTED_BYTES;
        exchange.tokens.take_if(|tokens| is_long && (tokens.input == 0 || tokens.output == 0));
        // Some servers quote the key in their errors, and a proxy may put those in an answer.
        exchange.text = self.redact(&exchange.text);
        exchange.raw.iter_mut().for_each(|raw| raw.body = self.redact(&raw.body));
        result.map_err(|mut failure| {
            failure.reason = format!("{}: {}", self.name, self.redact(&failure.reason));
            failure
        })
    }

    async fn exchange(&self, request: &Request, exchange: &mut Exchange) -> Result<(), Failure> {
        let sent = self.post(request)?.send().await;
        let response = sent.map_err(|error| {
            exchange.tokens = (error.is_connect() || error.is_builder()).then(Tokens::default);
            broken(format_args!("no answer from {}: {}", self.place(), anyhow::Error::from(error).root_cause()))
        })?;
        self.recognise(response.headers());
        exchange.announced_limits =
            headers::announced_limits(response.headers()).map(|allowance| (allowance, Instant::now())).collect();
        let is_json =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        let status = response.status();
        if let Some(raw) = &mut exchange.raw {
            raw.status = status.as_u16();
            raw.is_stream = status.is_success() && !is_json;
        }
        if !status.is_success() {
            exchange.retry_after = headers::retry_after(response.headers());
            let text = self.redact(&String::from_utf8_lossy(&Limit::new(ERROR_BYTES).read_whole(response).await));
            exchange.record(|| text.clone());
            let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
            return Err(self.reject(Rejection::read(Some(status.as_u16()), &body), request, exchange));
        }
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
            return Err(broken(format_args!("{} answers with a web page; check the address", self.place())));
        }
        let limit = Limit::new((ANSWER_BYTES + request.cap * BYTES_PER_EVENT).min(4 * limits::VALUE_BYTES));
        let read = if is_json {
            let whole = serde_json::from_slice::<Value>(&limit.read_whole(response).await);
            whole.map_err(|_| broken("the answer broke off, or is not JSON")).map(|whole| {
                exchange.record(|| whole.to_string());
                exchange.read_whole(request.api, whole);
            })
        } else {
            exchange.read_events(request.api, limit.read(response)).await
        };
        if limit.is_passed() {
            return Err(broken(format_args!(
                "the answer passed {} without ending, and was cut off",
                limits::size(limit.bytes)
            )));
        }
        read?;
        self.judge_ending(request, exchange)
    }

    fn judge_ending(&self, request: &Request, exchange: &mut Exchange) -> Result<(), Failure> {
        let is_within_cap = exchange.tokens.is_some_and(|tokens| tokens.output < request.cap);
        match exchange.stop.take() {
            Some(Stop::Finished) => Ok(()),
            // Some servers give no reason. A stream that they closed, short of the cap, was not cut off.
            None if exchange.closed && is_within_cap && exchange.has_output() => Ok(()),
            None => Err(broken("the stream ended before the answer did")),
            Some(Stop::CutOff) => {
                Err(Failure::new(Cause::Truncated, "the answer was cut off; raise max_output_tokens, or ask for less"))
            }
            Some(Stop::Refused(why)) => {
                Err(Failure::new(Cause::Refused, format!("the model refused to answer: {why}")))
            }
            Some(Stop::Malformed(why)) => {
                Err(Failure::new(Cause::BadOutput, format!("the server could not use the model's answer: {why}")))
            }
            Some(Stop::Error(error)) => Err(self.reject(Rejection::read(None, &error), request, exchange)),
        }
    }

    pub(super) fn failure(&self, rejection: &Rejection) -> Failure {
        let cause = rejection.cause();
        let remedy = match cause {
            Cause::OutOfCredit => "; add credit or raise the account's limit".into(),
            Cause::ContextOverflow if rejection.passes_rate_limit() => {
                "; lower the model's `context` in the settings to that limit, or raise the limit".into()
            }
            Cause::ContextOverflow => {
                "; give the model's `context` in the settings, so that muster sizes its calls to it".into()
            }
            Cause::BadKey => format!("; {}", self.key_remedy()),
            Cause::UnknownModel => format!("; check the model's name, and the address {}", self.place()),
            _ => String::new(),
        };
        let status = rejection.http_status.map(|status| format!("HTTP {status}: ")).unwrap_or_default();
        let message = text::line(&rejection.message, 500);
        let failure = Failure::new(cause, format!("{status}{}{remedy}", message.trim_end_matches('.')));
        if cause == Cause::Refused { failure.permanent() } else { failure }
    }

    fn reject(&self, rejection: Rejection, request: &Request, exchange: &mut Exchange) -> Failure {
        let failure = self.failure(&rejection);
        if exchange.tokens.is_none() && !exchange.has_output() && rejection.is_free(request.api) {
            exchange.tokens = Some(Tokens::default());
        }
        exchange.rejection = Some(rejection);
        failure
    }
}
