//! Telling a file's new text from a piece of it. A model that is asked for a whole file may give only a function, stop
//! early, or write a diff. Whatever could lose a part of the file is refused: a deletion that is meant takes a tool.

use std::collections::HashSet;

use crate::tools::is_elision;

/// The file that `text` makes of `before`. The error says why `text` cannot be taken for that.
pub fn revised(before: &str, text: &str) -> Result<String, &'static str> {
    let old: HashSet<&str> = before.lines().map(str::trim_end).collect();
    let added = || text.lines().filter(|line| !old.contains(line.trim_end()));
    let is_diff = |line: &str| {
        let removes = line.strip_prefix('-').is_some_and(|rest| !rest.trim().is_empty() && old.contains(rest));
        removes || ["@@ ", "+++ ", "<<<<<<<"].iter().any(|mark| line.starts_with(mark))
    };
    if added().any(is_diff) {
        return Err("it is a diff, and not the file's new text");
    } else if added().any(is_elision) {
        return Err("it stands in for a part of the file with `...` or a comment");
    } else if let Some(whole) = with_block_replaced(before, text) {
        return Ok(whole);
    }
    let old = filled(before.lines());
    let new = filled(text.lines());
    if new.len() * 3 < old.len() * 2 || lacks_end(&old, &new) || !shares_words(before, text) {
        return Err("it leaves out a part of the file");
    }
    // A file is shown with a line end before its closing tag, whether it has one or not.
    Ok(text.trim_end_matches('\n').to_owned() + &before[before.trim_end_matches('\n').len()..])
}

/// Whether `code` starts as the file, or as one of its blocks, does.
pub fn starts_as(before: &str, code: &str) -> bool {
    filled(code.lines()).first() == filled(before.lines()).first() || with_block_replaced(before, code).is_some()
}

fn filled<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    lines.into_iter().map(str::trim).filter(|line| !line.is_empty()).collect()
}

/// Whether `new` is shorter than `old`, and does not end as that does.
fn lacks_end(old: &[&str], new: &[&str]) -> bool {
    new.len() < old.len()
        && new.last() != old.last()
        && (new.len() * 5 < old.len() * 4 || new.last().is_some_and(|last| old.contains(last)))
}

/// Whether a third of the words of `before` are still there, as they are not in a remark such as "no changes".
fn shares_words(before: &str, text: &str) -> bool {
    let words = |text| str::split(text, |c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let old: HashSet<&str> = words(before).collect();
    old.intersection(&words(text).collect()).count() * 3 >= old.len()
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
    let count = |lines: &[&str]| filled(lines.iter().copied()).len();
    let end = block_end(&old, start);
    let has_all_above = count(&new[..head]) == count(&old[..start]);
    let leaves_out_the_rest = count(&old[end..]) > 0 || old[..start].iter().any(|line| line.starts_with([' ', '\t']));
    // A shorter block may be only the start of a function, or one method of a class.
    if !has_all_above && !leaves_out_the_rest || count(&new[head..]) < count(&old[start..end]) {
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
