//! Writing JSON values as a table whose columns have types. No value is cut short or loses digits to its column.

mod parquet;
#[cfg(test)]
mod tests;
mod xlsx;

use serde_json::value::RawValue;

pub use self::{
    parquet::write_parquet,
    xlsx::{TooLarge, write_xlsx},
};

/// A float holds every integer up to this one.
const LARGEST_EXACT: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ColumnType {
    #[default]
    Empty,
    Boolean,
    Integer,
    /// Integers, of which a float would round at least one. Together with floats they are text.
    LongInteger,
    Float,
    Text,
}

impl ColumnType {
    /// Widens the type to hold one more value.
    #[must_use]
    pub fn with(self, value: &RawValue) -> Self {
        match (self, Self::of(value)) {
            (kind, Self::Empty) | (Self::Empty, kind) => kind,
            (old, new) if old == new => old,
            (Self::Integer, wider @ (Self::LongInteger | Self::Float)) => wider,
            (wider @ (Self::LongInteger | Self::Float), Self::Integer) => wider,
            _ => Self::Text,
        }
    }

    fn of(value: &RawValue) -> Self {
        match value.get() {
            "null" => Self::Empty,
            "true" | "false" => Self::Boolean,
            json => match json.parse::<i64>() {
                Ok(integer) if integer.unsigned_abs() > LARGEST_EXACT => Self::LongInteger,
                Ok(_) => Self::Integer,
                Err(_) if json.contains(['.', 'e', 'E']) && json.parse().is_ok_and(f64::is_finite) => Self::Float,
                Err(_) => Self::Text,
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
}

/// One for each column.
pub type Cells = Vec<Option<Box<RawValue>>>;

/// A value, as its column's type.
enum Cell {
    Empty,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

/// `number` counts rows from 1, without the header.
fn typed_row(columns: &[Column], cells: &Cells, number: usize) -> anyhow::Result<Vec<Cell>> {
    anyhow::ensure!(
        cells.len() == columns.len(),
        "row {number} has {} values for {} columns",
        cells.len(),
        columns.len()
    );
    let cell = |(column, value): (&Column, &Option<Box<RawValue>>)| {
        let Some(value) = value.as_deref().filter(|value| value.get() != "null") else { return Ok(Cell::Empty) };
        let Column { name, kind } = column;
        anyhow::ensure!(kind.with(value) == *kind, "row {number} has a value of another type than its column `{name}`");
        let json = value.get();
        Ok(match kind {
            ColumnType::Boolean => Cell::Boolean(json.parse()?),
            ColumnType::Integer | ColumnType::LongInteger => Cell::Integer(json.parse()?),
            ColumnType::Float => Cell::Float(json.parse()?),
            ColumnType::Text | ColumnType::Empty => {
                Cell::Text(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))
            }
        })
    };
    columns.iter().zip(cells).map(cell).collect()
}
