//! CODEOWNERS, as GitHub reads it.

use std::{path::Path, sync::LazyLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;

/// A pattern may hold a space after a backslash.
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\\.|\S)+").expect("it is valid"));

#[derive(Default)]
pub struct CodeOwners(Vec<Rule>);

struct Rule {
    pattern: Gitignore,
    /// Unlike in .gitignore, `docs/*` is not for the folders within `docs`.
    is_shallow: bool,
    owners: Vec<String>,
}

impl CodeOwners {
    /// A line that GitHub would skip is skipped.
    pub fn parse(text: &str) -> Self {
        Self(text.lines().filter_map(Rule::parse).collect())
    }

    /// Those of the last rule that matches `path`, which starts from the repository's top.
    pub fn of(&self, path: &str) -> &[String] {
        self.0.iter().rfind(|rule| rule.matches(Path::new(path))).map_or(&[], |rule| &rule.owners)
    }
}

impl Rule {
    fn parse(line: &str) -> Option<Self> {
        let mut words = WORD.find_iter(line).map(|word| word.as_str()).take_while(|word| !word.starts_with('#'));
        let pattern = words.next().filter(|pattern| !pattern.starts_with(['!', '[']))?;
        let mut owners: Vec<String> = words.map(Into::into).collect();
        owners.sort();
        owners.dedup();
        Some(Self {
            pattern: GitignoreBuilder::new("").add_line(None, pattern).ok()?.build().ok()?,
            is_shallow: pattern.ends_with("/*"),
            owners: owners.iter().all(|owner| owner.contains('@')).then_some(owners)?,
        })
    }

    fn matches(&self, path: &Path) -> bool {
        let found = if self.is_shallow {
            self.pattern.matched(path, false)
        } else {
            self.pattern.matched_path_or_any_parents(path, false)
        };
        found.is_ignore()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_rule_that_matches_names_the_owners() {
        let owners = super::CodeOwners::parse(
            "# Teams\r\n*\t@acme/all\r\n*.js @b @a # web\r\n/docs/* docs@example.com\napps/ @apps\n/apps/free\nmy\\ notes/ @notes\n!x.js @no\n*.py nobody",
        );
        for (path, expected) in [
            ("x.py", "@acme/all"),
            ("lib/x.js", "@a @b"),
            ("docs/x.js", "docs@example.com"),
            ("docs/deep/x.md", "@acme/all"),
            ("src/apps/deep/x.js", "@apps"),
            ("apps/free/x.js", ""),
            ("my notes/x", "@notes"),
        ] {
            assert_eq!(owners.of(path).join(" "), expected, "{path}");
        }
    }
}
