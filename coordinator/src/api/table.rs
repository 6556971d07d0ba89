//! A run's records as a table that is filtered and sorted. Only one page of records is in memory at a time, beside the
//! start of the value that each of the leading rows is sorted by.

use std::{collections::BinaryHeap, ops::Range};

use anyhow::{Context, Result};
use axum::{
    Json,
    extract::{Path, Query, State},
};
use muster_engine::state::RunState;
use muster_export::{
    as_text,
    columns::{Layout, Source, Values},
};
use muster_service::compute;
use muster_types::{fault::Faults, status::Status, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Api, ApiError, Shared,
    body::RunPath,
    listing::{ALL, Listing},
    paging::Paging,
    record_reader::Subject,
    sort_key::SortKey,
};
use crate::replay::is_large;

const MOST_ROWS: usize = 100;
/// How far a sorted table can be paged.
const MOST_SORTED: usize = 250_000;
const SHOWN_BYTES: usize = 500;

#[derive(Deserialize, JsonSchema)]
pub struct View {
    /// The step whose records are wanted, by name. Default: the last.
    step: Option<String>,
    /// Only the rows with one of these statuses, between commas.
    status: Option<String>,
    /// Only the rows that hold each of these words, in any case.
    #[serde(default)]
    filter: String,
    /// The `key` of the one column that `filter` looks in.
    column: Option<String>,
    /// The `key` of the column to sort by. Numbers come before text, and empty cells last.
    sort: Option<String>,
    #[serde(default)]
    descending: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ResultTable {
    columns: Vec<ResultColumn>,
    /// At most 100, each with the start of its text in each column.
    rows: Vec<Vec<String>>,
    /// How many rows match.
    total: usize,
}

#[derive(Serialize, JsonSchema)]
struct ResultColumn {
    /// Such as `status`, `row.NAME` or `output.NAME`.
    key: String,
    /// Its heading in an export.
    name: String,
}

/// A `View`'s words and sort, checked.
struct Search {
    words: Vec<String>,
    column: Option<Source>,
    sort: Option<Source>,
    descending: bool,
}

pub async fn table(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(paging): Query<Paging>,
    Query(view): Query<View>,
) -> Result<Json<ResultTable>, ApiError> {
    let search = Search::of(&view)?;
    let statuses = view.status.as_deref().map(statuses).transpose()?;
    let end = paging.offset.saturating_add(paging.limit().min(MOST_ROWS));
    if search.sort.is_some() && end > MOST_SORTED {
        let why = format!("only the first {MOST_SORTED} rows can be sorted; filter them, or sort the other way");
        return Err(Faults::one("offset", why).into());
    }
    let reads_all = !search.words.is_empty() || search.sort.is_some();
    let _turn = if reads_all { Some(api.scans.acquire().await.context("the API is stopping")?) } else { None };
    let run = api.read(&run).await?;
    let is_plain = !reads_all && statuses.is_none();
    let mut listing = Listing::of(&run, view.step.as_deref(), false, if is_plain { paging.offset..end } else { ALL })?;
    let mut subjects = std::mem::take(&mut listing.subjects);
    if let Some(statuses) = statuses {
        compute(is_large(subjects.len()), || subjects.retain(|subject| statuses.contains(&listing.status(*subject))));
    }

    let mut layout = Layout::expecting(schema_fields(&run));
    let (places, total) = match reads_all {
        true => search.scan(&api, &listing, &subjects, paging.offset..end, &mut layout).await?,
        false if is_plain => (Vec::from_iter(0..subjects.len()), listing.total),
        false => (Vec::from_iter(paging.offset..end.min(subjects.len())), subjects.len()),
    };
    let (columns, rows) = rows_at(&api, &listing, &subjects, &places, layout).await?;
    Ok(Json(ResultTable { columns, rows, total }))
}

fn statuses(list: &str) -> Result<Vec<Status>, Faults> {
    let read = |word: &str| serde_json::from_value(word.into()).map_err(|error| Faults::one("status", error));
    list.split(',').map(read).collect()
}

/// The fields that a job with `each` asks for, so that a page with no output yet has their columns too.
fn schema_fields(run: &RunState) -> impl Iterator<Item = String> {
    let step = run.plan().filter(|_| run.job().split.is_each()).and_then(|plan| plan.steps.first());
    let fields = step.and_then(|step| step.schema.as_ref()?.get("properties")?.as_object());
    fields.into_iter().flat_map(|fields| fields.keys().cloned())
}

/// The rows of the subjects at `places`, in that order.
async fn rows_at(
    api: &Api,
    listing: &Listing<'_>,
    subjects: &[Subject],
    places: &[usize],
    mut layout: Layout,
) -> Result<(Vec<ResultColumn>, Vec<Vec<String>>)> {
    let mut in_order = places.to_vec();
    in_order.sort_unstable();
    let subjects = Vec::from_iter(in_order.iter().map(|&place| subjects[place]));
    // The columns come first, so that no more of a large output is held than is shown.
    listing.each(&api.bus, &subjects, |record| Values::of(&record).map(|values| layout.add(&values))).await?;
    let columns = layout.columns();
    let mut rows = vec![];
    let add_row = |record| {
        let values = Values::of(&record)?;
        let shown = |source| text::clip(&cell_text(&values, source), SHOWN_BYTES).into_owned();
        rows.push(Vec::from_iter(columns.iter().map(|(source, _)| shown(source))));
        Ok(())
    };
    listing.each(&api.bus, &subjects, add_row).await?;

    let rows = places.iter().map(|place| std::mem::take(&mut rows[in_order.partition_point(|it| it < place)]));
    let rows = rows.collect();
    let columns =
        columns.into_iter().map(|(source, column)| ResultColumn { key: source.to_string(), name: column.name });
    Ok((columns.collect(), rows))
}

fn cell_text(values: &Values<'_>, source: &Source) -> String {
    values.get(source).filter(|json| json.get() != "null").map(|json| as_text(&json)).unwrap_or_default()
}

impl Search {
    fn of(view: &View) -> Result<Self, Faults> {
        let source = |key: &str, column: &Option<String>| {
            column.as_deref().map(str::parse).transpose().map_err(|error| Faults::one(key, error))
        };
        Ok(Self {
            words: view.filter.to_lowercase().split_whitespace().map(Into::into).collect(),
            column: source("column", &view.column)?,
            sort: source("sort", &view.sort)?,
            descending: view.descending,
        })
    }

    fn matches(&self, values: &Values<'_>) -> bool {
        if self.words.is_empty() {
            return true;
        }
        let texts: Vec<String> = match &self.column {
            Some(column) => vec![cell_text(values, column)],
            None => {
                let ours = [Source::Input, Source::Status, Source::Subtask, Source::Cause, Source::Reason];
                ours.iter().map(|source| cell_text(values, source)).chain(values.contents().map(as_text)).collect()
            }
        };
        let all = texts.join(" ").to_lowercase();
        self.words.iter().all(|word| all.contains(word))
    }

    /// The places in `subjects` of those matches that are in `window`, and how many match in all.
    async fn scan(
        &self,
        api: &Api,
        listing: &Listing<'_>,
        subjects: &[Subject],
        window: Range<usize>,
        layout: &mut Layout,
    ) -> Result<(Vec<usize>, usize)> {
        let mut places = 0..;
        let mut total = 0;
        let mut leading = BinaryHeap::new();
        let look_at = |record| {
            let place = places.next().unwrap_or_default();
            let values = Values::of(&record)?;
            layout.add(&values);
            if !self.matches(&values) {
                return Ok(());
            }
            match &self.sort {
                // By its name, row 10 would come before row 2.
                Some(Source::Input) => leading.push((SortKey::of(&place.to_string(), self.descending), place)),
                Some(source) => leading.push((SortKey::of(&cell_text(&values, source), self.descending), place)),
                None => leading.extend(window.contains(&total).then_some((SortKey::Empty, place))),
            }
            if leading.len() > window.end {
                leading.pop();
            }
            total += 1;
            Ok(())
        };
        listing.each(&api.bus, subjects, look_at).await?;
        let skipped = if self.sort.is_some() { window.start } else { 0 };
        Ok((leading.into_sorted_vec().into_iter().skip(skipped).map(|(_, place)| place).collect(), total))
    }
}
