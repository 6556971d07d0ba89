//! Bare JetStream: a task goes through a work queue and its result through a stream, with no model and no decisions.
//!
//! `floor TASKS AT_ONCE` prints the seconds that they took on the server at `MUSTER_NATS`.

use std::time::Instant;

use async_nats::{
    jetstream,
    jetstream::{
        consumer::{AckPolicy, pull},
        stream::{Config, RetentionPolicy},
    },
};
use bytes::Bytes;
use futures::StreamExt;

static PAYLOAD: Bytes = Bytes::from_static(&[0; 1024]);

async fn open(name: &str, retention: RetentionPolicy, ack_policy: AckPolicy) -> (jetstream::Context, pull::Stream) {
    let client =
        async_nats::ConnectOptions::new().retry_on_initial_connect().connect(std::env::var("MUSTER_NATS").unwrap());
    let context = jetstream::new(client.await.unwrap());
    let stream = context.create_stream(Config { name: name.into(), retention, ..Config::default() }).await.unwrap();
    let durable_name = (ack_policy == AckPolicy::Explicit).then(|| name.into());
    let config =
        pull::Config { memory_storage: durable_name.is_none(), durable_name, ack_policy, ..Default::default() };
    (context, stream.create_consumer(config).await.unwrap().messages().await.unwrap())
}

async fn publish(context: jetstream::Context, subject: &'static str) {
    context.publish(subject, PAYLOAD.clone()).await.unwrap().await.unwrap();
}

#[tokio::main]
async fn main() {
    let [count, at_once] = [1, 2].map(|nth| std::env::args().nth(nth).unwrap().parse::<usize>().unwrap());
    let (worker, tasks) = open("tasks", RetentionPolicy::WorkQueue, AckPolicy::Explicit).await;
    let (coordinator, mut results) = open("results", RetentionPolicy::Limits, AckPolicy::None).await;
    tokio::spawn(tasks.for_each_concurrent(None, move |task| {
        let reported = publish(worker.clone(), "results");
        async {
            reported.await;
            task.unwrap().ack().await.unwrap();
        }
    }));
    let started = Instant::now();
    for nth in 0..count + at_once {
        if nth >= at_once {
            results.next().await.unwrap().unwrap();
        }
        if nth < count {
            tokio::spawn(publish(coordinator.clone(), "tasks"));
        }
    }
    println!("{}", started.elapsed().as_secs_f64());
}
