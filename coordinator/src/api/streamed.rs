//! JSON answers that hold outputs. Each output is read from the store as it is sent, so that the coordinator's memory
//! does not depend on their size.

use std::marker::PhantomData;

use aide::{OperationOutput, generate::GenContext, openapi::Operation};
use anyhow::{Context, Result};
use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use indexmap::IndexMap;
use muster_bus::Bus;
use muster_types::{
    blob::Blob,
    ids::{RunId, random_token},
    output::{Form, Output},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::body::{Responses, json_responses};

const READS_IN_FLIGHT: usize = 16;
/// An output up to this size is read whole, ahead of its turn.
const WHOLE_BYTES: u64 = 512 << 10;
/// How many pieces go out in one write, if they are ready.
const PIECES_PER_WRITE: usize = 64;

/// The JSON of a `T`.
pub struct Streamed<T>(Body, PhantomData<fn() -> T>);

impl<T> IntoResponse for Streamed<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

impl<T> Streamed<T> {
    /// All of its JSON, unless that is more than `most` bytes.
    pub async fn gather(self, most: usize) -> Result<Option<Vec<u8>>> {
        let mut json = vec![];
        let mut pieces = self.0.into_data_stream();
        while let Some(piece) = pieces.try_next().await? {
            json.extend_from_slice(&piece);
            if json.len() > most {
                return Ok(None);
            }
        }
        Ok(Some(json))
    }
}

enum Piece {
    Json(Bytes),
    Output(Output),
    /// The answers of a batch, each after a comma unless it is the `first`, without the braces around them.
    Answers {
        blob: Blob,
        is_first: bool,
    },
}

/// Hands out placeholders for outputs, and fills them in as the answer is sent.
pub struct Outputs {
    /// No text from a user or a model can hold it.
    mark: String,
    fillings: Vec<Vec<Piece>>,
}

impl Outputs {
    pub fn new() -> Self {
        Self { mark: random_token(), fillings: vec![] }
    }

    fn placeholder(&mut self, pieces: Vec<Piece>) -> Result<Box<RawValue>> {
        let placeholder = to_raw_value(&format!("{}{}", self.mark, self.fillings.len()))?;
        self.fillings.push(pieces);
        Ok(placeholder)
    }

    pub fn one(&mut self, output: &Output) -> Result<Box<RawValue>> {
        match &output.blob {
            Blob::Inline(bytes) => output.form.to_json(bytes),
            Blob::Object(_) => self.placeholder(vec![Piece::Output(output.clone())]),
        }
    }

    /// One object by subtask id, as `outcome::collect` makes it.
    pub fn collected<'a>(&mut self, outputs: impl Iterator<Item = (&'a str, &'a Output)>) -> Result<Box<RawValue>> {
        let mut pieces = vec![Piece::Json("{".into())];
        for (position, (id, output)) in outputs.enumerate() {
            if output.form == Form::PerInput {
                pieces.push(Piece::Answers { blob: output.blob.clone(), is_first: position == 0 });
            } else {
                let comma = if position == 0 { "" } else { "," };
                pieces.push(Piece::Json(format!("{comma}{}:", serde_json::to_string(id)?).into()));
                pieces.push(Piece::Output(output.clone()));
            }
        }
        pieces.push(Piece::Json("}".into()));
        self.placeholder(pieces)
    }

    pub fn send<T: Serialize>(mut self, bus: &Bus, run: &RunId, answer: &T) -> Result<Streamed<T>> {
        let json = serde_json::to_string(answer)?;
        if self.fillings.is_empty() {
            return Ok(Streamed(json.into(), PhantomData));
        }
        let opening = format!("\"{}", self.mark);
        let mut stretches = json.split(&opening);
        let mut pieces = Vec::from_iter(stretches.next().map(|start| Piece::Json(start.to_owned().into())));
        for stretch in stretches {
            let (number, rest) = stretch.split_once('"').context("a placeholder has no end")?;
            pieces.append(&mut self.fillings[number.parse::<usize>()?]);
            pieces.push(Piece::Json(rest.to_owned().into()));
        }
        let bus = bus.clone();
        let run = run.clone();
        let opened = stream::iter(pieces).map(move |piece| piece.open(bus.clone(), run.clone()));
        let writes = opened.buffered(READS_IN_FLIGHT).try_flatten().try_ready_chunks(PIECES_PER_WRITE);
        let body = writes.map_ok(|pieces| pieces.concat()).map_err(|failed| {
            tracing::warn!("an answer broke off: {:#}", failed.1);
            failed.1
        });
        Ok(Streamed(Body::from_stream(body), PhantomData))
    }
}

impl Piece {
    async fn open(self, bus: Bus, run: RunId) -> Result<BoxStream<'static, Result<Bytes>>> {
        let once = |bytes: Bytes| stream::iter([Ok(bytes)]);
        let json = match self {
            Self::Json(json) => json,
            Self::Output(Output { blob: Blob::Object(object), form }) if object.size > WHOLE_BYTES => {
                let chunks = bus.get_chunks(&run, &object);
                return Ok(match form {
                    Form::Text => once("\"".into()).chain(chunks.map_ok(escaped)).chain(once("\"".into())).boxed(),
                    Form::Json | Form::PerInput => chunks,
                });
            }
            Self::Output(Output { blob, form }) => form.to_json(&bus.get(&run, &blob).await?)?.get().to_owned().into(),
            Self::Answers { blob, is_first } => {
                let whole = bus.get(&run, &blob).await?;
                let object = serde_json::to_string(&serde_json::from_slice::<IndexMap<String, &RawValue>>(&whole)?)?;
                format!("{}{}", if is_first { "" } else { "," }, &object[1..object.len() - 1]).into()
            }
        };
        Ok(once(json).boxed())
    }
}

/// Part of a text, as it stands within a JSON string. The bytes of a character that two chunks share pass unchanged.
fn escaped(chunk: Bytes) -> Bytes {
    let mut json = Vec::with_capacity(chunk.len() + chunk.len() / 8);
    for stretch in chunk.utf8_chunks() {
        let quoted = serde_json::to_vec(stretch.valid()).unwrap_or_else(|_| b"\"\"".into());
        json.extend_from_slice(&quoted[1..quoted.len() - 1]);
        json.extend_from_slice(stretch.invalid());
    }
    json.into()
}

impl<T: JsonSchema> OperationOutput for Streamed<T> {
    type Inner = T;

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        json_responses::<T>(Some(axum::http::StatusCode::OK), context, operation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_cut_anywhere_is_escaped_as_the_whole_is() {
        let text = Bytes::from("a\"é\n\\日本\u{1}🙂");
        for cut in 0..=text.len() {
            let json = [&b"\""[..], &escaped(text.slice(..cut)), &escaped(text.slice(cut..)), b"\""].concat();
            assert_eq!(serde_json::from_slice::<String>(&json).unwrap().as_bytes(), text);
        }
    }
}
