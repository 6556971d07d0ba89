//! Fetching a URL, within the operator's limits on address, size, time and redirects.

use std::{sync::OnceLock, time::Duration};

use futures::StreamExt;
use indexmap::IndexMap;
use muster_jobfile::settings::FetchSettings;
use muster_types::retry::Backoff;
use reqwest::{
    Client, Response, Url,
    header::{ACCEPT, CONTENT_TYPE, LOCATION},
};

use super::{
    address::{Guard, Private},
    page,
};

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

/// Why a page is not available.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("it is not a URL: {0}")]
    NotAUrl(url::ParseError),
    #[error("only http and https are fetched")]
    NotHttp,
    #[error(transparent)]
    Private(#[from] Private),
    #[error("cannot set up HTTPS: {0}")]
    NoClient(String),
    #[error("{}", .0.root_cause())]
    Unreachable(anyhow::Error),
    #[error("it took longer than {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("it redirects to something that is not a URL")]
    BadRedirect,
    #[error("it redirects more than {0} times")]
    TooManyRedirects(usize),
    #[error("HTTP {0}")]
    Status(reqwest::StatusCode),
    #[error("it is {0}, and not text")]
    NotText(String),
    #[error("it broke off")]
    BrokeOff,
    #[error("it is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("its HTML cannot be read: {0}")]
    BadHtml(anyhow::Error),
}

impl Fetcher {
    pub fn new(settings: &FetchSettings) -> Self {
        Self {
            settings: settings.clone(),
            guard: Guard { allowed: settings.allow_private.clone() },
            client: OnceLock::new(),
        }
    }

    pub async fn fetch(&self, url: &str) -> Result<Page, FetchError> {
        let url = Url::parse(url).map_err(FetchError::NotAUrl)?;
        let late = |_| FetchError::TimedOut(self.settings.timeout);
        let fetching = async { self.read(self.follow(url.clone()).await?, &url).await };
        tokio::time::timeout(self.settings.timeout, fetching).await.map_err(late)?
    }

    async fn follow(&self, mut url: Url) -> Result<Response, FetchError> {
        for _ in 0..=self.settings.max_redirects {
            let response = self.get(&url).await?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.map(|to| url.join(&String::from_utf8_lossy(to.as_bytes()))) {
                Some(to) => url = to.map_err(|_| FetchError::BadRedirect)?,
                None if response.status().is_success() => return Ok(response),
                None => return Err(FetchError::Status(response.status())),
            }
        }
        Err(FetchError::TooManyRedirects(self.settings.max_redirects))
    }

    async fn get(&self, url: &Url) -> Result<Response, FetchError> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(FetchError::NotHttp);
        }
        self.guard.admit_url(url)?;
        // A proxy would resolve names itself, out of the guard's sight.
        let build = || {
            muster_service::http_client("")
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .dns_resolver(self.guard.clone())
                .build()
        };
        let client =
            self.client.get_or_init(build).as_ref().map_err(|error| FetchError::NoClient(error.to_string()))?;
        let send = async || {
            let sent = client.get(url.clone()).header(ACCEPT, "text/html, text/*;q=0.9, */*;q=0.1").send().await;
            sent.map_err(|error| FetchError::Unreachable(error.into()))
        };
        let response = send().await?;
        if !response.status().is_server_error() && response.status().as_u16() != 429 {
            return Ok(response);
        }
        tokio::time::sleep(Backoff::new(self.settings.timeout / 30, self.settings.timeout).next_delay()).await;
        send().await
    }

    async fn read(&self, response: Response, asked: &Url) -> Result<Page, FetchError> {
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or("text/plain")
            .to_lowercase();
        let essence = kind.split(';').next().unwrap_or_default().trim();
        let url = response.url().clone();
        if !essence.starts_with("text/")
            && !["json", "xml", "yaml", "javascript"].iter().any(|it| essence.ends_with(it))
        {
            return Err(FetchError::NotText(essence.into()));
        }
        let mut body = vec![];
        let mut chunks = response.bytes_stream();
        while let Some(chunk) = chunks.next().await {
            body.extend(chunk.map_err(|_| FetchError::BrokeOff)?);
            if body.len() > self.settings.max_bytes {
                return Err(FetchError::TooLarge(self.settings.max_bytes));
            }
        }
        let charset = kind
            .split_once("charset=")
            .and_then(|(_, rest)| rest.split(';').next())
            .map(|it| it.trim_matches(['"', ' ']));
        let text = muster_types::spec::encoding(charset).decode(&body).0.into_owned();
        let moved_to = (url != *asked).then(|| url.to_string());
        if !essence.contains("html") {
            return Ok(Page { text, moved_to, ..Page::default() });
        }
        let cleaned = tokio::task::spawn_blocking(move || page::clean(&text, &url)).await;
        let (text, links) = cleaned.map_err(anyhow::Error::from).flatten().map_err(FetchError::BadHtml)?;
        Ok(Page { text, links, moved_to })
    }
}
