//! Writing a workbook of one sheet, in constant memory. What Excel cannot hold is refused.

use std::fs::File;

use rust_xlsxwriter::{DocProperties, ExcelDateTime, Format, Workbook, Worksheet, XlsxError};

use super::{Cell, Cells, Column, typed_row};

/// Below the header.
const MOST_ROWS: usize = 1_048_575;
const MOST_COLUMNS: usize = 16_384;
const LONGEST_TEXT: usize = 32_767;
/// Excel keeps 15 digits of a number, and turns the rest into zeros.
const LARGEST_NUMBER: u64 = 999_999_999_999_999;
/// The General format shows a larger number with an exponent.
const LARGEST_GENERAL: u64 = 99_999_999_999;
/// A sheet's XML may pass the 4 GiB of a plain zip from this many bytes of values, as escaping multiplies them.
const LARGE_SHEET: usize = 512 << 20;
/// About the XML around one value.
const CELL_BYTES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("row {} is past the {MOST_ROWS} rows that Excel holds below a header; write .parquet or .jsonl", MOST_ROWS + 1)]
    Rows,
    #[error("column `{0}` is past the {MOST_COLUMNS} columns that Excel holds; write .parquet or .jsonl")]
    Columns(String),
    #[error(
        "column {0} has a name of more than the {LONGEST_TEXT} characters that Excel holds; write .parquet or .jsonl"
    )]
    Name(usize),
    #[error(
        "row {row} has more in column `{column}` than the {LONGEST_TEXT} characters that a cell of Excel holds; write .parquet or .jsonl"
    )]
    Text { row: usize, column: String },
}

pub fn write_xlsx(
    columns: &[Column],
    rows: impl Iterator<Item = anyhow::Result<Cells>>,
    out: &mut File,
) -> anyhow::Result<()> {
    if let Some(column) = columns.get(MOST_COLUMNS) {
        return Err(TooLarge::Columns(column.name.clone()).into());
    }
    let mut workbook = Workbook::new();
    // With no time in it, the same results give the same file.
    workbook.set_properties(&DocProperties::new().set_creation_datetime(&ExcelDateTime::from_ymd(2000, 1, 1)?));
    let sheet = workbook.add_worksheet_with_constant_memory()?;
    write_header(sheet, columns)?;
    let mut bytes = 0;
    for (cells, row) in rows.zip(1..) {
        let cells = cells?;
        if row > MOST_ROWS {
            return Err(TooLarge::Rows.into());
        }
        bytes += cells.iter().flatten().map(|value| value.get().len() + CELL_BYTES).sum::<usize>();
        for (index, cell) in typed_row(columns, &cells, row)?.into_iter().enumerate() {
            match write_cell(sheet, row as u32, index as u16, cell) {
                Err(XlsxError::MaxStringLengthExceeded) => {
                    return Err(TooLarge::Text { row, column: columns[index].name.clone() }.into());
                }
                written => written?,
            }
        }
    }
    // Some programs do not open the large kind of zip, so it is used only where it may be needed.
    workbook.use_zip_large_file(bytes > LARGE_SHEET);
    Ok(workbook.save_to_writer(out)?)
}

fn write_header(sheet: &mut Worksheet, columns: &[Column]) -> anyhow::Result<()> {
    let bold = Format::new().set_bold();
    sheet.set_freeze_panes(1, 0)?;
    for (index, column) in columns.iter().enumerate() {
        // Wide enough for any number, which Excel otherwise shows as ####.
        sheet.set_column_width(index as u16, 18)?;
        match sheet.write_string_with_format(0, index as u16, &column.name, &bold) {
            Err(XlsxError::MaxStringLengthExceeded) => return Err(TooLarge::Name(index + 1).into()),
            written => written?,
        };
    }
    Ok(())
}

fn write_cell(sheet: &mut Worksheet, row: u32, column: u16, cell: Cell) -> Result<(), XlsxError> {
    match cell {
        Cell::Empty => sheet,
        Cell::Boolean(value) => sheet.write_boolean(row, column, value)?,
        Cell::Integer(id) if id.unsigned_abs() > LARGEST_NUMBER => sheet.write_string(row, column, id.to_string())?,
        Cell::Integer(id) if id.unsigned_abs() > LARGEST_GENERAL => {
            sheet.write_number_with_format(row, column, id as f64, &Format::new().set_num_format("0"))?
        }
        Cell::Integer(number) => sheet.write_number(row, column, number as f64)?,
        Cell::Float(number) => sheet.write_number(row, column, number)?,
        Cell::Text(text) => sheet.write_string(row, column, text)?,
    };
    Ok(())
}
