//! Writing prompts. Material goes between tags that it cannot close.

use indexmap::IndexMap;
use muster_shared::{setup::Model, text};
use serde_json::Value;

/// The most of an earlier answer, or of what was wrong with it, that a retry is shown.
const FEEDBACK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Draft(pub String);

impl Draft {
    pub fn paragraph(&mut self, text: &str) {
        self.0 += text.trim_end();
        self.0 += "\n\n";
    }

    pub fn conventions(&mut self, conventions: &[String]) {
        if !conventions.is_empty() {
            self.paragraph(&format!("Conventions that every subtask follows:\n- {}", conventions.join("\n- ")));
        }
    }

    /// Adds `body` whole, as `<tag name="value">…</tag>`.
    pub fn tagged(&mut self, tag: &str, attributes: &[(&str, &str)], body: &str) {
        let tag = if body.contains(&format!("</{tag}")) {
            format!("{tag}-{}", &muster_shared::blob::sha256(body.as_bytes())[..8])
        } else {
            tag.into()
        };
        let attributes: String =
            attributes.iter().map(|(name, value)| format!(" {name}={}", Value::from(*value))).collect();
        self.0 += &format!("<{tag}{attributes}>\n");
        self.0 += body;
        self.0 += &format!("{}</{tag}>\n\n", if body.ends_with('\n') { "" } else { "\n" });
    }

    /// Ends the prompt with what went wrong before, cut to the room that is left.
    pub fn finish(mut self, feedback: Option<String>, model: &Model) -> String {
        if let Some(feedback) = feedback {
            let room = (model.room() as usize).saturating_sub(self.0.len()).max(600);
            self.paragraph("An earlier attempt failed. Put right what went wrong, and answer in full again.");
            self.paragraph(&text::clip(&feedback, room));
        }
        self.0.truncate(self.0.trim_end().len());
        self.0
    }
}

/// What is said of a failure that no one answer caused.
pub fn failure_alone(wrong: &str) -> Option<String> {
    let mut draft = Draft::default();
    draft.tagged("failure", &[], &text::clip(wrong, FEEDBACK_BYTES));
    Some(draft.0)
}

/// What a retry is told: the earlier answer, and the raw text of what was wrong with it.
pub fn feedback(answer: &str, wrong: &str) -> Option<String> {
    let mut draft = Draft::default();
    draft.tagged("earlier_answer", &[], &text::clip(answer, FEEDBACK_BYTES));
    Some(draft.0 + &failure_alone(wrong)?)
}

/// The cap on each size that brings their sum within `room`, cutting only the largest.
pub fn fair_share(mut sizes: Vec<u64>, mut room: u64) -> u64 {
    sizes.sort_unstable();
    for (done, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - done) as u64;
        if *size > share {
            return share;
        }
        room -= size;
    }
    u64::from(u32::MAX)
}

/// The job's named checks, if it has any.
pub fn list_checks(checks: &IndexMap<String, String>) -> Option<String> {
    let listed = checks.iter().map(|(name, command)| format!("{} runs `{command}`", Value::from(name.as_str())));
    (!checks.is_empty()).then(|| listed.collect::<Vec<_>>().join("; "))
}
