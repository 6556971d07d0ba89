//! Scoring answers against a table's `gold` columns.

use std::cmp::Reverse;

use indexmap::IndexMap;
use muster_types::{
    report::{Accuracy, Confusion},
    text,
};
use serde_json::Value;

/// The normal distribution's value for a two-sided interval of 95%.
const Z: f64 = 1.959_964;
const MOST_CONFUSIONS: usize = 10;

/// Scores one field.
#[derive(Default)]
pub struct Scorer {
    correct: usize,
    total: usize,
    failed: usize,
    /// By what was expected and what was given, as they are compared.
    confusions: IndexMap<(String, String), Confusion>,
}

impl Scorer {
    pub fn add_failure(&mut self) {
        self.failed += 1;
    }

    /// `input` is the row's name, and `output` its whole answer.
    pub fn add(&mut self, input: &str, field: &str, expected: &str, output: &Value) {
        let got = match value_of(field, output) {
            Value::String(text) => text.trim().to_owned(),
            Value::Null => String::new(),
            other => other.to_string(),
        };
        self.total += 1;
        if is_same(expected, &got) {
            self.correct += 1;
            return;
        }
        let first = || Confusion {
            expected: text::line(expected, 100),
            got: text::line(&got, 100),
            count: 0,
            example: input.into(),
        };
        self.confusions.entry((expected.to_lowercase(), got.to_lowercase())).or_insert_with(first).count += 1;
    }

    pub fn finish(self) -> Accuracy {
        let Self { correct, total, failed, confusions } = self;
        let mut confusions: Vec<Confusion> = confusions.into_values().collect();
        confusions.sort_by_key(|confusion| Reverse(confusion.count));
        confusions.truncate(MOST_CONFUSIONS);
        let (low, high) = wilson_interval(correct, total);
        Accuracy { correct, total, low, high, failed, confusions }
    }
}

/// An answer that is no object is its own one field. A name with dots leads into nested objects.
fn value_of<'a>(field: &str, output: &'a Value) -> &'a Value {
    if !output.is_object() {
        return output;
    }
    output.get(field).unwrap_or_else(|| field.split('.').fold(output, |value, name| &value[name]))
}

/// Whatever their case. A number is the same however it is written, unless it has the leading zeros of a code.
fn is_same(expected: &str, got: &str) -> bool {
    let json = |text: &str| serde_json::from_str::<Value>(text).ok();
    match (json(expected), json(got)) {
        (Some(Value::Number(one)), Some(Value::Number(other))) if one.is_f64() != other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        (Some(one), Some(other)) if one == other && !one.is_number() => true,
        (Some(Value::Number(one)), Some(Value::Number(other))) if expected.len() < 16 => one == other,
        _ => expected.to_lowercase() == got.to_lowercase(),
    }
}

/// Unlike the usual interval, this one holds for few rows and for shares near 0 or 1.
fn wilson_interval(correct: usize, total: usize) -> (f64, f64) {
    if total == 0 {
        return (0.0, 1.0);
    }
    let right = correct as f64;
    let all = total as f64;
    let centre = (right + Z * Z / 2.0) / (all + Z * Z);
    let reach = Z * (right * (all - right) / all + Z * Z / 4.0).sqrt() / (all + Z * Z);
    let rounded = |share: f64| (share.clamp(0.0, 1.0) * 10_000.0).round() / 10_000.0;
    (rounded(centre - reach), rounded(centre + reach))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples of Newcombe (1998), "Two-sided confidence intervals for the single proportion".
    #[test]
    fn the_interval_is_wilsons() {
        assert_eq!(wilson_interval(81, 263), (0.2553, 0.3662));
        assert_eq!(wilson_interval(15, 148), (0.0624, 0.1605));
        assert_eq!(wilson_interval(0, 20), (0.0, 0.1611));
        assert_eq!(wilson_interval(1, 29), (0.0061, 0.1718));
    }

    #[test]
    fn a_label_matches_however_a_spreadsheet_wrote_it() {
        for (expected, got) in
            [("Cards", "cards"), ("TRUE", "true"), ("3.0", "3"), ("1.50", "1.5"), ("[1, 2]", "[1,2]")]
        {
            assert!(is_same(expected, got), "{expected}");
        }
        for (expected, got) in [("007", "7"), ("cards", "card"), ("3", "")] {
            assert!(!is_same(expected, got), "{expected}");
        }
    }
}
