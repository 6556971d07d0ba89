//! A run's files, and what a model is given for those that are not text.

use bytes::Bytes;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::blob::Blob;

/// The tags around one file or result in a prompt.
pub const LABEL_BYTES: u64 = 64;

/// A file or a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    /// A file's bytes as they were on disk; a row as a JSON object.
    pub content: Blob,
    /// Its size as UTF-8, if it is text.
    pub text_bytes: Option<u64>,
    pub executable: bool,
    pub row: bool,
    /// Whether the report accounts for it. Assets and files that are only consulted are not inputs.
    pub input: bool,
    /// For a row that has yet to be read from its page, which is then its `content`: the range of its bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<(u32, u32)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversion: Option<Box<Conversion>>,
}

impl File {
    pub fn new(name: String, content: Blob, text_bytes: Option<u64>) -> Self {
        Self { name, content, text_bytes, executable: false, row: false, input: false, range: None, conversion: None }
    }

    /// Why no model can read it, if it is a document that could not be converted.
    pub fn unreadable(&self) -> Option<&str> {
        if let Conversion::Unreadable(reason) = self.conversion.as_deref()? { Some(reason) } else { None }
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        if let Conversion::Attachment(attachment) = self.conversion.as_deref()? { Some(attachment) } else { None }
    }

    /// Where its text is, and whether that is in the job's encoding and not in UTF-8.
    pub fn text_source(&self) -> (&Blob, bool) {
        match self.conversion.as_deref() {
            Some(Conversion::Text(text)) => (text, false),
            _ => (&self.content, !self.row),
        }
    }

    /// Makes a row hold its own bytes, given those of its page.
    pub fn take_from_page(&mut self, page: &Bytes) {
        if let Some((start, end)) = self.range.take() {
            self.content = Blob::Inline(page.slice(start as usize..end as usize));
        }
    }

    /// Takes `columns` out of a table's row that holds its own bytes.
    pub fn hide_columns(&mut self, columns: &[String]) -> serde_json::Result<()> {
        if let Blob::Inline(json) = &self.content
            && self.row
            && self.input
            && !columns.is_empty()
        {
            let mut values: IndexMap<String, &RawValue> = serde_json::from_slice(json)?;
            values.retain(|column, _| !columns.contains(column));
            self.content = Blob::Inline(serde_json::to_vec(&values)?.into());
        }
        Ok(())
    }

    pub fn prompt_bytes(&self) -> u64 {
        self.text_bytes.unwrap_or(0) + self.name.len() as u64 + LABEL_BYTES
    }
}

/// What a model is given for a document, in place of its bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conversion {
    /// As UTF-8.
    Text(Blob),
    /// An image or a scan goes as it is.
    Attachment(Attachment),
    /// With the reason.
    Unreadable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Attachment {
    Image { media_type: String, width: u32, height: u32 },
    Pdf { pages: u32 },
}

impl Attachment {
    /// The size of a text that takes as many tokens as this usually does.
    pub fn usual_bytes(&self) -> u64 {
        const PAGE: u64 = 5000;
        match self {
            Self::Image { .. } => PAGE,
            Self::Pdf { pages } => PAGE * u64::from(*pages),
        }
    }
}
