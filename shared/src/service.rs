//! What every muster process sets up: logs, signals, HTTP clients, probes and metrics.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use axum::{Router, http::StatusCode, routing::get};
use prometheus::{Registry, TextEncoder, core::Collector};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// Logs to standard error, at the level in `MUSTER_LOG` or else at `default`.
pub fn init_logs(default: &str) {
    let filter = EnvFilter::try_from_env("MUSTER_LOG").unwrap_or_else(|_| EnvFilter::new(default));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
}

/// A token that is cancelled by SIGINT, SIGTERM or SIGHUP.
pub fn on_signal() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, token) = (signal(kind).context("cannot listen for signals")?, token.clone());
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}

/// Lifts the soft limit on open files, which is as low as 256: each call in flight holds a socket.
pub fn allow_many_files() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        // macOS refuses values near its own hard limit.
        let _ = [65_536, 10_240]
            .into_iter()
            .find(|&wanted: &u64| setrlimit(RLIMIT_NOFILE, wanted.min(hard).max(soft), hard).is_ok());
    }
}

/// A client builder for `url`, which loads root certificates only if it can need them.
pub fn http_client(url: &str) -> reqwest::ClientBuilder {
    // An error means that a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds wherever Rust does, and NATS uses it too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(std::time::Duration::from_secs(15));
    let local = reqwest::Url::parse(url)
        .is_ok_and(|url| url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")));
    if local { builder.no_proxy().tls_certs_only([]) } else { builder }
}

/// Adds a metric to `registry`.
pub fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names are valid");
    registry.register(Box::new(metric.clone())).expect("metric names are distinct");
    metric
}

/// `/metrics`, `/healthz` and `/readyz`.
pub fn probes(registry: Registry, ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let metrics = move || async move {
        let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default();
        ([("content-type", prometheus::TEXT_FORMAT)], text)
    };
    let readiness = move || async move {
        if ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
}

/// Binds `address`, and logs the port, which the system chooses when it is 0.
pub async fn listen(address: std::net::SocketAddr) -> Result<tokio::net::TcpListener> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// This process's name among the fleet's: its host, and a suffix that no restart repeats.
pub fn process_name() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}-{}", host.to_string_lossy(), &crate::ids::random_token()[..8])
}

/// An environment variable, without the newline that a secret file leaves on it. Blank counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
