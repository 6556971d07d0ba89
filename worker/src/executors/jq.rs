//! A `jq` step. Its result holds, for each record, the array of the values that the filter gave.

use std::{fmt, time::Duration};

use bytes::Bytes;
use muster_jobfile::jq::Filter;
use muster_service::isolated::{
    Stopped, Task, {self},
};
use muster_types::{
    failure::{Cause, Failure},
    limits,
    output::Form,
};
use serde::{Deserialize, Serialize};

use crate::{
    context::AttemptContext,
    outcome::{FailedInput, Halt, WorkResult, batch_result},
};

/// What one subtask's filter may give in all.
const MOST_OUTPUT_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct JqTask {
    filter: String,
    records: Vec<String>,
}

impl Task for JqTask {
    const ARGUMENT: &str = "--isolated-jq";
    const MOST_TIME: Duration = Duration::from_secs(10);
    const MOST_BYTES: u64 = 256 << 20;
    /// For each record, a JSON array or the filter's error.
    type Output = Vec<Result<String, String>>;

    fn perform(self) -> Self::Output {
        let filter = Filter::new(&self.filter);
        let run = |record: &String| {
            let values =
                filter.as_ref().map_err(ToString::to_string)?.run(record).map_err(|error| error.to_string())?;
            Ok(format!("[{}]", values.join(",")))
        };
        self.records.iter().map(run).collect()
    }
}

pub async fn execute(cx: &mut AttemptContext<'_>, filter: &str) -> Result<WorkResult, Halt> {
    let failure = |why: &dyn fmt::Display| Failure::new(Cause::JqFailed, format!("the filter {why}")).permanent();
    let task = JqTask { filter: filter.into(), records: cx.store.read_texts(&cx.assignment.files).await? };
    cx.log.add("jq", filter);
    let results = match cx.timer.run(isolated::run(&task)).await? {
        Ok(results) => results,
        Err(stopped @ Stopped::NotStarted(_)) => return Err(anyhow::anyhow!("the filter {stopped}").into()),
        Err(stopped) => return Err(failure(&stopped).into()),
    };
    if results.iter().flatten().map(String::len).sum::<usize>() > MOST_OUTPUT_BYTES {
        return Err(failure(&format!("gave more than {}", limits::size(MOST_OUTPUT_BYTES as u64))).into());
    }
    let answer = |(index, result): (usize, Result<String, String>)| {
        result.map_err(|error| FailedInput { index, failure: failure(&format!("failed: {error}")), feedback: None })
    };
    batch_result(
        cx.assignment,
        results.into_iter().enumerate().map(answer).collect(),
        WorkResult::plain(Bytes::new(), Form::PerInput),
    )
}
