//! Trees and changes as paths, modes and object ids. No file's contents pass through here, so none can be altered.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_git::{fields, records};

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub mode: String,
    pub id: String,
}

impl Entry {
    pub fn is_plain_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub path: Vec<u8>,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Change {
    /// Reads the output of a diff with `--raw -z --no-renames`.
    pub fn list(raw: &[u8]) -> Vec<Self> {
        let entry = |mode: &str, id: &str| (mode != "000000").then(|| Entry { mode: mode.into(), id: id.into() });
        let records: Vec<&[u8]> = records(raw).collect();
        let change = |pair: &[&[u8]]| match fields(pair[0]).0[..] {
            [old_mode, new_mode, old, new, _] => {
                Some(Self { path: pair[1].into(), old: entry(&old_mode[1..], old), new: entry(new_mode, new) })
            }
            _ => None,
        };
        records.chunks_exact(2).filter_map(change).collect()
    }

    pub fn is_of_submodule(&self) -> bool {
        self.old.iter().chain(&self.new).any(Entry::is_submodule)
    }

    /// Whether it is of `path`, or of a file where `path` needs a folder, or the other way round.
    pub fn meets(&self, path: &[u8]) -> bool {
        let holds =
            |outer: &[u8], inner: &[u8]| inner.strip_prefix(outer).is_some_and(|rest| matches!(rest, [] | [b'/', ..]));
        holds(&self.path, path) || holds(path, &self.path)
    }
}

/// The base's tree with some changes made. A copy costs nothing until it is changed.
#[derive(Clone)]
pub struct Tree {
    base: Arc<BTreeMap<Vec<u8>, Entry>>,
    changed: Arc<BTreeMap<Vec<u8>, Option<Entry>>>,
}

impl Tree {
    /// Reads the output of `ls-tree -r -z`.
    pub fn listed(listing: &[u8]) -> Self {
        let entries = records(listing).map(fields).filter_map(|(words, path)| match words[..] {
            [mode, _, id] => Some((path.to_vec(), Entry { mode: mode.into(), id: id.into() })),
            _ => None,
        });
        Self { base: Arc::new(entries.collect()), changed: Arc::default() }
    }

    pub fn submodules(&self) -> Vec<Vec<u8>> {
        self.base.iter().filter(|(_, entry)| entry.is_submodule()).map(|(path, _)| path.clone()).collect()
    }

    /// Every file, in the order of their paths.
    pub fn entries(&self) -> BTreeMap<&[u8], &Entry> {
        self.base.keys().chain(self.changed.keys()).filter_map(|path| Some((&path[..], self.get(path)?))).collect()
    }

    pub fn get(&self, path: &[u8]) -> Option<&Entry> {
        self.changed.get(path).map_or_else(|| self.base.get(path), Option::as_ref)
    }

    /// Whether `change` can be made with no merge: its file is as it expects, or is already as it would leave it.
    pub fn takes(&self, Change { path, old, new }: &Change) -> bool {
        match self.get(path) {
            None if old.is_none() => !self.is_obstructed(path),
            found => found == old.as_ref() || found == new.as_ref(),
        }
    }

    /// Whether there is a folder at `path`, or a file at one of its folders.
    fn is_obstructed(&self, path: &[u8]) -> bool {
        let within = [path, b"/"].concat()..[path, b"0"].concat();
        let below = self
            .base
            .range(within.clone())
            .map(|(path, _)| path)
            .chain(self.changed.range(within).map(|(path, _)| path));
        let above = (0..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..at]);
        below.map(Vec::as_slice).chain(above).any(|other| self.get(other).is_some())
    }

    /// Makes the changes, and returns those that changed anything.
    pub fn apply(&mut self, changes: &[Change]) -> Vec<Change> {
        let made: Vec<Change> = changes.iter().filter(|it| self.get(&it.path) != it.new.as_ref()).cloned().collect();
        for change in &made {
            Arc::make_mut(&mut self.changed).insert(change.path.clone(), change.new.clone());
        }
        made
    }

    /// The changes that make it `other`.
    pub fn towards(&self, other: &Self) -> Vec<Change> {
        // Along a chain, two trees share nearly all of their changes.
        let is_shared = |(mine, theirs): &(_, _)| mine == theirs;
        let first = self.changed.iter().zip(other.changed.iter()).take_while(is_shared).count();
        let [mine, theirs] = [self, other].map(|tree| tree.changed.iter().skip(first).rev());
        let last = mine.clone().zip(theirs.clone()).take_while(is_shared).count();
        let paths: BTreeSet<&Vec<u8>> = mine.skip(last).chain(theirs.skip(last)).map(|(path, _)| path).collect();
        let differing = paths.into_iter().filter(|path| self.get(path) != other.get(path));
        differing
            .map(|path| Change { path: path.clone(), old: self.get(path).cloned(), new: other.get(path).cloned() })
            .collect()
    }

    pub fn base_files(&self) -> usize {
        self.base.len()
    }

    /// How many files may differ from the base's.
    pub fn changed_files(&self) -> usize {
        self.changed.len()
    }
}
