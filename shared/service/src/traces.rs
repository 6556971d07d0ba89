//! OTLP traces, one for each run.
//!
//! A span's ids are hashes of what it stands for. So any process, before or after a takeover, knows the id of
//! any parent, and no context travels or is stored. Spans are sent whole, once what they stand for is over.

use std::{
    borrow::Cow,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use muster_types::{
    ids::{AttemptId, RunId},
    text,
    time::Millis,
};
use opentelemetry::{
    InstrumentationScope, KeyValue, Value,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchSpanProcessor, SpanData, SpanProcessor},
};
use sha2::{Digest, Sha256};

use crate::{choose_tls, variable};

/// The most of one prompt or result that a span carries. Collectors refuse large batches.
pub const TEXT_BYTES: usize = 16 << 10;

static EXPORT: OnceLock<Export> = OnceLock::new();

struct Export {
    processor: BatchSpanProcessor,
    with_content: bool,
}

/// Whether the variable `name` configures traces.
pub fn is_setting(name: &str) -> bool {
    name.starts_with("OTEL_") || name == "MUSTER_TRACE_CONTENT"
}

/// Starts exporting, if the standard variables name a collector.
pub fn init(program: &'static str) -> Result<()> {
    let is = |name: &str, words: &[&str]| variable(name).is_some_and(|word| words.contains(&&*word.to_lowercase()));
    if variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_ENDPOINT")).is_none()
        || is("OTEL_SDK_DISABLED", &["true"])
        || is("OTEL_TRACES_EXPORTER", &["none"])
    {
        return Ok(());
    }
    choose_tls();
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
    let exporter = exporter.context("cannot send traces; give OTEL_EXPORTER_OTLP_ENDPOINT an OTLP/HTTP address")?;
    let mut processor = BatchSpanProcessor::builder(exporter).build();
    let resource = Resource::builder()
        .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or(program.into()))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    processor.set_resource(&resource.build());
    EXPORT.get_or_init(|| Export { processor, with_content: is("MUSTER_TRACE_CONTENT", &["true", "1"]) });
    Ok(())
}

/// Sends what is waiting, unless the collector is slow.
pub fn flush() {
    if let Some(Err(error)) = EXPORT.get().map(|export| export.processor.shutdown_with_timeout(Duration::from_secs(2)))
    {
        tracing::warn!("the last spans were not sent: {error}");
    }
}

/// What a span stands for.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// The time from a run's start, or from its nth resume, to its next pause or end.
    ActivePeriod(u32),
    /// The planning within an active period.
    Plan(u32),
    Attempt(AttemptId),
    Call(AttemptId, u32),
}

fn hash<const N: usize>(text: &str) -> [u8; N] {
    let digest = Sha256::digest(text);
    std::array::from_fn(|index| digest[index])
}

pub fn trace_id(run: &RunId) -> TraceId {
    TraceId::from_bytes(hash(&run.to_string()))
}

/// To change these texts would split the traces of runs that go on through an upgrade.
fn span_id(run: &RunId, part: Part) -> SpanId {
    SpanId::from_bytes(hash(&match part {
        Part::ActivePeriod(number) => format!("{run} Stint({number})"),
        Part::Plan(number) => format!("{run} Plan({number})"),
        Part::Attempt(attempt) => format!("{run} Attempt({attempt})"),
        Part::Call(attempt, call) => format!("{run} Call({attempt}, {call})"),
    }))
}

pub fn time(at: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(at)
}

pub struct Span {
    data: SpanData,
    export: &'static Export,
}

impl Span {
    /// `None` while traces are off.
    pub fn new(run: &RunId, part: Part, parent: Option<Part>, start: SystemTime) -> Option<Self> {
        let export = EXPORT.get()?;
        let is_call = matches!(part, Part::Call(..));
        let trace = trace_id(run);
        let state = TraceState::NONE;
        let data = SpanData {
            span_context: SpanContext::new(trace, span_id(run, part), TraceFlags::SAMPLED, false, state),
            parent_span_id: parent.map_or(SpanId::INVALID, |parent| span_id(run, parent)),
            parent_span_is_remote: is_call,
            span_kind: if is_call { SpanKind::Client } else { SpanKind::Internal },
            name: Cow::default(),
            start_time: start,
            end_time: start,
            attributes: vec![KeyValue::new("muster.run", run.to_string())],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("muster").build(),
        };
        Some(Self { data, export })
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.data.attributes.push(KeyValue::new(key, value));
    }

    pub fn count(&mut self, key: &'static str, count: impl TryInto<i64>) {
        self.set(key, count.try_into().unwrap_or(i64::MAX));
    }

    /// Whether the operator has let prompts and results into traces.
    pub fn takes_content(&self) -> bool {
        self.export.with_content
    }

    /// Sets text that a user, a model or a command wrote, if that is allowed.
    pub fn content(&mut self, key: &'static str, text: &str) {
        if self.takes_content() && !text.is_empty() {
            self.set(key, text::clip(text, TEXT_BYTES).into_owned());
        }
    }

    pub fn fail(&mut self, cause: impl ToString) {
        self.set("error.type", cause.to_string());
        self.data.status = Status::error(cause.to_string());
    }

    pub fn send(self, name: impl Into<Cow<'static, str>>, end: SystemTime) {
        let end_time = end.max(self.data.start_time);
        self.export.processor.on_end(SpanData { name: name.into(), end_time, ..self.data });
    }
}
