//! What planning needs to know of each input. A table is read once, and its rows are stored in pages as they go by.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use muster_types::{
    fault::{Faults, suggest},
    page::PageWriter,
    spec::{RunSpec, encoding},
    template,
    template::{Row, fold},
    text,
};

use super::{
    blocks::Blocks,
    columns::Columns,
    kept::{EarlierResult, EarlierResults},
    objects::Objects,
    rows::{Format, TableError},
};
use crate::job::{Job, TableChoice};

/// The most labelled rows that are scored, since the coordinator holds their labels.
const MOST_LABELLED: usize = 100_000;

pub struct Input<'a> {
    pub position: u32,
    /// A model would be shown nothing of it.
    pub is_blank: bool,
    /// A model would be shown the same of an earlier one.
    pub is_repeat: bool,
    pub kept: Option<&'a EarlierResult>,
}

#[derive(Default)]
pub struct Inputs<'a> {
    pub all: Vec<Input<'a>>,
    /// Those of the table, if there is one.
    pub columns: Columns,
}

pub fn of_files<'a>(spec: &RunSpec, blank: &HashSet<u32>, earlier: &'a EarlierResults) -> Inputs<'a> {
    let all = spec.inputs().map(|(position, file)| Input {
        position,
        is_blank: blank.contains(&position),
        is_repeat: false,
        kept: earlier.for_file(file, spec.repository.is_some()),
    });
    Inputs { all: all.collect(), columns: Columns::default() }
}

/// Adds the rows of the file at `position` to `spec`, with their gold labels.
pub fn of_table<'a>(
    job: &Job,
    table: &TableChoice<'_>,
    position: u32,
    spec: &mut RunSpec,
    earlier: &'a EarlierResults,
    objects: &mut Objects,
) -> Result<Inputs<'a>, Faults> {
    let file = spec.file(position).clone();
    let name = &file.name;
    let named = |error: TableError| Faults::one(table.key, format!("`{name}` {error}"));
    let format = Format::of(name, file.conversion.is_some()).map_err(named)?;
    let (source, is_as_saved) = file.text_source();
    let mut text = Blocks::new(objects.open(source), if is_as_saved { job.encoding() } else { encoding(None) });

    let each = job.first_each();
    let template = each.map_or("", |each| each.run.as_ref().or(each.instruction.as_ref()).unwrap_or(&job.task));
    let check = each.and_then(|each| each.check.as_deref()).map_or("", |check| job.check_command(check));
    let gold: Vec<&String> = each.iter().flat_map(|each| each.gold.values()).collect();
    let mut reader = RowReader {
        shown: template::names(template).map(fold).collect(),
        checked: template::names(check).map(fold).collect(),
        gold: gold.iter().map(|column| fold(column)).collect(),
        finds_repeats: job.cache,
        next_position: spec.end_position(),
        ..RowReader::default()
    };
    let mut pages = PageWriter::default();
    let names: Vec<&str> = template::names(template).collect();
    let read = format.read(name, &mut text, &names, |row| {
        reader.add(&template::row(row.as_bytes()).unwrap_or_default(), earlier);
        pages.push(row, |page| objects.add(page));
    });
    spec.warnings.extend(read.map_err(named)?.into_iter().take(20));
    spec.add_pages(name, 0, true, pages.finish(|page| objects.add(page)));

    if let Some(each) = each.filter(|each| !each.gold.is_empty()) {
        let key = table.key.replace("rows", "gold");
        for (field, wanted) in &each.gold {
            let column = gold_column(&reader, wanted).map_err(|why| Faults::one(format!("{key}.{field}"), why))?;
            spec.gold.columns.insert(field.clone(), column);
        }
        if reader.labelled.is_empty() {
            return Err(Faults::one(key, "no row has a value in those columns; label some, or remove this key"));
        } else if reader.labelled.len() == MOST_LABELLED {
            spec.warnings.push(format!("Only the first {MOST_LABELLED} labelled rows are scored."));
        }
        spec.gold.rows = reader.labelled;
    }
    Ok(reader.inputs)
}

#[derive(Debug, thiserror::Error)]
enum BadGold {
    #[error("`{name}` is not a column; {remedy}")]
    NoColumn { name: String, remedy: String },
    #[error("`{0}` holds the right answers, so neither a model nor a check may see it; take `{{{0}}}` out")]
    Named(String),
}

fn gold_column(reader: &RowReader<'_>, wanted: &str) -> Result<String, BadGold> {
    let columns = &reader.inputs.columns;
    if reader.shown.contains(&fold(wanted)) || reader.checked.contains(&fold(wanted)) {
        return Err(BadGold::Named(wanted.into()));
    }
    columns.find(wanted).map(Into::into).ok_or_else(|| {
        let remedy = suggest(wanted, columns.known(), &format!("use one of {}", text::some_of(columns.known(), 30)));
        BadGold::NoColumn { name: wanted.into(), remedy }
    })
}

/// Names are folded, since the job may spell a column otherwise than the table does.
#[derive(Default)]
struct RowReader<'a> {
    shown: Vec<String>,
    checked: Vec<String>,
    gold: Vec<String>,
    finds_repeats: bool,
    next_position: u32,
    /// The last row's columns, as they are written and folded. Most tables have the same in every row.
    folded: Vec<(String, String)>,
    seen: HashSet<u64>,
    labelled: Vec<(u32, Vec<String>)>,
    inputs: Inputs<'a>,
}

impl<'a> RowReader<'a> {
    fn add(&mut self, row: &Row, earlier: &'a EarlierResults) {
        if !row.keys().eq(self.folded.iter().map(|(written, _)| written)) {
            self.folded = row.keys().map(|column| (column.clone(), fold(column))).collect();
        }
        let cells = || self.folded.iter().map(|(_, folded)| folded).zip(row.values());
        let names_any = cells().any(|(column, _)| self.shown.contains(column));
        let is_shown =
            |column: &String| if names_any { self.shown.contains(column) } else { !self.gold.contains(column) };
        let is_blank = cells().all(|(column, value)| !is_shown(column) || value.trim().is_empty());
        let kept = earlier.for_row(row);
        // A result that is kept does not go into the cache.
        let is_repeat = self.finds_repeats && kept.is_none() && {
            let used: Vec<_> =
                cells().filter(|(column, _)| is_shown(column) || self.checked.contains(column)).collect();
            !self.seen.insert(BuildHasherDefault::<DefaultHasher>::default().hash_one(used))
        };

        let label =
            |wanted: &String| cells().find(|(column, _)| *column == wanted).map_or("", |(_, value)| value.trim());
        if self.labelled.len() < MOST_LABELLED && self.gold.iter().any(|column| !label(column).is_empty()) {
            self.labelled.push((self.next_position, self.gold.iter().map(|column| label(column).into()).collect()));
        }
        self.inputs.columns.add(row);
        self.inputs.all.push(Input { position: self.next_position, is_blank, is_repeat, kept });
        self.next_position += 1;
    }
}
