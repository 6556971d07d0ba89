//! Sorting the changed files into groups, before any check says which of those need each other.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use muster_types::code::{BranchSplit, SplitBy};
use petgraph::unionfind::UnionFind;

/// A file that differs between the base and the result.
pub struct ChangedFile<'a> {
    pub name: String,
    pub owners: &'a [String],
    pub is_added: bool,
    pub is_deleted: bool,
}

/// The positions of some changed files.
pub type Files = Vec<usize>;

pub struct Group {
    /// Its owners or its folder. One by size has none.
    pub label: String,
    pub files: Files,
}

/// The sets of files that cannot part, in the order of their patches. Each of `patches` is the names of its files, and whether
/// those may part.
pub fn units(files: &[ChangedFile<'_>], patches: &[(&[String], bool)]) -> Vec<Files> {
    let position: HashMap<&str, usize> = files.iter().map(|file| file.name.as_str()).zip(0..).collect();
    let mut together = UnionFind::new(files.len());
    let mut in_order = vec![];
    for (names, is_divisible) in patches {
        let own: Files = names.iter().filter_map(|name| position.get(name.as_str()).copied()).collect();
        for set in if *is_divisible { divide(files, &own) } else { vec![own.clone()] } {
            set.iter().for_each(|&file| _ = together.union(set[0], file));
        }
        in_order.extend(own);
    }
    let mut units: IndexMap<usize, BTreeSet<usize>> = IndexMap::new();
    for file in in_order {
        units.entry(together.find_mut(file)).or_default().insert(file);
    }
    units.into_values().map(Vec::from_iter).collect()
}

/// A file stays with its new name. Where a new file has no such partner, it may be any that is gone, moved to another folder.
fn divide(files: &[ChangedFile<'_>], own: &[usize]) -> Vec<Files> {
    let mut by_stem: IndexMap<(bool, &str), Files> = IndexMap::new();
    for &at in own {
        let ChangedFile { name, is_added, is_deleted, .. } = &files[at];
        let comes_or_goes = *is_added || *is_deleted;
        let stem = name.rsplit_once('.').filter(|_| comes_or_goes).map_or(name.as_str(), |(stem, _)| stem);
        by_stem.entry((comes_or_goes, stem)).or_default().push(at);
    }
    let (strays, others): (Vec<_>, Vec<_>) =
        by_stem.into_iter().partition(|((comes_or_goes, _), set)| *comes_or_goes && set.len() == 1);
    let mut strays: Vec<Files> = strays.into_iter().map(|(_, set)| set).collect();
    if strays.iter().any(|set| files[set[0]].is_added) {
        strays = vec![strays.concat()];
    }
    others.into_iter().map(|(_, set)| set).chain(strays).collect()
}

/// In the order of their first units.
pub fn groups(files: &[ChangedFile<'_>], units: &[Files], BranchSplit { by, max_files }: BranchSplit) -> Vec<Group> {
    let most = max_files.map_or(usize::MAX, |most| most as usize);
    let labels = match by {
        SplitBy::Owners => units.iter().map(|unit| Vec::from_iter(owners_of(files, unit)).join(" ")).collect(),
        SplitBy::Folder => folders(files, units, most),
        SplitBy::Size => vec![String::new(); units.len()],
    };
    let mut groups: Vec<Group> = vec![];
    let mut open: HashMap<&str, usize> = HashMap::new();
    for (unit, label) in units.iter().zip(&labels) {
        match open.get(label.as_str()).filter(|&&at| groups[at].files.len() + unit.len() <= most) {
            Some(&at) => groups[at].files.extend(unit),
            None => {
                open.insert(label, groups.len());
                groups.push(Group { label: label.clone(), files: unit.clone() });
            }
        }
    }
    groups
}

pub fn owners_of(files: &[ChangedFile<'_>], some: &[usize]) -> BTreeSet<String> {
    some.iter().flat_map(|&file| files[file].owners).cloned().collect()
}

/// Each unit's folder, at the first depth where they differ, or deeper where that folder has more than `most` files.
fn folders(files: &[ChangedFile<'_>], units: &[Files], most: usize) -> Vec<String> {
    let above = |unit: &Files| {
        let name = files[unit[0]].name.as_str();
        Vec::from_iter([""].into_iter().chain(name.match_indices('/').map(|(at, _)| &name[..at])))
    };
    let mut sizes: HashMap<&str, usize> = HashMap::new();
    for unit in units {
        above(unit).into_iter().for_each(|folder| *sizes.entry(folder).or_default() += unit.len());
    }
    let choose = |unit: &Files| {
        let folders = above(unit);
        let fitting = folders.iter().find(|folder| sizes[*folder] < files.len() && sizes[*folder] <= most);
        fitting.or(folders.last()).map_or(String::new(), |folder| (*folder).into())
    };
    units.iter().map(choose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(names: &[String]) -> Vec<ChangedFile<'static>> {
        let file = |name: &String| ChangedFile {
            name: name.clone(),
            owners: &[],
            is_added: name.ends_with(".ts"),
            is_deleted: name.ends_with(".js"),
        };
        names.iter().map(file).collect()
    }

    #[test]
    fn a_batch_parts_but_a_rename_and_a_planned_subtask_do_not() {
        let names = ["a.py", "b.js", "b.ts", "dead.js", "c.py", "d.py", "e.py"].map(String::from);
        let patches = [(&names[..4], true), (&names[4..6], false), (&names[5..], false)];
        assert_eq!(units(&changed(&names), &patches), [vec![0], vec![1, 2], vec![3], vec![4, 5, 6]]);
    }

    #[test]
    fn a_folder_with_too_many_files_is_divided_by_its_own() {
        let names =
            ["src/a/x/1", "src/a/x/2", "src/a/x/3", "src/a/y/1", "src/b/z/1", "src/b/2", "src/3"].map(String::from);
        let units: Vec<Files> = (0..names.len()).map(|file| vec![file]).collect();
        let labels = |max_files| {
            let groups = groups(&changed(&names), &units, BranchSplit { by: SplitBy::Folder, max_files });
            groups.into_iter().map(|group| group.label).collect::<Vec<_>>()
        };
        assert_eq!(labels(None), ["src/a", "src/b", "src"]);
        assert_eq!(labels(Some(2)), ["src/a/x", "src/a/x", "src/a/y", "src/b", "src"]);
    }
}
