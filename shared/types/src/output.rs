//! A subtask's output, as text or JSON.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::blob::Blob;

/// A subtask's `output`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub blob: Blob,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Text,
    /// JSON exactly as it was written, so that no number loses a digit.
    Json,
    /// A JSON object with an answer under each input's name.
    PerInput,
}

impl Form {
    /// An output of this form, as a JSON value.
    pub fn to_json(self, bytes: &[u8]) -> anyhow::Result<Box<RawValue>> {
        Ok(match self {
            Self::Text => to_raw_value(str::from_utf8(bytes)?)?,
            Self::Json | Self::PerInput => serde_json::from_slice(bytes)?,
        })
    }
}

/// Outputs as one JSON object by subtask id. A batch's answers go under their inputs' names,
/// so that the size of a batch does not change the shape of the result.
pub fn collect<'a>(outputs: impl IntoIterator<Item = (&'a str, Form, &'a [u8])>) -> anyhow::Result<Box<RawValue>> {
    let mut all: IndexMap<String, Box<RawValue>> = IndexMap::new();
    for (id, form, bytes) in outputs {
        match form {
            Form::PerInput => all.extend(serde_json::from_slice::<IndexMap<_, _>>(bytes)?),
            Form::Text | Form::Json => all.extend([(id.to_owned(), form.to_json(bytes)?)]),
        }
    }
    Ok(to_raw_value(&all)?)
}
