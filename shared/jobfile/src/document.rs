//! Reading a YAML or JSON file, so that every fault in it comes with its line.

use std::{fmt, io::Read, path::Path};

use muster_types::{
    blob::sha256,
    fault::{Fault, Faults, nearest},
    limits, text,
};
use serde::{
    de,
    de::{DeserializeOwned, DeserializeSeed, IgnoredAny},
};
use serde_saphyr::{Spanned, UserMessageFormatter, granit_parser::Parser};

pub struct Document {
    name: String,
    text: String,
    json: bool,
}

/// A line and a column, from 1.
type Place = (usize, usize);

/// Faults in a file, written as `file:line:column: key: message` above the line itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(pub(crate) String);

impl Document {
    pub fn read(path: &Path) -> Result<Self, Rejected> {
        let json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        Ok(Self { json, ..Self::read_from(path.display().to_string(), std::fs::File::open(path))? })
    }

    /// With no name to go by, it is JSON if it reads as that.
    pub fn read_standard_input(name: &str) -> Result<Self, Rejected> {
        let document = Self::read_from(name.into(), Ok(std::io::stdin()))?;
        Ok(Self { json: serde_json::from_str::<IgnoredAny>(&document.text).is_ok(), ..document })
    }

    fn read_from(name: String, source: std::io::Result<impl Read>) -> Result<Self, Rejected> {
        let mut bytes = vec![];
        source
            .and_then(|file| file.take(limits::DOCUMENT_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Rejected(format!("cannot read {name}: {error}; check the path")))?;
        if bytes.len() as u64 > limits::DOCUMENT_BYTES {
            let limit = limits::size(limits::DOCUMENT_BYTES);
            return Err(Rejected(format!(
                "{name} is larger than the limit of {limit}; move its material into files or rows"
            )));
        }
        let text = text::decode(&bytes, encoding_rs::UTF_8)
            .map_err(|error| Rejected(format!("{name} {error}; save it with the encoding UTF-8")))?;
        Ok(Self { name, text: text.into_owned(), json: false })
    }

    /// Of its text, whatever its line ends.
    pub fn sha256(&self) -> String {
        sha256(self.text.replace("\r\n", "\n").trim_end().as_bytes())
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Rejected> {
        if let Some(place) = self.find_tag() {
            let message = "YAML reads a leading ! as a tag, and drops it; put the value in quotes".into();
            return Err(Rejected(self.describe(&Fault { key: String::new(), message, limit: None }, Some(place))));
        }
        let mut track = serde_path_to_error::Track::new();
        let parsed = if self.json {
            let mut json = serde_json::Deserializer::from_str(&self.text);
            T::deserialize(serde_path_to_error::Deserializer::new(&mut json, &mut track))
                .and_then(|value| json.end().map(|()| value))
                .map_err(|error| (error.to_string(), Some((error.line(), error.column().max(1)))))
        } else {
            serde_saphyr::with_deserializer_from_str_with_options(&self.text, yaml_options(), |yaml| {
                T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
            })
            .map_err(|error| (error.render_with_formatter(&UserMessageFormatter), error.location().map(place)))
        };
        parsed.map_err(|(message, place)| {
            let key = track.path().to_string();
            let key = text::line(key.trim_matches(['.', '?']), 100);
            let mut message = explain(&message);
            // Text pasted from a page has these, and the line that is shown looks right.
            if place
                .and_then(|(line, _)| self.text.lines().nth(line.checked_sub(1)?))
                .is_some_and(|it| it.contains('\u{a0}'))
            {
                message += "; this line has a no-break space (U+00A0), so type a plain one in its place";
            }
            Rejected(self.describe(&Fault { key, message, limit: None }, place))
        })
    }

    /// Places faults that were found after parsing.
    pub fn reject(&self, faults: Faults) -> Rejected {
        // Each search parses the file again, which only a small one can afford for every fault.
        let searches = if self.text.len() < 1 << 20 { usize::MAX } else { 1 };
        let described = faults
            .0
            .iter()
            .enumerate()
            .map(|(nth, fault)| self.describe(fault, (nth < searches).then(|| self.find(&fault.key)).flatten()));
        Rejected(described.collect::<Vec<_>>().join("\n"))
    }

    /// Where the first tag that is not YAML's own is. Without its `!`, a check would mean the opposite.
    fn find_tag(&self) -> Option<Place> {
        let text = (!self.json && self.text.contains('!')).then_some(&self.text)?;
        let mut events = Parser::new_from_str(text).map_while(Result::ok);
        let (_, span) = events.find(|(event, _)| event.tag().is_some_and(|tag| tag.original_handle() != "!!"))?;
        let start = span.tag_start().unwrap_or(span.start);
        Some((start.line(), start.col() + 1))
    }

    fn find(&self, key: &str) -> Option<Place> {
        let mut found = None;
        // A search that fails only leaves the fault without a line.
        let _ = serde_saphyr::with_deserializer_from_str_with_options(&self.text, yaml_options(), |yaml| {
            Search { key, found: &mut found }.deserialize(yaml)
        });
        found
    }

    fn describe(&self, fault: &Fault, place: Option<Place>) -> String {
        let Some((line, column)) = place.filter(|&(line, _)| line > 0) else {
            return format!("{}: {fault}", self.name);
        };
        let source = self.text.lines().nth(line - 1).unwrap_or_default();
        let skipped = column.saturating_sub(81);
        let shown: String =
            source.chars().skip(skipped).take(120).map(|c| if c.is_control() { ' ' } else { c }).collect();
        format!("{}:{line}:{column}: {fault}\n    {shown}\n    {:>width$}", self.name, "^", width = column - skipped)
    }
}

fn place(location: serde_saphyr::Location) -> Place {
    (location.line() as usize, location.column() as usize)
}

fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_depth: limits::NESTING,
            max_nodes: 2 * limits::LINKS,
            max_events: 4 * limits::LINKS,
            max_aliases: limits::SUBTASKS,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// Drops the parser's own note of the place, and adds a remedy to the faults that people make most.
fn explain(message: &str) -> String {
    let message = text::clip(message.rsplit_once(" at line ").map_or(message, |(message, _)| message), 1000);
    if let Some((word, known)) = message.strip_prefix("unknown field `").and_then(|rest| rest.split_once('`')) {
        let known = known.trim_start_matches([',', ' ']);
        return match nearest(word, known.split(|c: char| !c.is_alphanumeric() && c != '_')) {
            Some(near) => format!("unknown key `{word}`; did you mean `{near}`?"),
            None => format!("unknown key `{word}`; {known}"),
        };
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("the key {key} is missing; add it");
    }
    if message.contains("Depth {") || message.contains("recursion limit exceeded") {
        return format!("the file nests deeper than the limit of {} levels", limits::NESTING);
    }
    match WORDINGS.iter().find(|(parsers, _)| message.contains(parsers)) {
        Some((_, ours)) => (*ours).into(),
        None => message.replacen("unknown variant", "unknown value", 1),
    }
}

/// What the parsers say, and what to say in its place.
const WORDINGS: &[(&str, &str)] = &[
    ("limits breached", "the file holds too many values, counting those that aliases repeat; split the job"),
    ("invalid i32", "this is not a whole number; write one, such as 3"),
    ("invalid u32", "this is not a whole number of 0 or more; write one, such as 3"),
    ("invalid u64", "this is not a whole number of 0 or more; write one, such as 3"),
    ("invalid floating point", "this is not a number; write one with no unit, such as 0.1"),
    ("invalid boolean", "write true or false"),
    ("expected a duration", "this is not a duration; write one with its unit, such as 30s or 10m"),
    ("reference to unknown value", "YAML reads a leading * as a reference; put the value in quotes"),
    ("anchor or alias", "YAML reads a leading * as a reference; put the value in quotes"),
    ("mapping values are not allowed", "YAML reads `: ` as the start of a key; put the text in quotes"),
    ("tabs disallowed", "YAML does not allow tabs for indentation; use spaces"),
    ("duplicate mapping key", "this key appears twice; keep one"),
    ("unexpected end of file", "the file is empty or ends early; complete it"),
    ("expected mapping start", "keys are expected here; write `key: value` lines, or `{key: value}`"),
    ("expected sequence start", "a list is expected here; start each item with `- `"),
    ("expected string scalar", "text is expected here; if it starts with { or [, put it in quotes"),
];

/// Walks down to a key such as `plan.subtasks[2].id`, and notes the deepest place reached on the way.
struct Search<'a> {
    key: &'a str,
    found: &'a mut Option<Place>,
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if !self.key.is_empty() {
            return deserializer.deserialize_any(self);
        }
        let here: Spanned<IgnoredAny> = de::Deserialize::deserialize(deserializer)?;
        *self.found = Some(place(here.referenced));
        Ok(())
    }
}

impl<'de> de::Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<Spanned<String>>()? {
            if let Some(rest) =
                self.key.strip_prefix(&name.value).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            {
                *self.found = Some(place(name.referenced));
                return if rest.is_empty() {
                    Ok(())
                } else {
                    map.next_value_seed(Search { key: rest.trim_start_matches('.'), found: self.found })
                };
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Some((index, rest)) = self.key.strip_prefix('[').and_then(|key| key.split_once(']')) else { return Ok(()) };
        for _ in 0..index.parse().unwrap_or(0) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Search { key: rest.trim_start_matches('.'), found: self.found }).map(drop)
    }
}
