//! Which page of a list a request asks for.

use std::ops::Range;

use axum::Json;
use muster_types::api::Page;
use schemars::JsonSchema;
use serde::Deserialize;

/// A page stops growing once its outputs pass this, though it always holds one whole.
pub const PAGE_BYTES: u64 = 32 << 20;
pub const MOST_PER_PAGE: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    #[serde(default)]
    pub offset: usize,
    /// Default: 1000. At most 10000.
    limit: Option<usize>,
}

impl Paging {
    /// The longest page from `offset` on.
    pub fn longest_from(offset: usize) -> Self {
        Self { offset, limit: Some(MOST_PER_PAGE) }
    }

    pub fn window(&self) -> Range<usize> {
        self.offset..self.offset.saturating_add(self.limit())
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(1000).clamp(1, MOST_PER_PAGE)
    }

    /// The offset of the page after one that covers `count` of `total`.
    pub fn next(&self, count: usize, total: usize) -> Option<usize> {
        Some(self.offset.saturating_add(count)).filter(|next| *next < total)
    }

    pub fn page<T>(&self, items: Vec<T>, total: usize) -> Json<Page<T>> {
        Json(Page { next: self.next(items.len(), total), items })
    }
}
