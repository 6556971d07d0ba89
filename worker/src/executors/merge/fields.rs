//! Merging objects field by field. The result depends on nothing but the claims and their order.
//!
//! A value wins by the sum of its claimants' confidence, then by how much evidence they give. Values that are level
//! on both are a conflict. A field may carry its own backing, as `{value, confidence, evidence}`.

use indexmap::{IndexMap, IndexSet};
use muster_types::{
    blob,
    output::{Form, Output},
    result::{Choice, ReviewFlag},
    text,
};
use serde_json::value::RawValue;

use super::positions::{Answer, BACKING, Fields, MOST_CHOICES, essence, fields};
use crate::{context::AttemptContext, outcome::WorkResult, prompt::one_line};

/// For a claim that states none.
const USUAL_CONFIDENCE: f64 = 0.5;

#[derive(Clone)]
pub struct Claim<'a> {
    pub from: &'a str,
    /// As it was written, with any backing of its own.
    raw: &'a RawValue,
    pub value: &'a RawValue,
    confidence: f64,
    pub evidence: Vec<&'a RawValue>,
}

/// One field, and its claims by the value that they give, strongest first.
pub struct Field<'a> {
    pub path: Vec<String>,
    pub sides: Vec<Vec<Claim<'a>>>,
    pub is_open: bool,
    /// Why the first side won, where a judge said so.
    pub verdict: Option<String>,
}

pub struct Merged<'a> {
    pub fields: Vec<Field<'a>>,
    wholes: Vec<Claim<'a>>,
}

impl<'a> Claim<'a> {
    /// The claim that `raw` makes, with the backing of this one unless it has its own.
    fn within(&self, raw: &'a RawValue) -> Self {
        let own = fields(raw).unwrap_or_default();
        let is_wrapped = own.contains_key("value")
            && own.len() > 1
            && own.keys().all(|key| key == "value" || BACKING.contains(&key.as_str()));
        let confidence = own.get("confidence").and_then(|it| serde_json::from_str::<f64>(it.get()).ok());
        let evidence =
            ["evidence", "sources"].iter().filter_map(|key| own.get(*key)).flat_map(|it| items(it)).collect::<Vec<_>>();
        Self {
            from: self.from,
            raw,
            value: if is_wrapped { own["value"] } else { raw },
            confidence: confidence.map_or(self.confidence, |it| it.clamp(0.0, 1.0)),
            evidence: if own.contains_key("evidence") || own.contains_key("sources") {
                evidence
            } else {
                self.evidence.clone()
            },
        }
    }
}

fn items(raw: &RawValue) -> Vec<&RawValue> {
    let alone = || Some(raw).filter(|it| !["null", "\"\""].contains(&it.get())).into_iter().collect();
    serde_json::from_str(raw.get()).unwrap_or_else(|_| alone())
}

/// Confidence in millionths, so that no order of adding breaks a tie, and then the distinct evidence.
fn strength(side: &[Claim<'_>]) -> (u64, usize) {
    let evidence: IndexSet<String> = side.iter().flat_map(|claim| &claim.evidence).map(|it| essence(it)).collect();
    (side.iter().map(|claim| (claim.confidence * 1e6).round() as u64).sum(), evidence.len())
}

impl<'a> Merged<'a> {
    /// The error names an answer that is not an object.
    pub fn of(answers: &'a [Answer<'a>]) -> Result<Self, &'a str> {
        let whole = |Answer { source, json, .. }: &'a Answer<'a>| {
            let from = source.subtask.as_str();
            let raw = json.filter(|json| fields(json).is_some()).ok_or(source.subtask.as_str())?;
            Ok(Claim {
                value: raw,
                ..Claim { from, raw, value: raw, confidence: USUAL_CONFIDENCE, evidence: vec![] }.within(raw)
            })
        };
        let mut merged = Self { fields: vec![], wholes: answers.iter().map(whole).collect::<Result<_, &str>>()? };
        merged.descend(&[], &merged.wholes.clone());
        Ok(merged)
    }

    fn descend(&mut self, path: &[String], objects: &[Claim<'a>]) {
        let mut by_key: IndexMap<String, Vec<Claim<'a>>> = IndexMap::new();
        for object in objects {
            for (key, raw) in fields(object.value).unwrap_or_default() {
                by_key.entry(key).or_default().push(object.within(raw));
            }
        }
        for (key, mut claims) in
            by_key.into_iter().filter(|(key, _)| !path.is_empty() || !BACKING.contains(&key.as_str()))
        {
            // A null says only that its claimant does not know.
            if claims.iter().any(|claim| claim.value.get() != "null") {
                claims.retain(|claim| claim.value.get() != "null");
            }
            let is_plain = |claim: &Claim<'_>| {
                fields(claim.raw)
                    .is_some_and(|it| !it.is_empty() && it.keys().all(|key| !BACKING.contains(&key.as_str())))
            };
            let path = [path, &[key]].concat();
            if claims.iter().all(is_plain) {
                self.descend(&path, &claims);
                continue;
            }
            let mut alike: IndexMap<String, Vec<Claim<'a>>> = IndexMap::new();
            claims.into_iter().for_each(|claim| alike.entry(essence(claim.value)).or_default().push(claim));
            let mut sides: Vec<_> = alike.into_values().collect();
            sides.sort_by_cached_key(|side| std::cmp::Reverse(strength(side)));
            let is_open = sides.get(1).is_some_and(|second| strength(second) == strength(&sides[0]));
            self.fields.push(Field { path, sides, is_open, verdict: None });
        }
    }

    /// The names of the fields that nothing decides.
    pub fn open(&self) -> Vec<String> {
        self.fields.iter().filter(|field| field.is_open).map(Field::name).collect()
    }

    /// A line for each field that the claims disagree on. Those that are open come first.
    pub fn diff(&self) -> Vec<String> {
        let side = |side: &Vec<Claim<'_>>| {
            let (confidence, evidence) = strength(side);
            let names = text::some_of(side.iter().map(|claim| claim.from), 3);
            format!(
                "{} ({names}; confidence {}, evidence {evidence})",
                text::line(side[0].value.get(), 120),
                confidence as f64 / 1e6
            )
        };
        let mut disputed: Vec<&Field<'_>> = self.fields.iter().filter(|field| field.sides.len() > 1).collect();
        disputed.sort_by_key(|field| !field.is_open);
        let line = |field: &Field<'_>| {
            let outcome =
                field.verdict.clone().unwrap_or(if field.is_open { "not decided" } else { "took the first" }.into());
            format!(
                "{}: {}; {outcome}",
                field.name(),
                field.sides.iter().take(6).map(side).collect::<Vec<_>>().join(" against ")
            )
        };
        disputed.into_iter().map(line).collect()
    }

    /// Each different whole that comes of deciding the open fields for one claimant.
    pub fn alternatives(&self) -> Vec<(String, String)> {
        let claimants = self.fields.iter().filter(|field| field.is_open).flat_map(|field| field.sides.iter().flatten());
        let mut wholes: IndexMap<String, Vec<&str>> = IndexMap::new();
        for from in claimants.map(|claim| claim.from).collect::<IndexSet<_>>().into_iter().take(100) {
            wholes.entry(self.write(Some(from))).or_default().push(from);
        }
        wholes.into_iter().map(|(whole, names)| (text::some_of(names, 5), whole)).collect()
    }

    /// The merged object. Its `confidence` is that of its weakest field, and its evidence all that its claimants gave.
    pub fn write(&self, favoured: Option<&str>) -> String {
        let chosen: Vec<(&[String], &[Claim<'_>])> =
            self.fields.iter().map(|field| (&field.path[..], field.side(favoured))).collect();
        let best = |side: &[Claim<'_>]| side.iter().map(|claim| claim.confidence).fold(0.0, f64::max);
        let winners: IndexSet<&str> = chosen.iter().flat_map(|(_, side)| side.iter().map(|claim| claim.from)).collect();
        let stated: Vec<Fields<'_>> = self
            .wholes
            .iter()
            .filter(|whole| winners.contains(whole.from))
            .filter_map(|whole| fields(whole.raw))
            .collect();
        let backing = BACKING.into_iter().filter_map(|key| {
            let given: Vec<&RawValue> = stated.iter().filter_map(|fields| fields.get(key).copied()).collect();
            let all: IndexSet<String> = given.iter().flat_map(|it| items(it)).map(|it| one_line(it.get())).collect();
            let value = match given.first()?.get().as_bytes()[0] {
                b'0'..=b'9' if key == "confidence" => {
                    chosen.iter().map(|(_, side)| best(side)).fold(1.0, f64::min).to_string()
                }
                b'[' => format!("[{}]", Vec::from_iter(all).join(",")),
                _ => one_line(given[0].get()),
            };
            Some(format!("\"{key}\":{value}"))
        });
        format!("{{{}}}", members(&chosen, 0).into_iter().chain(backing).collect::<Vec<_>>().join(","))
    }
}

/// The members of the object whose fields are at `depth` of these paths.
fn members(chosen: &[(&[String], &[Claim<'_>])], depth: usize) -> Vec<String> {
    let member = |group: &[(&[String], &[Claim<'_>])]| {
        let (path, side) = group[0];
        let value = if path.len() == depth + 1 {
            one_line(side[0].raw.get())
        } else {
            format!("{{{}}}", members(group, depth + 1).join(","))
        };
        format!("{}:{value}", serde_json::Value::from(path[depth].as_str()))
    };
    chosen.chunk_by(|one, other| one.0[depth] == other.0[depth]).map(member).collect()
}

impl<'a> Field<'a> {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    fn side(&self, favoured: Option<&str>) -> &[Claim<'a>] {
        let own = self.sides.iter().find(|side| self.is_open && side.iter().any(|claim| Some(claim.from) == favoured));
        own.unwrap_or(&self.sides[0])
    }
}

pub fn conclude_fields(cx: &mut AttemptContext<'_>, merged: &Merged<'_>) -> WorkResult {
    let open = merged.open();
    let mut choices = vec![];
    // A choice is the whole, with every field that is open as one of the results has it.
    for (from, whole) in merged.alternatives().into_iter().take(MOST_CHOICES) {
        choices
            .push(Choice { from, output: Output { blob: cx.store.keep(whole.into(), blob::HELD), form: Form::Json } });
    }
    let reason = format!("nothing decides {}", text::some_of(open.iter().map(String::as_str), 10));
    let review_flag = (!open.is_empty()).then(|| Box::new(ReviewFlag { reason, choices }));
    WorkResult { conflicts: merged.diff(), review_flag, ..WorkResult::plain(merged.write(None).into(), Form::Json) }
}

#[cfg(test)]
mod tests {
    use muster_types::{
        blob::Blob,
        output::{Form, Output},
        wire::DependencyResult,
    };

    use super::{super::positions::Answer, *};

    fn merge(texts: &[&str]) -> (String, Vec<String>) {
        let output = Output { blob: Blob::Inline(Default::default()), form: Form::Json };
        let sources: Vec<DependencyResult> = (0..texts.len())
            .map(|n| DependencyResult { subtask: format!("s{n}"), output: output.clone(), range: None })
            .collect();
        let answers: Vec<Answer<'_>> =
            sources.iter().zip(texts).map(|(source, text)| Answer::new(source, text)).collect();
        let merged = Merged::of(&answers).unwrap();
        (merged.write(None), merged.open())
    }

    #[test]
    fn a_field_goes_by_confidence_then_evidence_and_keeps_every_digit() {
        let (whole, open) = merge(&[
            r#"{"id": 123456789012345678901, "at": {"city": "Oslo", "zip": null}, "year": {"value": 1990, "confidence": 0.5, "evidence": ["x"]}, "confidence": 0.9, "sources": ["a"]}"#,
            r#"{"id": 123456789012345678902, "at": {"city": "oslo.", "zip": "0150"}, "year": {"value": 1991, "confidence": 0.5, "evidence": ["y", "z"]}, "confidence": 0.6, "sources": ["b"]}"#,
        ]);
        let year = r#""year":{"value": 1991, "confidence": 0.5, "evidence": ["y", "z"]}"#;
        assert_eq!(
            whole,
            format!(
                r#"{{"id":123456789012345678901,"at":{{"city":"Oslo","zip":"0150"}},{year},"confidence":0.5,"sources":["a","b"]}}"#
            )
        );
        assert!(open.is_empty());
    }

    #[test]
    fn claims_that_are_level_are_open_in_any_order() {
        let claims =
            [r#"{"n": 1, "confidence": 0.1}"#, r#"{"n": 1.0, "confidence": 0.2}"#, r#"{"n": 2, "confidence": 0.3}"#];
        for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
            assert_eq!(merge(&order.map(|at| claims[at])).1, ["n"]);
        }
    }
}
