//! Anthropic's Message Batches. A batch has no metadata, so only the ids in its results prove whose it is.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{BatchApi, BatchError, BatchStatus, Response, Search, id_of};

/// The body that makes a batch.
pub fn creation(entries: Vec<(String, Value)>) -> Bytes {
    let requests: Value = entries.into_iter().map(|(id, params)| json!({"custom_id": id, "params": params})).collect();
    json!({"requests": requests}).to_string().into()
}

fn created(batch: &Value) -> Option<u64> {
    let time = humantime::parse_rfc3339(batch["created_at"].as_str()?).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

fn has_ended(batch: &Value) -> bool {
    batch["processing_status"] == "ended"
}

/// `results_url` is not followed, since the key goes only to the address in the settings.
async fn results(api: &BatchApi<'_>, batch: &Value) -> Result<Vec<Value>, BatchError> {
    api.lines(&format!("messages/batches/{}/results", id_of(batch)?)).await
}

pub async fn search(api: &BatchApi<'_>) -> Result<Search, BatchError> {
    let looks_like_it = |batch: &&Value| {
        let counts = batch["request_counts"].as_object().into_iter().flat_map(|counts| counts.values());
        counts.filter_map(Value::as_u64).sum::<u64>() == api.task.count as u64
            && api.is_recent(created(batch))
            && !api.task.others.iter().any(|other| batch["id"] == *other)
    };
    let mut found = Search::Absent;
    for batch in api.list("messages/batches", "after_id", created).await?.iter().filter(looks_like_it) {
        if !has_ended(batch) {
            found = Search::Undecided;
        } else if results(api, batch).await?.iter().any(|line| api.index_of(line).is_some()) {
            return Ok(Search::Found(id_of(batch)?));
        }
    }
    Ok(found)
}

pub async fn status(api: &BatchApi<'_>, batch: &Value) -> Result<BatchStatus, BatchError> {
    if !has_ended(batch) {
        return Ok(BatchStatus::Running { is_cancelling: batch["processing_status"] == "canceling" });
    }
    let charged = batch["request_counts"]["succeeded"].as_u64().unwrap_or(0);
    Ok(BatchStatus::Ended(api.collect(&results(api, batch).await?, charged, response)))
}

fn response(line: &Value) -> Option<Response> {
    let result = &line["result"];
    match result["type"].as_str()? {
        "succeeded" => Some(Response { status: 200, body: result["message"].clone() }),
        "errored" => Some(Response { status: error_status(&result["error"]), body: result["error"].clone() }),
        _ => None,
    }
}

/// The status that this error has in a live call.
fn error_status(envelope: &Value) -> u16 {
    match envelope.get("error").unwrap_or(envelope)["type"].as_str().unwrap_or_default() {
        "invalid_request_error" => 400,
        "authentication_error" => 401,
        "billing_error" => 402,
        "permission_error" => 403,
        "not_found_error" => 404,
        "request_too_large" => 413,
        "rate_limit_error" => 429,
        _ => 500,
    }
}
