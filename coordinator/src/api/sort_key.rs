//! The order of a column's cells: numbers, then text in any case, and empty cells last in either direction.

use std::cmp::{Ordering, Reverse};

use muster_types::text;

/// Values that start alike for this long keep the run's order.
const SORTED_BYTES: usize = 100;

/// A table's own numbers are text, so any text that reads as a number is sorted as one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum SortKey {
    Ascending(Sorted),
    Descending(Reverse<Sorted>),
    Empty,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Sorted {
    /// With its digits, which tell apart the long ones that a float rounds together.
    Number(Finite, String),
    Text(String),
}

#[derive(PartialEq)]
pub struct Finite(f64);

impl Eq for Finite {}

impl PartialOrd for Finite {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Finite {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl SortKey {
    pub fn of(cell: &str, descending: bool) -> Self {
        let cell = cell.trim();
        let start = cell[..text::floor_boundary(cell, SORTED_BYTES)].to_lowercase();
        let sorted = match cell.parse::<f64>() {
            _ if cell.is_empty() => return Self::Empty,
            Ok(number) if number.is_finite() => Sorted::Number(Finite(number), start),
            _ => Sorted::Text(start),
        };
        if descending { Self::Descending(Reverse(sorted)) } else { Self::Ascending(sorted) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_value_and_empty_cells_stay_last() {
        let sorted = |descending: bool| {
            let mut cells = ["", "b", "10", "NaN", "9007199254740993", "A", "-1.5", "9007199254740992", " 9"];
            cells.sort_by_key(|cell| SortKey::of(cell, descending));
            cells
        };
        assert_eq!(sorted(false), ["-1.5", " 9", "10", "9007199254740992", "9007199254740993", "A", "b", "NaN", ""]);
        assert_eq!(sorted(true), ["NaN", "b", "A", "9007199254740993", "9007199254740992", "10", " 9", "-1.5", ""]);
    }
}
