//! Writing a Parquet file, with one row group in memory at a time.

use std::{fs::File, sync::Arc};

use parquet::{
    basic::{Compression, LogicalType, Repetition, Type as Physical},
    column::writer::ColumnWriter,
    data_type::ByteArray,
    errors::Result,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::types::Type,
};

use super::{Cell, Cells, Column, ColumnType, typed_row};

const GROUP_ROWS: usize = 65_536;
const GROUP_BYTES: usize = 16 << 20;
/// About the memory that a cell takes, apart from its text.
const CELL_BYTES: usize = 48;

/// One column of a row group. Its values are all in the list for its type.
#[derive(Clone, Default)]
struct Chunk {
    /// For each row, 1 if it has a value and 0 if not.
    levels: Vec<i16>,
    booleans: Vec<bool>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    texts: Vec<ByteArray>,
}

impl Chunk {
    fn push(&mut self, cell: Cell) {
        self.levels.push(i16::from(!matches!(cell, Cell::Empty)));
        match cell {
            Cell::Empty => {}
            Cell::Boolean(value) => self.booleans.push(value),
            Cell::Integer(value) => self.integers.push(value),
            Cell::Float(value) => self.floats.push(value),
            Cell::Text(value) => self.texts.push(value.into_bytes().into()),
        }
    }

    fn write(self, column: &mut ColumnWriter) -> Result<usize> {
        let levels = Some(&self.levels[..]);
        match column {
            ColumnWriter::BoolColumnWriter(column) => column.write_batch(&self.booleans, levels, None),
            ColumnWriter::Int64ColumnWriter(column) => column.write_batch(&self.integers, levels, None),
            ColumnWriter::DoubleColumnWriter(column) => column.write_batch(&self.floats, levels, None),
            ColumnWriter::ByteArrayColumnWriter(column) => column.write_batch(&self.texts, levels, None),
            _ => unreachable!("the schema has no other type"),
        }
    }
}

pub fn write_parquet(
    columns: &[Column],
    rows: impl Iterator<Item = anyhow::Result<Cells>>,
    out: &mut File,
) -> anyhow::Result<()> {
    let fields = columns.iter().map(|column| field(column).map(Arc::new)).collect::<Result<_>>()?;
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
    let mut rows = rows.zip(1..).peekable();
    while rows.peek().is_some() {
        let mut chunks = vec![Chunk::default(); columns.len()];
        let mut bytes = 0;
        for (cells, number) in rows.by_ref().take(GROUP_ROWS) {
            let cells = cells?;
            chunks.iter_mut().zip(typed_row(columns, &cells, number)?).for_each(|(chunk, cell)| chunk.push(cell));
            bytes += cells.len() * CELL_BYTES + cells.iter().flatten().map(|value| value.get().len()).sum::<usize>();
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        write_group(&mut writer, chunks)?;
    }
    writer.close()?;
    Ok(())
}

fn field(column: &Column) -> Result<Type> {
    let (physical, logical) = match column.kind {
        ColumnType::Boolean => (Physical::BOOLEAN, None),
        ColumnType::Integer | ColumnType::LongInteger => (Physical::INT64, None),
        ColumnType::Float => (Physical::DOUBLE, None),
        ColumnType::Text | ColumnType::Empty => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let builder = Type::primitive_type_builder(&column.name, physical);
    builder.with_repetition(Repetition::OPTIONAL).with_logical_type(logical).build()
}

fn write_group(writer: &mut SerializedFileWriter<&mut File>, chunks: Vec<Chunk>) -> Result<()> {
    let mut group = writer.next_row_group()?;
    for chunk in chunks {
        let mut column = group.next_column()?.expect("the schema has a column for each chunk");
        chunk.write(column.untyped())?;
        column.close()?;
    }
    group.close().map(drop)
}
