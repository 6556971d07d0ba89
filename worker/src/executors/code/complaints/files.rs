//! Finding which of a repository's files a piece of a check's output names.

use std::{collections::HashMap, sync::LazyLock};

use muster_types::pattern::normalise;
use regex::Regex;

/// A shorter name without its ending is too often a plain word.
const LEAST_MODULE_BYTES: usize = 4;

static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w./@+~\-]*\w").expect("it is valid"));
static TEST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(^|/)(tests?|__tests__|spec)/|(^|/)test_[^/]*$|([._](test|spec)|Tests?)\.\w+$").expect("it is valid")
});

pub struct KnownFiles {
    /// The job's folder, which the names start from.
    prefix: String,
    /// By the last part of the name, without its ending.
    by_stem: HashMap<String, Vec<String>>,
}

fn without_ending(name: &str) -> &str {
    name.rsplit_once('.').filter(|(_, ending)| !ending.contains('/')).map_or(name, |(stem, _)| stem)
}

fn stem_of(name: &str) -> &str {
    without_ending(name.rsplit('/').next().unwrap_or_default())
}

fn ends_with_parts(name: &str, end: &str) -> bool {
    name.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with('/'))
}

pub fn is_test(name: &str) -> bool {
    TEST.is_match(name)
}

impl KnownFiles {
    pub fn new(prefix: &str, names: impl IntoIterator<Item = String>) -> Self {
        let mut by_stem: HashMap<String, Vec<String>> = HashMap::new();
        for name in names {
            by_stem.entry(stem_of(&name).into()).or_default().push(name);
        }
        Self { prefix: prefix.into(), by_stem }
    }

    /// The file at `path`, or the only one that ends so, since a check may run in any folder.
    pub fn at(&self, path: &str) -> Option<&str> {
        let path = normalise(path.trim_start_matches("file://"));
        let path = path.trim_start_matches("../");
        let path = path.strip_prefix(&self.prefix).unwrap_or(path);
        let names = self.by_stem.get(stem_of(path))?;
        let exact = names.iter().find(|name| *name == path);
        exact.or_else(|| only(names.iter().filter(|name| ends_with_parts(name, path)))).map(String::as_str)
    }

    /// The only file that can be the module `word`, such as `shop.cart` or `./cart`.
    pub fn module(&self, word: &str) -> Option<&str> {
        let path = word.trim_start_matches(['.', '/']).replace('.', "/");
        let names = self.by_stem.get(path.rsplit('/').next()?)?;
        only(names.iter().filter(|name| ends_with_parts(without_ending(name), &path))).map(String::as_str)
    }

    /// The first that `line` names by its path, and with `as_modules`, else as a module.
    pub fn named_in(&self, line: &str, as_modules: bool) -> Option<&str> {
        let words = || WORD.find_iter(line).map(|word| word.as_str());
        let modules =
            || words().filter(|word| as_modules && word.len() >= LEAST_MODULE_BYTES).find_map(|word| self.module(word));
        words().find_map(|word| self.at(word)).or_else(modules)
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
