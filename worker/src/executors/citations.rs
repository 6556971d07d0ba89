//! Checking citations in code: each source must have been read in this run, and each quotation must be in it.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::LazyLock,
};

use anyhow::Result;
use indexmap::IndexSet;
use muster_types::{
    codec,
    output::Form,
    pattern::normalise,
    report::{Citation, Support},
    text,
    wire::SourceRead,
};
use regex::Regex;
use serde_json::Value;

use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
};

/// A source, and words that are said to be in it.
type Cited = (String, Option<String>);

pub async fn execute(cx: &mut AttemptContext<'_>, readings: &[SourceRead]) -> Result<WorkResult, Halt> {
    let mut citations = vec![];
    let mut texts = HashMap::<String, Vec<String>>::new();
    for (result, text) in cx.assignment.results.iter().zip(cx.store.dependency_results().await?) {
        let mut cited = IndexSet::new();
        in_value(&serde_json::from_str(&text).unwrap_or(Value::String(text)), &mut cited);
        for (source, quote) in cited {
            let versions = match texts.entry(address(&source)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(versions_read(cx, &address(&source), readings).await?),
            };
            let status = match &versions[..] {
                [] => Support::Unread,
                versions if quote.iter().all(|quote| versions.iter().any(|text| holds(text, quote))) => {
                    Support::Verified
                }
                _ => Support::Misquoted,
            };
            let subtask =
                Some(result.subtask.clone()).filter(|name| !["@synthesis", "@merge"].contains(&name.as_str()));
            citations.push(Citation { source, quote, status, subtask });
        }
    }
    let flags = citations.iter().filter_map(|Citation { source, quote, status, .. }| match status {
        Support::Verified => None,
        Support::Unread => Some(format!("The result cites {}, which this run did not read.", text::line(source, 300))),
        Support::Misquoted => {
            Some(format!("The result quotes \"{}\", which is not in {source}.", text::line(quote.as_deref()?, 200)))
        }
    });
    let none = (citations.is_empty() && !readings.is_empty())
        .then(|| "The result cites none of the sources that were read.".into());
    let conflicts = IndexSet::<String>::from_iter(flags.chain(none)).into_iter().collect();
    Ok(WorkResult { conflicts, ..WorkResult::plain(codec::encode(&citations), Form::Text) })
}

/// Each text that the run has read at `wanted`, folded.
async fn versions_read(cx: &AttemptContext<'_>, wanted: &str, readings: &[SourceRead]) -> Result<Vec<String>> {
    let read = readings
        .iter()
        .filter(|reading| address(&reading.source) == wanted)
        .filter_map(|reading| reading.text.as_ref().ok());
    let read = cx.store.get_all(read.collect::<Vec<_>>()).await?;
    let shown: Vec<_> = cx
        .assignment
        .files
        .iter()
        .filter(|file| file.text_bytes.is_some() && address(&file.name) == wanted)
        .cloned()
        .collect();
    let texts =
        read.iter().map(|bytes| String::from_utf8_lossy(bytes).into_owned()).chain(cx.store.read_texts(&shown).await?);
    Ok(texts.map(|text| fold(&text)).collect())
}

/// One name for one source. A fragment and a last slash do not change the page.
fn address(source: &str) -> String {
    match reqwest::Url::parse(source).ok().filter(|url| url.has_host()) {
        Some(url) => url.as_str().split('#').next().unwrap_or_default().trim_end_matches('/').into(),
        None => normalise(source),
    }
}

/// Text without what differs between a page and a fair quotation of it: case, spacing, and the style of its marks.
fn fold(text: &str) -> String {
    let plain = text.chars().flat_map(char::to_lowercase).filter_map(|c| match c {
        '‘' | '’' | '“' | '”' | '"' => Some('\''),
        '‐' | '‑' | '–' | '—' | '−' => Some('-'),
        '`' | '*' | '\u{ad}' => None,
        other => Some(other),
    });
    plain.collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether `folded` has the words of `quote` in order. An ellipsis stands for words that are left out.
fn holds(mut folded: &str, quote: &str) -> bool {
    let quote = fold(&quote.replace("[...]", "…").replace("[…]", "…").replace("...", "…"));
    quote.split('…').map(|part| part.trim().trim_end_matches(['.', ',', ';'])).all(|part| {
        let is_word = |c: char| c.is_ascii_alphanumeric();
        // "1,000" is not a quotation of "21,000", nor "safe" of "unsafe".
        let is_whole = |at: &usize| {
            let splits_start = part.starts_with(is_word) && folded[..*at].ends_with(is_word);
            let splits_end = part.ends_with(is_word) && folded[at + part.len()..].starts_with(is_word);
            !splits_start && !splits_end
        };
        folded
            .match_indices(part)
            .map(|(at, _)| at)
            .find(is_whole)
            .map(|at| folded = &folded[at + part.len()..])
            .is_some()
    })
}

fn in_value(value: &Value, cited: &mut IndexSet<Cited>) {
    match value {
        Value::String(text) => in_text(text, cited),
        Value::Array(items) => items.iter().for_each(|item| in_value(item, cited)),
        Value::Object(fields) => {
            let named = ["source", "url"].into_iter().find_map(|key| fields.get(key)?.as_str());
            if let Some((source, quote)) = named.zip(value["quote"].as_str()) {
                cited.insert((source.trim().into(), Some(quote.into()).filter(|_| !quote.trim().is_empty())));
                return;
            }
            let listed = value["sources"].as_array().into_iter().flatten().filter_map(Value::as_str);
            cited.extend(
                listed.filter(|source| !source.contains("[source:")).map(|source| (source.trim().into(), None)),
            );
            fields.values().for_each(|field| in_value(field, cited));
        }
        _ => {}
    }
}

/// muster's own form, and any URL. A quotation that comes just before either is taken to be from it.
fn in_text(text: &str, cited: &mut IndexSet<Cited>) {
    static CITATION: LazyLock<Regex> = LazyLock::new(|| {
        let before = r#"(?:["“](?<before>[^"“”\n]{12,})["”][\s,.—–-]*(?:\(?\[[^\]\n]*\]\(|[(<])?)?"#;
        let own =
            r#"\[[Ss]ource:\s*(?<name>(?:[^"“\]\[\n]|\[[^\]\n]*\])+?)[\s,:]*(?:["“](?<quote>(?s:.*?))["”]\s*)?\]"#;
        let url = r#"(?<url>https?://(?:[^\s<>"“”`()\[\]]|\([^\s()]*\))+)"#;
        Regex::new(&format!("{before}(?:{own}|{url})")).expect("the pattern is valid")
    });
    for found in CITATION.captures_iter(text) {
        let part = |name: &str| found.name(name).map(|it| it.as_str().to_owned());
        let url = part("url").map(|url| url.trim_end_matches(['.', ',', ';', ':', '!', '?', '\'', '*']).to_owned());
        let source = part("name").or(url).unwrap_or_default();
        let quotes = [part("before"), part("quote")];
        let quotes: Vec<Option<String>> = quotes.into_iter().filter(Option::is_some).collect();
        cited.extend(
            if quotes.is_empty() { vec![None] } else { quotes }.into_iter().map(|quote| (source.clone(), quote)),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn citations_are_found_in_prose_links_and_json() {
        let prose = "It is so [source: a b.md \"says \"v[0]\" here\"]. See https://x.org/a_(b), and “twelve letters” ([X](https://x.org/c)). [source: [id].tsx]";
        let mut cited = IndexSet::new();
        in_value(&serde_json::json!([prose, {"sources": [{"source": "d", "quote": "q"}, "e"]}]), &mut cited);
        let cited: Vec<_> = cited.iter().map(|(source, quote)| (source.as_str(), quote.as_deref())).collect();
        let expected = [
            ("a b.md", Some("says \"v[0]\" here")),
            ("https://x.org/a_(b)", None),
            ("https://x.org/c", Some("twelve letters")),
            ("[id].tsx", None),
            ("e", None),
            ("d", Some("q")),
        ];
        assert_eq!(cited, expected);
    }

    #[test]
    fn a_quotation_may_differ_in_style_and_leave_words_out_but_not_change_them() {
        let page = fold("It’s `unsafe` to\n  hold 21,000 of them — at once.");
        for fair in ["it's unsafe to hold", "It’s … at once.", "them - at [...] once"] {
            assert!(holds(&page, fair), "{fair}");
        }
        for unfair in ["safe to hold", "hold 1,000", "1,000 of them", "at once … unsafe"] {
            assert!(!holds(&page, unfair), "{unfair}");
        }
    }
}
