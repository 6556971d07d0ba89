//! Writing one sheet of a workbook as CSV, in which every cell keeps its row and column.

use std::{
    fs::File,
    io::{BufReader, Seek, Write},
    path::Path,
};

use calamine::{DataRef, Reader, Sheet, SheetType, SheetVisible, Xlsx, XlsxError};
use muster_types::text;

use super::{BadTable, MOST_UNPACKED_GIB, shown::Formats};
use crate::archive::{
    OLE_SIGNATURE, ZIP_SIGNATURE, {self},
};
use crate::bad_file::BadFile;

/// One stray cell in a sheet's far corner would otherwise make gigabytes of commas.
const MOST_CELLS: u64 = 1 << 30;

type Workbook = Xlsx<BufReader<File>>;

impl From<XlsxError> for BadTable {
    fn from(error: XlsxError) -> Self {
        BadFile::damaged(error).into()
    }
}

/// Writes the sheet named `sheet`, or else the first visible one. Each warning goes after the file's name.
pub fn sheet_to_csv(path: &Path, sheet: Option<&str>, out: impl Write) -> Result<Vec<String>, BadTable> {
    let mut workbook = open(path)?;
    let sheets: Vec<Sheet> =
        workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect();
    let name = choose(&sheets, sheet)?;
    let survey = survey(&mut workbook, name)?;
    if survey.rows * survey.columns > MOST_CELLS {
        return Err(BadTable::TooManyCells { rows: survey.rows, columns: survey.columns });
    }
    write(&mut workbook, name, survey.columns as usize, out)?;

    let mut warnings = vec![];
    if sheet.is_none() {
        let others = sheets.iter().map(|sheet| sheet.name.as_str()).filter(|other| *other != name);
        let others: Vec<&str> = others.filter(|other| has_values(&mut workbook, other)).collect();
        if !others.is_empty() && survey.rows <= 1 {
            return Err(BadTable::CoverSheet {
                first: name.into(),
                others: others.into_iter().map(String::from).collect(),
            });
        } else if !others.is_empty() {
            warnings.push(format!("is read from its sheet `{name}` only, and also has {}", text::some_of(others, 10)));
        }
    }
    if survey.uncalculated > 0 {
        let formulas = text::count(survey.uncalculated, "formula");
        warnings
            .push(format!("has {formulas} with no saved value, read as empty; open it in a spreadsheet and save it"));
    }
    Ok(warnings)
}

fn open(path: &Path) -> Result<Workbook, BadTable> {
    let (file, start) = super::open(path)?;
    let mut file = BufReader::new(file);
    if start.starts_with(ZIP_SIGNATURE) {
        let archive = archive::open(&mut file, MOST_UNPACKED_GIB)?;
        if !archive.file_names().flatten().any(|part| is_workbook_part(&part)) {
            return Err(BadTable::NotAWorkbook);
        }
        file.rewind()?;
    } else if !start.starts_with(OLE_SIGNATURE) {
        return Err(BadTable::NotAWorkbook);
    }
    match Xlsx::new(file) {
        Ok(workbook) => Ok(workbook),
        Err(XlsxError::Password) => Err(BadFile::Encrypted.into()),
        Err(XlsxError::Zip(_)) => Err(BadTable::NotAWorkbook),
        Err(error) => Err(error.into()),
    }
}

fn is_workbook_part(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("workbook") && name.ends_with(".xml")
}

fn choose<'a>(sheets: &'a [Sheet], wanted: Option<&str>) -> Result<&'a str, BadTable> {
    let Some(wanted) = wanted else {
        let visible = sheets.iter().find(|sheet| sheet.visible == SheetVisible::Visible);
        return visible.map(|sheet| sheet.name.as_str()).ok_or(BadTable::NoVisibleSheet);
    };
    let names = || sheets.iter().map(|sheet| sheet.name.as_str());
    let loose = |name: &str| name.trim().to_lowercase();
    // Two sheets' names can differ by a space alone.
    let found = names().find(|name| *name == wanted).or_else(|| names().find(|name| loose(name) == loose(wanted)));
    found.ok_or_else(|| BadTable::UnknownSheet { wanted: wanted.into(), sheets: names().map(String::from).collect() })
}

#[derive(Default)]
struct Survey {
    rows: u64,
    columns: u64,
    /// Formulas that a program wrote and no spreadsheet has worked out.
    uncalculated: usize,
}

/// The size that a sheet declares is often wrong, or counts cells that have only a colour.
fn survey(workbook: &mut Workbook, name: &str) -> Result<Survey, BadTable> {
    let mut survey = Survey::default();
    let mut cells = workbook.worksheet_cells_reader(name)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata()? {
        if cell.value == DataRef::Empty && cell.formula.is_some() {
            survey.uncalculated += 1;
        }
        if is_filled(&cell.value) {
            let (row, column) = (u64::from(cell.pos.0) + 1, u64::from(cell.pos.1) + 1);
            if row < survey.rows {
                return Err(BadFile::damaged("its rows are out of order").into());
            }
            survey.rows = row;
            survey.columns = survey.columns.max(column);
        }
    }
    Ok(survey)
}

fn write(workbook: &mut Workbook, name: &str, columns: usize, out: impl Write) -> Result<(), BadTable> {
    let is_1904 = workbook.has_1904_epoch();
    let mut cells = workbook.worksheet_cells_reader(name)?;
    let formats = Formats::new(cells.styles(), is_1904);
    let mut csv = csv::Writer::from_writer(out);
    let mut end_line = |fields: &mut [String]| {
        let written = csv.write_record(fields.iter());
        fields.iter_mut().for_each(String::clear);
        written.map_err(|error| BadTable::Output(error.into()))
    };
    let mut fields = vec![String::new(); columns];
    let mut line = 0;
    while let Some((cell, style)) = cells.next_cell_with_style_id()? {
        if !is_filled(cell.get_value()) {
            continue;
        }
        let (row, column) = cell.get_position();
        while line < row {
            end_line(&mut fields)?;
            line += 1;
        }
        let field = fields.get_mut(column as usize).ok_or_else(|| BadFile::damaged("it changed while it was read"))?;
        *field = formats.show(cell.get_value(), style);
    }
    if columns > 0 {
        end_line(&mut fields)?;
    }
    csv.flush().map_err(BadTable::Output)
}

/// A fault in a sheet that is not wanted is no reason to refuse the workbook.
fn has_values(workbook: &mut Workbook, name: &str) -> bool {
    let Ok(mut cells) = workbook.worksheet_cells_reader(name) else { return false };
    std::iter::from_fn(|| cells.next_cell().ok().flatten()).any(|cell| is_filled(cell.get_value()))
}

fn is_filled(value: &DataRef) -> bool {
    match value {
        DataRef::Empty => false,
        DataRef::String(text) => !text.is_empty(),
        DataRef::SharedString(text) => !text.is_empty(),
        _ => true,
    }
}
