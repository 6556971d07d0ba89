//! GitHub's REST API: a repository, and its issues.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use muster_service::variable;
use muster_types::text;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{Access, Service, Spec, items, words};

const ACCESS: Access = Access {
    name: "GitHub",
    url: "https://api.github.com",
    variable: "GITHUB_TOKEN",
    header: ("authorization", "Bearer "),
    others: &[("accept", "application/vnd.github+json"), ("x-github-api-version", "2022-11-28")],
};
const MOST_PAGES: u32 = 100;

/// One repository there.
pub struct GitHub {
    pub(super) service: Service,
    /// When each request that made something was sent, over the last hour.
    pub(super) writes: Mutex<VecDeque<Instant>>,
    /// As OWNER/NAME.
    pub repository: String,
}

pub fn token() -> Option<String> {
    variable("GITHUB_TOKEN").or_else(|| variable("GH_TOKEN"))
}

/// Whether the API that muster calls can be that of `host`.
pub fn serves(host: &str) -> bool {
    let own = variable("GITHUB_API_URL").and_then(|url| reqwest::Url::parse(&url).ok());
    let own = own.as_ref().and_then(|url| url.host_str()).map(|api| api.trim_start_matches("api."));
    ["github.com", "www.github.com", "ssh.github.com"].contains(&host) || own == Some(host)
}

impl GitHub {
    pub fn new(repository: &str) -> Result<Self> {
        let is_name = |part: &str| {
            !part.trim_matches('.').is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        ensure!(
            repository.split('/').count() == 2 && repository.split('/').all(is_name),
            "`{repository}` is not OWNER/NAME"
        );
        Ok(Self { service: Service::new(ACCESS, token())?, writes: Mutex::default(), repository: repository.into() })
    }

    pub(super) fn path(&self, rest: &str) -> String {
        format!("/repos/{}{rest}", self.repository)
    }

    /// Also takes note of the repository's true name, which may have changed or be spelt otherwise.
    pub async fn default_branch(&mut self) -> Result<String> {
        let found = self.service.get(&self.path(""), &[]).await?.body;
        found["full_name"].as_str().into_iter().for_each(|name| self.repository = name.into());
        Ok(words(&found["default_branch"]).into())
    }

    pub(super) async fn all(&self, rest: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        let mut all = vec![];
        for page in (1..=MOST_PAGES).map(|page| page.to_string()) {
            let answer =
                self.service.get(&self.path(rest), &[query, &[("per_page", "100"), ("page", &page)]].concat()).await?;
            all.extend_from_slice(items(&answer.body));
            if !answer
                .headers
                .get("link")
                .and_then(|link| link.to_str().ok())
                .is_some_and(|link| link.contains("rel=\"next\""))
            {
                return Ok(all);
            }
        }
        anyhow::bail!("GitHub lists more than {} of these; narrow them down", all.len())
    }

    /// The numbers of the open issues with `label`, oldest first.
    pub async fn labelled(&self, label: &str) -> Result<Vec<u64>> {
        let found = self.all("/issues", &[("labels", label), ("state", "open"), ("direction", "asc")]).await?;
        // GitHub lists pull requests among the issues.
        let issues = found.iter().filter(|issue| issue["pull_request"].is_null());
        Ok(issues.filter_map(|issue| issue["number"].as_u64()).collect::<IndexSet<u64>>().into_iter().collect())
    }

    /// Anyone can comment, so only the comments of its author and of the repository's own people are part of it.
    pub async fn issue(&self, number: u64) -> Result<Spec> {
        let issue = self.service.get(&self.path(&format!("/issues/{number}")), &[]).await?.body;
        ensure!(issue["pull_request"].is_null(), "#{number} is a pull request, and not an issue");
        if issue["state"] == "closed" {
            crate::output::warn(&format!("issue #{number} is closed."));
        }
        let mut text = format!("{}\n\n{}", words(&issue["title"]), words(&issue["body"]));
        if issue["comments"] != 0 {
            let is_trusted = |comment: &&Value| {
                ["OWNER", "MEMBER", "COLLABORATOR"].contains(&words(&comment["author_association"]))
                    || comment["user"]["id"].as_u64().is_some_and(|id| issue["user"]["id"] == id)
            };
            let comments = self.all(&format!("/issues/{number}/comments"), &[]).await?;
            let (trusted, others): (Vec<&Value>, Vec<&Value>) = comments.iter().partition(is_trusted);
            for comment in trusted {
                text += &format!("\n\nA comment:\n{}", words(&comment["body"]));
            }
            if !others.is_empty() {
                let authors: IndexSet<&str> = others.iter().map(|comment| words(&comment["user"]["login"])).collect();
                crate::output::warn(&format!(
                    "the task leaves out {} on issue #{number}, by {}. GitHub does not list them as its author, \
                     or as an owner, member or collaborator; a private member shows only to a token of that organisation.",
                    text::count(others.len(), "comment"),
                    text::line(&text::some_of(authors, 5), 300)
                ));
            }
        }
        Ok(Spec { text, source: words(&issue["html_url"]).into() })
    }
}
