use ::parquet::file::reader::{FileReader, SerializedFileReader};
use calamine::{Data, Reader, Xlsx};
use tempfile::NamedTempFile;

use super::*;

fn raw(json: &str) -> Box<RawValue> {
    RawValue::from_string(json.into()).unwrap()
}

fn type_of(values: &[&str]) -> ColumnType {
    values.iter().fold(ColumnType::default(), |kind, json| kind.with(&raw(json)))
}

fn text_column() -> [Column; 1] {
    [Column { name: "answer".into(), kind: ColumnType::Text }]
}

/// A table of two rows, and then one without values.
fn sample() -> (Vec<Column>, impl Iterator<Item = anyhow::Result<Cells>>) {
    let table = [
        ("id", ["7", "9007199254740993"]),
        ("score", ["1", "0.5"]),
        ("ok", ["true", "null"]),
        ("code", [r#""007""#, r#""=1+1""#]),
        ("mixed", [r#"{"a":[1]}"#, "2"]),
        ("none", ["null", "null"]),
    ];
    let columns = table.iter().map(|(name, values)| Column { name: (*name).into(), kind: type_of(values) }).collect();
    let rows = (0..3).map(move |row| Ok(table.iter().map(|(_, values)| values.get(row).copied().map(raw)).collect()));
    (columns, rows)
}

#[test]
fn a_column_takes_the_narrowest_type_that_loses_nothing() {
    for (values, kind) in [
        (&["null"][..], ColumnType::Empty),
        (&["true", "null"], ColumnType::Boolean),
        (&["1", "-2"], ColumnType::Integer),
        (&["1", "9007199254740993"], ColumnType::LongInteger),
        (&["1", "2.5", "1e3"], ColumnType::Float),
        (&["9007199254740993", "2.5"], ColumnType::Text),
        (&["9223372036854775808"], ColumnType::Text),
        (&["1e999"], ColumnType::Text),
        (&["1", "true"], ColumnType::Text),
        (&[r#""1.5""#], ColumnType::Text),
        (&["[1]"], ColumnType::Text),
    ] {
        let reversed: Vec<&str> = values.iter().rev().copied().collect();
        assert_eq!([type_of(values), type_of(&reversed)], [kind; 2], "{values:?}");
    }
}

#[test]
fn a_workbook_has_typed_cells_and_no_formulas() {
    let (columns, rows) = sample();
    let mut file = tempfile::tempfile().unwrap();
    write_xlsx(&columns, rows, &mut file).unwrap();

    let mut workbook = Xlsx::new(file).unwrap();
    assert!(workbook.worksheet_formula("Sheet1").unwrap().is_empty());
    let sheet = workbook.worksheet_range("Sheet1").unwrap();
    let text = |text: &str| Data::String(text.into());
    let expected = [
        ["id", "score", "ok", "code", "mixed", "none"].map(text),
        [Data::Float(7.0), Data::Float(1.0), Data::Bool(true), text("007"), text(r#"{"a":[1]}"#), Data::Empty],
        [text("9007199254740993"), Data::Float(0.5), Data::Empty, text("=1+1"), text("2"), Data::Empty],
    ];
    assert_eq!(sheet.rows().collect::<Vec<_>>(), expected);
}

#[test]
fn what_excel_cannot_hold_is_refused_with_its_place() {
    fn refusal(columns: &[Column], rows: impl Iterator<Item = Cells>) -> String {
        let message = write_xlsx(columns, rows.map(Ok), &mut tempfile::tempfile().unwrap()).unwrap_err().to_string();
        assert!(message.ends_with("write .parquet or .jsonl"), "{message}");
        message
    }
    let texts = [32_767, 32_768].map(|length| vec![Some(raw(&format!("\"{}\"", "é".repeat(length))))]);
    assert!(refusal(&text_column(), texts.into_iter()).starts_with("row 2 has more in column `answer`"));
    assert!(refusal(&text_column(), std::iter::repeat(vec![None])).starts_with("row 1048576 is past"));

    let columns: Vec<Column> = (1..=16_385).map(|n| Column { name: format!("c{n}"), kind: ColumnType::Text }).collect();
    assert!(refusal(&columns, std::iter::empty()).starts_with("column `c16385` is past"));
}

#[test]
fn a_parquet_file_has_typed_columns() {
    let (columns, rows) = sample();
    let mut file = NamedTempFile::new().unwrap();
    write_parquet(&columns, rows, file.as_file_mut()).unwrap();

    let mut lines = vec![];
    crate::tables::parquet_to_json_lines(file.path(), &mut lines).unwrap();
    let expected = [
        r#"{"id":7,"score":1.0,"ok":true,"code":"007","mixed":"{\"a\":[1]}","none":null}"#,
        r#"{"id":9007199254740993,"score":0.5,"ok":null,"code":"=1+1","mixed":"2","none":null}"#,
        r#"{"id":null,"score":null,"ok":null,"code":null,"mixed":null,"none":null}"#,
    ];
    assert_eq!(String::from_utf8(lines).unwrap(), expected.join("\n") + "\n");
}

#[test]
fn row_groups_are_bounded_in_rows_and_in_bytes() {
    let groups = |count: usize, length: usize| -> Vec<i64> {
        let row = vec![Some(raw(&format!("\"{}\"", "a".repeat(length))))];
        let mut file = tempfile::tempfile().unwrap();
        write_parquet(&text_column(), std::iter::repeat_n(row, count).map(Ok), &mut file).unwrap();
        SerializedFileReader::new(file).unwrap().metadata().row_groups().iter().map(|group| group.num_rows()).collect()
    };
    assert_eq!(groups(65_537, 1), [65_536, 1]);
    assert_eq!(groups(17, 1 << 20), [16, 1]);
    assert!(groups(0, 0).is_empty());
}

#[test]
fn a_row_that_cannot_be_fetched_or_does_not_fit_stops_the_writing() {
    let columns = [Column { name: "n".into(), kind: ColumnType::Integer }];
    let bad_rows = || [Err(anyhow::anyhow!("lost")), Ok(vec![]), Ok(vec![Some(raw("1.5"))])];
    for (one, other) in bad_rows().into_iter().zip(bad_rows()) {
        assert!(write_xlsx(&columns, std::iter::once(one), &mut tempfile::tempfile().unwrap()).is_err());
        assert!(write_parquet(&columns, std::iter::once(other), &mut tempfile::tempfile().unwrap()).is_err());
    }
}
