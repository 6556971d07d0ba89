//! The `paths` and `baseUrl` of tsconfig.json and jsconfig.json, by which a name such as `@/cart` leads to a file.

use std::{cmp::Reverse, collections::HashMap};

use muster_types::pattern::normalise;
use serde_json::Value;

use crate::paths::{folder_of, folders_of};

/// The most that one file inherits from. A circle of `extends` ends here.
const MOST_EXTENDED: usize = 16;

#[derive(Default)]
pub struct Configs(HashMap<String, Value>);

/// Whether it may say how TypeScript finds a module.
pub fn is_config(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.ends_with(".json") && (name.starts_with("tsconfig") || name.starts_with("jsconfig"))
}

impl Configs {
    /// One that is not valid says nothing.
    pub fn add(&mut self, path: &str, text: &str) {
        let parsed = jsonc_parser::parse_to_serde_value(text, &Default::default());
        self.0.insert(path.into(), parsed.unwrap_or_default());
    }

    /// Where `name` may be, when the file at `importer` imports it.
    pub fn places(&self, name: &str, importer: &str) -> Vec<String> {
        let chain = self.chain(importer);
        let option = |key: &str| {
            chain.iter().find_map(|(path, config)| Some((folder_of(path), config["compilerOptions"].get(key)?)))
        };
        let base = option("baseUrl").and_then(|(folder, url)| Some(format!("{folder}/{}", url.as_str()?)));
        let mut places = vec![];
        if let Some((folder, Value::Object(aliases))) = option("paths") {
            let matching =
                aliases.iter().filter_map(|(alias, targets)| Some((starred(alias, name)?, targets.as_array()?)));
            let closest = matching.max_by_key(|(starred, _)| Reverse(starred.len()));
            if let Some((starred, targets)) = closest {
                let start = base.as_deref().unwrap_or(folder);
                places.extend(
                    targets
                        .iter()
                        .filter_map(Value::as_str)
                        .map(|target| format!("{start}/{}", target.replace('*', starred))),
                );
            }
        }
        places.extend(base.map(|base| format!("{base}/{name}")));
        places
    }

    /// The configuration that is nearest to `importer`, and then those that it extends or refers to.
    fn chain(&self, importer: &str) -> Vec<(&String, &Value)> {
        let get = |folder: &str, name: &str| self.0.get_key_value(&normalise(&format!("./{folder}/{name}")));
        let nearest = folders_of(importer)
            .find_map(|folder| get(folder, "tsconfig.json").or_else(|| get(folder, "jsconfig.json")));
        let mut chain = vec![];
        let mut next = Vec::from_iter(nearest);
        while let Some((path, config)) = next.pop().filter(|_| chain.len() < MOST_EXTENDED) {
            chain.push((path, config));
            let extended = config["extends"].as_array().map_or(std::slice::from_ref(&config["extends"]), Vec::as_slice);
            let find =
                |name: &str| get(folder_of(path), name).or_else(|| get(folder_of(path), &format!("{name}.json")));
            // Vite keeps `paths` in a file that tsconfig.json only refers to.
            let referred = config["references"].as_array().into_iter().flatten().rev();
            next.extend(referred.filter_map(|reference| find(reference["path"].as_str()?)));
            next.extend(extended.iter().filter_map(Value::as_str).filter_map(find));
        }
        chain
    }
}

/// What the `*` of `alias` stands for in `name`, if they match.
fn starred<'n>(alias: &str, name: &'n str) -> Option<&'n str> {
    match alias.split_once('*') {
        Some((start, end)) => name.strip_prefix(start)?.strip_suffix(end),
        None => (alias == name).then_some(""),
    }
}
