//! Fetching a URL, within the operator's limits on address, size, time and redirects.

use std::sync::OnceLock;

use futures::StreamExt;
use indexmap::IndexMap;
use muster_shared::{retry::Backoff, service, settings::FetchSettings};
use reqwest::{
    Client, Response, Url,
    header::{ACCEPT, CONTENT_TYPE, LOCATION},
};

use super::{address::Guard, page};

pub struct Fetcher {
    settings: FetchSettings,
    guard: Guard,
    /// Built on first use, since loading root certificates takes time.
    client: OnceLock<reqwest::Result<Client>>,
}

#[derive(Default)]
pub struct Page {
    pub text: String,
    /// The words of each link, by its address.
    pub links: IndexMap<String, String>,
    /// Where redirects led, if there were any.
    pub moved_to: Option<String>,
}

impl Fetcher {
    pub fn new(settings: &FetchSettings) -> Self {
        Self {
            settings: settings.clone(),
            guard: Guard { allowed: settings.allow_private.clone() },
            client: OnceLock::new(),
        }
    }

    /// The error says why the page is not available.
    pub async fn fetch(&self, url: &str) -> Result<Page, String> {
        let url = Url::parse(url).map_err(|error| format!("it is not a URL: {error}"))?;
        let late = |_| format!("it took longer than {}", humantime::format_duration(self.settings.timeout));
        let fetching = async { self.read(self.follow(url.clone()).await?, &url).await };
        tokio::time::timeout(self.settings.timeout, fetching).await.map_err(late)?
    }

    async fn follow(&self, mut url: Url) -> Result<Response, String> {
        for _ in 0..=self.settings.max_redirects {
            let response = self.get(&url).await?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.map(|to| url.join(&String::from_utf8_lossy(to.as_bytes()))) {
                Some(to) => url = to.map_err(|_| "it redirects to something that is not a URL")?,
                None if response.status().is_success() => return Ok(response),
                None => return Err(format!("HTTP {}", response.status())),
            }
        }
        Err(format!("it redirects more than {} times", self.settings.max_redirects))
    }

    async fn get(&self, url: &Url) -> Result<Response, String> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err("only http and https are fetched".into());
        }
        self.guard.admit_url(url).map_err(|private| private.to_string())?;
        // A proxy would resolve names itself, out of the guard's sight.
        let build = || {
            service::http_client("")
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .dns_resolver(self.guard.clone())
                .build()
        };
        let client =
            self.client.get_or_init(build).as_ref().map_err(|error| format!("cannot set up HTTPS: {error}"))?;
        let send = async || {
            let sent = client.get(url.clone()).header(ACCEPT, "text/html, text/*;q=0.9, */*;q=0.1").send().await;
            sent.map_err(|error| anyhow::Error::from(error).root_cause().to_string())
        };
        let response = send().await?;
        if !response.status().is_server_error() && response.status().as_u16() != 429 {
            return Ok(response);
        }
        Backoff::new(self.settings.timeout / 30, self.settings.timeout).wait().await;
        send().await
    }

    async fn read(&self, response: Response, asked: &Url) -> Result<Page, String> {
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or("text/plain")
            .to_lowercase();
        let (essence, url) = (kind.split(';').next().unwrap_or_default().trim(), response.url().clone());
        if !essence.starts_with("text/")
            && !["json", "xml", "yaml", "javascript"].iter().any(|it| essence.ends_with(it))
        {
            return Err(format!("it is {essence}, and not text"));
        }
        let (mut body, mut chunks) = (vec![], response.bytes_stream());
        while let Some(chunk) = chunks.next().await {
            body.extend(chunk.map_err(|_| "it broke off")?);
            if body.len() > self.settings.max_bytes {
                return Err(format!("it is larger than the limit of {} bytes", self.settings.max_bytes));
            }
        }
        let charset = kind
            .split_once("charset=")
            .and_then(|(_, rest)| rest.split(';').next())
            .map(|it| it.trim_matches(['"', ' ']));
        let text = muster_shared::job::encoding(charset).decode(&body).0.into_owned();
        let moved_to = (url != *asked).then(|| url.to_string());
        if !essence.contains("html") {
            return Ok(Page { text, moved_to, ..Page::default() });
        }
        let cleaned = tokio::task::spawn_blocking(move || page::clean(&text, &url)).await;
        let (text, links) = cleaned.map_err(|_| "its HTML cannot be read")??;
        Ok(Page { text, links, moved_to })
    }
}
