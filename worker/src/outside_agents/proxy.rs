//! The loopback server that an outside agent takes for its provider. It only queues requests: the attempt passes
//! each through the gate, one at a time, and answers it whole.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use muster_jobfile::settings::Api;
use muster_llm::Raw;
use muster_types::{blob::sha256, ids::random_token, limits};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

/// Its token is of no use once it is dropped.
pub struct Proxy {
    pub address: SocketAddr,
    pub token: String,
    pub requests: mpsc::Receiver<Queued>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

pub struct Queued {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub reply: oneshot::Sender<Raw>,
}

struct ProxyState {
    /// Of the token. Comparing digests tells a guesser nothing.
    digest: String,
    queue: mpsc::Sender<Queued>,
}

impl Proxy {
    pub async fn start(api: Api) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let token = random_token();
        let address = listener.local_addr()?;
        let (queue, requests) = mpsc::channel(1);
        let path = match api {
            Api::Messages => "/v1/messages",
            Api::Responses => "/v1/responses",
            Api::Chat => "/v1/chat/completions",
        };
        let router =
            Router::new().route(path, post(receive)).layer(DefaultBodyLimit::max(limits::VALUE_BYTES as usize));
        let router = router.with_state(Arc::new(ProxyState { digest: sha256(token.as_bytes()), queue }));
        let _server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
        Ok(Self { address, token, requests, _server })
    }
}

/// An error in a form that all three protocols' clients read.
pub fn refusal(status: u16, message: &str) -> Raw {
    let body = json!({"type": "error", "error": {"type": "api_error", "message": message}});
    Raw { status, is_stream: false, body: body.to_string() }
}

async fn receive(State(door): State<Arc<ProxyState>>, headers: HeaderMap, body: Bytes) -> Response {
    let mut given = ["authorization", "x-api-key"].into_iter().filter_map(|name| headers.get(name)?.to_str().ok());
    let raw = if given.any(|token| sha256(token.trim_start_matches("Bearer ").as_bytes()) == door.digest) {
        let (reply, answer) = oneshot::channel();
        // If the attempt has ended, the reply is dropped with the request.
        let _ = door.queue.send(Queued { headers, body, reply }).await;
        answer.await.unwrap_or_else(|_| refusal(403, "the attempt has ended"))
    } else {
        refusal(401, "that is not this attempt's token")
    };
    let kind = if raw.is_stream { "text/event-stream" } else { "application/json" };
    (StatusCode::from_u16(raw.status).unwrap_or(StatusCode::BAD_GATEWAY), [(CONTENT_TYPE, kind)], raw.body)
        .into_response()
}
