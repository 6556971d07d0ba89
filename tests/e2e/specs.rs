//! `--from`, against stand-ins that answer as each service's documentation says that it does.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{
    Json, Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
    response::{Html, IntoResponse, Response},
};
use muster_tests::{GitHub, Sandbox, assert_has, assert_lacks, serve};
use serde_json::{Value, json};

const PAGE: &str = "0123456789abcdef0123456789abcdef";

fn linear(request: &Value) -> Value {
    let comments = |body: &str, at: &str, more: bool| json!({"nodes": [{"body": body, "createdAt": at}], "pageInfo": {"hasNextPage": more, "endCursor": at}});
    let comments = if request["variables"]["after"].is_null() {
        comments("Second", "2", true)
    } else {
        comments("First", "1", false)
    };
    match request["variables"]["id"].as_str() {
        Some("ENG-7") => {
            json!({"data": {"issue": {"title": "Fix it", "description": null, "url": "https://linear.app/a/issue/ENG-7", "comments": comments}}})
        }
        _ => json!({"data": null, "errors": [{"message": "Entity not found: Issue"}]}),
    }
}

fn notion(path: &str, query: &str) -> Value {
    let block = |kind: &str, text: &str, has_children: bool| json!({"id": "inner", "type": kind, "has_children": has_children, kind: {"rich_text": [{"plain_text": text}]}});
    match path {
        _ if path.starts_with("/v1/pages/") => {
            json!({"url": "https://www.notion.so/p", "properties": {"Name": {"type": "title", "title": [{"plain_text": "The spec"}]}}})
        }
        "/v1/blocks/inner/children" => json!({"results": [block("to_do", "Nested", false)], "has_more": false}),
        _ if query.contains("start_cursor=next") => {
            let unknown = json!({"type": "meeting_notes", "meeting_notes": {}});
            json!({"results": [block("bulleted_list_item", "Outer", true), unknown], "has_more": false})
        }
        _ => json!({"results": [block("heading_2", "Goal", false)], "has_more": true, "next_cursor": "next"}),
    }
}

fn figma(query: &str) -> Value {
    let place = |x: u32| json!({"x": x, "y": 0, "width": 80, "height": 20});
    let fills = json!([{"type": "SOLID", "color": {"r": 1, "g": 0, "b": 0.2, "a": 1}}]);
    let children = json!([{"type": "TEXT", "name": "Label", "characters": "Buy", "absoluteBoundingBox": place(110), "fills": fills}, {"name": "Hidden", "visible": false}]);
    let document = json!({"type": "FRAME", "name": "Button", "absoluteBoundingBox": place(100), "children": children});
    json!({"name": "Shop", "nodes": if query == "ids=1%3A2" { json!({"1:2": {"document": document}}) } else { json!({"9:9": null}) }})
}

/// Every third request is refused for its rate.
fn services() -> String {
    let count = Arc::new(AtomicUsize::new(0));
    serve(Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: Bytes| -> Response {
        let has = |name: &str, value: &str| headers.get(name).is_some_and(|it| it == value);
        let is_limited = count.fetch_add(1, Ordering::Relaxed) % 3 == 1;
        match (uri.path(), uri.query().unwrap_or_default()) {
            ("/spec.html", _) => Html("<script>no()</script><p>Make it <b>blue</b>").into_response(),
            ("/graphql", _) if is_limited => {
                (StatusCode::BAD_REQUEST, Json(json!({"errors": [{"extensions": {"code": "RATELIMITED"}}]})))
                    .into_response()
            }
            _ if is_limited => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response(),
            ("/graphql", _) if has("authorization", "lin") => {
                Json(linear(&serde_json::from_slice(&body).unwrap())).into_response()
            }
            ("/v1/files/KEY/nodes", query) if has("x-figma-token", "fig") => Json(figma(query)).into_response(),
            (path, query) if has("authorization", "Bearer ntn") && headers.contains_key("notion-version") => {
                Json(notion(path, query)).into_response()
            }
            _ => (StatusCode::FORBIDDEN, Json(json!({"err": "Invalid token"}))).into_response(),
        }
    }))
}

#[test]
fn a_task_comes_from_each_service_whole_through_paging_and_rate_limits_or_the_cause_is_named() {
    let comment = |n: u32| json!({"body": format!("Note {n}"), "user": {"id": n}, "author_association": if n == 6 { "MEMBER" } else { "NONE" }});
    let github = GitHub::with(vec![
        json!({"title": "Crash", "body": "On\r\nstart", "thread": (1..=6).map(comment).collect::<Value>()}),
    ]);
    let url = services();
    let user = [("LINEAR_API_KEY", "lin"), ("NOTION_TOKEN", "ntn"), ("FIGMA_TOKEN", "fig")]
        .into_iter()
        .chain(["LINEAR_API_URL", "NOTION_API_URL", "FIGMA_API_URL"].map(|name| (name, url.as_str())))
        .fold(github.user(&[("README", "")]), |user, (name, value)| user.set(name, value));
    user.settings("fetch: {allow_private: [127.0.0.1]}\nagents: {copier: {command: [sh, -c, 'cat > prompt']}}");
    let run = |user: &Sandbox, from: &str| {
        user.muster(&["run", "Be brief.", "--from", from, "--repo", "repo", "--agent", "copier", "--json"])
    };
    user.write("spec.md", [0xff, 0xfe, b'H', 0, 0xe9, 0, b'\r', 0, b'\n', 0]).write("empty.md", "\n");
    for (from, task) in [
        ("spec.md", "Hé"),
        (&format!("{url}/spec.html?secret=1"), "Make it blue"),
        ("https://github.com/acme/shop/issues/1", "Crash\n\nOn\nstart\n\nA comment:\nNote 1\n\nA comment:\nNote 6"),
        ("linear:ENG-7", "A comment:\nFirst\n\nA comment:\nSecond"),
        (
            &format!("https://www.notion.so/The-spec-{PAGE}"),
            "The spec\n\n## Goal\n- Outer\n  - [ ] Nested\n(not read: meeting_notes)",
        ),
        (
            "https://www.figma.com/design/KEY/Shop?node-id=1-2",
            "- FRAME \"Button\", 80x20\n  - TEXT \"Label\", 80x20, at 10,0, fill #ff0033, text \"Buy\"",
        ),
    ] {
        let report = run(&user, from).exits(0).json();
        assert_has(user.delivered(&report, "prompt"), &[&format!("{task}\n\nBe brief.")]);
        assert_lacks(&report["source"], &["secret", "null"]);
    }
    assert_has(run(&user, "github:acme/shop#1").stderr, &["Warning: the task leaves out 4 comments"]);
    assert_has(run(&user, &format!("notion:{PAGE}")).stderr, &["leaves out 1 block", "`meeting_notes`"]);
    let user = user.set("NOTION_TOKEN", "old");
    for (from, why) in [
        ("empty.md", "it is empty"),
        ("github:acme/shop#2", "404 Not Found"),
        ("linear:ENG-8", "Entity not found"),
        (&format!("notion:{PAGE}"), "check NOTION_TOKEN"),
        ("figma:KEY?node-id=9-9", "no such node"),
    ] {
        assert_has(run(&user, from).exits(2).stderr, &[why]);
    }
}
