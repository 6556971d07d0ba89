//! A Linear ticket, through its GraphQL API.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Access, Service, Spec, items, words};

/// A personal API key goes bare, with no "Bearer".
const ACCESS: Access = Access {
    name: "Linear",
    url: "https://api.linear.app",
    variable: "LINEAR_API_KEY",
    header: ("authorization", ""),
    others: &[],
};
const QUERY: &str = "query($id: String!, $after: String) { issue(id: $id) { title description url \
comments(first: 100, after: $after) { nodes { body createdAt } pageInfo { hasNextPage endCursor } } } }";
const MOST_COMMENTS: usize = 2000;

pub async fn ticket(id: &str) -> Result<Spec> {
    let service = Service::with_token(ACCESS)?;
    let mut comments = vec![];
    let mut after = Value::Null;
    loop {
        let request = json!({"query": QUERY, "variables": {"id": id, "after": after}});
        let issue = service.call(Method::POST, "/graphql", &[], Some(&request)).await?.body["data"]["issue"].take();
        ensure!(issue.is_object(), "Linear has no ticket {id} that LINEAR_API_KEY may see");
        comments.extend_from_slice(items(&issue["comments"]["nodes"]));
        ensure!(comments.len() <= MOST_COMMENTS, "the ticket has more than the limit of {MOST_COMMENTS} comments");
        let page = &issue["comments"]["pageInfo"];
        if page["hasNextPage"] != true || page["endCursor"] == after {
            comments.sort_by(|one, other| words(&one["createdAt"]).cmp(words(&other["createdAt"])));
            let comments: String =
                comments.iter().map(|it| format!("\n\nA comment:\n{}", words(&it["body"]))).collect();
            let text = format!("{}\n\n{}{comments}", words(&issue["title"]), words(&issue["description"]));
            return Ok(Spec { text, source: words(&issue["url"]).into() });
        }
        after = page["endCursor"].clone();
    }
}
