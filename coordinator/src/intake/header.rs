//! What people put in a table besides its data: lines above the header, a row of units, and a total.

use std::collections::BTreeSet;

use csv::StringRecord;
use muster_shared::text;

use super::columns::fold;

/// How far down a header is looked for.
const MOST_LINES_ABOVE: usize = 30;
/// The rows below a line that show whether it is the header.
const SAMPLE_ROWS: usize = 20;

const TOTALS: &str =
    "total totals subtotal sub_total grand_total sum summe gesamt gesamtsumme somme totale totaal suma";

/// One line, as the start of a table with one separator.
struct Candidate {
    /// From 0.
    line: usize,
    offset: usize,
    header: StringRecord,
    rows: Vec<StringRecord>,
    follows_a_blank: bool,
}

fn filled(record: &StringRecord) -> usize {
    record.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// How many cells it has, up to its last filled one.
fn extent(record: &StringRecord) -> usize {
    record.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty()).last().map_or(0, |(at, _)| at + 1)
}

fn is_number(cell: &str) -> bool {
    let digits = cell.trim().trim_matches(|c: char| "$€£%+-() ".contains(c));
    digits.starts_with(|c: char| c.is_ascii_digit()) && digits.chars().all(|c| c.is_ascii_digit() || ".,' ".contains(c))
}

impl Candidate {
    fn columns(&self) -> BTreeSet<String> {
        self.header.iter().map(fold).collect()
    }

    fn holds_its_rows(&self) -> bool {
        let is_split = |row: &&StringRecord| row.len() > 1 || self.header.len() == 1;
        let are_most_split = 2 * self.rows.iter().filter(is_split).count() > self.rows.len();
        are_most_split && self.rows.iter().all(|row| extent(row) <= extent(&self.header))
    }

    /// Whether its cells read as the names of columns, and not as the halves of a sentence or as values.
    fn has_names(&self) -> bool {
        let is_name = |cell: &str| {
            cell.len() <= 64
                && cell.starts_with(|c: char| c.is_alphabetic() || "#_".contains(c))
                && !cell.ends_with(['.', '!'])
        };
        filled(&self.header) >= 2 && self.header.iter().take(extent(&self.header)).all(is_name)
    }
}

/// The best reading of each of the first lines that holds anything.
fn candidates(text: &str, separators: &[u8]) -> Vec<Candidate> {
    let mut found = vec![];
    let mut offset = 0;
    let mut follows_a_blank = false;
    for (line, whole) in text.split_inclusive('\n').enumerate().take(MOST_LINES_ABOVE + 1) {
        let read = |separator: &u8| {
            let mut builder = csv::ReaderBuilder::new();
            let reader =
                builder.has_headers(false).flexible(true).delimiter(*separator).from_reader(&text.as_bytes()[offset..]);
            let mut records = reader.into_records().map_while(Result::ok).filter(|record| filled(record) > 0);
            let header = records.next()?;
            Some(Candidate { line, offset, header, rows: records.take(SAMPLE_ROWS).collect(), follows_a_blank })
        };
        let is_blank = whole.trim_matches(|c: char| c.is_whitespace() || ",;\"".contains(c)).is_empty();
        if !is_blank {
            let readings = separators.iter().rev().filter_map(read);
            found.extend(readings.max_by_key(|it| (filled(&it.header), it.header.len())));
        }
        follows_a_blank = is_blank;
        offset += whole.len();
    }
    found
}

/// The line, from 0, and the offset of a header that has other lines above it. `named` are the names in the job's braces.
pub fn find_below_notes(text: &str, separators: &[u8], named: &[&str]) -> Option<(usize, usize)> {
    let all = candidates(text, separators);
    let named: BTreeSet<String> = named.iter().map(|name| fold(name)).collect();
    let hits = |candidate: &Candidate| candidate.columns().intersection(&named).count();
    let most = all.iter().map(hits).max()?;
    let position = if most > 0 {
        // A note can have a column's name as its label, and is then narrower than the rows below it.
        let best = || all.iter().enumerate().filter(|(_, it)| hits(it) == most);
        let (first, _) = best().next()?;
        let is_surer =
            |(at, it): &(usize, &Candidate)| it.holds_its_rows() && (*at == first || is_below_notes(&all, *at));
        best().find(is_surer).map_or(first, |(at, _)| at)
    } else {
        (0..all.len()).find(|&at| all[at].holds_its_rows() && (at == 0 || is_below_notes(&all, at)))?
    };
    (position > 0).then(|| (all[position].line, all[position].offset))
}

/// Whether the lines above this one read as a title or as labelled notes, and not as a header with unnamed columns.
fn is_below_notes(all: &[Candidate], position: usize) -> bool {
    let (candidate, above) = (&all[position], &all[..position]);
    let first = &all[0].header;
    let width = filled(&candidate.header);
    let widest_above = above.iter().map(|note| filled(&note.header)).max().unwrap_or(0);
    let could_be_header = filled(first) > 1 && first.len() >= extent(&candidate.header) && !first[0].ends_with(':');
    let is_apart = all[1..=position].iter().any(|it| it.follows_a_blank);
    let are_notes =
        if is_apart { widest_above < width.max(3) } else { widest_above < width.min(3) && !could_be_header };
    candidate.has_names() && are_notes
}

/// Warnings about the rows of `table` that are read as data, and look like none.
pub fn doubts(table: &str, header: &StringRecord, rows: &[StringRecord]) -> Vec<String> {
    let warn = |position: usize, what: &str| {
        let cells = text::line(&rows[position].iter().collect::<Vec<_>>().join(", "), 80);
        format!(
            "The row `{table}#{}` ({cells}) looks like {what}, and is taken as data. Delete it if it is none.",
            position + 1
        )
    };
    let mut warnings = vec![];
    if rows.len() > 1 && is_units(&rows[0], &rows[1..rows.len().min(SAMPLE_ROWS)]) {
        warnings.push(warn(0, "a row of units"));
    }
    let last_rows = rows.len().saturating_sub(3).max(1)..rows.len();
    for position in last_rows {
        if is_total(&rows[position]) {
            warnings.push(warn(position, "a total"));
        } else if extent(&rows[position]) == 1 && filled(&rows[0]) > 2 {
            warnings.push(warn(position, "a note"));
        }
    }
    warnings
        .extend(rows.iter().position(|row| row == header && filled(row) > 1).map(|at| warn(at, "the header again")));
    warnings
}

fn is_total(row: &StringRecord) -> bool {
    let label = row.iter().find(|cell| !cell.trim().is_empty()).map(|cell| fold(cell.trim().trim_end_matches(':')));
    label.is_some_and(|label| TOTALS.split(' ').any(|total| total == label))
}

fn is_units(row: &StringRecord, below: &[StringRecord]) -> bool {
    let cells = || row.iter().map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty());
    let is_numeric = |column: usize| {
        let mut values = below.iter().filter_map(|row| row.get(column)).filter(|it| !it.trim().is_empty()).peekable();
        values.peek().is_some() && values.all(is_number)
    };
    let is_bracketed = |cell: &str| cell.starts_with(['(', '[']) && cell.ends_with([')', ']']);
    cells().all(|(_, cell)| cell.chars().count() <= 16 && !is_number(cell))
        && (cells().any(|(column, _)| is_numeric(column)) || cells().all(|(_, cell)| is_bracketed(cell)))
}
