//! Matching a job's inputs to the results that an earlier run accepted for them.

use std::{
    collections::{BTreeMap, HashMap},
    io::{BufRead, BufReader},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use muster_types::{blob, blob::Blob, fault::Faults, spec::File, template, template::Row};

use super::objects::Objects;
use crate::submission::Earlier;

#[derive(Clone)]
pub struct EarlierResult {
    pub output: Blob,
    pub edit: Option<Box<Blob>>,
}

#[derive(Default)]
pub struct EarlierResults {
    /// By the start of a hash of what makes the input the same.
    results: HashMap<u128, EarlierResult>,
    /// A label that is corrected leaves its row the same.
    gold_columns: Vec<String>,
}

fn short_hash(text: &str) -> u128 {
    u128::from_str_radix(&blob::sha256(text.as_bytes())[..32], 16).unwrap_or_default()
}

fn file_identity(name: &str, sha256: Option<&str>) -> u128 {
    short_hash(&format!("{name}\0{}", sha256.unwrap_or_default()))
}

impl EarlierResults {
    pub fn read(lines: &Blob, gold: &IndexMap<String, String>, objects: &mut Objects) -> Result<Self, Faults> {
        let gold_columns = gold.values().map(|column| template::fold(column)).collect();
        let mut earlier = Self { results: HashMap::new(), gold_columns };
        for line in BufReader::new(objects.open(lines)).lines() {
            let added = line.map_err(anyhow::Error::from).and_then(|line| earlier.add(&line, objects));
            added.map_err(|error| Faults::one("keep", format!("the earlier results cannot be read: {error}")))?;
        }
        Ok(earlier)
    }

    fn add(&mut self, line: &str, objects: &mut Objects) -> anyhow::Result<()> {
        let Earlier { input, sha256, row, output, edit } = serde_json::from_str(line)?;
        let identity = match row {
            Some(row) => self.row_identity(&template::row(row.get().as_bytes())?),
            None => file_identity(&input, sha256.as_deref()),
        };
        let edit = edit.map(|edit| BASE64_STANDARD.decode(edit)).transpose()?;
        let edit = edit.map(|edit| Box::new(objects.add(edit.into())));
        self.results.insert(identity, EarlierResult { output: objects.add(output.get().to_owned().into()), edit });
        Ok(())
    }

    /// Its values, wherever it is in the table and in whatever order the columns are.
    fn row_identity(&self, row: &Row) -> u128 {
        let is_gold =
            |column: &str| !self.gold_columns.is_empty() && self.gold_columns.contains(&template::fold(column));
        let values: BTreeMap<&String, &String> = row.iter().filter(|(column, _)| !is_gold(column)).collect();
        short_hash(&serde_json::json!(values).to_string())
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    pub fn for_row(&self, row: &Row) -> Option<&EarlierResult> {
        if self.results.is_empty() { None } else { self.results.get(&self.row_identity(row)) }
    }

    pub fn for_file(&self, file: &File, is_in_repository: bool) -> Option<&EarlierResult> {
        if self.results.is_empty() {
            return None;
        }
        let sha256 = (!is_in_repository).then(|| file.content.sha256());
        self.results.get(&file_identity(&file.name, sha256.as_deref()))
    }
}
