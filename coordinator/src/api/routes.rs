//! The table of routes, and the OpenAPI document that its handlers' own types give.

use std::sync::Arc;

use aide::{
    axum::{
        ApiRouter,
        routing::{delete_with, get_with, post_with, put_with},
    },
    openapi::{OpenApi, SecurityScheme},
    transform::TransformOperation,
};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Api, access, control, copy, export, files, patches, planned, reading, records, review, table, uploads};

pub fn table() -> ApiRouter<Arc<Api>> {
    ApiRouter::new()
        .api_route("/v1/runs", post_with(control::submit, named("submit", "Start a run")))
        .api_route("/v1/runs", get_with(reading::list, named("list", "List runs, newest first")))
        .api_route(
            "/v1/runs/{run}",
            get_with(reading::report, named("report", "Get a run's report, without its inputs and subtasks")),
        )
        .api_route("/v1/runs/{run}", delete_with(control::discard, named("discard", "Stop and delete a run")))
        .api_route(
            "/v1/runs/{run}/progress",
            get_with(reading::progress, named("progress", "Get where a run stands; cheap to poll")),
        )
        .api_route(
            "/v1/runs/{run}/subtasks",
            get_with(reading::subtasks, named("subtasks", "List the plan's subtasks, with their outputs")),
        )
        .api_route("/v1/runs/{run}/inputs", get_with(reading::inputs, named("inputs", "List each input's fate")))
        .api_route(
            "/v1/runs/{run}/records",
            get_with(records::list, named("records", "List each input with its output, or a step's records")),
        )
        .api_route(
            "/v1/runs/{run}/table",
            get_with(table::table, named("table", "Filter and sort the records as a table")),
        )
        .api_route(
            "/v1/runs/{run}/export",
            get_with(export::export, named("export", "Download the results, the report or the job")),
        )
        .api_route(
            "/v1/runs/{run}/copy",
            post_with(copy::copy, named("copy", "Copy a run's job and files for a new run")),
        )
        .api_route("/v1/files", post_with(files::receive, named("file", "Send a whole file, and have it read")))
        .api_route(
            "/v1/runs/{run}/uploads",
            get_with(uploads::offsets, named("uploads", "Get how much of each file has been sent")),
        )
        .api_route(
            "/v1/runs/{run}/uploads/{sha256}",
            put_with(uploads::put, named("upload", "Send a piece of a file, before its run starts")),
        )
        .api_route("/v1/runs/{run}/logs", get_with(reading::logs, named("logs", "List a subtask's attempts")))
        .api_route("/v1/runs/{run}/graph", get_with(reading::graph, named("graph", "Get a run's graph and timeline")))
        .api_route(
            "/v1/runs/{run}/models",
            get_with(reading::models, named("models", "List the models that a run calls")),
        )
        .api_route(
            "/v1/runs/{run}/plan",
            get_with(planned::plan, named("plan", "Get the job with its plan, and an estimate")),
        )
        .api_route(
            "/v1/runs/{run}/patches",
            get_with(patches::patches, named("patches", "List a code job's branch and patches")),
        )
        .api_route(
            "/v1/runs/{run}/patches/{attempt}",
            get_with(patches::bundle, named("bundle", "Get an attempt's git bundle")),
        )
        .api_route(
            "/v1/runs/{run}/cancel",
            post_with(control::cancel, named("cancel", "Stop a run, and keep what it has finished")),
        )
        .api_route(
            "/v1/runs/{run}/resume",
            post_with(control::resume, named("resume", "Go on with a paused or cancelled run")),
        )
        .api_route(
            "/v1/runs/{run}/retry",
            post_with(control::retry, named("retry", "Run again what failed or was skipped")),
        )
        .api_route("/v1/runs/{run}/approve", post_with(review::approve, named("approve", "Let a plan run")))
        .api_route("/v1/runs/{run}/review", get_with(review::queue, named("queue", "List the review queue")))
        .api_route(
            "/v1/runs/{run}/review",
            post_with(review::review, named("review", "Settle an item of the review queue")),
        )
        .api_route("/v1/gc", post_with(control::gc, named("gc", "Delete ended runs, or empty the cache")))
        .api_route("/v1/access", get_with(access::describe, named("describe", "Get what the token may do")))
        .api_route(
            "/v1/workers",
            get_with(reading::workers, named("workers", "List the workers that the leader hears")),
        )
        .api_route("/v1/fleet", get_with(reading::fleet, named("fleet", "Get the workers, pools, limits and breakers")))
}

/// Generated clients name their methods by `id`, so it must not change.
fn named(id: &'static str, summary: &'static str) -> impl FnOnce(TransformOperation) -> TransformOperation {
    move |operation| operation.id(id).summary(summary)
}

pub fn openapi() -> Value {
    // OpenAPI 3.1 is written in this dialect, and aide's default is an older one.
    let dialect =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "#/components/schemas/".into());
    aide::generate::in_context(|context| context.schema = dialect.into_generator());
    let token = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: None,
        extensions: Default::default(),
    };
    let mut document = OpenApi::default();
    let _ = table().finish_api_with(&mut document, |api| {
        api.title("muster")
            .version(env!("CARGO_PKG_VERSION"))
            .security_scheme("token", token)
            .security_requirement("token")
    });
    json!(document)
}
