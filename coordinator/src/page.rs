//! The web page's files. They hold nothing of any run: the page reads the API, with the token.

use axum::{Router, http::header, routing::get};
use muster_export::html::STYLE;

/// The page loads nothing from elsewhere, cannot be framed, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! scripts {
    ($($name:literal),*) => {
        [$((concat!("/page/", $name), "text/javascript", include_str!(concat!("../page/", $name)))),*]
    };
}

pub fn router() -> Router {
    let scripts = scripts!(
        "actions.js",
        "amounts.js",
        "api.js",
        "approval.js",
        "dom.js",
        "downloads.js",
        "drop.js",
        "fields.js",
        "fleet.js",
        "format.js",
        "graph.js",
        "job.js",
        "main.js",
        "marks.js",
        "pilot.js",
        "place.js",
        "results.js",
        "review.js",
        "revise.js",
        "run.js",
        "runs.js",
        "start.js",
        "steer.js",
        "subtask.js",
        "table.js",
        "timeline.js",
        "vendor/dagre.min.js"
    );
    let others = [("/", "text/html", include_str!("../page/index.html")), ("/page/style.css", "text/css", STYLE)];
    others.into_iter().chain(scripts).fold(Router::new(), |router, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, format!("{kind}; charset=utf-8")),
            (header::CONTENT_SECURITY_POLICY, POLICY.into()),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
            (header::REFERRER_POLICY, "same-origin".into()),
            (header::CACHE_CONTROL, "no-cache".into()),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
