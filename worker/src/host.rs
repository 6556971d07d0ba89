//! What all of a worker's attempts share.

use std::{sync::Arc, time::Duration};

use muster_jobfile::settings::Settings;
use muster_llm::Providers;
use muster_types::{
    retry::Backoff,
    wire::{LeaderRequest, Permission},
};
use tokio_util::sync::CancellationToken;

use crate::{Fetcher, backend::Backend, metrics::Metrics, repo::Repos, tools::Servers};

pub struct Host {
    /// The worker's, among the fleet's.
    pub name: String,
    pub settings: Settings,
    pub allow_commands: bool,
    pub backend: Arc<dyn Backend>,
    pub providers: Providers,
    pub metrics: Metrics,
    pub repos: Repos,
    pub fetcher: Fetcher,
    pub servers: Servers,
    /// Set once a user has interrupted the worker. Nothing more is then asked for.
    pub interrupted: CancellationToken,
}

impl Host {
    pub fn new(backend: Arc<dyn Backend>, settings: Settings, allow_commands: bool, slots: usize) -> Self {
        Self {
            name: muster_service::process_name(),
            allow_commands,
            backend,
            providers: Providers::new(&settings),
            metrics: Metrics::new(slots),
            repos: Repos::default(),
            fetcher: Fetcher::new(&settings.fetch),
            servers: Servers::new(&settings.mcp),
            interrupted: CancellationToken::new(),
            settings,
        }
    }

    /// Asks again and again, through any takeover or outage.
    pub async fn wait_for_answer(&self, request: &LeaderRequest) -> Permission {
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
        loop {
            match self.backend.ask_permission(request).await {
                Ok(permission) => return permission,
                Err(_) => tokio::time::sleep(backoff.next_delay()).await,
            }
        }
    }
}
