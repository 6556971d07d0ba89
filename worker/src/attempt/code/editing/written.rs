//! Edits that a model writes out in its answer, in place of calling a tool.
//!
//! A model that was asked for a whole file may give only a piece of it. Such a piece is put in its place if that is
//! plain, and refused if not. It never replaces the file.

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use muster_shared::text;
use regex::Regex;
use serde_json::{Value, json};

use crate::model::ToolCall;

/// A subtask with more files, or larger ones, starts with tools.
const MOST_FILES: usize = 2;
const MOST_BYTES: usize = 16 << 10;
/// Up to this size, a file is asked for whole, which small models do best. Past it, that would cost more than it saves.
const WHOLE_BYTES: usize = 2 << 10;
/// The most of a subtask's files that an answer is matched against.
pub const MOST_READ: usize = 50;

/// A model that writes the file first tends to copy it as it was.
const START: &str = "If you must see other files first, say only that. Otherwise, start by saying in a sentence or two which \
lines must change, and to what.";
const WHOLE_FORMAT: &str =
    "Then give all of the new text of each file that you change, as <file name=\"...\">...</file>.";
const EDIT_FORMAT: &str = "Then give each change as <edit name=\"...\"><old>text that is in the file exactly once</old>\
<new>what replaces it</new></edit>, and a new file as <file name=\"...\">...</file>.";

static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    // A file that holds its own closing tag was shown under a tag with a suffix, and may come back under that.
    let suffixed = r#"<file-[0-9a-f]{8} name="(?<suffixed>[^"\n]+)">\n?(?<suffixed_text>.*?)</file-[0-9a-f]{8}>"#;
    let file = r#"<file name="(?<file>[^"\n]+)">\n?(?<text>.*?)</file>"#;
    let edit = r#"<edit name="(?<edit>[^"\n]+)">\s*<old>(?<old>.*?)</old>\s*<new>(?<new>.*?)</new>\s*</edit>"#;
    let fence = r"^```[\w+-]*\n(?<fenced>(?:[^<].*?)?)^```[ \t]*$";
    Regex::new(&format!("(?sm){suffixed}|{file}|{edit}|{fence}")).expect("the pattern is valid")
});
static ELISION: LazyLock<Regex> = LazyLock::new(|| {
    let comment = r"^\s*(#|//|/\*|--|<!--|;)";
    let words =
        r"(\.\.\.|…|(rest|remainder) of (the )?(file|code|class|function)|(existing|other) (code|methods)|unchanged)";
    Regex::new(&format!(r"(?i){comment}.*{words}|^\s*…\s*$|^\.\.\.$")).expect("the pattern is valid")
});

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
    ((1..=MOST_FILES).contains(&sizes.len()) && total <= MOST_BYTES).then(|| format!("{START} {format}"))
}

pub fn may_hold_edits(answer: &str) -> bool {
    BLOCK.is_match(answer)
}

/// `own` has the name and the text of each of the subtask's files. The error is for the model.
pub fn read(answer: &str, own: &[(String, String)], may_write: impl Fn(&str) -> bool) -> Result<Written, String> {
    let text_of = |name: &str| own.iter().find(|(own, _)| own == name).map(|(_, text)| text.as_str());
    let mut calls = vec![];
    let mut fenced = vec![];
    for block in BLOCK.captures_iter(answer) {
        let part = |names: &[&str]| names.iter().find_map(|name| block.name(name)).map(|found| found.as_str());
        match (part(&["suffixed", "file", "edit"]), part(&["suffixed_text", "text"])) {
            (None, _) => fenced.extend(part(&["fenced"])),
            // A model that is told of the whole task may go on to other subtasks' files.
            (Some(name), _) if !may_write(name) => {}
            (Some(name), Some(text)) => {
                if block.name("file").is_some() && text_of(name).is_some_and(|before| before.contains("</file>")) {
                    return Err(format!("`{name}` holds </file>, so it is not plain where its text ends"));
                }
                calls.push(rewrite(name, text_of(name), unfenced(name, text))?)
            }
            (Some(name), None) => {
                let [old, new] = [&["old"], &["new"]].map(|side| part(side).unwrap_or_default());
                let (old, new) = if old.starts_with('\n') { (unpadded(old), unpadded(new)) } else { (old, new) };
                calls.push(ToolCall::of("edit", &json!({"path": name, "old": old, "new": new})));
            }
        }
    }
    if calls.is_empty() {
        // Code with no name may be a quotation or an example, so it counts only where it plainly revises one file.
        calls.extend(fenced.into_iter().rev().find_map(|code| revision(code, own)));
    }
    let words = if calls.is_empty() { answer.into() } else { words_around(answer, &calls) };
    Ok(Written { calls, words })
}

/// What the answer says beside its edits, or else the names of their files.
fn words_around(answer: &str, calls: &[ToolCall]) -> String {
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
    let path = |call: &ToolCall| Some(call.read::<Value>().ok()?["path"].as_str()?.to_owned());
    let names: BTreeSet<String> = calls.iter().filter_map(path).collect();
    format!("Edited {}.", text::some_of(names.iter().map(String::as_str), 5))
}

/// Without the line ends that only set the text apart from its tags.
fn unpadded(text: &str) -> &str {
    let text = text.strip_prefix('\n').unwrap_or(text);
    text.strip_suffix('\n').unwrap_or(text)
}

/// Without a code fence around the whole of it, unless the file is one that may hold that.
fn unfenced<'a>(name: &str, text: &'a str) -> &'a str {
    let inner = || Some(text.trim().strip_prefix("```")?.strip_suffix("```")?.split_once('\n')?.1);
    inner().filter(|_| !name.ends_with(".md")).unwrap_or(text)
}

fn rewrite(name: &str, before: Option<&str>, text: &str) -> Result<ToolCall, String> {
    let Some(before) = before else { return Ok(ToolCall::of("write", &json!({"path": name, "content": text}))) };
    if text.lines().any(|line| ELISION.is_match(line) && !before.lines().any(|old| old.trim() == line.trim())) {
        return Err(format!("it leaves out a part of `{name}`"));
    }
    let content = match with_block_replaced(before, text) {
        Some(whole) => whole,
        None if text.len() * 2 < before.len() => return Err(format!("it has under half of the text of `{name}`")),
        // A file is shown with a line end before its closing tag, whether it has one or not.
        None => text.trim_end_matches('\n').to_owned() + &before[before.trim_end_matches('\n').len()..],
    };
    Ok(ToolCall::of("write", &json!({"path": name, "content": content})))
}

/// The edit that unnamed `code` stands for, if it is a new version of one of the files or of a block in one.
fn revision(code: &str, own: &[(String, String)]) -> Option<ToolCall> {
    let lines: HashSet<&str> = code.lines().map(str::trim).collect();
    let is_revised = |(_, before): &&(String, String)| {
        let old: Vec<&str> = before.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let has_both_ends = [old.first(), old.last()].into_iter().all(|end| end.is_some_and(|end| lines.contains(end)));
        let is_mostly_kept = old.iter().filter(|line| lines.contains(*line)).count() * 2 > old.len();
        let is_quoted = before.contains(code.trim());
        !is_quoted && (has_both_ends && is_mostly_kept || with_block_replaced(before, code).is_some())
    };
    match own.iter().filter(is_revised).collect::<Vec<_>>()[..] {
        [(name, before)] => rewrite(name, Some(before), code).ok(),
        _ => None,
    }
}

/// `before` with one block replaced, if `piece` is a single indented block, such as a function, whose first line is
/// there once. Lines above it that the file has too, such as imports, may come with it.
fn with_block_replaced(before: &str, piece: &str) -> Option<String> {
    let old: Vec<&str> = before.split_inclusive('\n').collect();
    let new: Vec<&str> = piece.trim_end().split_inclusive('\n').collect();
    let is_known = |line: &&str| line.trim().is_empty() || old.iter().any(|old| old.trim_end() == line.trim_end());
    let head = (0..new.len()).find(|&at| !new[at].trim().is_empty() && block_end(&new, at) > at + 1)?;
    if block_end(&new, head) < new.len() || !new[..head].iter().all(is_known) {
        return None;
    }
    let [start] = (0..old.len()).filter(|&at| old[at].trim_end() == new[head].trim_end()).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    // Where only some of the lines above came with it, the others may have been removed on purpose.
    let filled = |lines: &[&str]| lines.iter().filter(|line| !line.trim().is_empty()).count();
    let end = block_end(&old, start);
    let has_all_above = filled(&new[..head]) == filled(&old[..start]);
    let leaves_out_the_rest = filled(&old[end..]) > 0 || old[..start].iter().any(|line| line.starts_with([' ', '\t']));
    if !has_all_above && !leaves_out_the_rest {
        return None;
    }
    let line_end = if old[end - 1].ends_with('\n') { "\n" } else { "" };
    Some([&old[..start], &new[head..], &[line_end], &old[end..]].concat().concat())
}

/// Where the block that starts at `head` ends: after its last more deeply indented line, and a closing bracket.
fn block_end(lines: &[&str], head: usize) -> usize {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let mut end = head + 1;
    for (at, line) in lines.iter().enumerate().skip(head + 1).filter(|(_, line)| !line.trim().is_empty()) {
        let is_closing = depth(line) == depth(lines[head]) && line.trim_start().starts_with(['}', ')', ']']);
        if depth(line) <= depth(lines[head]) && !is_closing {
            break;
        }
        end = at + 1;
    }
    end
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::read;

    const GCD: &str = "import math\n\ndef gcd(a, b):\n    if b == 0:\n        return a\n    return gcd(a % b, b)\n\n\n\"\"\"\nThe greatest common divisor of two whole numbers, neither of which may be negative.\n\"\"\"\n";
    const FUNCTION: &str = "def gcd(a, b):\n    if b == 0:\n        return a\n    return gcd(b, a % b)\n";

    fn arguments(answer: &str) -> Result<Vec<Value>, String> {
        let written = read(answer, &[("gcd.py".into(), GCD.into())], |name| name == "gcd.py")?;
        Ok(written.calls.iter().map(|call| call.read().unwrap()).collect())
    }

    #[test]
    fn a_fix_is_read_however_it_is_written_and_the_rest_of_the_file_stays() {
        let fixed = GCD.replace("a % b, b", "b, a % b");
        for answer in [
            format!("Swap them.\n<file name=\"gcd.py\">\n{fixed}</file>"),
            format!("<file name=\"gcd.py\">\n```python\n{fixed}```\n</file>"),
            format!("```xml\n<file name=\"gcd.py\">\n{fixed}</file>\n```"),
            format!("<file name=\"gcd.py\">\n{FUNCTION}</file>\n<file name=\"other.py\">\nx\n</file>"),
            format!("Here:\n```python\n{fixed}```"),
            format!("It is:\n```python\nimport math\n\n{FUNCTION}```\nTry it:\n```python\nprint(gcd(4, 2))\n```"),
        ] {
            assert_eq!(
                arguments(&answer).unwrap(),
                [serde_json::json!({"path": "gcd.py", "content": fixed})],
                "{answer}"
            );
        }
    }

    #[test]
    fn a_piece_never_replaces_a_file() {
        for piece in ["return gcd(b, a % b)\n".to_owned(), GCD.replace("    if b == 0:", "    # ... as before")] {
            assert!(arguments(&format!("<file name=\"gcd.py\">\n{piece}</file>")).is_err(), "{piece}");
        }
        for code in ["return gcd(b, a % b)\n", "    if b == 0:\n        return a\n", "pytest -q\n"] {
            assert_eq!(arguments(&format!("See:\n```\n{code}```")).unwrap(), [] as [Value; 0], "{code}");
        }
    }
}
