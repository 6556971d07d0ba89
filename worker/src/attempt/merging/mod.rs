//! Making one result of several answers to the same question. What cannot be settled goes to a person.

mod fields;
mod judge;
mod positions;

use muster_shared::{
    blob,
    job::Merge,
    outcome::{Cause, Choice, Doubt, Failure, Form, Output},
    text,
};

use self::{
    fields::Merged,
    positions::{Answer, Position},
};
use super::{Attempt, Halt, Made};

/// A person picks among this many at most, and the coordinator holds each in memory.
const MOST_CHOICES: usize = 20;

impl Attempt<'_> {
    pub(super) async fn merge(&mut self, rule: Merge, asked: u32, debate: u32) -> Result<Made, Halt> {
        let texts = self.results().await?;
        let answers: Vec<Answer<'_>> =
            self.assignment.results.iter().zip(&texts).map(|(source, text)| Answer::new(source, text)).collect();
        let (positions, merged) = (positions::of(&answers), Merged::of(&answers));
        let is_tied = positions.get(1).is_some_and(|second| second.holders.len() == positions[0].holders.len());
        // Samples with a schema may differ as wholes, and still have a majority for each field.
        let prefers_fields = rule != Merge::Vote || is_tied && self.assignment.step.samples.is_some();
        match (rule, merged) {
            _ if positions.is_empty() => Err(Failure::new(Cause::BadRequest, "there is no result to merge").into()),
            (Merge::Fields, Err(odd)) => {
                let why = format!(
                    "`merge: fields` takes JSON objects, and the result of `{odd}` is not one; give the subtasks a `schema`"
                );
                Err(Failure::new(Cause::BadRequest, why).into())
            }
            (Merge::Judge, Ok(merged)) => self.judge_fields(merged, debate).await,
            (Merge::Judge, Err(_)) => self.judge_wholes(&positions, debate).await,
            (_, Ok(merged)) if prefers_fields => Ok(self.conclude_fields(&merged)),
            _ => Ok(vote(&positions, asked as usize, is_tied)),
        }
    }

    fn conclude_fields(&mut self, merged: &Merged<'_>) -> Made {
        let (open, mut choices) = (merged.open(), vec![]);
        // A choice is the whole, with every field that is open as one of the results has it.
        for (from, whole) in merged.alternatives().into_iter().take(MOST_CHOICES) {
            choices
                .push(Choice { from, output: Output { blob: self.keep(whole.into(), blob::HELD), form: Form::Json } });
        }
        let reason = format!("nothing decides {}", text::some_of(open.iter().map(String::as_str), 10));
        let doubt = (!open.is_empty()).then(|| Box::new(Doubt { reason, choices }));
        Made { conflicts: merged.diff(), doubt, ..Made::plain(merged.write(None).into(), Form::Json) }
    }
}

fn vote(positions: &[Position<'_>], asked: usize, is_tied: bool) -> Made {
    let (most, tally) = (positions[0].holders.len(), positions::tally(positions));
    let doubt = if is_tied {
        disputed(
            &format!("the vote is tied: {tally}"),
            positions.iter().filter(|position| position.holders.len() == most),
        )
    } else if most * 2 <= asked && asked > 1 {
        Doubt::low_confidence(&format!("only {most} of {asked} gave this answer"))
    } else {
        None
    };
    let conflicts =
        (positions.len() > 1).then(|| format!("{}: {tally}", if is_tied { "A tie" } else { "Not unanimous" }));
    Made {
        doubt,
        conflicts: conflicts.into_iter().collect(),
        summary: format!("{most} of {asked} gave this answer."),
        ..positions[0].made()
    }
}

fn disputed<'a>(reason: &str, sides: impl Iterator<Item = &'a Position<'a>>) -> Option<Box<Doubt>> {
    let choice = |side: &Position<'_>| Choice { from: side.names(), output: side.holders[0].source.output.clone() };
    Some(Box::new(Doubt { reason: text::line(reason, 1000), choices: sides.take(MOST_CHOICES).map(choice).collect() }))
}
