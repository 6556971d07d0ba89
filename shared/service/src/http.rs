//! HTTP clients and listeners.

use anyhow::{Context, Result};
use axum::http::header;
use reqwest::header::HeaderMap;
use subtle::ConstantTimeEq;

pub fn choose_tls() {
    // An error means that a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds wherever Rust does, and NATS uses it too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A client builder for `url`, which loads root certificates only if it can need them.
pub fn http_client(url: &str) -> reqwest::ClientBuilder {
    choose_tls();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(std::time::Duration::from_secs(15));
    let local = reqwest::Url::parse(url)
        .is_ok_and(|url| url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")));
    if local { builder.no_proxy().tls_certs_only([]) } else { builder }
}

/// Whether a request has `token` as its bearer token.
pub fn has_bearer_token(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    given.is_some_and(|given| given.ct_eq(token.as_bytes()).into())
}

/// Binds `address`, and logs the port, which the system chooses when it is 0.
pub async fn listen(address: std::net::SocketAddr) -> Result<tokio::net::TcpListener> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    Ok(listener)
}
