//! A run's results as records: one for each input with its output, or those that one of its steps has made.

use axum::extract::{Path, Query, State};
use muster_types::{api::Page, report::Record, status::Status};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Shared, body::RunPath, listing::Listing, paging::Paging, problem::ApiError, record_reader::Reading,
    streamed::Streamed,
};

#[derive(Deserialize, JsonSchema)]
pub struct Selection {
    /// The step whose records are wanted, by name. Default: the last.
    step: Option<String>,
    /// Give the first step's output for each input, with a file's SHA-256, as `--keep` needs them. A result that
    /// this run was offered, and has yet to check, counts as its own.
    #[serde(default)]
    by_input: bool,
    /// Leave out the inputs that are waiting or running. A page may then be short, or empty.
    #[serde(default)]
    finished: bool,
}

impl Selection {
    pub(super) fn of_step(step: Option<&str>) -> Self {
        Self { step: step.map(Into::into), by_input: false, finished: false }
    }
}

pub async fn list(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(paging): Query<Paging>,
    Query(Selection { step, by_input, finished }): Query<Selection>,
) -> Result<Streamed<Page<Record>>, ApiError> {
    let run = api.read(&run).await?;
    let listing = Listing::of(&run, step.as_deref(), by_input, paging.window())?;
    let (mut items, outputs) = listing.page(&api.bus, &listing.subjects, Reading::AsSent).await?;
    let next = paging.next(items.len(), listing.total);
    items.retain(|record| !finished || !matches!(record.status, Status::Waiting | Status::Running));
    Ok(outputs.send(&api.bus, run.id(), &Page { items, next })?)
}
