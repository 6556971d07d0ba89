//! Sorting providers' errors by what would mend them.

use muster_shared::{
    outcome::{Cause, Failure},
    text,
};
use serde_json::Value;

use super::Provider;

/// Providers send these with the same 429 as a rate limit, but no wait mends them.
const OUT_OF_CREDIT: [&str; 5] =
    ["insufficient_quota", "credit_balance_exhausted", "billing_", "spend_limit", "usage_limit_exceeded"];

/// `status` is `None` for an error that came within a stream.
pub fn classify(status: Option<u16>, body: &Value, provider: &Provider) -> Failure {
    let error = body.get("error").unwrap_or(body);
    let codes = [&error["type"], &error["code"], &error["details"]["error_code"]];
    let coded = |words: &[&str]| {
        codes.iter().filter_map(|code| code.as_str()).any(|code| words.iter().any(|word| code.contains(word)))
    };
    let message = error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    // Anthropic tells these apart from other bad requests only by their wording.
    let says = |phrases: &[&str]| status == Some(400) && phrases.iter().any(|phrase| message.contains(phrase));
    let (cause, remedy) = match status {
        _ if status == Some(402) || coded(&OUT_OF_CREDIT) || says(&["credit balance", "API usage limits"]) => {
            (Cause::OutOfCredit, "; add credit or raise the account's limit".into())
        }
        _ if status == Some(413)
            || coded(&["context_length", "context_size"])
            || says(&["prompt is too long", "context length"]) =>
        {
            (
                Cause::ContextOverflow,
                "; give the model's `context` in the settings, so that muster sizes its calls to it".into(),
            )
        }
        _ if matches!(status, Some(401 | 403)) || coded(&["authentication_error", "invalid_api_key"]) => {
            (Cause::BadKey, format!("; {}", provider.key_remedy()))
        }
        _ if matches!(status, Some(404 | 300..400)) || coded(&["model_not_found"]) => {
            (Cause::UnknownModel, format!("; check the model's name, and the address {}", provider.place()))
        }
        _ if status == Some(429) || coded(&["rate_limit"]) => (Cause::RateLimit, String::new()),
        None | Some(408 | 409 | 500..) => (Cause::ProviderError, String::new()),
        Some(_) => (Cause::BadRequest, String::new()),
    };
    let status = status.map(|status| format!("HTTP {status}: ")).unwrap_or_default();
    Failure::new(cause, format!("{status}{}{remedy}", text::line(&message, 500).trim_end_matches('.')))
}
