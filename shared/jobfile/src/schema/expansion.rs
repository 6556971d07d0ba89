//! How large a JSON Schema is with each `$ref` written out. A validator does that much work, and lists as many faults,
//! so a few references that each name the next twice would take all of a worker's time and memory.

use std::collections::HashMap;

use serde_json::Value;

use super::keywords::subschemas;

/// Generated schemas of whole APIs stay far below this.
pub const MOST_SUBSCHEMAS: u64 = 20_000;
/// The longest chain of references and nested schemas that is followed.
const MOST_DEPTH: usize = 256;

pub struct Expansion {
    /// A reference to a schema that is being written out counts as one.
    pub subschemas: u64,
    pub is_recursive: bool,
}

struct Counter<'a> {
    root: &'a Value,
    /// The subschemas that have an `$id` or an anchor, by the end of a reference to them.
    named: HashMap<&'a str, &'a Value>,
    /// `None` for one that is being counted.
    counts: HashMap<*const Value, Option<u64>>,
    is_recursive: bool,
}

pub fn expand(root: &Value) -> Expansion {
    let mut counter = Counter { root, named: HashMap::new(), counts: HashMap::new(), is_recursive: false };
    counter.note_names(root);
    let subschemas = counter.count(root, root, 0);
    Expansion { subschemas, is_recursive: counter.is_recursive }
}

fn last_name(address: &str) -> &str {
    address.trim_end_matches('#').rsplit(['/', '#']).next().unwrap_or_default()
}

impl<'a> Counter<'a> {
    fn note_names(&mut self, schema: &'a Value) {
        for key in ["$id", "id", "$anchor", "$dynamicAnchor"] {
            self.named.extend(schema[key].as_str().map(|name| (last_name(name), schema)));
        }
        subschemas(schema).for_each(|(_, inner)| self.note_names(inner));
    }

    /// `resource` is what a reference that starts with `#` is within.
    fn count(&mut self, schema: &'a Value, resource: &'a Value, depth: usize) -> u64 {
        match self.counts.get(&std::ptr::from_ref(schema)) {
            Some(Some(count)) => return *count,
            Some(None) => {
                self.is_recursive = true;
                return 1;
            }
            None if depth > MOST_DEPTH => return u64::MAX,
            None => self.counts.insert(schema, None),
        };
        let resource = if schema["$id"].as_str().is_some_and(|id| !id.starts_with('#')) { schema } else { resource };
        let mut count: u64 = 1;
        for (_, inner) in subschemas(schema).filter(|(keyword, _)| !matches!(*keyword, "$defs" | "definitions")) {
            count = count.saturating_add(self.count(inner, resource, depth + 1));
        }
        for reference in ["$ref", "$dynamicRef", "$recursiveRef"].iter().filter_map(|key| schema[key].as_str()) {
            let (target, resource) = self.resolve(reference, resource);
            count = count.saturating_add(self.count(target, resource, depth + 1));
        }
        self.counts.insert(schema, Some(count));
        count
    }

    /// The schema that `reference` names, and the resource that holds it.
    fn resolve(&self, reference: &str, resource: &'a Value) -> (&'a Value, &'a Value) {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let resource = match address {
            "" => resource,
            _ => self.named.get(last_name(address)).copied().unwrap_or(self.root),
        };
        let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
        let target = resource.pointer(&fragment).or_else(|| self.named.get(&*fragment).copied());
        (target.unwrap_or(resource), resource)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_way_to_write_a_reference_is_followed() {
        let references: [fn(usize) -> String; 4] = [
            |level| format!("#/$defs/d{level}"),
            |level| format!("#/%24defs/d{level}"),
            |level| format!("#a{level}"),
            |level| format!("https://example.com/root.json#/$defs/d{level}"),
        ];
        for reference in references {
            let level = |level: usize| {
                let next = if level < 24 { json!({"$ref": reference(level + 1)}) } else { json!({}) };
                (format!("d{level}"), json!({"$anchor": format!("a{level}"), "allOf": [next, next]}))
            };
            let levels: Value = (0..=24).map(level).collect();
            let schema = json!({"$id": "https://example.com/root.json", "$ref": reference(0), "$defs": levels});
            assert!(expand(&schema).subschemas > 1 << 24, "{}", reference(0));
        }
    }

    #[test]
    fn a_tree_is_small_and_recursive() {
        let tree = expand(&json!({"properties": {"children": {"items": {"$ref": "#"}}}}));
        assert_eq!((tree.subschemas, tree.is_recursive), (4, true));
    }
}
