//! A stand-in for the parts of GitHub's REST API that muster calls, for the repository `acme/shop`.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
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
const AUTHOR: &str = "octo";
/// Less than is asked for, so that a few issues take several pages.
const PAGE: usize = 4;

const FIRST_PULL: usize = 100;

pub struct GitHub {
    url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    issues: Vec<Value>,
    pulls: Vec<Value>,
    posts: usize,
    /// When each request that makes something came.
    writes: Vec<Instant>,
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
                ("PATCH", ["repos", "acme", "shop", "pulls", number]) => {
                    let pull = &mut shared.lock().unwrap().pulls[number.parse::<usize>().unwrap() - FIRST_PULL];
                    pull["base"] = serde_json::from_slice::<Value>(&body).unwrap()["base"].clone();
                    Json(listed(pull)).into_response()
                }
                ("POST", ["repos", "acme", "shop", "pulls", rest @ ..]) => {
                    let mut state = shared.lock().unwrap();
                    state.writes.push(Instant::now());
                    let body = serde_json::from_slice(&body).unwrap();
                    match rest {
                        [] => state.open(body),
                        [number, "requested_reviewers"] => state.request_reviews(number.parse().unwrap(), &body),
                        _ => refusal(StatusCode::NOT_FOUND, "Not Found"),
                    }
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

    /// Sets a field of the pull request from `head`, as GitHub or a person would.
    pub fn set(&self, head: &str, field: &str, value: Value) {
        self.state.lock().unwrap().pulls.iter_mut().find(|pull| pull["head"] == head).unwrap()[field] = value;
    }

    /// How many requests to make something have come, and the time from the first to the last.
    pub fn writes(&self) -> (usize, Duration) {
        let writes = &self.state.lock().unwrap().writes;
        (writes.len(), writes[writes.len() - 1] - writes[0])
    }

    /// Each as it was asked for, with its `reviewers`.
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

/// A pull request as a list gives it, which does not say whether it can be merged.
fn listed(pull: &Value) -> Value {
    let side = |name: &str| json!({"ref": pull[name], "repo": {"id": 1}});
    let kept = ["number", "html_url", "state", "merged_at", "body"].map(|field| (field, pull[field].clone()));
    let others = [
        ("head", side("head")),
        ("base", side("base")),
        ("user", json!({"login": AUTHOR})),
        ("requested_reviewers", pull["reviewers"].clone()),
    ];
    Value::from_iter(kept.into_iter().chain(others))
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
                let has_head = |pull: &&Value| {
                    query.get("head").is_none_or(|head| format!("acme:{}", pull["head"].as_str().unwrap()) == *head)
                };
                let has_state = |pull: &&Value| query["state"] == "all" || pull["state"] == query["state"];
                paged(self.pulls.iter().filter(has_head).filter(has_state).map(listed).collect(), query)
            }
            ["pulls", number] => {
                let pull = &self.pulls[number.parse::<usize>().unwrap() - FIRST_PULL];
                let mut whole = listed(pull);
                whole["mergeable"] = pull["mergeable"].clone();
                Json(whole).into_response()
            }
            ["pulls", _, "reviews"] => Json(json!([])).into_response(),
            _ => refusal(StatusCode::NOT_FOUND, "Not Found"),
        }
    }

    /// It refuses the whole request if that names the author, or anyone who is no collaborator.
    fn request_reviews(&mut self, number: usize, request: &Value) -> Response {
        let names: Vec<Value> = ["reviewers", "team_reviewers"]
            .iter()
            .flat_map(|field| request[field].as_array().unwrap().clone())
            .collect();
        if names.iter().any(|name| name == AUTHOR || name == "outsider") {
            return refusal(StatusCode::UNPROCESSABLE_ENTITY, "Reviews may only be requested from collaborators.");
        }
        let pull = &mut self.pulls[number - FIRST_PULL];
        pull["reviewers"].as_array_mut().unwrap().extend(names);
        (StatusCode::CREATED, Json(listed(pull))).into_response()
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
        pull["number"] = (FIRST_PULL + self.pulls.len()).into();
        pull["html_url"] = format!("https://github.com/acme/shop/pull/{}", pull["number"]).into();
        pull["state"] = "open".into();
        pull["mergeable"] = true.into();
        pull["reviewers"] = json!([]);
        self.pulls.push(pull.clone());
        if self.posts == 4 {
            StatusCode::BAD_GATEWAY.into_response()
        } else {
            (StatusCode::CREATED, Json(listed(&pull))).into_response()
        }
    }
}
