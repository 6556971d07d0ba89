//! An OTLP/HTTP collector that keeps the spans that it is sent.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{Router, routing::post};
use bytes::Bytes;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value},
};
use prost::Message;
use serde_json::{Value, json};

use crate::serve;

#[derive(Clone, Debug)]
pub struct Span {
    pub trace: Vec<u8>,
    pub id: Vec<u8>,
    pub parent: Vec<u8>,
    pub name: String,
    /// Its own and its resource's.
    pub attributes: BTreeMap<String, Value>,
}

pub struct Collector {
    pub url: String,
    spans: Arc<Mutex<Vec<Span>>>,
}

fn attribute(pair: &KeyValue) -> (String, Value) {
    let value = match pair.value.clone().and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => json!(text),
        Some(any_value::Value::IntValue(number)) => json!(number),
        other => json!(format!("{other:?}")),
    };
    (pair.key.clone(), value)
}

impl Default for Collector {
    fn default() -> Self {
        let spans = Arc::new(Mutex::new(vec![]));
        let kept = spans.clone();
        let receive = move |body: Bytes| async move {
            for group in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
                let resource = group.resource.unwrap().attributes;
                let sent = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
                kept.lock().unwrap().extend(sent.map(|span| Span {
                    attributes: span.attributes.iter().chain(&resource).map(attribute).collect(),
                    trace: span.trace_id,
                    id: span.span_id,
                    parent: span.parent_span_id,
                    name: span.name,
                }));
            }
        };
        Self { url: serve(Router::new().route("/v1/traces", post(receive))), spans }
    }
}

impl Collector {
    pub fn spans(&self) -> Vec<Span> {
        self.spans.lock().unwrap().clone()
    }

    /// Each span as the names from its root down to it, sorted. A parent that was not sent is `?`.
    pub fn tree(&self) -> Vec<String> {
        fn path(span: &Span, all: &[Span]) -> String {
            match all.iter().find(|other| (&other.trace, &other.id) == (&span.trace, &span.parent)) {
                Some(parent) => format!("{} > {}", path(parent, all), span.name),
                None if span.parent.is_empty() => span.name.clone(),
                None => format!("? > {}", span.name),
            }
        }
        let all = self.spans();
        let mut paths: Vec<String> = all.iter().map(|span| path(span, &all)).collect();
        paths.sort();
        paths
    }
}
