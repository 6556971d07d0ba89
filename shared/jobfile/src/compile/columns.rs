//! Matching the `{names}` in an instruction or a command to the columns of the rows.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    fault::{Faults, nearest, suggest},
    plan::Action,
    spec::CompiledJob,
    template,
    template::Row,
    text,
};

use crate::script::Script;

#[derive(Default)]
pub struct Columns {
    /// Each with the number, from 1, of the first row that lacks it.
    names: BTreeMap<String, Option<usize>>,
    rows: usize,
}

impl Columns {
    pub fn add(&mut self, row: &Row) {
        self.rows += 1;
        for column in row.keys().filter(|column| !self.names.contains_key(*column)).collect::<Vec<_>>() {
            self.names.insert(column.clone(), (self.rows > 1).then_some(1));
        }
        if row.len() < self.names.len() {
            for (_, lacking) in
                self.names.iter_mut().filter(|(column, lacking)| lacking.is_none() && !row.contains_key(*column))
            {
                *lacking = Some(self.rows);
            }
        }
    }

    /// The one column that `name` stands for.
    pub fn find(&self, name: &str) -> Option<&str> {
        template::find(name, self.names.keys())
    }

    pub fn known(&self) -> impl Iterator<Item = &str> {
        self.names.keys().map(String::as_str)
    }

    /// Whether `{name}` is meant for a column. Braces mean much else in a command, and hold JSON or code in an instruction.
    fn is_meant(&self, name: &str, action: &Action) -> bool {
        let Action::Run(command) = action else { return template::is_phrase(name) };
        let follows = |mark: char| command.contains(&format!("{mark}{{{name}}}"));
        let is_word = name.len() > 1 && template::is_phrase(name) && !name.contains(' ') && name != "print";
        let is_likely = nearest(name, self.known()).is_some() || is_word && !"%#@^".chars().any(follows);
        name != "files" && !follows('$') && is_likely
    }

    /// `action` with each name spelt as its column is, where only one column fits it.
    pub fn spell(&self, action: Action) -> Action {
        let spelt = template::fill(action.text(), |name| {
            let column = self.find(name)?;
            self.is_meant(name, &action).then(|| format!("{{{column}}}"))
        });
        match action {
            Action::Instruction(_) => Action::Instruction(spelt),
            Action::Run(_) => Action::Run(spelt),
            Action::Jq(_) => action,
        }
    }

    /// The same for a check. One that needs no change keeps its name.
    pub fn spell_in_check(&self, check: &str, job: &CompiledJob) -> String {
        let command = job.check_command(check);
        let spelt = self.spell(Action::Run(command.into()));
        if spelt.text() == command { check } else { spelt.text() }.into()
    }

    /// Catches a `{column}` that some row lacks, before every row is paid for with the gap left in.
    pub fn check(&self, table: &str, key: &str, action: &Action) -> Result<(), Faults> {
        let mut faults = Faults::default();
        for name in template::names(action.text()).filter(|_| !self.names.is_empty()).collect::<BTreeSet<_>>() {
            if let Some(lacking) = self.names.get(name) {
                if let Some(number) = lacking {
                    faults.add(
                        key,
                        format!("the row `{table}#{number}` has no `{name}`; add it there, or set it to null"),
                    );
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
