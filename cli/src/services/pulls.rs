//! GitHub's REST API for pull requests, within its limits on creating content.

use std::time::Duration;

use anyhow::Result;
use muster_export::figures;
use muster_types::code::PullRequestState;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Refusal, github::GitHub, items, words};
use crate::output;

/// GitHub asks for this between writes, which also keeps to its 80 a minute.
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const WRITES_AN_HOUR: usize = 500;
const HOUR: Duration = Duration::from_secs(3600);
/// GitHub starts to work out whether a pull request can be merged when it is first asked.
const MERGEABLE_TRIES: u32 = 3;

pub struct PullRequest<'a> {
    pub title: &'a str,
    pub head: &'a str,
    pub base: &'a str,
    pub body: &'a str,
}

/// One that exists.
#[derive(Clone)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    pub head: String,
    pub base: String,
    pub body: String,
    /// A list does not say which are in conflict.
    pub state: PullRequestState,
    author: String,
    awaits_review: bool,
}

impl Pull {
    fn read(pull: &Value) -> Self {
        let state = match words(&pull["state"]) {
            "closed" if pull["merged_at"].is_string() || pull["merged"] == true => PullRequestState::Merged,
            "closed" => PullRequestState::Closed,
            _ if pull["mergeable"] == false => PullRequestState::Conflict,
            _ => PullRequestState::Open,
        };
        Self {
            number: pull["number"].as_u64().unwrap_or_default(),
            url: words(&pull["html_url"]).into(),
            head: words(&pull["head"]["ref"]).into(),
            base: words(&pull["base"]["ref"]).into(),
            body: words(&pull["body"]).into(),
            state,
            author: format!("@{}", words(&pull["user"]["login"])),
            awaits_review: !items(&pull["requested_reviewers"]).is_empty()
                || !items(&pull["requested_teams"]).is_empty(),
        }
    }
}

impl GitHub {
    /// The newest from `head`, whether it is open, merged or closed.
    pub async fn pull_request(&self, head: &str) -> Result<Option<Pull>> {
        let owned = format!("{}:{head}", self.repository.split('/').next().unwrap_or_default());
        let found = self.service.get(&self.path("/pulls"), &[("head", &owned), ("state", "all")]).await?.body;
        Ok(items(&found).first().map(|pull| Pull { head: head.into(), ..Pull::read(pull) }))
    }

    /// Those from the repository's own branches. Anyone can open one from a fork, and write anything in it.
    pub async fn open_pull_requests(&self) -> Result<Vec<Pull>> {
        let all = self.all("/pulls", &[("state", "open")]).await?;
        let is_own = |pull: &&Value| pull["head"]["repo"]["id"] == pull["base"]["repo"]["id"];
        Ok(all.iter().filter(is_own).map(Pull::read).collect())
    }

    /// GitHub refuses a second from the same branch, which is how a repeat after a lost answer shows.
    pub async fn open(&self, PullRequest { title, head, base, body }: PullRequest<'_>) -> Result<Pull> {
        match self
            .write(Method::POST, "/pulls", json!({"title": title, "head": head, "base": base, "body": body}))
            .await
        {
            Ok(made) => Ok(Pull { head: head.into(), ..Pull::read(&made) }),
            Err(error) => self.pull_request(head).await.ok().flatten().ok_or(error),
        }
    }

    pub async fn change_base(&self, pull: &Pull, base: &str) -> Result<()> {
        self.write(Method::PATCH, &format!("/pulls/{}", pull.number), json!({"base": base})).await.map(drop)
    }

    pub async fn state_of(&self, pull: &Pull) -> Result<PullRequestState> {
        if pull.state != PullRequestState::Open {
            return Ok(pull.state);
        }
        for _ in 0..MERGEABLE_TRIES {
            let found = self.service.get(&self.path(&format!("/pulls/{}", pull.number)), &[]).await?.body;
            if !found["mergeable"].is_null() {
                return Ok(Pull::read(&found).state);
            }
            sleep(Duration::from_secs(1)).await;
        }
        Ok(pull.state)
    }

    /// Whether it is open, and nobody has reviewed it or been asked to.
    pub async fn lacks_reviewers(&self, pull: &Pull) -> Result<bool> {
        if pull.state != PullRequestState::Open || pull.awaits_review {
            return Ok(false);
        }
        let reviews = self.service.get(&self.path(&format!("/pulls/{}/reviews", pull.number)), &[]).await?.body;
        Ok(items(&reviews).is_empty())
    }

    /// Asks `owners`, as CODEOWNERS writes them, and gives those who cannot be asked. Its author is passed over.
    pub async fn request_reviews(&self, pull: &Pull, owners: &[String]) -> Result<Vec<String>> {
        let others = owners.iter().filter(|owner| !owner.eq_ignore_ascii_case(&pull.author)).cloned();
        let (names, mut refused): (Vec<String>, Vec<String>) = others.partition(|owner| owner.starts_with('@'));
        if names.is_empty() || self.try_requesting(pull, &names).await? {
            return Ok(refused);
        }
        // One name that GitHub does not take fails the whole request.
        for name in &names {
            if names.len() == 1 || !self.try_requesting(pull, std::slice::from_ref(name)).await? {
                refused.push(name.clone());
            }
        }
        Ok(refused)
    }

    async fn try_requesting(&self, pull: &Pull, names: &[String]) -> Result<bool> {
        let users: Vec<&str> = names.iter().filter(|name| !name.contains('/')).map(|name| &name[1..]).collect();
        let teams: Vec<&str> = names.iter().filter_map(|name| Some(name.split_once('/')?.1)).collect();
        let request = json!({"reviewers": users, "team_reviewers": teams});
        match self.write(Method::POST, &format!("/pulls/{}/requested_reviewers", pull.number), request).await {
            Err(error)
                if error.downcast_ref().is_some_and(|it: &Refusal| it.status == StatusCode::UNPROCESSABLE_ENTITY) =>
            {
                Ok(false)
            }
            answer => answer.map(|_| true),
        }
    }

    async fn write(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let mut writes = self.writes.lock().await;
        if let Some(last) = writes.back() {
            sleep_until(*last + BETWEEN_WRITES).await;
        }
        if writes.len() == WRITES_AN_HOUR
            && let Some(first) = writes.pop_front().filter(|first| first.elapsed() < HOUR)
        {
            let wait = figures::time(HOUR.saturating_sub(first.elapsed()));
            output::note(&format!("GitHub takes {WRITES_AN_HOUR} such requests an hour, so the next waits {wait}."));
            sleep_until(first + HOUR).await;
        }
        let answer = self.service.call(method, &self.path(path), &[], Some(&body)).await;
        writes.push_back(Instant::now());
        Ok(answer?.body)
    }
}
