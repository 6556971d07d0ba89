//! Learning from a migration's patches which words it renames, so that a file which departs from that can be put right.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use regex::bytes::{Captures, Regex};

/// A file that loses more words than this was rewritten, and says nothing of a rename.
const MOST_WORDS: usize = 20;

static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+").expect("it is valid"));

/// The new name of each word.
pub struct Renames(BTreeMap<Vec<u8>, Vec<u8>>);

fn count_words(text: &[u8]) -> HashMap<&[u8], usize> {
    let mut counts = HashMap::new();
    WORD.find_iter(text).for_each(|word| *counts.entry(word.as_bytes()).or_default() += 1);
    counts
}

impl Renames {
    /// Each of `edits` is a file before and after. A word counts as renamed if most of the files that had it replace it alike.
    pub fn learn<'a>(edits: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut files_with: HashMap<&[u8], usize> = HashMap::new();
        let mut votes: BTreeMap<(&[u8], &[u8]), usize> = BTreeMap::new();
        for (before, after) in edits {
            let before = count_words(before);
            let after = count_words(after);
            before.keys().for_each(|word| *files_with.entry(word).or_default() += 1);
            let gone: Vec<_> = before.iter().filter(|(word, _)| !after.contains_key(*word)).collect();
            for (old, count) in gone.iter().filter(|_| gone.len() <= MOST_WORDS) {
                let replacing = after.iter().filter(|(new, total)| **total == *count + before.get(*new).unwrap_or(&0));
                replacing.for_each(|(new, _)| *votes.entry((old, new)).or_default() += 1);
            }
        }
        let mut agreed: Vec<_> =
            votes.into_iter().filter(|((old, _), votes)| *votes > 1.max(files_with[old] / 2)).collect();
        // Of two names for one word, the later stands.
        agreed.sort_by_key(|(_, votes)| *votes);
        Self(agreed.into_iter().map(|((old, new), _)| (old.into(), new.into())).collect())
    }

    pub fn old_words(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|word| str::from_utf8(word).ok()).take(MOST_WORDS)
    }

    pub fn apply(&self, text: &[u8]) -> Vec<u8> {
        WORD.replace_all(text, |word: &Captures<'_>| self.0.get(&word[0]).map_or_else(|| word[0].to_vec(), Vec::clone))
            .into_owned()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_most_files_do_is_a_rename_and_what_a_few_do_is_not() {
        let edits = [
            ("old(1)", "new(1)"),
            ("old(old(1))", "new(new(1))"),
            ("x = old(1)", "x = new(1)"),
            ("old(1)", "new(2)"),
            ("old(1)", "nwe(2)"),
        ];
        let renames = super::Renames::learn(edits.iter().map(|(before, after)| (before.as_bytes(), after.as_bytes())));
        assert_eq!(renames.apply(b"old(1, older)"), b"new(1, older)");
    }
}
