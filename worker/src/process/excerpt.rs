//! The few lines of a failed command's output that say what went wrong.

use std::sync::LazyLock;

use indexmap::IndexSet;
use muster_types::text;
use regex::Regex;

const MOST_BYTES: usize = 600;

/// Best first: pytest's own marks, the last line of a traceback, and what compilers and other test runners print.
const TELLING: [&str; 3] = [
    r"^E {2,}\S|^(FAILED|ERROR) \S",
    r"^\s*[\w.]*(Error|Exception)\b(:|$)|^(FAIL|ERROR): ",
    r"(?i)\berror(\[\w+\]| \w+)?:|panicked at|^assertion\b|^\s*(--- FAIL|not ok|●|✕)|^\s*(left|right|expected|received):",
];

/// Short output stays whole. Where no line stands out, both ends are kept.
pub fn excerpt(stdout: &str, stderr: &str) -> String {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*m"));
    static RULE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[=_~*-]{5,}"));
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| TELLING.map(pattern));
    let [stdout, stderr] = [stdout, stderr].map(|printed| COLOUR.replace_all(printed, ""));
    let main = if stderr.trim().is_empty() { stdout.trim() } else { stderr.trim() };
    let telling = PATTERNS.iter().find_map(|pattern| {
        let mut lines = IndexSet::new();
        let mut follows_a_match = false;
        for line in stderr.lines().chain(stdout.lines()) {
            // Of pytest's lines about one error, the first names it and the rest are a diff.
            let is_detail = follows_a_match && line.starts_with("E ");
            follows_a_match = pattern.is_match(line) || is_detail;
            if follows_a_match && !is_detail && lines.len() < 20 {
                lines.insert(line.strip_prefix("E ").unwrap_or(line).trim());
            }
        }
        if lines.iter().any(|line| !line.starts_with("FAILED ")) {
            // The summary repeats the start of each error after its test's name.
            lines = lines
                .into_iter()
                .map(|line| line.split(" - ").next().filter(|_| line.starts_with("FAILED ")).unwrap_or(line))
                .collect();
        }

        (!lines.is_empty()).then(|| Vec::from_iter(lines))
    });
    match telling {
        Some(lines) if main.lines().count() > 3 || !main.contains(lines[0]) => {
            text::line(&lines.join(" | "), MOST_BYTES)
        }
        _ => text::clip(RULE.replace_all(main, "").trim(), MOST_BYTES).into_owned(),
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_comes_first_whatever_ran() {
        let rule = "=".repeat(30);
        let pytest = format!(
            "{rule} test session starts {rule}\ncollected 1 item\n\n>       assert total([]) == 0\n\
             E       ZeroDivisionError: division by zero\nE       - 365\n\n{rule} short test summary info {rule}\nFAILED test_a.py::test_total - Zero...\n"
        );
        let traceback = "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 'id'\n";
        let rustc = "   Compiling a\n\x1b[31merror[E0425]\x1b[0m: cannot find `x`\n --> a.rs:1:1\n  |\n";
        for (stdout, stderr, said) in [
            (&*pytest, "a warning", "ZeroDivisionError: division by zero | FAILED test_a.py::test_total"),
            ("", traceback, "KeyError: 'id'"),
            ("", rustc, "error[E0425]: cannot find `x`"),
            ("ignored", "too long\n", "too long"),
        ] {
            assert_eq!(excerpt(stdout, stderr), said);
        }
    }
}
