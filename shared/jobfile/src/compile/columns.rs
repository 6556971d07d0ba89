//! Matching the `{names}` in an instruction or a command to the columns of the rows.

use std::collections::BTreeSet;

use muster_types::{
    blob::Blob,
    fault::{Faults, nearest, suggest},
    plan::Action,
    spec::{CompiledJob, RunSpec},
    template,
    template::Row,
    text,
};

use crate::script::Script;

pub struct Columns<'a> {
    spec: &'a RunSpec,
    names: BTreeSet<String>,
}

/// The same for names that differ only in case, or in what parts their words.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

fn is_phrase(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || " _-".contains(c))
}

fn rows(spec: &RunSpec) -> impl Iterator<Item = (&String, Row)> {
    spec.files.iter().filter_map(|file| match &file.content {
        Blob::Inline(json) if file.row => Some((&file.name, template::row(json).ok()?)),
        _ => None,
    })
}

impl<'a> Columns<'a> {
    pub fn of(spec: &'a RunSpec) -> Self {
        Self { spec, names: rows(spec).flat_map(|(_, row)| row.into_keys()).collect() }
    }

    fn known(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Whether `{name}` is meant for a column. Braces mean much else in a command, and hold JSON or code in an instruction.
    fn is_meant(&self, name: &str, action: &Action) -> bool {
        let Action::Run(command) = action else { return is_phrase(name) };
        let follows = |mark: char| command.contains(&format!("{mark}{{{name}}}"));
        let is_word = name.len() > 1 && is_phrase(name) && !name.contains(' ') && name != "print";
        let is_likely = nearest(name, self.known()).is_some() || is_word && !"%#@^".chars().any(follows);
        name != "files" && !follows('$') && is_likely
    }

    /// `action` with each name spelt as its column is, where only one column fits it.
    pub fn spell(&self, action: Action) -> Action {
        let spelt = template::fill(action.text(), |name| {
            let fitting: Vec<&str> = self.known().filter(|column| fold(column) == fold(name)).collect();
            let [column] = fitting[..] else { return None };
            self.is_meant(name, &action).then(|| format!("{{{column}}}"))
        });
        match action {
            Action::Instruction(_) => Action::Instruction(spelt),
            Action::Run(_) => Action::Run(spelt),
        }
    }

    /// The same for a check. One that needs no change keeps its name.
    pub fn spell_in_check(&self, check: &str, job: &CompiledJob) -> String {
        let command = job.check_command(check);
        let spelt = self.spell(Action::Run(command.into()));
        if spelt.text() == command { check } else { spelt.text() }.into()
    }

    /// Catches a `{column}` that some row lacks, before every row is paid for with the gap left in.
    pub fn check(&self, key: &str, action: &Action) -> Result<(), Faults> {
        let mut faults = Faults::default();
        for name in template::names(action.text()).filter(|_| !self.names.is_empty()).collect::<BTreeSet<_>>() {
            if self.names.contains(name) {
                if let Some((row, _)) = rows(self.spec).find(|(_, row)| !row.contains_key(name)) {
                    faults.add(key, format!("the row `{row}` has no `{name}`; add it there, or set it to null"));
                }
            } else if self.is_meant(name, action) {
                let escape = if matches!(action, Action::Run(_)) { "put spaces inside" } else { "double" };
                let known = text::some_of(self.known(), 30);
                let remedy = format!("use one of {known}, or {escape} the braces to keep them as text");
                faults.add(key, format!("`{{{name}}}` is not a column; {}", suggest(name, self.known(), &remedy)));
            }
        }
        if let Action::Run(command) = action {
            let row = self.known().map(|column| (column.to_owned(), String::new())).collect();
            Script::new(command, &[], &row).err().into_iter().for_each(|why| faults.add(key, why));
        }
        faults.into_result()
    }
}
