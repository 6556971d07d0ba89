//! What circuit breakers share: their numbers, and when two errors are the same.

use std::{sync::LazyLock, time::Duration};

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::time::Millis;

/// When to stop trying a subtask or a model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "keys such as `failures_in_a_row` and `cooldown`")]
#[schemars(deny_unknown_fields)]
pub struct BreakerSettings {
    /// It trips on this many failures with no success between them. Default: 3.
    pub failures_in_a_row: u32,
    /// It also trips on this many of the same error. Default: 5.
    pub same_error: u32,
    /// The wait before its one last try. Default: 30s.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub cooldown: Duration,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self { failures_in_a_row: 3, same_error: 5, cooldown: Duration::from_secs(30) }
    }
}

impl BreakerSettings {
    /// Whether the failure `latest` trips it. `errors` are those before it that still count.
    pub fn trips(
        &self,
        in_a_row: usize,
        errors: impl IntoIterator<Item = ErrorSignature>,
        latest: ErrorSignature,
    ) -> bool {
        let same = 1 + errors.into_iter().filter(|error| *error == latest).count();
        in_a_row >= self.failures_in_a_row as usize || same >= self.same_error as usize
    }

    pub fn cools_at(&self, now: Millis) -> Millis {
        now + self.cooldown.as_millis() as Millis
    }
}

/// Equal for errors that differ only in where and when they happened.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorSignature(u32);

/// In this order: a line-number pattern would take the `:30:05` out of a timestamp, and leave its hour.
const INCIDENTAL: [&str; 5] = [
    // Stack frames of JavaScript and Java, Python, Rust and gdb, and Go.
    r#"(?m)^[ \t]+at .*|^[ \t]*File ".*", line .*(\n {4}.*)*|^[ \t]+\d+: .*|^#\d+ .*|^\t\S+\.go:\d+.*"#,
    // Dates, times of day, Unix times and durations.
    r"\d{4}[-/]\d\d[-/]\d\d[T ]?|\d\d?:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?|\b1\d{9}(\d{3}|\.\d+)?\b|\b\d+(\.\d+)? ?(ms|s|sec|seconds)\b",
    // Memory and network addresses, and the ids of requests.
    r"(?i)\b0x[0-9a-f]+|\b\d{1,3}(\.\d{1,3}){3}\b|\b[0-9a-f]{8}[0-9a-f-]{4,}\b|\breq_\w+",
    // Lines, columns and ports.
    r"(?i)\b(line|column|col|char|position):? \d+|(:\d+)+|\(\d+, ?\d+\)",
    r"\s+",
];

impl ErrorSignature {
    pub fn of(error: &str) -> Self {
        static PATTERNS: LazyLock<[Regex; 5]> =
            LazyLock::new(|| INCIDENTAL.map(|pattern| Regex::new(pattern).expect("the patterns are valid")));
        let essence = PATTERNS.iter().fold(error.to_owned(), |text, pattern| pattern.replace_all(&text, "").into());
        let hash = Sha256::digest(essence);
        Self(u32::from_le_bytes([hash[0], hash[1], hash[2], hash[3]]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_that_differ_only_in_place_and_time_are_the_same() {
        for (one, other) in [
            ("2026-12-25T09:30:05.120Z boom at a.py:12:5", "2026-12-26T10:31:06Z boom at a.py:140:9"),
            ("[09:30:05] boom", "[10:31:59] boom"),
            ("segfault at 0x7ffe12 from 10.0.0.1:5432", "segfault at 0xDEAD from 10.0.9.77:6000"),
            ("a.ts(3,14): bad, line 3, column 14", "a.ts(40,1): bad, line 40, column 1"),
            ("TypeError: x\n    at f (a.js:1:2)\n    at g (b.js:3:4)", "TypeError: x\n    at h (c.js:9:9)"),
            (
                "Traceback:\n  File \"a.py\", line 3, in f\n    g()\n  File \"b.py\", line 9, in g\n    x[1]\nKeyError: 1",
                "Traceback:\n  File \"c.py\", line 70, in h\n    y[1]\nKeyError: 1",
            ),
            ("1 failed in 0.03s (req_011abc)", "1 failed in 2.50s (req_99xyz)"),
        ] {
            assert_eq!(ErrorSignature::of(one), ErrorSignature::of(other), "{one}");
        }
    }

    #[test]
    fn errors_that_differ_in_substance_are_not() {
        for (one, other) in [
            ("expected 3, got 4", "expected 3, got 5"),
            ("HTTP 500: down", "HTTP 503: down"),
            ("a.py:1: KeyError", "b.py:1: KeyError"),
            ("  File \"a.py\", line 3\n    x\nKeyError", "  File \"a.py\", line 3\n    x\nValueError"),
        ] {
            assert_ne!(ErrorSignature::of(one), ErrorSignature::of(other), "{one}");
        }
    }
}
