//! The three protocols. Each makes a request's body, and reads an answer's events into an `Exchange`.

pub mod chat;
pub mod messages;
pub mod responses;

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use muster_jobfile::settings::Api;
use muster_types::{failure::Failure, limits};
use serde_json::{Value, json};

use crate::{
    AssistantTurn, Exchange, Tool,
    exchange::{Stop, broken},
};

impl Exchange {
    /// The answer of an exchange that succeeded, in which the model was offered `tools`.
    pub fn into_turn(mut self, api: Api, tools: &[Tool]) -> AssistantTurn {
        let logprobs = std::mem::take(&mut self.logprobs);
        let said = match api {
            Api::Messages => messages::assistant_turn(self),
            Api::Responses => responses::assistant_turn(self),
            Api::Chat => chat::assistant_turn(self, tools),
        };
        AssistantTurn { api: Some(api), logprobs, ..said }
    }

    fn read(&mut self, api: Api, event: &Value) {
        match api {
            Api::Messages => messages::read(event, self),
            Api::Responses => responses::read(event, self),
            Api::Chat => chat::read(event, self),
        }
        if self.has_output() {
            self.begun.take().map(|begun| begun.send(()));
        }
    }

    /// Reads an answer that was not streamed as the events that would have made its stream.
    pub(crate) fn read_whole(&mut self, api: Api, whole: Value) {
        if whole.is_array() || !whole["error"].is_null() && whole["usage"].is_null() {
            self.stop = Some(Stop::Error(whole));
            return;
        }
        let last = match api {
            Api::Messages => {
                for (block, index) in whole["content"].as_array().into_iter().flatten().zip(0..) {
                    self.read(api, &json!({"type": "content_block_start", "index": index, "content_block": block}));
                }
                json!({"type": "message_delta", "usage": whole["usage"], "delta": whole})
            }
            Api::Responses => {
                json!({"type": format!("response.{}", whole["status"].as_str().unwrap_or_default()), "response": whole})
            }
            Api::Chat => whole,
        };
        self.read(api, &last);
    }

    pub(crate) async fn read_events(
        &mut self,
        api: Api,
        body: impl Stream<Item = reqwest::Result<Bytes>>,
    ) -> Result<(), Failure> {
        let mut events = pin!(sse_stream::SseStream::from_bytes_stream(body));
        // A stream that breaks is judged like one that ends: by whether the model had stopped.
        while let Some(Ok(event)) = events.next().await {
            if let Some(data) = &event.data {
                let name = || event.event.as_ref().map(|name| format!("event: {name}\n")).unwrap_or_default();
                self.record(|| format!("{}data: {}\n\n", name(), data.replace('\n', "\ndata: ")));
            }
            match event.data.as_deref().map(str::trim) {
                None | Some("") => continue,
                Some("[DONE]") => self.closed = true,
                Some(data) => {
                    let event =
                        serde_json::from_str(data).map_err(|_| broken("the stream holds an event that is not JSON"))?;
                    self.read(api, &event);
                }
            }
            if self.text.len() as u64 > limits::VALUE_BYTES {
                self.stop = Some(Stop::CutOff);
                break;
            } else if self.closed || matches!(self.stop, Some(Stop::Error(_))) {
                // Reading to the end of the body lets the connection be used again.
                let _ = tokio::time::timeout(Duration::from_millis(50), events.next()).await;
                break;
            }
        }
        Ok(())
    }
}
