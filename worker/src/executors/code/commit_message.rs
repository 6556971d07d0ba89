//! The messages of a run's commits. A subject is what was asked, and a body what the agents said that they did.

use indexmap::IndexMap;
use muster_types::{ids::RunId, text, wire::AcceptedPatch};

use crate::context::AttemptContext;

/// git's custom, for a subject and for each line of the body.
const WIDTH: usize = 72;
/// What a subject may say after even a long id.
const LEAST_ROOM: usize = 50;

/// The most subtasks that one message tells of.
const MOST_LISTED: usize = 30;

pub fn commit_message(
    run: &RunId,
    AcceptedPatch { subtask, message, intent, .. }: &AcceptedPatch,
    files: usize,
) -> String {
    let lead = text::line(subtask, 100);
    let room = WIDTH.saturating_sub(lead.len() + 2).max(LEAST_ROOM);
    // A long subject says more than a count of files does.
    let asked = first_sentence(intent, room).or_else(|| first_sentence(intent, WIDTH));
    let summary = asked.map_or_else(|| format!("Change {}", text::count(files, "file")), Into::into);
    let body = match message.trim_end_matches('.') {
        said if said == summary || said.is_empty() => String::new(),
        _ => wrap(&text::line(message, 1000)) + "\n\n",
    };
    format!("{lead}: {summary}\n\n{body}Muster-Run: {run}\nMuster-Subtask: {}", text::line(subtask, 1024))
}

/// That of one commit for all of `patches`. `part` is its number among the branches of a split, and their count.
pub fn squashed_message(
    cx: &AttemptContext<'_>,
    part: Option<(usize, usize)>,
    patches: &[&AcceptedPatch],
    files: usize,
) -> String {
    let task = cx.assignment.step.action.text().trim();
    let first_line = text::line(task.lines().next().unwrap_or_default(), 200);
    let changed = format!("Change {}", text::count(files, "file"));
    let summary = first_sentence(&first_line, WIDTH).unwrap_or(&changed);
    let place = part.filter(|(_, count)| *count > 1).map(|(number, count)| format!(" ({number} of {count})"));
    let mut paragraphs = vec![format!("{summary}{}", place.unwrap_or_default())];
    if task.trim_end_matches('.') != summary {
        paragraphs.extend(
            text::clip(task, 3000)
                .split("\n\n")
                .map(|paragraph| wrap(text::line(paragraph, 3000).trim_start_matches(['#', '-', ' ']))),
        );
    }

    // A command says only the task again, and the agents of one rule often say the same.
    let mut by_account: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for patch in patches.iter().filter(|patch| patch.message != text::line(task, 800)) {
        by_account.entry(&patch.message).or_default().push(&patch.subtask);
    }
    let item = |(account, subtasks): (&&str, &Vec<&str>)| {
        let said =
            text::line(&format!("* {}: {account}", text::some_of(subtasks.iter().copied(), 3).replace('`', "")), 400);
        wrap(&said).replace('\n', "\n  ")
    };
    let more = (by_account.len() > MOST_LISTED).then(|| format!("* and {} more", by_account.len() - MOST_LISTED));
    paragraphs.push(by_account.iter().take(MOST_LISTED).map(item).chain(more).collect::<Vec<_>>().join("\n"));

    let check = cx.assignment.step.check.as_ref().map(|check| format!(", and passes `{}`", text::line(check, 200)));
    paragraphs.push(wrap(&format!("It changes {}{}.", text::count(files, "file"), check.unwrap_or_default())));
    paragraphs.push(format!("Muster-Run: {}", cx.ticket.run));
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n")
}

/// The first sentence, or else its first clause, if that fits whole and has no placeholder.
fn first_sentence(intent: &str, room: usize) -> Option<&str> {
    let intent = intent.trim_start_matches(['#', ' ']);
    let up_to = |marks: &[&str]| marks.iter().filter_map(|mark| intent.find(mark)).min().unwrap_or(intent.len());
    let is_sentence_end = |at: &usize| {
        let is_abbreviation = intent[..*at]
            .rsplit(' ')
            .next()
            .is_some_and(|word| ["e.g", "i.e", "vs", "cf"].contains(&word.trim_start_matches('(')));
        intent[at + 1..].starts_with(' ') && !is_abbreviation
    };
    let sentence =
        intent.match_indices(['.', '!', '?']).map(|(at, _)| at).find(is_sentence_end).unwrap_or(intent.len());
    let ends = [sentence, up_to(&["; ", ": ", ", so ", ", which ", ", and ", ", then ", " ("])];
    let mut starts = ends.into_iter().map(|end| intent[..end].trim_end_matches(['.', ':']));
    starts.find(|start| (1..=room).contains(&start.chars().count()) && !start.contains(['{', '…']))
}

fn wrap(words: &str) -> String {
    let mut lines: Vec<String> = vec![];
    for word in words.split(' ') {
        match lines.last_mut() {
            // At the start of a line, git would take these for a comment or for the start of a patch.
            Some(line) if line.len() + word.len() < WIDTH || word.starts_with(['#', '-']) => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.into()),
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_a_whole_sentence_or_clause_or_nothing() {
        for (intent, subject) in [
            ("Rename a.total to a.sum. Keep the tests.", Some("Rename a.total to a.sum")),
            ("Fix is_leap, which takes 1900 for a leap year and so breaks every report", Some("Fix is_leap")),
            ("Replace every use of the requests library in this module with calls to httpx", None),
            ("In a.py, e.g. for 1900, fix it.", Some("In a.py, e.g. for 1900, fix it")),
            ("Fix {title}", None),
        ] {
            assert_eq!(first_sentence(intent, 50), subject);
        }
    }
}
