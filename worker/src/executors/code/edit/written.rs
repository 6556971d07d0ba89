//! Edits that a model writes out in its answer, in place of calling a tool.
//! An answer is taken whole or not at all.

use std::{collections::BTreeMap, sync::LazyLock};

use muster_llm::ToolCall;
use muster_types::text;
use regex::Regex;
use serde_json::json;

use super::rewrite::{revised, starts_as};

/// A subtask with more files, or larger ones, starts with tools.
const MOST_FILES: usize = 2;
const MOST_BYTES: usize = 16 << 10;
/// Up to this size, a file is asked for whole, which small models do best. Past it, that would cost more than it saves.
const WHOLE_BYTES: usize = 2 << 10;
/// The most of a subtask's files that an answer is matched against.
pub const MOST_READ: usize = 50;

/// A model that writes the file first tends to copy it as it was.
const START: &str = "Otherwise, start by saying in a sentence or two which lines must change, and to what.";
const WHOLE_FORMAT: &str =
    "Then give all of the new text of each file that you change, as <file name=\"...\">...</file>.";
const EDIT_FORMAT: &str = "Then give each change as <edit name=\"...\"><old>text that is in the file exactly once</old>\
<new>what replaces it</new></edit>, and a new file as <file name=\"...\">...</file>.";

static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    // A file that holds its own closing tag was shown under a tag with a suffix, and may come back under that.
    let suffixed = r#"<file-[0-9a-f]{8} name="(?<suffixed>[^"\n]+)">\n?(?<suffixed_text>.*?)</file-[0-9a-f]{8}>"#;
    let file = r#"<file name="(?<file>[^"\n]+)">\n?(?<text>.*?)</file>"#;
    let edit = r#"<edit name="(?<edit>[^"\n]+)">\s*<old>(?<old>.*?)</old>\s*<new>(?<new>.*?)</new>\s*</edit>"#;
    let fence = r"^```(?<language>[\w+-]*)\n(?<fenced>(?:[^<].*?)?)^```[ \t]*$";
    Regex::new(&format!("(?sm){suffixed}|{file}|{edit}|{fence}")).expect("the pattern is valid")
});
/// Fences of these kinds hold a command or its output.
const NOT_CODE: [&str; 6] = ["bash", "console", "output", "sh", "shell", "text"];

/// Why none of an answer's edits is made. The message is for the model.
#[derive(Debug, thiserror::Error)]
pub enum BadEdit {
    #[error("one of its blocks is not closed")]
    Unclosed,
    #[error("`{0}` is not this subtask's to change")]
    NotOwned(String),
    #[error("`{0}` holds </file>, so it is not plain where its text ends")]
    HoldsClosingTag(String),
    #[error("`{old}` is not in `{name}` exactly once")]
    NotOnce { old: String, name: String },
    #[error("it is not plain where each piece of its code goes")]
    Ambiguous,
    #[error("for `{name}`, {why}")]
    NotWhole { name: String, why: &'static str },
}

pub struct Written {
    /// The calls of the editing tools that it stands for.
    pub calls: Vec<ToolCall>,
    /// The answer without its edits.
    pub words: String,
}

/// How to ask for the edits to files of these sizes, if one answer can be expected to hold them.
pub fn format(sizes: &[usize]) -> Option<String> {
    let total: usize = sizes.iter().sum();
    let format = if total <= WHOLE_BYTES { WHOLE_FORMAT } else { EDIT_FORMAT };
    ((1..=MOST_FILES).contains(&sizes.len()) && total <= MOST_BYTES)
        .then(|| format!("{START} {format} Write nothing after that."))
}

pub fn may_hold_edits(answer: &str) -> bool {
    BLOCK.is_match(answer)
}

/// `own` has the name and the text of each of the subtask's files.
pub fn read(answer: &str, own: &[(String, String)], may_write: impl Fn(&str) -> bool) -> Result<Written, BadEdit> {
    let text_of = |name: &str| own.iter().find(|(own, _)| own == name).map(|(_, text)| text.as_str());
    if BLOCK
        .split(answer)
        .flat_map(str::lines)
        .any(|line| line.starts_with("<file name=") || line.starts_with("<edit name="))
    {
        return Err(BadEdit::Unclosed);
    }
    let mut calls = vec![];
    // Each file as the edits so far leave it, so that none is made unless all can be.
    let mut edited = BTreeMap::<&str, String>::new();
    let mut fenced = vec![];
    for block in BLOCK.captures_iter(answer) {
        let part = |parts: &[&str]| parts.iter().find_map(|part| block.name(part)).map(|found| found.as_str());
        let Some(name) = part(&["suffixed", "file", "edit"]) else {
            fenced.extend(part(&["fenced"]).filter(|_| !NOT_CODE.contains(&&block["language"])));
            continue;
        };
        if !may_write(name) {
            return Err(BadEdit::NotOwned(name.into()));
        } else if block.name("file").is_some() && text_of(name).is_some_and(|before| before.contains("</file>")) {
            return Err(BadEdit::HoldsClosingTag(name.into()));
        }
        if let Some(text) = part(&["suffixed_text", "text"]) {
            let text = whole_text(name, text_of(name), text)?;
            calls.push(write(name, &text));
            edited.insert(name, text);
            continue;
        }
        let [old, new] = unpadded([&block["old"], &block["new"]]);
        let text = edited.entry(name).or_insert_with(|| text_of(name).unwrap_or_default().into());
        if old.is_empty() || text.matches(old).count() != 1 {
            return Err(BadEdit::NotOnce { old: text::line(old, 100), name: name.into() });
        }
        *text = text.replacen(old, new, 1);
        calls.push(ToolCall::of("edit", &json!({"path": name, "old": old, "new": new})));
    }
    let unnamed: Vec<&(String, String)> = own.iter().filter(|(name, _)| !edited.contains_key(name.as_str())).collect();
    if let Some((name, content)) = read_fenced(&fenced, &unnamed, own, !calls.is_empty())? {
        calls.push(write(name, &content));
        edited.insert(name, content);
    }
    let words = if calls.is_empty() { answer.into() } else { words_around(answer, edited.into_keys().collect()) };
    Ok(Written { calls, words })
}

/// Code with no name may be a quotation or an example. So it counts only where one piece of it plainly revises one of the
/// `unnamed` files, and the other pieces add nothing to that.
fn read_fenced<'a>(
    fenced: &[&str],
    unnamed: &[&'a (String, String)],
    own: &[(String, String)],
    has_edits: bool,
) -> Result<Option<(&'a str, String)>, BadEdit> {
    let holds = |text: &str, code: &str| code.lines().all(|line| text.contains(line.trim()));
    let new: Vec<&str> =
        fenced.iter().copied().filter(|code| !own.iter().any(|(_, text)| text.contains(code.trim()))).collect();
    let revises = |code: &&str| {
        let revision = |(name, before): &&'a (String, String)| {
            Some((name.as_str(), revised(before, code).ok().filter(|_| starts_as(before, code))?))
        };
        let mut revisions = unnamed.iter().filter_map(revision);
        revisions.next().filter(|_| revisions.next().is_none())
    };
    match new.iter().rev().find_map(revises) {
        Some((name, content)) if new.iter().all(|code| holds(&content, code)) => Ok(Some((name, content))),
        None if !has_edits || new.is_empty() || unnamed.is_empty() => Ok(None),
        _ => Err(BadEdit::Ambiguous),
    }
}

/// What the answer says beside its edits, or else the names of their files.
fn words_around(answer: &str, names: Vec<&str>) -> String {
    // A small model goes on to repeat its prompt, so only the first stretch of prose counts.
    let is_prose = |line: &&str| !["<", "```", "--- "].iter().any(|mark| line.starts_with(mark));
    for stretch in BLOCK.split(answer) {
        let mut lines: Vec<&str> =
            stretch.lines().filter(|line| !line.trim().is_empty()).take_while(is_prose).collect();
        // Such as "Here is the file:".
        lines.pop_if(|line| line.trim_end().ends_with(':') && !line.contains(". "));
        if !lines.is_empty() {
            return lines.join("\n");
        }
    }
    format!("Edited {}.", text::some_of(names, 5))
}

fn write(name: &str, content: &str) -> ToolCall {
    ToolCall::of("write", &json!({"path": name, "content": content}))
}

/// The two sides of an edit, without the line ends that only set them apart from their tags.
fn unpadded(sides: [&str; 2]) -> [&str; 2] {
    if !sides[0].starts_with('\n') {
        return sides;
    }
    sides.map(|text| text.strip_prefix('\n').unwrap_or(text)).map(|text| text.strip_suffix('\n').unwrap_or(text))
}

/// What a file is to hold, given the `text` between its tags.
fn whole_text(name: &str, before: Option<&str>, text: &str) -> Result<String, BadEdit> {
    let fenced = || text.trim().strip_prefix("```")?.strip_suffix("```")?.split_once('\n');
    // A fence around the whole of it is a wrapping, unless the file is Markdown that starts with one.
    let is_own =
        |language: &str| name.ends_with(".md") && before.map_or(!language.starts_with('m'), |it| it.starts_with("```"));
    let text = fenced().filter(|(language, _)| !is_own(language)).map_or(text, |(_, inner)| inner);
    before.map_or(Ok(text.into()), |before| {
        revised(before, text).map_err(|why| BadEdit::NotWhole { name: name.into(), why })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const GCD: &str = "import math\n\ndef gcd(a, b):\n    if b == 0:\n        return a\n    return gcd(a % b, b)\n\n\ndef lcm(a, b):\n    product = a * b\n    return product // gcd(a, b)\n";
    const FUNCTION: &str = "def gcd(a, b):\n    if b == 0:\n        return a\n    return gcd(b, a % b)\n";

    fn arguments(answer: &str) -> Result<Vec<Value>, BadEdit> {
        let own = [("gcd.py".into(), GCD.into()), ("small.md".into(), "A note.\n".into())];
        let written = read(answer, &own, |name| name != "other.py")?;
        Ok(written.calls.iter().map(|call| call.read().unwrap()).collect())
    }

    fn tagged(text: &str) -> String {
        format!("<file name=\"gcd.py\">\n{text}</file>\n")
    }

    fn fenced(text: &str) -> String {
        format!("See:\n```python\n{text}```\n")
    }

    #[test]
    fn a_fix_is_read_however_it_is_written_and_the_rest_of_the_file_stays() {
        let fixed = GCD.replace("a % b, b", "b, a % b");
        for answer in [
            format!("Swap them.\n{}", tagged(&fixed)),
            tagged(&format!("```python\n{fixed}```\n")),
            format!("```xml\n{}```", tagged(&fixed)),
            tagged(FUNCTION),
            fenced(&fixed),
            fenced("return gcd(a % b, b)\n") + &fenced("return gcd(b, a % b)\n") + &fenced(FUNCTION),
            fenced(&format!("import math\n\n{FUNCTION}")) + "Try it:\n```sh\npytest\n```",
        ] {
            assert_eq!(arguments(&answer).unwrap(), [json!({"path": "gcd.py", "content": fixed})], "{answer}");
        }
        let wrapped = arguments("<file name=\"small.md\">\n```markdown\nA new note.\n```\n</file>").unwrap();
        assert_eq!(wrapped[0]["content"], "A new note.\n");
    }

    #[test]
    fn an_answer_that_would_lose_a_part_of_a_file_or_of_itself_changes_nothing() {
        let pieces = [
            "return gcd(b, a % b)\n".into(),
            "def gcd(a, b):\n    if not b:\n        return a\n".into(),
            "def lcm(a, b):\n    ...\n".into(),
            GCD.replace("    product = a * b\n", "    # (the same as before)\n"),
            GCD.replace("    return product // gcd(a, b)\n", "").replace("b == 0", "not b"),
            GCD.replace("    if b == 0:", "-    if b == 0:\n+    if not b:"),
            GCD.replace("    if b == 0:", "<<<<<<< SEARCH\n    if b == 0:\n=======\n    if not b:\n>>>>>>> REPLACE"),
        ];
        let mixed = [
            fenced("import sys\n") + &fenced(FUNCTION),
            fenced("def lcm(a, b):\n    both = a * b\n    return both // gcd(a, b)\n") + &fenced(FUNCTION),
            tagged(FUNCTION) + "<file name=\"small.md\">\nNot closed.",
            tagged(FUNCTION) + "<file name=\"other.py\">\nx = 1\n</file>",
            tagged(FUNCTION) + &fenced("Another text.\n"),
            tagged(FUNCTION) + "<edit name=\"small.md\"><old>absent</old><new>x</new></edit>",
            "<file name=\"small.md\">No changes needed.</file>".into(),
        ];
        for answer in pieces.iter().flat_map(|piece| [tagged(piece), fenced(piece)]).chain(mixed) {
            assert_eq!(arguments(&answer).unwrap_or_default(), [] as [Value; 0], "{answer}");
        }
    }
}
