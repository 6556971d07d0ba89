//! Making one result of several answers to the same question. What cannot be settled goes to a person.

mod fields;
mod judge;
mod positions;

use muster_types::{
    failure::{Cause, Failure},
    result::ReviewFlag,
    spec::Merge,
};

pub use self::judge::choose_diff;
use self::{
    fields::{Merged, conclude_fields},
    judge::{judge_fields, judge_wholes},
    positions::{Answer, Position, disputed},
};
use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
};

pub async fn execute(cx: &mut AttemptContext<'_>, rule: Merge, asked: u32, debate: u32) -> Result<WorkResult, Halt> {
    let texts = cx.store.dependency_results().await?;
    let answers: Vec<Answer<'_>> =
        cx.assignment.results.iter().zip(&texts).map(|(source, text)| Answer::new(source, text)).collect();
    let positions = positions::of(&answers);
    let merged = Merged::of(&answers);
    let is_tied = positions.get(1).is_some_and(|second| second.holders.len() == positions[0].holders.len());
    // Samples with a schema may differ as wholes, and still have a majority for each field.
    let prefers_fields = rule != Merge::Vote || is_tied && cx.assignment.step.samples.is_some();
    match (rule, merged) {
        _ if positions.is_empty() => Err(Failure::new(Cause::BadRequest, "there is no result to merge").into()),
        (Merge::Fields, Err(odd)) => {
            let why = format!(
                "`merge: fields` takes JSON objects, and the result of `{odd}` is not one; give the subtasks a `schema`"
            );
            Err(Failure::new(Cause::BadRequest, why).into())
        }
        (Merge::Judge, Ok(merged)) => judge_fields(cx, merged, debate).await,
        (Merge::Judge, Err(_)) => judge_wholes(cx, &positions, debate).await,
        (_, Ok(merged)) if prefers_fields => Ok(conclude_fields(cx, &merged)),
        _ => Ok(vote(&positions, asked as usize, is_tied)),
    }
}

fn vote(positions: &[Position<'_>], asked: usize, is_tied: bool) -> WorkResult {
    let most = positions[0].holders.len();
    let tally = positions::tally(positions);
    let review_flag = if is_tied {
        disputed(
            &format!("the vote is tied: {tally}"),
            positions.iter().filter(|position| position.holders.len() == most),
        )
    } else if most * 2 <= asked && asked > 1 {
        ReviewFlag::low_confidence(&format!("only {most} of {asked} gave this answer"))
    } else {
        None
    };
    let conflicts =
        (positions.len() > 1).then(|| format!("{}: {tally}", if is_tied { "A tie" } else { "Not unanimous" }));
    WorkResult {
        review_flag,
        conflicts: conflicts.into_iter().collect(),
        summary: format!("{most} of {asked} gave this answer."),
        ..positions[0].made()
    }
}
