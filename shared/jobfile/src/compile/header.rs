//! What people put in a table besides its data: lines above the header, a row of units, and a total.

use std::collections::{BTreeSet, VecDeque};

use csv::StringRecord;
use muster_types::{template::fold, text};

/// How far down a header is looked for.
const MOST_LINES_ABOVE: usize = 30;
/// The rows below a line that show whether it is the header.
const SAMPLE_ROWS: usize = 20;

/// Those at the end that may be a total or a note.
const LAST_ROWS: usize = 3;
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
        let is_year = |cell: &str| cell.parse::<u16>().is_ok_and(|number| (1900..2100).contains(&number));
        let is_word = |cell: &str| cell.starts_with(|c: char| c.is_alphabetic() || "#_".contains(c));
        let is_name = |cell: &str| is_year(cell) || is_word(cell) && cell.len() <= 64 && !cell.ends_with(['.', '!']);
        filled(&self.header) >= 2 && self.header.iter().take(extent(&self.header)).all(is_name)
    }

    fn is_comment(&self) -> bool {
        self.header[0].starts_with("# ") || self.header[0].starts_with("//")
    }

    /// Whether it reads as a title, a comment or a label with its value, and so as no header.
    fn is_note(&self) -> bool {
        let cells: Vec<&str> = self.header.iter().filter(|cell| !cell.trim().is_empty()).collect();
        match cells[..] {
            _ if self.is_comment() => true,
            [only] => !self.holds_its_rows() || self.header.len() > 1 || only.trim().contains([' ', ':']),
            [label, value] => {
                let is_title_with_comma = value.starts_with(' ') && !self.holds_its_rows();
                label.ends_with(':') || value.trim().starts_with(|c: char| c.is_ascii_digit()) || is_title_with_comma
            }
            _ => false,
        }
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
    let is_header = |position: usize| {
        let candidate = &all[position];
        let is_named = if most > 0 { hits(candidate) == most } else { position == 0 || candidate.has_names() };
        is_named && candidate.holds_its_rows() && (position == 0 || are_notes(&all[..position], candidate))
    };
    // A note can be as wide as the table, and can have a column's name as its label.
    let is_first_a_note = all[0].is_note() && filled(&all[0].header) > 1;
    let position = (usize::from(is_first_a_note)..all.len()).find(|&at| is_header(at)).filter(|at| *at > 0)?;
    Some((all[position].line, all[position].offset))
}

/// Whether the lines `above` a header are plainly no part of the table. In doubt they are, since no row may be lost.
fn are_notes(above: &[Candidate], header: &Candidate) -> bool {
    let width = filled(&header.header);
    let widest = above.iter().map(|line| filled(&line.header)).max().unwrap_or(0);
    if header.follows_a_blank {
        above[0].is_note() && widest < width.max(3) || widest < width && !above[0].holds_its_rows()
    } else {
        above[0].is_note()
            && (widest < width && widest <= 2
                || above.iter().all(Candidate::is_comment)
                || above.len() == 1 && widest == 1)
    }
}

/// Finds the rows that are read as data, and look like none. Each is held with its number, from 1.
#[derive(Default)]
pub struct Suspects {
    count: usize,
    first: Vec<StringRecord>,
    last: VecDeque<(usize, StringRecord)>,
    repeated_header: Option<(usize, StringRecord)>,
}

impl Suspects {
    pub fn look_at(&mut self, header: &StringRecord, rows: Vec<StringRecord>) {
        for row in rows {
            self.count += 1;
            if self.first.len() < SAMPLE_ROWS {
                self.first.push(row.clone());
            }
            if self.repeated_header.is_none() && row == *header && filled(&row) > 1 {
                self.repeated_header = Some((self.count, row.clone()));
            }
            self.last.push_back((self.count, row));
            if self.last.len() > LAST_ROWS {
                self.last.pop_front();
            }
        }
    }

    pub fn warnings(&self, table: &str) -> Vec<String> {
        let warn = |number: usize, row: &StringRecord, what: &str| {
            let cells = text::line(&row.iter().collect::<Vec<_>>().join(", "), 80);
            format!(
                "The row `{table}#{number}` ({cells}) looks like {what}, and is taken as data. Delete it if it is none."
            )
        };
        let mut warnings = vec![];
        let Some((first, below)) = self.first.split_first() else { return warnings };
        if !below.is_empty() && is_units(first, below) {
            warnings.push(warn(1, first, "a row of units"));
        }
        for (number, row) in self.last.iter().filter(|(number, _)| *number > 1) {
            if is_total(row) {
                warnings.push(warn(*number, row, "a total"));
            } else if extent(row) == 1 && filled(first) > 2 {
                warnings.push(warn(*number, row, "a note"));
            }
        }
        warnings.extend(self.repeated_header.iter().map(|(number, row)| warn(*number, row, "the header again")));
        warnings
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_that_are_plainly_notes_are_skipped() {
        for (lines, named, header) in [
            ("Report/Text,2022,2023/a,1,2", "", 1),
            ("Report, May/Id,Text,Sum/1,a,2", "", 1),
            ("# exported/# by, someone/Id,Text/1,a", "", 2),
            ("Account,12345/Period,May 2024//Date,Text/2024-05-01,rent", "", 3),
            ("Text:,all of them/Id,Text,Sum/1,a,2", "text", 1),
            ("Owner,Support/Desk,North//Id,Text,Sum/1,a,2", "", 3),
            ("All the tickets/Text/Lost card", "text", 1),
            ("Ticket,Channel,Body/101,phone,a/102,Email,c/103,chat,e", "email", 0),
            ("Ticket,Channel,Body/101,phone,a//102,Email,c/103,chat,e", "email", 0),
            ("Type,Body/text,a/html,b", "text", 0),
            ("Channel/Email/phone", "email", 0),
            ("Id,Text/A,good,extra/B,bad,more", "", 0),
            ("name,note//Ann,good/Bo,bad", "", 0),
            ("name,2020/Ann,good/Bo,bad", "", 0),
            ("Full name/Ann Lee/Bo Ek", "", 0),
        ] {
            let found = find_below_notes(&lines.replace('/', "\n"), b",;\t", &Vec::from_iter(named.split_whitespace()));
            assert_eq!(found.unwrap_or_default().0, header, "{lines}");
        }
    }
}
