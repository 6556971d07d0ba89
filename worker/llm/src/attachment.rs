//! Images and scans, which go to a model as content parts.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use muster_jobfile::settings::Api;
use muster_types::{model::Model, spec::Attachment};
use serde_json::{Value, json};

/// Anthropic's most for an image, with room for a page's own text.
const MOST_IMAGE_TOKENS: u64 = 5000;
const MOST_PAGE_TOKENS: u64 = 10_000;
/// gpt-4o-mini counts an image at 33 times what its siblings do.
const MOST_MINI_TOKENS: u64 = 50_000;
/// The smallest square of pixels that a model is known to spend a token on.
const PATCH_PIXELS: u32 = 28;

#[derive(Clone)]
pub struct Attached {
    pub name: String,
    pub kind: Attachment,
    pub bytes: Bytes,
}

impl Attached {
    pub(crate) fn is_pdf(&self) -> bool {
        matches!(self.kind, Attachment::Pdf { .. })
    }

    /// The bytes that it adds to a request.
    pub(crate) fn encoded_bytes(&self) -> u64 {
        self.bytes.len() as u64 / 3 * 4
    }

    /// A file's size says nothing of its tokens.
    pub(crate) fn most_tokens(&self, model: &Model) -> u64 {
        let least = if model.name.name().contains("gpt-4o-mini") { MOST_MINI_TOKENS } else { 0 };
        match self.kind {
            Attachment::Image { width, height, .. } => {
                let patches = u64::from(width.div_ceil(PATCH_PIXELS)) * u64::from(height.div_ceil(PATCH_PIXELS));
                (2 * patches).max(MOST_IMAGE_TOKENS).max(least)
            }
            Attachment::Pdf { pages } => u64::from(pages) * (MOST_PAGE_TOKENS + least),
        }
    }

    fn part(&self, api: Api) -> Value {
        let media_type = match &self.kind {
            Attachment::Image { media_type, .. } => media_type,
            Attachment::Pdf { .. } => "application/pdf",
        };
        let data = BASE64_STANDARD.encode(&self.bytes);
        let url = || format!("data:{media_type};base64,{data}");
        let filename = self.name.rsplit('/').next();
        // With any other `detail`, OpenAI's later models do not scale an image down.
        match (api, self.is_pdf()) {
            (Api::Messages, is_pdf) => json!({
                "type": if is_pdf { "document" } else { "image" },
                "source": {"type": "base64", "media_type": media_type, "data": data},
            }),
            (Api::Responses, true) => json!({"type": "input_file", "filename": filename, "file_data": url()}),
            (Api::Responses, false) => json!({"type": "input_image", "image_url": url(), "detail": "high"}),
            (Api::Chat, true) => json!({"type": "file", "file": {"filename": filename, "file_data": url()}}),
            (Api::Chat, false) => json!({"type": "image_url", "image_url": {"url": url(), "detail": "high"}}),
        }
    }
}

/// Puts `attachments` into the first user message of `body`, after any text that other subtasks share.
pub(crate) fn attach(api: Api, body: &mut Value, attachments: &[Attached]) {
    let (list, text) = if api == Api::Responses { ("input", "input_text") } else { ("messages", "text") };
    let mut messages = body[list].as_array_mut().into_iter().flatten();
    let Some(first) = messages.find(|message| message["role"] == "user").filter(|_| !attachments.is_empty()) else {
        return;
    };
    let mut parts = match first["content"].take() {
        Value::Array(parts) => parts,
        whole => vec![json!({"type": text, "text": whole})],
    };
    let last = parts.len() - 1;
    parts.splice(last..last, attachments.iter().map(|attached| attached.part(api)));
    first["content"] = parts.into();
}
