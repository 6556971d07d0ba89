//! Large files go to a fleet in pieces.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use muster_tests::{Fleet, Latch, Model, Sandbox, assert_has, serve, wait_until};
use serde_json::json;

use crate::{records, table_of};

const MIB: usize = 1 << 20;

/// Stands before `url` as a proxy that takes no body over 1 MiB, and holds each piece after the third until `gate` opens.
/// Returns its address, and the addresses of the pieces that it has passed on.
fn proxy(url: &str, gate: &Latch) -> (String, Arc<Mutex<Vec<String>>>) {
    let pieces = Arc::new(Mutex::new(vec![]));
    let shared = (url.to_owned(), gate.clone(), pieces.clone());
    let forward = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        let (url, gate, pieces) = shared.clone();
        async move {
            if body.len() > MIB {
                return (StatusCode::PAYLOAD_TOO_LARGE, Bytes::new());
            }
            if method == Method::PUT && pieces.lock().unwrap().len() >= 3 && !gate.is_open() {
                std::future::pending::<()>().await;
            }
            let http = muster_service::http_client(&url).build().unwrap();
            let answer =
                http.request(method.clone(), format!("{url}{uri}")).headers(headers).body(body).send().await.unwrap();
            pieces.lock().unwrap().extend((method == Method::PUT).then(|| uri.to_string()));
            (answer.status(), answer.bytes().await.unwrap())
        }
    };
    (serve(Router::new().fallback(forward)), pieces)
}

#[test]
fn an_upload_that_is_cut_off_goes_on_from_its_last_piece() {
    let mut fleet = Fleet::default();
    fleet.add_worker(&Model::echoing(), &["--allow-commands"]);
    let gate = Latch::default();
    let (url, pieces) = proxy(&fleet.url, &gate);
    let user = fleet.user().set("MUSTER_SERVER", url);
    user.write("big.bin", Vec::from_iter((0..7 * MIB + 5).map(|n| (n % 251) as u8)));
    user.write("job.yaml", "task: t\nfiles: big.bin\neach: {run: 'wc -c < {files}'}");

    let cut_off = user.start("muster", &["submit", "job.yaml"]);
    wait_until("three pieces", || pieces.lock().unwrap().len() == 3);
    drop(cut_off);
    gate.open();
    let ran = user.muster(&["run", "job.yaml"]).exits(0);

    assert_eq!(ran.json()["big.bin"].as_str().unwrap().trim(), (7 * MIB + 5).to_string());
    assert_has(ran.stderr, &["has sent 3.00 MiB of 7.00 MiB"]);
    assert_eq!(pieces.lock().unwrap().len(), 8);
}

#[test]
fn a_submission_that_names_what_was_not_sent_is_refused() {
    let fleet = Fleet::default();
    let file = json!({"name": "a", "stored": {"sha256": "0".repeat(64), "size": 10}});

    let (status, said) =
        fleet.post("/v1/runs", &json!({"job": {"task": "t", "files": "a", "each": {"run": "true"}}, "files": [file]}));

    assert_eq!(status, 400);
    assert_has(said, &["`a` has not been sent in full"]);
}

#[test]
fn a_table_of_many_pages_comes_back_whole_and_in_order() {
    let model = Model::new(|call| call.for_each_row(|text| text.len().into()));
    let sandbox = Sandbox::with(&model);
    sandbox.write("t.csv", table_of((0..12_000).map(|n| "é".repeat(1 + n % 90))));

    sandbox.write("job.yaml", "task: t\nmodel: openai/m\neach: {rows: t.csv, instruction: 'Count {text}', batch: 200, schema: {type: integer}}");
    sandbox.muster(&["run", "job.yaml"]).exits(0);

    let all = records(&sandbox, &json!({"run": "last"}), &[]);
    assert_eq!(all.len(), 12_000);
    assert!(
        all.iter()
            .enumerate()
            .all(|(n, it)| it["output"] == 2 + n % 90 * 2 && it["row"]["text"] == "é".repeat(1 + n % 90))
    );
}
