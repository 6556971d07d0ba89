//! Reading a table as rows. Each comes out as a JSON object, the same however a spreadsheet saved it.

use std::io;

use csv::StringRecord;
use muster_types::{limits, template};
use serde_json::value::RawValue;

use super::{
    blocks::{BlockError, Blocks},
    header,
};

/// Marks the end of a table. A quote left open swallows it, which the parser itself would let pass.
const END: &str = "\0";
const LONGEST_RECORD: usize = 64 << 20;

/// Why a table cannot be read. The text goes after the file's name.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("is not a kind of table that muster reads; save it as .csv, .tsv, .xlsx, .parquet, .jsonl or .json")]
    UnknownFormat,
    #[error("was sent as it is; have `POST /v1/files` convert it first, or send it as .csv or .jsonl")]
    NotConverted,
    #[error("is not {0} text; name its encoding with the job key `encoding` (such as `encoding: windows-1252`)")]
    WrongEncoding(&'static str),
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not a JSON array ({0}); if it has an object on each line, name it .jsonl")]
    NotAnArray(serde_json::Error),
    #[error("has something other than an object as item {0}; make each item an object")]
    ItemNotAnObject(usize),
    #[error("is a JSON array of more than {}; save it as .jsonl", limits::size(limits::VALUE_BYTES))]
    ArrayTooLarge,
    #[error("has no rows; add some")]
    Empty,
    #[error("has more than the limit of {} rows; split it", limits::ROWS)]
    TooManyRows,
    #[error("has no JSON object on line {line} (column {column}); write one whole object per line")]
    NotAnObject { line: u64, column: usize },
    #[error(
        "has more than one of comma, semicolon and tab in its header, so its separator is ambiguous; add a first line such as `sep=;`"
    )]
    AmbiguousSeparator,
    #[error(
        "has a quoted value from line {line} that runs over what look like rows, so it is ambiguous; save it as .csv or .jsonl"
    )]
    AmbiguousQuote { line: u64 },
    #[error("cannot be read: {0}")]
    Unreadable(#[from] csv::Error),
    #[error("has a quote that is never closed, from line {line}; close it")]
    OpenQuote { line: u64 },
    #[error(
        "has text after a closing quote, from line {line}; put quotes around the whole value, and double those within it"
    )]
    TextAfterQuote { line: u64 },
    #[error(
        "has one name on line {header_line}, and more values on line {line}; delete any title above the header, or put quotes around a value that holds the separator"
    )]
    NarrowHeader { header_line: u64, line: u64 },
    #[error(
        "has {values} values on line {line}, and {columns} in its header; put quotes around a value that holds the separator"
    )]
    LongRow { line: u64, values: usize, columns: usize },
    #[error("has two columns named `{0}`; rename one")]
    RepeatedColumn(String),
}

type Rows = Result<Vec<String>, TableError>;

#[derive(Clone, Copy)]
pub enum Format {
    JsonLines,
    /// With one of these separators.
    Separated(&'static [u8]),
    JsonArray,
}

impl Format {
    /// With `is_converted`, that of the text which the client made of the file.
    pub fn of(name: &str, is_converted: bool) -> Result<Self, TableError> {
        match name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "xlsx" | "xlsm" | "parquet" if !is_converted => Err(TableError::NotConverted),
            "xlsx" | "xlsm" => Ok(Self::Separated(b",")),
            "jsonl" | "ndjson" | "parquet" => Ok(Self::JsonLines),
            "json" => Ok(Self::JsonArray),
            "csv" => Ok(Self::Separated(b",;\t")),
            "tsv" | "tab" | "txt" => Ok(Self::Separated(b"\t")),
            _ => Err(TableError::UnknownFormat),
        }
    }

    /// Gives each row to `take` as a JSON object on one line, and returns any warnings. `named` are the names in the job's
    /// braces, which help to find the header.
    pub fn read(
        self,
        name: &str,
        text: &mut Blocks,
        named: &[&str],
        mut take: impl FnMut(&str),
    ) -> Result<Vec<String>, TableError> {
        let mut count = 0;
        let counted = |row: &str| {
            count += 1;
            if count > limits::ROWS {
                return Err(TableError::TooManyRows);
            }
            take(row);
            Ok(())
        };
        let warnings = match self {
            Self::JsonLines => json_lines(text, counted).map(|()| vec![]),
            Self::JsonArray => json_array(text, counted).map(|()| vec![]),
            Self::Separated(separators) => table(name, text, separators, named, counted),
        }?;
        if count == 0 { Err(TableError::Empty) } else { Ok(warnings) }
    }
}

type Taken = Result<(), TableError>;

impl From<BlockError> for TableError {
    fn from(error: BlockError) -> Self {
        match error {
            BlockError::Io(error) => Self::Io(error),
            BlockError::WrongEncoding(name) => Self::WrongEncoding(name),
        }
    }
}

fn json_lines(text: &mut Blocks, mut take: impl FnMut(&str) -> Taken) -> Taken {
    while text.fill()? {
        let block = text.take_up_to(|held| held.rfind('\n').map_or(0, |at| at + 1));
        for (line, number) in block.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
            template::row(line.as_bytes())
                .map_err(|error| TableError::NotAnObject { line: number, column: error.column() })?;
            take(line)?;
        }
    }
    Ok(())
}

fn json_array(text: &mut Blocks, mut take: impl FnMut(&str) -> Taken) -> Taken {
    while text.fill()? && !text.has_ended() {
        if text.held().len() as u64 > limits::VALUE_BYTES {
            return Err(TableError::ArrayTooLarge);
        }
    }
    let items: Vec<&RawValue> = serde_json::from_str(text.held()).map_err(TableError::NotAnArray)?;
    for (item, number) in items.into_iter().zip(1..) {
        template::row(item.get().as_bytes()).map_err(|_| TableError::ItemNotAnObject(number))?;
        take(&template::one_line(item.get()))?;
    }
    Ok(())
}

fn table(
    name: &str,
    text: &mut Blocks,
    separators: &[u8],
    named: &[&str],
    mut take: impl FnMut(&str) -> Taken,
) -> Result<Vec<String>, TableError> {
    text.fill()?;
    let (separator, header_line) = skip_to_header(text, separators, named)?;
    let mut header = None;
    let mut suspects = header::Suspects::default();
    loop {
        let block = text.take_up_to(|held| start_of_last_record(held, separator));
        let mut records = records(&block, separator)?;
        if header.is_none() && !records.is_empty() {
            header = Some(records.remove(0));
        }
        if let Some(header) = &header {
            rows(header, &records)?.iter().try_for_each(|row| take(row))?;
            suspects.look_at(header, records);
        }
        if !text.fill()? {
            break;
        }
    }
    let mut warnings = suspects.warnings(name);
    if let Some(header) = header.filter(|_| header_line > 0) {
        let columns = muster_types::text::some_of(header.iter().map(str::trim).filter(|it| !it.is_empty()), 5);
        let line = header_line + 1;
        warnings.insert(
            0,
            format!(
                "The header of `{name}` is taken to be line {line} ({columns}), and the lines above it are skipped."
            ),
        );
    }
    Ok(warnings)
}

/// Blanks what is above the header, so that line numbers hold. Returns the separator, and the header's line from 0.
fn skip_to_header(blocks: &mut Blocks, separators: &[u8], named: &[&str]) -> Result<(u8, usize), TableError> {
    let text = blocks.held();
    let (separators, text) = match text.strip_prefix("sep=").and_then(|rest| rest.split_once('\n')) {
        Some((hint, _)) if hint.len() == 1 => (hint.as_bytes(), &text["sep=,".len()..]),
        _ => (separators, text),
    };
    // A table that was copied from a chat has a fence around it, whose first line is skipped as a title is.
    let text = text.trim_end().strip_suffix("\n```").filter(|_| text.starts_with("```")).unwrap_or(text);
    let (line, offset) = header::find_below_notes(text, separators, named).unwrap_or_default();
    let text = "\n".repeat(line) + &text[offset..];
    let whole_lines = if blocks.has_ended() { text.len() } else { text.rfind('\n').unwrap_or(0) };
    let separator = separator(&text[..whole_lines], separators)?;
    blocks.replace_held(text);
    Ok((separator, line))
}

/// The last record of a block may go on in the next.
fn start_of_last_record(text: &str, separator: u8) -> usize {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder.has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    let mut record = csv::ByteRecord::new();
    let mut start = 0;
    while matches!(reader.read_byte_record(&mut record), Ok(true)) {
        start = record.position().map_or(0, csv::Position::byte) as usize;
    }
    // A quote that stays open this long is a fault or, between tabs, only text. Either shows when the block is parsed.
    let is_runaway = text.len() - start > LONGEST_RECORD;
    if is_runaway { text.rfind('\n').map_or(0, |at| at + 1) } else { start }
}

/// Spreadsheets separate "CSV" by commas, semicolons or tabs, by locale. The header shows which.
fn separator(text: &str, separators: &[u8]) -> Result<u8, TableError> {
    let header = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let unquoted: String = header.split('"').step_by(2).collect();
    let mut used: Vec<u8> =
        separators.iter().copied().filter(|separator| unquoted.as_bytes().contains(separator)).collect();
    if used.is_empty() {
        return Ok(separators[0]);
    } else if used.len() > 1 {
        used.retain(|separator| records(text, *separator).is_ok_and(|records| is_even(&records)));
    }
    match used[..] {
        [separator] => Ok(separator),
        _ => Err(TableError::AmbiguousSeparator),
    }
}

fn is_even(records: &[StringRecord]) -> bool {
    records.iter().all(|record| record.len() == records[0].len())
}

/// The records that are not blank. Spreadsheets quote values between tabs too, but dumps leave quotes there as text.
fn records(text: &str, separator: u8) -> Result<Vec<StringRecord>, TableError> {
    let quoted = parse(text, separator, true);
    if separator != b'\t' || !text.contains('"') {
        return quoted;
    }
    let Some(plain) = parse(text, separator, false).ok().filter(|plain| is_even(plain)) else { return quoted };
    let Ok(quoted) = quoted else { return Ok(plain) };
    match quoted.iter().find(|record| record.iter().any(|cell| cell.contains('\t') && cell.contains('\n'))) {
        Some(record) => Err(TableError::AmbiguousQuote { line: line(record) }),
        None => Ok(quoted),
    }
}

fn parse(text: &str, separator: u8, quoting: bool) -> Result<Vec<StringRecord>, TableError> {
    let ended = format!("{text}\n{END}");
    let mut builder = csv::ReaderBuilder::new();
    let mut reader =
        builder.has_headers(false).flexible(true).quoting(quoting).delimiter(separator).from_reader(ended.as_bytes());
    let filled =
        reader.records().filter(|record| !record.as_ref().is_ok_and(|record| record.as_slice().trim().is_empty()));
    let mut records: Vec<StringRecord> = filled.collect::<Result<_, _>>()?;
    if let Some(last) = records.pop().filter(|last| last.as_slice() != END && last.as_slice().ends_with(END)) {
        return Err(TableError::OpenQuote { line: line(&last) });
    }
    match records.iter().find(|record| quoting && !is_well_quoted(&ended, record)) {
        Some(record) => Err(TableError::TextAfterQuote { line: line(record) }),
        None => Ok(records),
    }
}

/// The parser reads `"Great" he said` by dropping its quotes.
fn is_well_quoted(text: &str, record: &StringRecord) -> bool {
    let mut rest = text[record.position().map_or(0, csv::Position::byte) as usize..].trim_start_matches('\n');
    record.iter().all(|cell| {
        let after = match rest.strip_prefix('"') {
            // Spaces may follow the closing quote.
            Some(within) => within
                .strip_prefix(&cell.trim_end_matches(' ').replace('"', "\"\""))
                .and_then(|after| after.trim_start_matches(' ').strip_prefix('"'))
                .map(|after| after.trim_start_matches(' ')),
            None => rest.strip_prefix(cell),
        };
        rest = after.and_then(|after| after.get(1..)).unwrap_or_default();
        after.is_some()
    })
}

fn line(record: &StringRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}

fn rows(header: &StringRecord, body: &[StringRecord]) -> Rows {
    let is_filled =
        |record: &StringRecord, column: usize| record.get(column).is_some_and(|cell| !cell.trim().is_empty());
    let is_wide = |record: &StringRecord| (1..record.len()).any(|column| is_filled(record, column));
    if let Some(wide) = body.iter().find(|record| is_wide(record)).filter(|_| !is_wide(header)) {
        return Err(TableError::NarrowHeader { header_line: line(header), line: line(wide) });
    } else if let Some(long) =
        body.iter().find(|record| (header.len()..record.len()).any(|column| is_filled(record, column)))
    {
        return Err(TableError::LongRow { line: line(long), values: long.len(), columns: header.len() });
    }
    // Spreadsheets pad a table with empty columns, and drop a row's empty last cells.
    let columns = (0..header.len())
        .filter(|&column| is_filled(header, column) || body.iter().any(|record| is_filled(record, column)));
    let name = |column: usize| {
        if is_filled(header, column) { header[column].trim().to_owned() } else { format!("column_{}", column + 1) }
    };
    let columns: Vec<(usize, String)> = columns.map(|column| (column, name(column))).collect();
    let mut names = std::collections::BTreeSet::new();
    if let Some((_, twice)) = columns.iter().find(|(_, name)| !names.insert(name)) {
        return Err(TableError::RepeatedColumn(twice.clone()));
    }
    let row = |record: &StringRecord| {
        columns.iter().map(|(column, name)| (name.clone(), record.get(*column).unwrap_or_default().into())).collect()
    };
    Ok(body.iter().map(|record| serde_json::Value::Object(row(record)).to_string()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_in_blocks(name: &str, text: &str, block_bytes: u64) -> Rows {
        let mut blocks =
            Blocks::new(Box::new(io::Cursor::new(text.to_owned())), encoding_rs::UTF_8).in_blocks_of(block_bytes);
        let mut rows = vec![];
        Format::of(name, false)?.read(name, &mut blocks, &[], |row| rows.push(row.to_owned()))?;
        Ok(rows)
    }

    fn read(name: &str, text: &str) -> Rows {
        read_in_blocks(name, text, 1 << 20)
    }

    #[test]
    fn a_table_reads_the_same_wherever_its_blocks_end() {
        let csv = "name,note\r\n".to_owned() + &"Zoë,\"a, \"\"b\"\"\r\nc\"\r\n007,\r\n".repeat(20);
        let lines = "{\"name\": \"Zoë\"}\r\n".repeat(40);
        for (name, text) in [("t.csv", csv), ("t.jsonl", lines)] {
            let whole = read(name, &text).unwrap();
            assert_eq!(whole.len(), 40);
            for block_bytes in 16..80 {
                assert_eq!(
                    read_in_blocks(name, &text, block_bytes).unwrap(),
                    whole,
                    "{name} in blocks of {block_bytes}"
                );
            }
        }
    }

    #[test]
    fn quotes_that_no_spreadsheet_wrote_are_text_between_tabs() {
        let rows = read("t.tsv", "a\tb\n1\t\"Great\" he said\n2\t\"5 inch\n3\tsize 7\"\n").unwrap();
        assert_eq!(
            rows,
            [r#"{"a":"1","b":"\"Great\" he said"}"#, r#"{"a":"2","b":"\"5 inch"}"#, r#"{"a":"3","b":"size 7\""}"#]
        );
        assert_eq!(read("t.csv", "a,b\n\n\"\"\"x\"\" \" ,5\" y\n").unwrap(), [r#"{"a":"\"x\"  ","b":"5\" y"}"#]);
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let clean = [r#"{"name":"Zoë","note":"a, b\nc"}"#, r#"{"name":"007","note":""}"#];
        for (name, text) in [
            ("t.csv", "name,note\nZoë,\"a, b\nc\"\n007,\n"),
            ("t.CSV", "name,note\r\nZoë,\"a, b\r\nc\"\r\n007,"),
            ("t.csv", "name,note\rZoë,\"a, b\rc\"\r007\r"),
            ("t.csv", "name;note\nZoë;\"a, b\nc\"\n007;\n;\n;\n"),
            ("t.csv", "sep=|\nname|note\nZoë|\"a, b\nc\"\n007|\n"),
            ("t.csv", "\n name , note ,,\n\nZoë,\"a, b\nc\",,\n,,,\n\"007\",\"\",,\n"),
            ("t.csv", "Reviews, 2026\n\nname;note\nZoë;\"a, b\nc\"\n007;\n"),
            ("t.csv", "Reviews,\nname,note\nZoë,\"a, b\nc\"\n007,\n"),
            ("t.csv", "```csv\nname,note\nZoë,\"a, b\nc\"\n007,\n```\n"),
            ("t.tsv", "name\tnote\nZoë\t\"a, b\nc\"\n007\t\n"),
            ("t.jsonl", &format!("{}\r\n\r\n{}", clean[0], clean[1])),
        ] {
            assert_eq!(read(name, text).unwrap(), clean, "{text:?}");
        }
    }

    #[test]
    fn a_table_that_could_be_misread_is_refused_with_the_cause() {
        for (name, text, cause) in [
            ("t.csv", "a,b\n1,\"open\n2,x\n", "never closed, from line 2"),
            ("t.csv", "a,b\n1,2\n1,2,3\n", "3 values on line 3"),
            ("t.csv", "a,b\n1,\"Great\" he said\n", "after a closing quote, from line 2"),
            ("t.tsv", "a\tb\n1\t\"5 inch\n2\tsize 7\"\n", "from line 2 that runs over"),
            ("t.csv", "note\nLate, again\nLost, sorry\n", "more values on line 2"),
            ("t.csv", "a,a\n1,2\n", "two columns named `a`"),
            ("t.csv", "a,b;c\n1,2;3\n", "ambiguous"),
            ("t.csv", "a,b\n", "no rows"),
            ("t.jsonl", "{\"a\":1}\n[1]\n", "line 2"),
            ("t.xls", "PK", "save it as .csv"),
            ("t.json", "[{\"a\": 1}, 2]", "as item 2"),
        ] {
            let message = read(name, text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
