//! Making a step's result into records for the next step. A record is its input's fields with those of its answer.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use anyhow::Result;
use indexmap::IndexMap;
use muster_types::{
    blob,
    blob::Blob,
    failure::{Cause, Failure},
    output::Form,
    page::PageWriter,
    plan::Action,
    spec::File,
    steps::{RecordFacts, RecordOptions, Records},
    template, text,
    wire::Assignment,
};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
};

/// The field for an answer that is no object.
const OUTPUT: &str = "output";

type Fields = IndexMap<String, Box<RawValue>>;

/// Spells each field that a later step names as its first record does, so that `{ticket_text}` finds `Ticket Text`.
pub fn spell_fields(Assignment { step, files, reduce, .. }: &mut Assignment) -> Result<()> {
    let Some(record) = files.first().filter(|file| file.row && !file.input) else { return Ok(()) };
    let fields = fields_of(record)?;
    let spelt = |name: &str| template::find(name, fields.keys());
    if let Action::Instruction(instruction) = &mut step.action {
        *instruction = template::fill(instruction, |name| spelt(name).map(|field| format!("{{{field}}}")));
    }
    if let Some(by) = reduce.as_mut().and_then(|reduce| reduce.by.as_mut()) {
        *by = spelt(by).unwrap_or(by).to_owned();
    }
    Ok(())
}

/// Fails for a record that lacks a field which the step names. A model would be asked about nothing.
pub fn check_fields(Assignment { step, files, reduce, .. }: &Assignment) -> Result<(), Halt> {
    let named: Vec<&str> = match (reduce, &step.action) {
        (Some(reduce), _) => reduce.by.as_deref().into_iter().collect(),
        (None, Action::Instruction(instruction)) => {
            template::names(instruction).filter(|name| name.split('.').all(template::is_phrase)).collect()
        }
        _ => return Ok(()),
    };
    for record in files.iter().filter(|file| file.row && !file.input) {
        let fields = fields_of(record)?;
        if let Some(name) = named.iter().find(|name| !fields.contains_key(**name)) {
            let has = text::some_of(fields.keys().map(String::as_str), 20);
            let remedy = if name.contains('.') { ", and a `jq` step can lift a nested field" } else { "" };
            let reason = format!("the record has no field `{name}`; it has {has}{remedy}");
            return Err(Failure::new(Cause::MissingField, reason).permanent().into());
        }
    }
    Ok(())
}

pub fn with_records(
    cx: &mut AttemptContext<'_>,
    options: &RecordOptions,
    made: WorkResult,
) -> Result<WorkResult, Halt> {
    // A person's later choice could not reach the records that had gone on.
    if let Some(flag) = made.review_flag.as_ref().filter(|flag| flag.is_conflict()) {
        return Err(Failure::new(Cause::Conflict, &flag.reason).into());
    }
    let mut pages = PageWriter::default();
    let mut items = vec![];
    for (from, fields) in records_of(cx.assignment, &made)? {
        let json = template::one_line(&serde_json::to_string(&fields).map_err(anyhow::Error::from)?);
        items.push(describe(from, &json, options)?);
        pages.push(&json, |page| cx.store.keep(page, blob::HELD));
    }
    let pages = pages.finish(|page| cx.store.keep(page, blob::HELD));
    let made = match cx.assignment.step.action {
        Action::Jq(_) => {
            let summary = format!("Made {}.", text::count(items.len(), "record"));
            WorkResult { output: summary.clone().into(), form: Form::Text, summary, ..made }
        }
        _ => made,
    };
    Ok(WorkResult { records: Some(Box::new(Records { pages, items })), review_flag: None, ..made })
}

fn describe(from: Option<usize>, json: &str, options: &RecordOptions) -> Result<RecordFacts> {
    let values = template::row(json.as_bytes())?;
    // The coordinator holds every group's name, so a long one goes by its start and its hash.
    let shortened = |value: &String| match value.len() {
        ..=200 => value.clone(),
        _ => format!("{} {}", text::line(value, 100), &blob::sha256(value.as_bytes())[..32]),
    };
    Ok(RecordFacts {
        from: from.map(|index| index as u32),
        hash: BuildHasherDefault::<DefaultHasher>::default().hash_one(template::shown(&values, &options.shown)),
        group: options.group_by.as_ref().and_then(|by| values.get(template::find(by, values.keys())?)).map(shortened),
    })
}

/// Each with the place of its input among the assignment's files, unless it came from them all.
fn records_of(
    Assignment { step, files, reduce, .. }: &Assignment,
    made: &WorkResult,
) -> Result<Vec<(Option<usize>, Fields)>> {
    let output = made.form.to_json(&made.output)?;
    if made.form != Form::PerInput {
        let mut own = if files.len() == 1 || reduce.is_some() { fields_of(&files[0])? } else { Fields::new() };
        own.retain(|field, _| reduce.as_ref().is_none_or(|reduce| reduce.by.as_ref() == Some(field)));
        let printed = serde_json::from_slice::<Box<RawValue>>(&made.output)
            .ok()
            .filter(|_| matches!(step.action, Action::Run(_)));
        let record = with_answer(own.clone(), printed.as_ref().unwrap_or(&output));
        // An answer must not move its record to another group.
        return Ok(vec![(None, record.into_iter().chain(own.into_iter().filter(|_| reduce.is_some())).collect())]);
    }
    let answers: HashMap<String, &RawValue> = serde_json::from_str(output.get())?;
    let mut records = vec![];
    for (index, file) in files.iter().enumerate() {
        match (answers.get(&file.name), &step.action) {
            (None, _) => {}
            (Some(values), Action::Jq(_)) => {
                let values: Vec<&RawValue> = serde_json::from_str(values.get())?;
                records.extend(values.into_iter().map(|value| (Some(index), with_answer(Fields::new(), value))));
            }
            (Some(answer), _) => records.push((Some(index), with_answer(fields_of(file)?, answer))),
        }
    }
    Ok(records)
}

/// A row's or a record's own. A file has only its name.
fn fields_of(file: &File) -> Result<Fields> {
    match &file.content {
        Blob::Inline(json) if file.row => Ok(serde_json::from_slice(json)?),
        _ => Ok(Fields::from([("file".into(), to_raw_value(&file.name)?)])),
    }
}

fn with_answer(mut fields: Fields, answer: &RawValue) -> Fields {
    fields.extend(
        serde_json::from_str::<Fields>(answer.get())
            .unwrap_or_else(|_| Fields::from([(OUTPUT.into(), answer.to_owned())])),
    );
    fields
}
