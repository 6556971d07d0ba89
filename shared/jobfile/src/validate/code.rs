//! What can be checked of a code job's own keys without its repository.

use muster_types::{
    code,
    fault::{Faults, filled, within},
    limits, text,
};

use crate::job::Job;

impl Job {
    pub(super) fn check_code(&self, faults: &mut Faults) {
        filled(faults, "repo", self.repo.as_ref());
        filled(faults, "setup", self.setup.as_ref());
        filled(faults, "containing", self.containing.as_ref());
        within(faults, "split.max_files", self.split.and_then(|split| split.max_files), 1..=limits::SUBTASKS as u32);
        let keys = [
            ("setup", self.setup.is_some()),
            ("containing", self.containing.is_some()),
            ("squash", self.squash),
            ("split", self.split.is_some()),
            ("each.order", self.is_ordered()),
            ("each.writes", self.each.as_ref().is_some_and(|each| !each.writes.is_empty())),
        ];
        for (key, _) in keys.into_iter().filter(|(_, is_set)| *is_set && self.repo.is_none()) {
            faults.add(key, "applies only to a job that edits a repository; add `repo`, or remove this key");
        }
        if self.is_ordered() && self.table().is_some() {
            faults.add("each.order", "rows import nothing; remove this key");
        }
        if let Some(expression) = &self.containing {
            self.check_containing(faults, expression);
        }
    }

    fn check_containing(&self, faults: &mut Faults, expression: &str) {
        if self.files.is_empty() {
            faults.add("containing", "there are no `files` to choose among; add some, such as `.` for all");
        } else if expression.contains('\u{8}') {
            faults.add("containing", "in double quotes, `\\b` is a backspace; put the expression in single quotes");
        } else if expression.ends_with('\n') {
            faults.add("containing", "it ends with a line break; write it on one line, or after `|-` or `>-`");
        } else if let Err(error) = code::containing(expression) {
            // The lines before the last draw the expression.
            let error = error.to_string();
            let why = text::line(error.lines().last().unwrap_or_default().trim_start_matches("error: "), 200);
            let remedy =
                if why.starts_with("unclosed") { "; put `\\` before a `(` or `[` that stands for itself" } else { "" };
            faults.add("containing", format!("is not a regular expression ({why}){remedy}"));
        }
    }
}
