//! Executors at work with no NATS: the fleet is a few values in memory.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture, stream::BoxStream};
use muster_jobfile::settings::Settings;
use muster_types::{
    blob::{Blob, Object},
    failure::Cause,
    ids::{AttemptId, RunId},
    wire::{LeaderRequest, Permission, Saved, Ticket},
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{
    backend::Backend,
    context::{Log, Timer},
    host::Host,
};

/// A leader that grants nothing, and remembers what it was asked.
#[derive(Default)]
struct Refusing {
    asked: Mutex<Vec<LeaderRequest>>,
}

impl Backend for Refusing {
    fn get<'a>(&'a self, _: &'a RunId, blob: &'a Blob) -> BoxFuture<'a, Result<Bytes>> {
        let Blob::Inline(bytes) = blob else { panic!("nothing is stored") };
        async { Ok(bytes.clone()) }.boxed()
    }

    fn get_chunks(&self, _: &RunId, _: &Object) -> BoxStream<'static, Result<Bytes>> {
        panic!("nothing is stored")
    }

    fn store<'a>(&'a self, _: &'a RunId, _: &'a Blob, _: Bytes) -> BoxFuture<'a, Result<()>> {
        async { Ok(()) }.boxed()
    }

    fn save_checkpoint<'a>(&'a self, _: &'a RunId, _: Saved) -> BoxFuture<'a, Result<()>> {
        async { Ok(()) }.boxed()
    }

    fn ask_permission<'a>(&'a self, request: &'a LeaderRequest) -> BoxFuture<'a, Result<Permission>> {
        self.asked.lock().unwrap().push(request.clone());
        async { Ok(Permission::Stop) }.boxed()
    }

    fn tell<'a>(&'a self, _: &'a LeaderRequest) -> BoxFuture<'a, ()> {
        async {}.boxed()
    }
}

async fn attempt(leader: Arc<Refusing>, action: Action, schema: Value) -> Result<WorkResult, Halt> {
    let step = json!({"action": action, "schema": schema, "required": true, "budget": {}, "per_input": false});
    let assignment = json!({
        "subtask": "s", "number": 1, "purpose": Purpose::Work {}, "step": step, "timeout": Duration::from_secs(60),
        "conventions": [], "files": [], "reads": [], "assets": [], "results": [],
        "model": {"name": "local/m", "context": 8000, "max_output_tokens": 100, "limits": {}},
    });
    let assignment: Assignment = serde_json::from_value(assignment).unwrap();
    let settings = json!({"providers": {"local": {"api": "chat", "base_url": "http://127.0.0.1:0/v1"}}});
    let settings: Settings = serde_json::from_value(settings).unwrap();
    let host = Host::new(leader, settings, true, 1);
    let ticket = Ticket {
        run: "run".parse().unwrap(),
        generation: Default::default(),
        attempt: AttemptId(0),
        assignment: Blob::Inline(Bytes::new()),
    };
    let log = Log::default();
    let timer = Timer::new(assignment.timeout, CancellationToken::new());
    execute(&mut AttemptContext::new(&host, &ticket, &assignment, &log, &timer)).await
}

#[tokio::test]
async fn a_command_s_output_is_its_result_only_if_it_fits_the_schema() {
    let command = || Action::Run("echo 7".into());
    let fitting = attempt(Arc::default(), command(), json!({"type": "integer"})).await;
    assert!(matches!(fitting, Ok(result) if result.output == "7\n"));

    let misfit = attempt(Arc::default(), command(), json!({"type": "string"})).await;
    assert!(matches!(misfit, Err(Halt::Failed { failure, .. }) if failure.cause == Cause::BadOutput));
}

#[tokio::test]
async fn a_call_without_a_permit_is_not_made_and_the_attempt_is_suspended() {
    let leader = Arc::new(Refusing::default());
    let ended = attempt(leader.clone(), Action::Instruction("Say hello".into()), Value::Null).await;

    assert!(matches!(ended, Err(Halt::Suspended)));
    assert!(matches!(leader.asked.lock().unwrap()[..], [LeaderRequest::Permit { .. }]));
}
