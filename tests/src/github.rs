//! A stand-in for the parts of GitHub's REST API that muster calls, for the repository `acme/shop`.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::Query,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::{Sandbox, serve};

const TOKEN: &str = "ghp_stand_in";
/// Less than is asked for, so that a few issues take several pages.
const PAGE: usize = 4;

pub struct GitHub {
    url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    issues: Vec<Value>,
    pulls: Vec<Value>,
    posts: usize,
}

impl GitHub {
    /// `issues` are numbered from 1. Each has a `title`, and may have a `body`, a `label` and a `thread` of comments.
    pub fn with(issues: Vec<Value>) -> Self {
        let state = Arc::new(Mutex::new(State { issues, ..State::default() }));
        let shared = state.clone();
        let answer = async move |method: Method,
                                 uri: Uri,
                                 Query(query): Query<HashMap<String, String>>,
                                 headers: HeaderMap,
                                 body: Bytes| {
            if headers.get("authorization").is_none_or(|it| *it != format!("Bearer {TOKEN}"))
                || !headers.contains_key("user-agent")
            {
                return refusal(StatusCode::UNAUTHORIZED, "Bad credentials");
            }
            let path: Vec<&str> = uri.path().split('/').skip(1).collect();
            match (method.as_str(), &path[..]) {
                ("GET", ["repos", "acme", "shop", rest @ ..]) => shared.lock().unwrap().get(rest, &query),
                ("POST", ["repos", "acme", "shop", "pulls"]) => {
                    shared.lock().unwrap().open(serde_json::from_slice(&body).unwrap())
                }
                _ => refusal(StatusCode::NOT_FOUND, "Not Found"),
            }
        };
        Self { url: serve(Router::new().fallback(answer)), state }
    }

    /// A user whose repository has `files`, and whose remote on GitHub is in fact the folder `remote.git`.
    pub fn user(&self, files: &[(&str, &str)]) -> Sandbox {
        let user = Sandbox::default().set("GITHUB_API_URL", &self.url).set("GITHUB_TOKEN", TOKEN);
        let remote = user.commit(files).path("remote.git");
        let address = "git@github.com:acme/shop.git";
        user.git(&["clone", "-q", "--bare", ".", remote.to_str().unwrap()]);
        user.git(&["config", &format!("url.{}.insteadOf", remote.display()), address]);
        user.git(&["remote", "add", "origin", address]);
        user
    }

    pub fn pulls(&self) -> Vec<Value> {
        self.state.lock().unwrap().pulls.clone()
    }
}

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"message": message}))).into_response()
}

fn paged(items: Vec<Value>, query: &HashMap<String, String>) -> Response {
    let page: usize = query.get("page").map_or(1, |page| page.parse().unwrap());
    let link = if items.len() > page * PAGE { "<https://api.github.com/next>; rel=\"next\"" } else { "" };
    ([("link", link)], Json(items.into_iter().skip((page - 1) * PAGE).take(PAGE).collect::<Value>())).into_response()
}

impl State {
    fn get(&self, path: &[&str], query: &HashMap<String, String>) -> Response {
        let issues = self.issues.iter().zip(1..).map(|(issue, number)| {
            let mut issue = issue.clone();
            issue["number"] = json!(number);
            issue["user"] = json!({"id": 1});
            issue["html_url"] = format!("https://github.com/acme/shop/issues/{number}").into();
            issue["comments"] = issue["thread"].as_array().map_or(0, Vec::len).into();
            issue
        });
        let issue = |number: &str| issues.clone().nth(number.parse::<usize>().unwrap() - 1);
        match path {
            [] => Json(json!({"full_name": "acme/shop", "default_branch": "main"})).into_response(),
            ["issues"] => paged(issues.filter(|issue| issue["label"] == query["labels"]).collect(), query),
            ["issues", number] if issue(number).is_some() => Json(issue(number)).into_response(),
            ["issues", number, "comments"] => {
                paged(issue(number).unwrap()["thread"].as_array().unwrap().clone(), query)
            }
            ["pulls"] => {
                let is_wanted = |pull: &&Value| format!("acme:{}", pull["head"].as_str().unwrap()) == query["head"];
                paged(self.pulls.iter().filter(is_wanted).cloned().collect(), query)
            }
            _ => refusal(StatusCode::NOT_FOUND, "Not Found"),
        }
    }

    /// The second request meets the secondary rate limit, and the fourth succeeds but loses its answer.
    fn open(&mut self, mut pull: Value) -> Response {
        self.posts += 1;
        if self.posts == 2 {
            return (
                [("retry-after", "1")],
                refusal(StatusCode::FORBIDDEN, "You have exceeded a secondary rate limit"),
            )
                .into_response();
        } else if self.pulls.iter().any(|other| other["head"] == pull["head"])
            || pull["body"].as_str().unwrap().len() > 65_536
        {
            return refusal(StatusCode::UNPROCESSABLE_ENTITY, "Validation Failed");
        }
        pull["html_url"] = format!("https://github.com/acme/shop/pull/{}", 100 + self.pulls.len()).into();
        self.pulls.push(pull.clone());
        if self.posts == 4 {
            StatusCode::BAD_GATEWAY.into_response()
        } else {
            (StatusCode::CREATED, Json(pull)).into_response()
        }
    }
}
