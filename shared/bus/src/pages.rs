//! Reading rows and records from the pages that hold them.
//!
//! A page has hundreds of rows, whose attempts come close together. It is named by its hash, so a copy is never stale.

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lru::LruCache;
use muster_types::{ids::RunId, spec::File};
use tokio::sync::OnceCell;

use crate::{Bus, objects::IN_FLIGHT};

const MOST_PAGES: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// A larger page is one long row, which no other attempt needs.
const MOST_PAGE_BYTES: u64 = 128 << 10;

/// Of those who want a page together, one reads it and the rest wait.
type Page = Arc<OnceCell<Bytes>>;

#[derive(Clone)]
pub(crate) struct RecentPages(Arc<Mutex<LruCache<String, Page>>>);

impl Default for RecentPages {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(LruCache::new(MOST_PAGES))))
    }
}

impl RecentPages {
    fn page(&self, sha256: String) -> Page {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(sha256, Page::default).clone()
    }
}

impl Bus {
    /// Makes each row or record among `files` hold its own bytes.
    pub async fn load_rows(&self, run: &RunId, files: &mut [File]) -> Result<()> {
        let mut by_page = BTreeMap::<String, Vec<&mut File>>::new();
        for row in files.iter_mut().filter(|file| file.range.is_some()) {
            by_page.entry(row.content.sha256()).or_default().push(row);
        }
        let reads: Vec<_> = by_page.into_iter().map(|(sha256, rows)| self.load_page(run, sha256, rows)).collect();
        stream::iter(reads).buffer_unordered(IN_FLIGHT).try_collect().await
    }

    async fn load_page(&self, run: &RunId, sha256: String, rows: Vec<&mut File>) -> Result<()> {
        let blob = &rows[0].content;
        let page = if blob.size() <= MOST_PAGE_BYTES { self.recent_pages.page(sha256) } else { Page::default() };
        let bytes = page.get_or_try_init(|| self.get(run, blob)).await?;
        rows.into_iter().for_each(|row| row.take_from_page(bytes));
        Ok(())
    }
}
