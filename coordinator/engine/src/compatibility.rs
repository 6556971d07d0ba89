//! Stored and wire records accept fields that they do not know, so that a fleet can be upgraded a process at a time.

use muster_types::{
    codec,
    spec::RunSpec,
    wire::{Request, Restart},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::scenario::*;

#[test]
fn every_part_of_a_spec_a_plan_an_assignment_and_a_request_takes_a_field_from_a_later_release() {
    let keys = json!({
        "budget": {"usd": 1}, "params": {"temperature": 0},  "subagents": {}, "supervisor": {},
        "models": {"fallback": "local/spare"},
    });
    let job = plan_of([with("a", json!({"budget": {"tokens": 9000}})), after("b", ["a"])], keys);
    let start = start_of(job.clone());
    let spec = RunSpec::clone(start.spec.value.as_ref().unwrap());
    assert_decodes_with_unknown_fields::<RunSpec>(&spec.encode(&job, None));
    assert_takes_unknown_fields(&**start.prepared.as_ref().unwrap().value.as_ref().unwrap());

    let mut run = Scenario::new(job.clone());
    let attempt = run.expect_dispatch("a");
    assert_takes_unknown_fields(&run.assignment(attempt));
    assert_takes_unknown_fields(&success("done"));
    assert_takes_unknown_fields(&delegation(2, 0));
    assert_takes_unknown_fields(&Request::Resume(Restart::default()));
}

fn assert_takes_unknown_fields<T: Serialize + DeserializeOwned>(record: &T) {
    assert_decodes_with_unknown_fields::<T>(&codec::encode(record));
}

/// Gives each map within `record` a field from a later release, one at a time, and checks that none is refused as unknown.
fn assert_decodes_with_unknown_fields<T: DeserializeOwned>(record: &[u8]) {
    codec::decode::<T>(record).unwrap();
    for extended in with_one_more_field(&rmp_serde::from_slice(record).unwrap()) {
        // A map that stands for an enum or a table refuses the field, but not as unknown.
        if let Err(error) = codec::decode::<T>(&rmp_serde::to_vec(&extended).unwrap()) {
            assert!(!format!("{error:#}").contains("unknown field"), "{error:#}");
        }
    }
}

fn with_one_more_field(value: &rmpv::Value) -> Vec<rmpv::Value> {
    let mut all = vec![];
    match value {
        // A duration is the standard library's, and will never gain a field.
        rmpv::Value::Map(fields) if fields.first().is_some_and(|(key, _)| key.as_str() == Some("secs")) => {}
        rmpv::Value::Map(fields) => {
            all.push(rmpv::Value::Map([&fields[..], &[("from_a_later_release".into(), 1.into())]].concat()));
            for (position, (_, field)) in fields.iter().enumerate() {
                for extended in with_one_more_field(field) {
                    let mut fields = fields.clone();
                    fields[position].1 = extended;
                    all.push(rmpv::Value::Map(fields));
                }
            }
        }
        rmpv::Value::Array(items) => {
            all.extend(items.iter().flat_map(with_one_more_field).take(50).map(|item| rmpv::Value::Array(vec![item])));
        }
        _ => {}
    }
    all
}
