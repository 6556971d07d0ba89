//! The place of a table's rows and a step's records in their run.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::File;
use crate::{blob::Blob, page::Page};

/// A page with its place in a run. Rows have the positions that follow those of the files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowPage {
    /// The table's name, or the step's.
    pub source: String,
    /// Of its first row within that, from 1.
    pub first_number: u32,
    pub first_position: u32,
    /// False for a step's records.
    pub is_input: bool,
    pub page: Page,
}

impl RowPage {
    pub fn end_position(&self) -> u32 {
        self.first_position + self.page.ends.len() as u32
    }

    pub(super) fn name(&self, position: u32) -> String {
        format!("{}#{}", self.source, self.first_number + position - self.first_position)
    }

    /// Without its line break.
    pub(super) fn range(&self, position: u32) -> (u32, u32) {
        let index = (position - self.first_position) as usize;
        let start = index.checked_sub(1).map_or(0, |before| self.page.ends[before]);
        (start, self.page.ends[index] - 1)
    }

    pub(super) fn row(&self, position: u32) -> File {
        let (start, end) = self.range(position);
        let mut row = File::new(self.name(position), self.page.lines.clone(), Some((end - start).into()));
        row.row = true;
        row.input = self.is_input;
        row.range = Some((start, end));
        if let Blob::Inline(lines) = &self.page.lines {
            row.take_from_page(lines);
        }
        row
    }
}

/// The right answers that a table holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gold {
    /// For each field of the output, the column that has its right answer.
    pub columns: IndexMap<String, String>,
    /// Each row that has any, by position, with its value in each of those columns.
    pub rows: Vec<(u32, Vec<String>)>,
}
