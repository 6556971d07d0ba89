//! OpenAI's Batch API. The requests are a file, and a batch carries muster's tag in its metadata.

use bytes::Bytes;
use muster_jobfile::settings::Api;
use muster_types::failure::{Cause, Failure};
use reqwest::{
    Method,
    multipart::{Form, Part},
};
use serde_json::{Value, json};

use super::{BatchApi, BatchError, BatchStatus, Collected, Response, Search, as_id, id_of};

const TAG_KEY: &str = "muster";

fn endpoint(api: &BatchApi<'_>) -> &'static str {
    if api.provider.api == Api::Responses { "/v1/responses" } else { "/v1/chat/completions" }
}

fn file_name(api: &BatchApi<'_>) -> String {
    format!("{}.jsonl", api.task.tag)
}

fn created(entry: &Value) -> Option<u64> {
    entry["created_at"].as_u64()
}

/// Gives the body that makes a batch of the file.
pub async fn upload(api: &BatchApi<'_>, entries: Vec<(String, Value)>) -> Result<Bytes, BatchError> {
    let url = endpoint(api);
    let line = |(id, body)| json!({"custom_id": id, "method": "POST", "url": url, "body": body}).to_string() + "\n";
    let lines: String = entries.into_iter().map(line).collect();
    let form = Form::new().text("purpose", "batch").part("file", Part::text(lines).file_name(file_name(api)));
    let file = id_of(&api.json(api.request(Method::POST, "files")?.multipart(form)).await?)?;
    let metadata = json!({TAG_KEY: api.task.tag});
    Ok(json!({"input_file_id": file, "endpoint": url, "completion_window": "24h", "metadata": metadata})
        .to_string()
        .into())
}

pub async fn search(api: &BatchApi<'_>) -> Result<Search, BatchError> {
    let batches = api.list("batches", "after", created).await?;
    let own = batches.iter().find(|batch| batch["metadata"][TAG_KEY] == api.task.tag);
    Ok(own.map(id_of).transpose()?.map_or(Search::Absent, Search::Found))
}

pub async fn status(api: &BatchApi<'_>, batch: &Value) -> Result<BatchStatus, BatchError> {
    let status = batch["status"].as_str().unwrap_or_default();
    if !["completed", "failed", "expired", "cancelled"].contains(&status) {
        return Ok(BatchStatus::Running { is_cancelling: status == "cancelling" });
    }
    let mut lines = vec![];
    for file in ["output_file_id", "error_file_id"].into_iter().filter_map(|field| as_id(&batch[field])) {
        lines.extend(api.lines(&format!("files/{file}/content")).await?);
    }
    let collected = api.collect(&lines, batch["request_counts"]["completed"].as_u64().unwrap_or(0), response);
    let error = &batch["errors"]["data"][0];
    let refusal = (status == "failed").then(|| match error {
        Value::Null => Failure::new(Cause::ProviderError, "the provider failed the batch, and gave no reason"),
        error => api.failure(400, error),
    });
    Ok(BatchStatus::Ended(Collected { refusal, is_too_large: error["code"] == "token_limit_exceeded", ..collected }))
}

fn response(line: &Value) -> Option<Response> {
    let status = line["response"]["status_code"].as_u64()?.try_into().ok()?;
    Some(Response { status, body: line["response"]["body"].clone() })
}

pub async fn delete_files(api: &BatchApi<'_>, batch: &Value) -> Result<(), BatchError> {
    for file in
        ["input_file_id", "output_file_id", "error_file_id"].into_iter().filter_map(|field| as_id(&batch[field]))
    {
        api.delete_at(&format!("files/{file}")).await?;
    }
    Ok(())
}

/// A worker that is late with such a file can then make no batch of it.
pub async fn delete_uploads(api: &BatchApi<'_>) -> Result<(), BatchError> {
    let files = match api.list("files?purpose=batch", "after", created).await {
        Err(error) if error.is_hidden() => vec![],
        other => other?,
    };
    for file in files.iter().filter(|file| file["filename"] == file_name(api)) {
        api.delete_at(&format!("files/{}", id_of(file)?)).await?;
    }
    Ok(())
}
