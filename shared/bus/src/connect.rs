//! Reaching NATS: addresses, TLS and credentials.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use muster_service::variable;
use tokio::time::Instant;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "NATS (also MUSTER_NATS_TOKEN, or MUSTER_NATS_USER and MUSTER_NATS_PASSWORD)")]
pub struct NatsOptions {
    /// The NATS servers, separated by commas. tls:// requires TLS
    #[arg(long, global = true, env = "MUSTER_NATS", value_name = "URL", hide_env_values = true)]
    #[arg(default_value = "nats://127.0.0.1:4222")]
    nats: String,
    /// A .creds file, with a user's JWT and seed
    #[arg(long, global = true, env = "MUSTER_NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// The certificates to trust, in place of the system's. Requires TLS
    #[arg(long, global = true, env = "MUSTER_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A client certificate. Requires TLS
    #[arg(long, global = true, env = "MUSTER_NATS_CERT", value_name = "FILE", requires = "nats_key")]
    nats_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, global = true, env = "MUSTER_NATS_KEY", value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
    /// How long to wait at the start for a NATS that is not yet up
    #[arg(long, global = true, env = "MUSTER_NATS_WAIT", value_name = "TIME", default_value = "0s")]
    #[arg(value_parser = humantime::parse_duration)]
    nats_wait: Duration,
}

impl NatsOptions {
    /// The URL may hold a token, or a user and password.
    pub fn at(url: &str) -> Self {
        Self { nats: url.into(), ..Self::default() }
    }

    /// When to stop waiting for NATS, from now.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.nats_wait
    }

    /// Also gives the first server's address, with no secret in it.
    pub(crate) async fn open(&self, deadline: Instant) -> Result<(Client, String)> {
        let servers: Result<Vec<ServerAddr>, _> = self.nats.split(',').map(|url| url.trim().parse()).collect();
        let servers = servers.ok().context("the NATS address is not a URL; write it like nats://127.0.0.1:4222")?;
        let place = format!("{}:{}", servers[0].host(), servers[0].port());
        loop {
            let error = match self.options(&servers[0]).await?.connect(servers.clone()).await {
                Ok(client) => return Ok((client, place)),
                Err(error) => error,
            };
            // A failed handshake comes as an I/O error that says its data was invalid.
            let io = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<std::io::Error>());
            let advice = match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    "refuses the credentials; check --nats-creds, MUSTER_NATS_TOKEN or MUSTER_NATS_USER"
                }
                kind if kind == ConnectErrorKind::Tls
                    || io.is_some_and(|io| io.kind() == std::io::ErrorKind::InvalidData) =>
                {
                    "cannot be reached over TLS; check its certificate, --nats-ca and --nats-cert"
                }
                _ if Instant::now() < deadline => {
                    tracing::info!("waiting for NATS at {place}: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
                _ => "does not answer; start it with `nats-server -js`, or correct --nats",
            };
            anyhow::bail!("NATS at {place} {advice} ({error})");
        }
    }

    async fn options(&self, server: &ServerAddr) -> Result<ConnectOptions> {
        muster_service::choose_tls();
        for file in [&self.nats_creds, &self.nats_ca, &self.nats_cert, &self.nats_key].into_iter().flatten() {
            ensure!(file.is_file(), "{} is not a file; correct the --nats-… flag that names it", file.display());
        }
        // The default interval takes three minutes to notice a silent link.
        let mut options = ConnectOptions::new()
            .name("muster")
            // A subject that the user may not use is refused here alone: the request itself just times out.
            .event_callback(|event| async move {
                if let Event::ServerError(error) = event {
                    tracing::error!("NATS refused something: {error}");
                }
            })
            .ping_interval(Duration::from_secs(5))
            .request_timeout(Some(Duration::from_secs(5)))
            .require_tls(self.nats_ca.is_some() || self.nats_cert.is_some() || server.tls_required());
        let (user, password) = match server.username() {
            Some(user) => (Some(user.into()), server.password().map(String::from)),
            None => match variable("MUSTER_NATS_USER") {
                Some(user) => (Some(user), Some(variable("MUSTER_NATS_PASSWORD").unwrap_or_default())),
                None => (variable("MUSTER_NATS_TOKEN"), None),
            },
        };
        options = match (user, password) {
            (Some(user), Some(password)) => options.user_and_password(user, password),
            (Some(token), None) => options.token(token),
            _ => options,
        };
        if let Some(file) = &self.nats_creds {
            let read = options.credentials_file(file).await;
            options = read.with_context(|| format!("{} is not a NATS .creds file", file.display()))?;
        }
        if let Some(file) = self.nats_ca.clone() {
            options = options.add_root_certificates(file);
        }
        if let Some((certificate, key)) = self.nats_cert.clone().zip(self.nats_key.clone()) {
            options = options.add_client_certificate(certificate, key);
        }
        Ok(options)
    }
}
