//! Rows and records are stored in pages, so the coordinator holds only their lengths.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::blob::Blob;

/// A worker reads a whole page for each batch, and the coordinator writes an object for each.
const PAGE_BYTES: usize = 64 << 10;

/// JSON objects, each on a line of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub lines: Blob,
    /// Where each line ends, after its line break.
    pub ends: Vec<u32>,
}

/// Gathers rows into pages.
#[derive(Default)]
pub struct PageWriter {
    pages: Vec<Page>,
    lines: Vec<u8>,
    ends: Vec<u32>,
}

impl PageWriter {
    /// `row` has no line break. `store` is given each page that is full.
    pub fn push(&mut self, row: &str, store: impl FnOnce(Bytes) -> Blob) {
        if self.lines.len() + row.len() > PAGE_BYTES {
            self.end_page(store);
        }
        self.lines.extend(row.as_bytes());
        self.lines.push(b'\n');
        self.ends.push(self.lines.len() as u32);
    }

    pub fn finish(mut self, store: impl FnOnce(Bytes) -> Blob) -> Vec<Page> {
        self.end_page(store);
        self.pages
    }

    fn end_page(&mut self, store: impl FnOnce(Bytes) -> Blob) {
        if !self.ends.is_empty() {
            let lines = store(std::mem::take(&mut self.lines).into());
            self.pages.push(Page { lines, ends: std::mem::take(&mut self.ends) });
        }
    }
}
