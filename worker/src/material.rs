//! What a model is shown for its subtask, and in which order.

use anyhow::Result;
use muster_types::{
    spec::File,
    steps::ReduceContext,
    template, text,
    wire::{Assignment, Purpose, SharedPrefix},
};

use crate::{
    context::AttemptContext,
    prompt::{
        PromptBuilder, fair_share,
        form::{Input, Kind, input_key},
    },
};

pub async fn load_inputs(cx: &AttemptContext<'_>) -> Result<Vec<Input>> {
    let Assignment { purpose, files, part, .. } = cx.assignment;
    let input = |kind, name: &String, text| Input { kind, name: name.clone(), text, part: None };
    Ok(match (purpose, part, &files[..]) {
        (Purpose::Work {}, Some(part), [file]) => {
            let text = String::from_utf8(cx.store.get_all([&part.text]).await?.concat())?;
            vec![Input { part: Some(format!("{} of {}", part.number, part.of)), ..input(Kind::File, &file.name, text) }]
        }
        (Purpose::Work {}, ..) => {
            let own = |(file, text): (&File, _)| input(if file.row { Kind::Row } else { Kind::File }, &file.name, text);
            files.iter().zip(cx.store.read_texts(files).await?).map(own).collect()
        }
        (Purpose::Condense {}, ..) => {
            named_results(cx).await?.into_iter().map(|(name, text)| input(Kind::Result, name, text)).collect()
        }
        _ => vec![],
    })
}

/// Without `with_files`, the files are left for a tool to read.
pub async fn build_material(cx: &AttemptContext<'_>, instruction: &str, with_files: bool) -> Result<PromptBuilder> {
    if with_files {
        build_material_with(cx, instruction, &cx.assignment.reads, &load_inputs(cx).await?).await
    } else {
        build_material_with(cx, instruction, &[], &[]).await
    }
}

/// What other subtasks send too comes first, for the provider's cache.
pub async fn build_material_with(
    cx: &AttemptContext<'_>,
    template: &str,
    reads: &[File],
    inputs: &[Input],
) -> Result<PromptBuilder> {
    let Assignment { purpose, step, shared_prefix, .. } = cx.assignment;
    let mut draft = PromptBuilder::default();
    for (file, text) in reads.iter().zip(cx.store.read_texts(reads).await?) {
        draft.tagged("reference", &[("name", &file.name)], &text);
    }
    draft.end_of(SharedPrefix::References, *shared_prefix);
    if let Some(reduce) = &cx.assignment.reduce {
        return reduce_material(draft, template, reduce, inputs);
    }
    let (shown, instruction) = show(inputs, template, step.per_input)?;
    if let Purpose::Condense {} = purpose {
        draft = draft.then(&shown);
        draft.paragraph(&format!("Shorten the results above. Do not carry out the aim, which is: {template}"));
        return Ok(draft);
    } else if let Purpose::Synthesize { plan, .. } = purpose {
        draft.tagged("plan", &[], plan);
    }
    add_results(cx, &mut draft, usize::MAX).await?;
    draft.end_of(SharedPrefix::Results, *shared_prefix);
    if let Purpose::Synthesize { missing, diff, .. } = purpose {
        for diff in cx.store.get_all(diff).await? {
            let room = cx.gateway.model()?.max_diff_bytes() as usize;
            draft.tagged("diff", &[], &text::clip(&String::from_utf8_lossy(&diff), room));
            draft.paragraph("That diff is all that was changed. Where a result says otherwise, go by the diff.");
        }
        if !missing.is_empty() {
            draft.tagged("missing", &[], missing);
        }
        draft.paragraph(&format!("Task: {instruction}"));
        draft.paragraph(if diff.is_some() {
            "Say briefly what was changed for that task, and what of it is not done."
        } else {
            "Combine all the results above into one answer to that task."
        });
    } else if *shared_prefix == Some(SharedPrefix::Instruction) {
        draft.text += "Instruction: ";
        let common = template.chars().zip(instruction.chars()).take_while(|(one, other)| one == other);
        draft.shared = draft.text.len() + common.map(|(one, _)| one.len_utf8()).sum::<usize>();
        draft.paragraph(&instruction);
        draft = draft.then(&shown);
        draft.paragraph("Follow the instruction above.");
    } else if step.per_input && inputs.iter().all(|input| input.kind == Kind::Row) {
        // A small model keeps many short rows apart better when it reads them knowing what is asked.
        draft.paragraph(&format!("Instruction: {instruction}"));
        draft = draft.then(&shown);
    } else {
        // Models heed an instruction best at the end.
        draft = draft.then(&shown);
        draft.paragraph(&format!("Instruction: {instruction}"));
    }
    if let Some(done_when) = &step.done_when {
        draft.paragraph(&format!("Done when: {done_when}"));
    }
    Ok(draft)
}

/// The records go by their contents alone, since their names depend on the order in which they were made.
fn reduce_material(
    mut draft: PromptBuilder,
    template: &str,
    reduce: &ReduceContext,
    records: &[Input],
) -> Result<PromptBuilder> {
    let lines: Vec<&str> = records.iter().map(|record| record.text.as_str()).collect();
    draft.tagged(if reduce.combines { "answers_for_parts" } else { "records" }, &[], &lines.join("\n"));
    if !reduce.missing.is_empty() {
        draft.tagged("missing", &[], &reduce.missing);
    }
    let mut group = template::row(lines.first().unwrap_or(&"{}").as_bytes())?;
    group.retain(|field, _| reduce.by.as_ref() == Some(field));
    let instruction = draft.fill(template, &group);
    draft.paragraph(&format!("Instruction: {instruction}"));
    if reduce.combines {
        draft.paragraph("The records were too many for one call, so that was done for each part of them. Give one answer for all the parts.");
    }
    if reduce.is_partial {
        draft.paragraph("Others have the rest of the records, and your answer will be combined with theirs. Be brief, and keep the counts and facts that the whole will need.");
    }
    if !reduce.missing.is_empty() {
        draft.paragraph("Say that some inputs are missing, and do not guess what they held.");
    }
    Ok(draft)
}

/// Adds the dependencies' results, each cut to its share of `room` if they exceed that.
pub async fn add_results(cx: &AttemptContext<'_>, draft: &mut PromptBuilder, room: usize) -> Result<()> {
    let results = named_results(cx).await?;
    let share = fair_share(results.iter().map(|(_, text)| text.len() as u64).collect(), room as u64) as usize;
    for (name, text) in results {
        draft.tagged("result", &[("subtask", name)], &text::clip(&text, share));
    }
    Ok(())
}

/// Each result's subtask, and as much of its text as this attempt is given.
async fn named_results<'a>(cx: &AttemptContext<'a>) -> Result<Vec<(&'a String, String)>> {
    let texts = cx.store.dependency_results().await?;
    let results = cx.assignment.results.iter().zip(texts).map(|(source, whole)| {
        // Neighbouring ranges round the same way, so no character is dropped or repeated.
        let bound = |at: u64| text::floor_boundary(&whole, at as usize);
        let given = source.range.map(|(start, end)| whole[bound(start)..bound(end)].to_owned());
        (&source.subtask, given.unwrap_or(whole))
    });
    Ok(results.collect())
}

/// The inputs as a model sees them, and the instruction as it applies to them.
fn show(inputs: &[Input], template: &str, per_input: bool) -> Result<(PromptBuilder, String)> {
    let mut shown = PromptBuilder::default();
    if let [Input { kind: Kind::Row, text, .. }] = inputs {
        let row = template::row(text.as_bytes())?;
        if !per_input && template::names(template).any(|name| row.contains_key(name)) {
            let instruction = shown.fill(template, &row);
            return Ok((shown, instruction));
        }
    }
    for (position, input) in inputs.iter().enumerate() {
        let key = input_key(position);
        let mut attributes = match input.kind {
            Kind::Result => vec![("subtask", input.name.as_str())],
            // A row's name is only its place in the table.
            Kind::Row if per_input => vec![],
            Kind::Row | Kind::File | Kind::Answers => vec![("name", input.name.as_str())],
        };
        attributes.extend(input.part.as_deref().map(|part| ("part", part)));
        attributes.extend(per_input.then_some(("key", key.as_str())));
        match input.kind {
            Kind::File => shown.tagged("file", &attributes, &input.text),
            Kind::Row => shown.row(&attributes, &input.text, template)?,
            Kind::Answers => shown.tagged("answers_for_parts", &attributes, &input.text),
            Kind::Result => shown.tagged("result", &attributes, &input.text),
        }
    }
    let more = match inputs {
        [Input { kind: Kind::Answers, .. }] => {
            "\n\nThe file is too long for one call, so that was done for each of its parts. From those answers, give one answer \
             for the whole file, which follows the instruction in full."
        }
        [Input { part: Some(_), .. }] => {
            "\n\nThe file is too long for one call. Do this for the part given; others are doing the rest."
        }
        [Input { kind: Kind::Row, .. }, ..] if per_input => {
            "\n\nDo this for each row on its own. A column's name in braces stands for that row's value."
        }
        _ if per_input => "\n\nDo this for each file on its own.",
        _ => "",
    };
    Ok((shown, format!("{template}{more}")))
}
