//! The trees that are checked in the search for a patch at fault.

use std::collections::BTreeMap;

use muster_types::{text, wire::AcceptedPatch};

use super::{
    blame::{Experiments, Patches, Verdict},
    patches::JoinedPatches,
    renames::Renames,
};
use crate::{
    context::AttemptContext,
    executors::code::{checker::Checker, complaints, complaints::KnownFiles},
    outcome::Halt,
    repo::{Change, Entry, Tree},
};

/// Learning a rename holds every changed file in memory.
const MOST_COMPARED: usize = 10_000;

pub struct OnTrees<'r, 'cx, 'a> {
    pub cx: &'r mut AttemptContext<'cx>,
    pub checker: &'r mut Checker<'a>,
    pub patches: &'r JoinedPatches<'r>,
    /// The commit of the whole tree.
    pub head: &'r str,
    pub files: &'r KnownFiles,
    /// What makes each odd file as the rename would have left it.
    pub corrections: Vec<Change>,
}

impl OnTrees<'_, '_, '_> {
    async fn check(&mut self, tree: &Tree, which: &str) -> Result<Verdict, Halt> {
        let start = self.checker.cache.start_at(tree).await?;
        let trial = self.checker.run(self.cx, &start, which).await?;
        Ok(Verdict { passed: trial.objection.is_none(), complaints: complaints::read(&trial.printed, self.files) })
    }

    /// By path: the file as it is at the base, and in the whole tree. One that is not in both is left out.
    async fn read_both(&self, paths: &[Vec<u8>]) -> anyhow::Result<BTreeMap<Vec<u8>, [Vec<u8>; 2]>> {
        let cache = &self.checker.cache;
        let ids = |path: &Vec<u8>| Some([&cache.tree.get(path)?.id, &self.patches.composition.tree.get(path)?.id]);
        let (paths, ids): (Vec<&Vec<u8>>, Vec<[&String; 2]>) =
            paths.iter().filter_map(|path| Some((path, ids(path)?))).unzip();
        let ids: Vec<&str> = ids.into_iter().flatten().map(String::as_str).collect();
        let mut files: BTreeMap<Vec<u8>, [Vec<u8>; 2]> = BTreeMap::new();
        cache
            .read_blobs(&ids, |at, contents| files.entry(paths[at / 2].clone()).or_default()[at % 2] = contents.into())
            .await?;
        Ok(files)
    }
}

impl Experiments for OnTrees<'_, '_, '_> {
    async fn check_without(&mut self, left_out: &Patches) -> Result<Verdict, Halt> {
        let all = self.patches.accepted.iter().enumerate();
        let rest: Vec<&AcceptedPatch> = all.filter(|(at, _)| !left_out.contains(at)).map(|(_, patch)| *patch).collect();
        let names = text::some_of(left_out.iter().map(|&at| self.patches.accepted[at].subtask.as_str()), 3);
        let which = if rest.is_empty() { "the base".into() } else { format!("the tree without {names}") };
        let tree = self.checker.cache.compose(&rest).await?.tree;
        self.check(&tree, &which).await
    }

    async fn odd_files(&mut self, most: usize) -> Result<Vec<String>, Halt> {
        let cache = self.checker.cache.clone();
        let whole = &self.patches.composition.tree;
        let changed: Vec<Vec<u8>> =
            cache.tree.towards(whole).into_iter().map(|change| change.path).take(MOST_COMPARED).collect();
        let mut files = self.read_both(&changed).await?;
        let renames = Renames::learn(files.values().map(|[before, after]| (&before[..], &after[..])));
        if renames.old_words().next().is_none() {
            return Ok(vec![]);
        }
        for word in renames.old_words() {
            let mut missed = cache.files_with(self.head, word).await?;
            missed.retain(|path| self.cx.assignment.files.iter().any(|input| input.name == cache.name_of(path)));
            files.extend(self.read_both(&missed).await?);
        }
        let renamed = files.into_iter().map(|(path, [before, after])| (path, renames.apply(&before), after));
        let odd: Vec<_> = renamed.filter(|(_, usual, after)| usual != after).collect();
        for (path, usual, _) in odd.iter().filter(|_| odd.len() <= most) {
            let id = cache.write_blob(usual).await?;
            let old = whole.get(path).cloned();
            self.corrections.push(Change {
                path: path.clone(),
                new: old.clone().map(|entry| Entry { id, ..entry }),
                old,
            });
        }
        Ok(self.corrections.iter().map(|change| cache.name_of(&change.path)).collect())
    }

    async fn passes_corrected(&mut self, odd_files: &[usize]) -> Result<bool, Halt> {
        let corrections: Vec<Change> = odd_files.iter().map(|&at| self.corrections[at].clone()).collect();
        let names: Vec<String> = corrections.iter().map(|change| self.checker.cache.name_of(&change.path)).collect();
        let which = format!("the tree with only the rename in {}", text::some_of(names.iter().map(String::as_str), 3));
        let mut tree = self.patches.composition.tree.clone();
        tree.apply(&corrections);
        Ok(self.check(&tree, &which).await?.passed)
    }

    async fn patches_with(&mut self, word: &str) -> Result<Patches, Halt> {
        let cache = &self.checker.cache;
        let by_file = self.patches.by_file();
        let paths = cache.files_with(self.head, word).await?;
        Ok(paths.iter().filter_map(|path| by_file.get(cache.name_of(path).as_str()).copied()).collect())
    }

    fn with_dependents(&self, patches: &Patches) -> Patches {
        self.patches.with_dependents(patches)
    }
}
