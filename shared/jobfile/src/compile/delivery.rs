//! Which of a job's models get its `delivery`.

use std::collections::BTreeMap;

use muster_types::{
    fault::Faults,
    model::{Delivery, Model, Role},
};

/// `declared` has the providers whose settings say what they offer. The subtasks' models must offer `wanted`.
pub fn assign(
    faults: &mut Faults,
    wanted: Delivery,
    models: &mut BTreeMap<Role, Model>,
    declared: &BTreeMap<String, Vec<Delivery>>,
) {
    for (role, model) in models {
        let provider = model.name.provider();
        let offered = declared.get(provider).map_or(vendors_offer(provider), Vec::as_slice);
        let does_subtasks = matches!(role, Role::Worker | Role::Named(_));
        model.has_batch_api = offered.contains(&Delivery::Batch);
        if offered.contains(&wanted) {
            // One call of a planner or a synthesis is not worth a day.
            model.delivery = if does_subtasks || wanted == Delivery::Flex { wanted } else { Delivery::Live };
        } else if does_subtasks && wanted != Delivery::Live {
            faults.add("delivery", not_offered(provider, wanted));
        }
    }
}

fn vendors_offer(provider: &str) -> &'static [Delivery] {
    match provider {
        "openai" => &[Delivery::Batch, Delivery::Flex],
        "anthropic" => &[Delivery::Batch],
        _ => &[],
    }
}

fn not_offered(provider: &str, wanted: Delivery) -> String {
    if provider == "anthropic" && wanted == Delivery::Flex {
        return "`anthropic` has no flex tier; use `delivery: batch`, which costs the same".into();
    }
    let offer = if wanted == Delivery::Flex { "flex tier" } else { "batch API" };
    format!(
        "the provider `{provider}` is not known to have a {offer}; if it has one, add `delivery: [{wanted}]` under \
         `providers.{provider}` in the settings, and if not, remove this key"
    )
}
