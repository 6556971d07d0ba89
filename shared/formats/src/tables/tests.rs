use rust_xlsxwriter::{Format, Formula, Workbook};

use super::*;
use crate::fixtures::{
    bytes, first_half, saved, {self},
};

fn csv(workbook: &[u8], sheet: Option<&str>) -> Result<(String, Vec<String>), BadTable> {
    let mut out = vec![];
    let warnings = sheet_to_csv(saved(workbook).path(), sheet, &mut out)?;
    Ok((String::from_utf8(out).unwrap(), warnings))
}

fn json_lines(parquet: &[u8]) -> Result<String, BadTable> {
    let mut out = vec![];
    parquet_to_json_lines(saved(parquet).path(), &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

#[test]
fn the_first_sheet_is_read_with_a_warning_that_names_the_others() {
    let (text, warnings) = csv(&bytes("sales.xlsx"), None).unwrap();
    let expected = "id,date,text\n00007,2026-01-15,Arrived early\n\
                    00042,2026-01-16,\"Late, and the box was \"\"damp\"\"\"\n00315,2026-01-17,Très bien\n";
    assert_eq!(text, expected);
    assert_eq!(warnings, ["is read from its sheet `Sales` only, and also has `Returns`"]);
}

#[test]
fn a_sheet_is_found_by_its_name_in_any_case() {
    assert_eq!(csv(&bytes("sales.xlsx"), Some(" returns ")).unwrap(), ("id,text\n1,Wrong size\n".into(), vec![]));
    let message = csv(&bytes("sales.xlsx"), Some("Costs")).unwrap_err().to_string();
    assert_eq!(message, "has no sheet named `Costs`; choose one of `Sales`, `Returns`");
}

#[test]
fn a_hidden_sheet_is_passed_over_and_an_empty_one_is_not_mentioned() {
    let mut workbook = Workbook::new();
    workbook.add_worksheet().set_hidden(true);
    workbook.add_worksheet().set_active(true).write(0, 0, "shown").unwrap();
    assert_eq!(csv(&workbook.save_to_buffer().unwrap(), None).unwrap(), ("shown\n".into(), vec![]));
}

#[test]
fn a_cover_sheet_is_refused_with_the_names_of_the_others() {
    let mut workbook = Workbook::new();
    workbook.add_worksheet().set_name("Cover").unwrap().write(0, 0, "Tickets of March").unwrap();
    workbook.add_worksheet().set_name("Data").unwrap().write_column(0, 0, ["text", "Late"]).unwrap();
    let message = csv(&workbook.save_to_buffer().unwrap(), None).unwrap_err().to_string();
    assert_eq!(message, "has no rows in its first sheet, `Cover`; name the `sheet` to read, one of `Data`");
}

#[test]
fn a_number_is_written_as_the_sheet_shows_it() {
    let code = |code: &str| Format::new().set_num_format(code);
    let built_in = |id: u8| Format::new().set_num_format_index(id);
    let cases = [
        (0.1 + 0.2, Format::new(), "0.3"),
        (1234567.891234, Format::new(), "1234567.891234"),
        (4006381333931.0, Format::new(), "4006381333931"),
        (4006381333931.0, code("@"), "4006381333931"),
        (4006381333931.0, code("0"), "4006381333931"),
        (1.5e-30, Format::new(), "1.5E-30"),
        (501.0, code("00000"), "00501"),
        (5551234567.0, code("[<=9999999]###-####;(###) ###-####"), "(555) 123-4567"),
        (0.256, code("0.0%"), "25.6%"),
        (2.675, code("0.00"), "2.68"),
        (-1234.5, code("#,##0.00;(#,##0.00)"), "(1,234.50)"),
        (1234.5, code(r#"_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)"#), "$1,234.50"),
        (12.5, code(r"#,##0.00\ [$€-407]"), "12.50 €"),
        (12.5, code(r#"General" kg""#), "12.5 kg"),
        (7.0, code(";;;"), "7"),
        (46037.0, built_in(14), "2026-01-15"),
        (46037.75, built_in(22), "2026-01-15 18:00"),
        (46037.9999999, built_in(22), "2026-01-16 00:00"),
        (46037.0, code("dd/mm/yyyy;@"), "15/01/2026"),
        (46037.0, code(r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy"), "Thursday, January 15, 2026"),
        (0.75, code(r"[$-409]h:mm\ AM/PM"), "6:00 PM"),
        (1.5, code("[h]:mm"), "36:00"),
        (-3.0, built_in(14), "-3"),
    ];
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    for ((number, format, _), row) in cases.iter().zip(0..) {
        sheet.write_number_with_format(row, 0, *number, format).unwrap();
    }
    let (text, _) = csv(&workbook.save_to_buffer().unwrap(), None).unwrap();
    let shown: Vec<&str> = text.lines().map(|line| line.trim_matches('"')).collect();
    assert_eq!(shown, cases.map(|(_, _, shown)| shown));
}

#[test]
fn dates_of_a_1904_workbook_are_the_same_days() {
    assert_eq!(csv(&bytes("dates-1904.xlsx"), None).unwrap().0, "date\n2026-01-15\n");
}

#[test]
fn cells_keep_their_place_and_formulas_give_their_saved_values() {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write(1, 0, "Title").unwrap();
    sheet.write(3, 1, true).unwrap();
    sheet.write(3, 2, Formula::new("=NA()").set_result("#N/A")).unwrap();
    sheet.write(4, 0, Formula::new("=1+1").set_result("2")).unwrap();
    sheet.write_blank(9, 9, &Format::new().set_bold()).unwrap();
    let expected = ",,\nTitle,,\n,,\n,TRUE,#N/A\n2,,\n";
    assert_eq!(csv(&workbook.save_to_buffer().unwrap(), None).unwrap(), (expected.into(), vec![]));
}

#[test]
fn a_formula_that_was_never_worked_out_brings_a_warning() {
    let (_, warnings) = csv(&bytes("uncalculated.xlsx"), None).unwrap();
    assert!(warnings[0].starts_with("has 1 formula with no saved value"));
}

#[test]
fn each_bad_workbook_gets_its_own_cause() {
    let mut sparse = Workbook::new();
    sparse.add_worksheet().write(1_000_000, 16_000, "stray").unwrap();
    for (bytes, cause) in [
        (vec![], "is empty"),
        (bytes("locked.docx"), "is encrypted"),
        (first_half("sales.xlsx"), "is cut short"),
        (fixtures::with_damaged_part("sales.xlsx", "xl/worksheets/sheet1.xml"), "is damaged"),
        (b"id,text\n".into(), "is not an .xlsx workbook"),
        (bytes("report.doc"), "is not an .xlsx workbook"),
        (bytes("report.docx"), "is not an .xlsx workbook"),
        (bytes("report.odt"), "is not an .xlsx workbook"),
        (fixtures::zip_bomb(9), "unpacks to more than the limit of 8 GiB"),
        (sparse.save_to_buffer().unwrap(), "spreads over 1000001 rows and 16001 columns"),
    ] {
        let message = csv(&bytes, None).unwrap_err().to_string();
        assert!(message.starts_with(cause), "{message:?} is not {cause:?}");
    }
}

#[test]
fn parquet_rows_keep_their_columns_and_digits() {
    let expected = [
        r#"{"id":1,"text":"Arrived early","day":"2026-01-15","price":"19.90","score":0.1,"paid":true,"tags":["a","b"]}"#,
        r#"{"id":2,"text":"Très bien","day":"1969-12-31","price":"-0.05","score":null,"paid":false,"tags":[]}"#,
        r#"{"id":9007199254740993,"text":null,"day":null,"price":null,"score":null,"paid":null,"tags":null}"#,
    ];
    assert_eq!(json_lines(&bytes("rows.parquet")).unwrap(), expected.join("\n") + "\n");
}

#[test]
fn parquet_times_are_iso_at_any_depth() {
    let expected = serde_json::json!({
        "nanos": "2026-01-15T09:30:00.000000001",
        "utc": "2026-01-15T09:30:00Z",
        "early": "1969-12-31T23:59:59.5",
        "time": "09:30:00",
        "whole": "10000000000000000000000000",
        "most": u64::MAX,
        "uuid": "00000000-0000-0000-0000-0000000000ff",
        "nested": {"z": ["2026-01-15T09:30:00"], "a": null},
        "map": {"k": "2026-01-15T09:30:00"},
        "nothing": null,
        "label": "x",
    });
    assert_eq!(json_lines(&bytes("types.parquet")).unwrap(), format!("{expected}\n"));
}

#[test]
fn each_bad_parquet_file_gets_its_own_cause() {
    for (bytes, cause) in [
        (vec![], "is empty"),
        (b"PARE....PARE".into(), "is encrypted"),
        (first_half("rows.parquet"), "is cut short"),
        ([first_half("rows.parquet"), b"PAR1".into()].concat(), "is damaged"),
        (bytes("sales.xlsx"), "is not a Parquet file"),
    ] {
        let message = json_lines(&bytes).unwrap_err().to_string();
        assert!(message.starts_with(cause), "{message:?} is not {cause:?}");
    }
}
