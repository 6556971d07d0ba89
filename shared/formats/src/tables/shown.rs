//! A cell's value as the sheet shows it, and the same in every locale.

use calamine::{DataRef, Style};
use ssfmt::{DateSystem, FormatOptions, NumberFormat};

const ISO_DATE: &str = "yyyy-mm-dd";
const ISO_MINUTE: &str = "yyyy-mm-dd hh:mm";
const ISO_SECOND: &str = "yyyy-mm-dd hh:mm:ss";
const SECONDS_A_DAY: f64 = 86_400.0;

pub struct Formats {
    /// By style id. `None` is General.
    formats: Vec<Option<NumberFormat>>,
    options: FormatOptions,
}

impl Formats {
    pub fn new(styles: &[Style], is_1904: bool) -> Self {
        let date_system = if is_1904 { DateSystem::Date1904 } else { DateSystem::Date1900 };
        let options = FormatOptions { date_system, ..FormatOptions::default() };
        Self { formats: styles.iter().map(number_format).collect(), options }
    }

    pub fn show(&self, value: &DataRef, style: usize) -> String {
        match value {
            DataRef::Empty => String::new(),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
            DataRef::SharedString(text) => (*text).to_owned(),
            DataRef::Bool(true) => "TRUE".to_owned(),
            DataRef::Bool(false) => "FALSE".to_owned(),
            DataRef::Error(error) => error.to_string(),
            DataRef::Int(number) => self.number(*number as f64, style),
            DataRef::Float(number) => self.number(*number, style),
            DataRef::DateTime(date) => self.number(date.as_f64(), style),
        }
    }

    fn number(&self, number: f64, style: usize) -> String {
        let Some(Some(format)) = self.formats.get(style) else { return general(number) };
        let value = if format.is_date_format() { past_midnight(number) } else { number };
        let shown = format.try_format(value, &self.options).unwrap_or_default();
        // A date out of range, or a value that its format hides, is still data.
        match shown.trim() {
            "" => general(number),
            shown => shown.to_owned(),
        }
    }
}

fn number_format(style: &Style) -> Option<NumberFormat> {
    let format = style.number_format.as_ref()?;
    let code = match (format.format_id, format.format_code.as_str()) {
        // These built-in formats differ by the reader's locale.
        (Some(14), _) => ISO_DATE,
        (Some(22), _) => ISO_MINUTE,
        (Some(32 | 33), "General") => "hh:mm:ss",
        (Some(34 | 35 | 55 | 56), "General") => ISO_SECOND,
        (Some(27..=36 | 50..=58), "General") => ISO_DATE,
        // The standard's code for this one lacks the colon that Excel shows.
        (Some(47), _) => "mm:ss.0",
        (_, code) if code == "@" || code.eq_ignore_ascii_case("general") => return None,
        (_, code) => code,
    };
    NumberFormat::parse(code).ok()
}

/// The library rounds the last half second of a day up to 00:00, but leaves the date as it was.
fn past_midnight(date: f64) -> f64 {
    if (date.ceil() - date) * SECONDS_A_DAY < 0.5 { date.ceil() } else { date }
}

/// Keeps the 15 digits that a spreadsheet works with, and all of a whole number, which may be an id.
fn general(number: f64) -> String {
    if number == 0.0 {
        return "0".to_owned();
    }
    let rounded = if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) };
    if (1e-9..1e21).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:E}") }
}
