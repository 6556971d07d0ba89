//! Scoring a run against its `gold` columns. That needs the outputs, which only the store has.

use std::collections::BTreeMap;

use anyhow::Result;
use indexmap::IndexMap;
use muster_bus::Bus;
use muster_engine::{
    report::{
        Scorer, {self},
    },
    state::RunState,
};
use muster_types::{ids::NodeId, output::Output, report::Accuracy, spec::Gold, status::Status};
use serde_json::Value;

use super::record_reader::{Answers, load_answers, output_of};

/// How many labelled rows are scored at a time.
const SCORED_AT_ONCE: usize = 10_000;

/// `None` for a job without `gold`. Only the rows that have ended are scored.
pub(super) async fn accuracy(bus: &Bus, run: &RunState) -> Result<Option<IndexMap<String, Accuracy>>> {
    let Gold { columns, rows } = &run.spec().gold;
    let mut scorers: Vec<Scorer> = columns.keys().map(|_| Scorer::default()).collect();
    for labelled in rows.chunks(SCORED_AT_ONCE) {
        let positions: Vec<u32> = labelled.iter().map(|(position, _)| *position).collect();
        let owners = report::owners(run, &positions);
        let answered: BTreeMap<NodeId, &Output> =
            owners.iter().flatten().filter_map(|&node| Some((node, output_of(run, node)?))).collect();
        let loaded = load_answers(bus, run.id(), answered).await?;
        for ((position, labels), &node) in
            labelled.iter().zip(&owners).filter_map(|(row, nodes)| Some((row, nodes.first()?)))
        {
            let name = run.spec().name(*position);
            let answer = loaded.get(&node).and_then(|answers| scored_value(answers, &name, run.is_command(node)));
            for ((scorer, field), label) in
                scorers.iter_mut().zip(columns.keys()).zip(labels).filter(|(_, label)| !label.is_empty())
            {
                match &answer {
                    Some(answer) => scorer.add(&name, field, label, answer),
                    None if run[node].status == Status::Failed => scorer.add_failure(),
                    None => {}
                }
            }
        }
    }
    Ok((!columns.is_empty()).then(|| columns.keys().cloned().zip(scorers.into_iter().map(Scorer::finish)).collect()))
}

/// What a command printed counts as the JSON that it holds, if it holds any.
fn scored_value(answers: &Answers, input: &str, is_command: bool) -> Option<Value> {
    let value: Value = serde_json::from_str(answers.for_input(input)?.get()).ok()?;
    let printed = value.as_str().filter(|_| is_command).and_then(|text| serde_json::from_str(text).ok());
    printed.or(Some(value))
}
