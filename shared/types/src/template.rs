//! `{name}` placeholders in instructions and commands.

use indexmap::IndexMap;
use serde_json::value::RawValue;

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    /// The name between the braces. One that the caller does not know stays as it was written.
    Placeholder(&'a str),
}

/// Splits a template. Doubled braces, as in `{{name}}`, are text.
pub fn pieces(template: &str) -> Vec<Piece<'_>> {
    let mut pieces = vec![];
    let mut done = 0;
    let mut open = None;
    for (at, brace) in template.match_indices(['{', '}']) {
        if brace == "{" {
            open = Some(at);
        } else if let Some(start) = open.take() {
            let doubled = template[..start].ends_with('{') && template[at + 1..].starts_with('}');
            if !doubled {
                pieces.extend([Piece::Text(&template[done..start]), Piece::Placeholder(&template[start + 1..at])]);
                done = at + 1;
            }
        }
    }
    pieces.push(Piece::Text(&template[done..]));
    pieces
}

/// The names in a template's placeholders.
pub fn names(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).into_iter().filter_map(|piece| match piece {
        Piece::Placeholder(name) => Some(name),
        Piece::Text(_) => None,
    })
}

/// Fills in placeholders in one pass, so a value that looks like a placeholder stays text.
pub fn fill(template: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let filled = pieces(template).into_iter().map(|piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Placeholder(name) => value(name).unwrap_or_else(|| format!("{{{name}}}")),
    });
    filled.collect()
}

/// A row's values by column.
pub type Row = IndexMap<String, String>;

/// Reads a row that is stored as a JSON object. `null` is empty, and other values are as they were written.
pub fn row(json: &[u8]) -> serde_json::Result<Row> {
    let text = |raw: &RawValue| {
        serde_json::from_str::<Option<String>>(raw.get())
            .map_or_else(|_| raw.get().to_owned(), Option::unwrap_or_default)
    };
    let raw: IndexMap<String, &RawValue> = serde_json::from_slice(json)?;
    Ok(raw.into_iter().map(|(column, value)| (column, text(value))).collect())
}

/// Whether the text between braces reads as a name, and not as JSON or code.
pub fn is_phrase(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || " _-".contains(c))
}

/// JSON on one line. Valid JSON has line breaks only between its tokens, so no value changes.
pub fn one_line(json: &str) -> String {
    json.split(['\n', '\r']).map(str::trim_ascii_start).collect()
}

/// The columns of `row` that any of `names` names. A template that names none is about the whole row.
pub fn shown<'a>(row: &'a Row, names: &[String]) -> Vec<(&'a String, &'a String)> {
    let named: Vec<_> = row.iter().filter(|(column, _)| names.contains(column)).collect();
    if named.is_empty() { row.iter().collect() } else { named }
}

/// The same for names that differ only in case, or in what parts their words.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

/// The one of `columns` that `name` stands for.
pub fn find<'a>(name: &str, columns: impl IntoIterator<Item = &'a String>) -> Option<&'a str> {
    let fitting: Vec<&str> =
        columns.into_iter().map(String::as_str).filter(|column| fold(column) == fold(name)).collect();
    match fitting[..] {
        [only] => Some(only),
        _ => fitting.into_iter().find(|column| *column == name),
    }
}
