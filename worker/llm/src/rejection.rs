//! Sorting providers' errors by what would mend them. Most servers tell these apart only by their wording.

use muster_jobfile::settings::Api;
use muster_types::failure::Cause;
use serde_json::Value;

/// Providers send these with the same 429 as a rate limit, but no wait mends them.
const NO_CREDIT_CODES: &[&str] =
    &["insufficient_quota", "credit_balance_exhausted", "billing_", "spend_limit", "usage_limit_exceeded"];
/// These, like the other lists of words, are not looked for in a 429 or a 5xx, whose text can hold anything.
const NO_CREDIT_WORDS: &[&str] = &["credit balance", "api usage limits", "insufficient balance", "key limit exceeded"];
/// The last two say that the flex tier has no room at present.
const RATE_LIMIT_CODES: &[&str] = &["rate_limit", "resource_unavailable", "flex_unavailable"];
/// The provider's policy refuses this one prompt.
const POLICY_CODES: &[&str] = &["content_filter", "_policy", "invalid_prompt", "moderation", "data_inspection"];
const POLICY_WORDS: &[&str] = &[
    "flagged",
    "moderation",
    "content management policy",
    "content filter",
    "content policy",
    "usage policy",
    "content exists risk",
    "prohibited_content",
    "safety_check",
];
/// The model answered, and the server found the answer unusable.
const BAD_ANSWER_CODES: &[&str] = &["json_validate_failed", "tool_use_failed", "output_parse_failed"];
const BAD_ANSWER_WORDS: &[&str] =
    &["error parsing tool call", "failed to parse tool call", "output that does not match", "failed to generate json"];
const TOO_LONG_CODES: &[&str] = &["context_length", "context_size", "request_too_large", "string_above_max_length"];
const TOO_LONG_WORDS: &[&str] = &[
    "prompt is too long",
    "input is too long",
    "context length",
    "context window",
    "context limit",
    "context size",
    "maximum prompt length",
    "maximum model length",
    "input token count",
    "input tokens exceed",
    "too many tokens",
    "range of input length",
    "model token limit",
    "max_new_tokens",
    "reduce the length",
];
/// llama.cpp and Ollama send these with a 500, and OpenRouter with a 404.
const NO_IMAGES_WORDS: &[&str] = &["image input is not supported", "support image input", "required for image input"];
const BAD_KEY_CODES: &[&str] = &["authentication_error", "invalid_api_key"];
const BAD_KEY_WORDS: &[&str] = &["api key not valid", "valid api key", "incorrect api key", "api key expired"];
const NO_MODEL_CODES: &[&str] = &["model_not_found", "model_decommissioned", "invalid_model"];
const NO_MODEL_WORDS: &[&str] = &["model not exist", "not a valid model", "model identifier is invalid"];

/// An error, in whichever envelope its server uses.
pub(crate) struct Rejection {
    /// `None` for one that came after a 200.
    pub http_status: Option<u16>,
    /// That, or else the number that a gateway gives as the error's code.
    status: Option<u16>,
    pub message: String,
    /// The message in lower case, with the parameter that it is about.
    words: String,
    codes: String,
    /// Whether it is JSON, as a provider's own errors are.
    is_structured: bool,
}

impl Rejection {
    pub fn read(http_status: Option<u16>, body: &Value) -> Self {
        let error = unwrapped(body);
        // A gateway's own message says only that the provider behind it failed.
        let raw = &error["metadata"]["raw"];
        let parsed = raw.as_str().and_then(|raw| serde_json::from_str::<Value>(raw).ok());
        let upstream = unwrapped(parsed.as_ref().unwrap_or(raw));
        let mut message = message_of(error);
        if !upstream.is_null() {
            message = format!("{message}: {}", message_of(upstream));
        }
        let mut codes = String::new();
        for error in [error, upstream] {
            let given =
                [&error["type"], &error["code"], &error["details"]["error_code"], &error["metadata"]["error_type"]];
            codes.extend(given.into_iter().filter_map(Value::as_str).map(|code| code.to_lowercase() + " "));
        }
        if error["metadata"]["reasons"].is_array() {
            codes += "moderation";
        }
        let param = error["param"].as_str().or(upstream["param"].as_str()).unwrap_or_default();
        let numbered = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        Self {
            http_status,
            status: http_status.or(numbered.filter(|code| (400..600).contains(code))),
            words: format!("{message} {param}").to_lowercase(),
            message,
            codes,
            is_structured: !body.is_string(),
        }
    }

    pub fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }

    /// Whether it holds `field` as a word of its own.
    pub fn names(&self, field: &str) -> bool {
        self.words.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == field)
    }

    fn is_coded(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.codes.contains(code))
    }

    /// Whether one request passes the whole of a limit on tokens a minute, so that no wait would help.
    pub fn passes_rate_limit(&self) -> bool {
        self.says(&["request too large"])
    }

    /// By how many tokens it does, from words such as "Limit 30000, Requested 41000".
    pub fn excess_tokens(&self) -> Option<u64> {
        let after = |word: &str| {
            let (_, rest) = self.words.rsplit_once(word)?;
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        after(" requested ")?.checked_sub(after(": limit ")?).filter(|_| self.passes_rate_limit())
    }

    pub fn cause(&self) -> Cause {
        let status = self.status;
        // The words of a rate limit or of a server's own fault can hold anything.
        let is_about_request = matches!(status, None | Some(400 | 403 | 422));
        let is = |codes: &[&str], words: &[&str]| self.is_coded(codes) || is_about_request && self.says(words);
        match status {
            _ if status == Some(402) || is(NO_CREDIT_CODES, NO_CREDIT_WORDS) => Cause::OutOfCredit,
            _ if self.is_coded(BAD_ANSWER_CODES) || self.says(BAD_ANSWER_WORDS) => Cause::BadOutput,
            _ if self.says(NO_IMAGES_WORDS) => Cause::BadRequest,
            _ if status == Some(413) || self.passes_rate_limit() => Cause::ContextOverflow,
            _ if status == Some(429) || self.is_coded(RATE_LIMIT_CODES) => Cause::RateLimit,
            _ if is(TOO_LONG_CODES, TOO_LONG_WORDS) => Cause::ContextOverflow,
            _ if is(POLICY_CODES, POLICY_WORDS) => Cause::Refused,
            _ if matches!(status, Some(401 | 403)) || is(BAD_KEY_CODES, BAD_KEY_WORDS) => Cause::BadKey,
            _ if matches!(status, Some(404 | 300..400)) || is(NO_MODEL_CODES, NO_MODEL_WORDS) => Cause::UnknownModel,
            None if self.is_coded(&["invalid_request"]) => Cause::BadRequest,
            None | Some(408 | 409 | 498..) => Cause::ProviderError,
            Some(_) => Cause::BadRequest,
        }
    }

    /// For a call that gave no output and no usage: whether the provider is known not to charge for it.
    pub fn is_free(&self, api: Api) -> bool {
        match self.cause() {
            // The model did its work, and the server threw that away.
            Cause::BadOutput => false,
            // Anthropic waives failed requests, and so does OpenRouter, whose errors are numbered. OpenAI does not say.
            Cause::ProviderError if self.http_status.is_none() => {
                api == Api::Messages || self.status.is_some() || self.is_coded(&["overloaded", "_unavailable"])
            }
            // A gateway or a proxy that stands before the model may fail after the model has done the work.
            Cause::ProviderError => {
                self.is_structured && !matches!(self.http_status, Some(408 | 499 | 502 | 504 | 520 | 524 | 598 | 599))
            }
            _ => true,
        }
    }
}

/// The error itself. Gemini puts its envelope in a list.
fn unwrapped(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
}

fn message_of(error: &Value) -> String {
    let message = [&error["message"], &error["detail"]].into_iter().find(|field| !field.is_null()).unwrap_or(error);
    message.as_str().map_or_else(|| message.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_vendors_wording_is_sorted_by_its_remedy() {
        let saying = |message: &str| json!({"error": {"message": message}});
        let upstream = json!({"error": {"message": "prompt is too long: 250000 tokens"}}).to_string();
        for (status, body, cause) in [
            (400, json!([saying("Please pass a valid API key")]), Cause::BadKey),
            (400, json!([saying("The input token count (1200000) exceeds the maximum")]), Cause::ContextOverflow),
            (400, saying("Model Not Exist"), Cause::UnknownModel),
            (400, saying("Content Exists Risk"), Cause::Refused),
            (400, json!({"error": {"code": "content_filter", "message": "The response was filtered"}}), Cause::Refused),
            (
                400,
                json!({"error": {"message": "Provider returned error", "metadata": {"raw": upstream}}}),
                Cause::ContextOverflow,
            ),
            (400, json!({"message": "Input is too long for requested model."}), Cause::ContextOverflow),
            (403, saying("Key limit exceeded"), Cause::OutOfCredit),
            (403, saying("Forbidden"), Cause::BadKey),
            (
                422,
                json!({"detail": [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}]}),
                Cause::BadRequest,
            ),
            (429, saying("Too many tokens, please wait before trying again."), Cause::RateLimit),
            (498, saying("Flex tier capacity exceeded"), Cause::ProviderError),
            (500, saying("error parsing tool call: raw='{'"), Cause::BadOutput),
            (503, saying("The moderation service is down"), Cause::ProviderError),
        ] {
            assert_eq!(Rejection::read(Some(status), &body).cause(), cause, "{body}");
        }
    }

    #[test]
    fn an_error_within_a_stream_is_free_only_where_that_is_documented() {
        let is_free = |error: Value, api| Rejection::read(None, &json!({"error": error})).is_free(api);
        assert!(is_free(json!({"type": "api_error"}), Api::Messages));
        assert!(is_free(json!({"code": 502}), Api::Chat));
        assert!(is_free(json!({"code": "rate_limit_exceeded"}), Api::Responses));
        assert!(!is_free(json!({"code": "server_error"}), Api::Responses));
        assert!(!is_free(json!({"code": "tool_use_failed"}), Api::Chat));
    }
}
