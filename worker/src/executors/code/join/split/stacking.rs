//! Making branches of groups of files, so that each passes on its own base.
//!
//! A group that passes alone starts from the run's base. One that needs others stacks on them, and those that pass only
//! together become one branch. All the groups together are known to pass.

use std::collections::{BTreeSet, HashMap};

use crate::{
    executors::code::join::minimal::{Property, minimal},
    outcome::Halt,
};

pub struct Branch {
    pub groups: Vec<usize>,
    /// The position of the branch that it stacks on, which is an earlier one.
    pub parent: Option<usize>,
}

struct Stacker<'a, P> {
    /// That the tree with a set of the groups passes.
    passing: &'a mut P,
    verdicts: HashMap<BTreeSet<usize>, bool>,
    branches: Vec<Branch>,
}

/// That `with` and some further things pass together. Each of those stands for a set of groups.
struct Adding<'r, 'a, P> {
    stacker: &'r mut Stacker<'a, P>,
    with: Vec<usize>,
    further: Vec<Vec<usize>>,
}

impl<P: Property> Property for Adding<'_, '_, P> {
    async fn holds(&mut self, set: &[usize]) -> Result<bool, Halt> {
        let groups: Vec<usize> = set.iter().flat_map(|&at| &self.further[at]).chain(&self.with).copied().collect();
        self.stacker.passes(&groups).await
    }
}

pub async fn stack(passing: &mut impl Property, count: usize) -> Result<Vec<Branch>, Halt> {
    let verdicts = HashMap::from([((0..count).collect(), true)]);
    let mut stacker = Stacker { passing, verdicts, branches: vec![] };
    let mut waiting = vec![];
    for group in 0..count {
        match stacker.passes(&[group]).await? {
            true => stacker.branches.push(Branch { groups: vec![group], parent: None }),
            false => waiting.push(group),
        }
    }
    while !waiting.is_empty() {
        let groups = stacker.next_to_pass(&waiting).await?;
        waiting.retain(|group| !groups.contains(group));
        stacker.place(groups).await?;
    }
    stacker.put_parents_first();
    // A check can pass on two branches, and fail on one that is put on the other.
    for at in 0..stacker.branches.len() {
        if !stacker.passes(&stacker.contents(at)).await? {
            return stacker.one_stack().await;
        }
    }
    Ok(stacker.branches)
}

impl<P: Property> Stacker<'_, P> {
    async fn passes(&mut self, groups: &[usize]) -> Result<bool, Halt> {
        let set: BTreeSet<usize> = groups.iter().copied().collect();
        if !self.verdicts.contains_key(&set) {
            let verdict = self.passing.holds(&Vec::from_iter(set.iter().copied())).await?;
            self.verdicts.insert(set.clone(), verdict);
        }
        Ok(self.verdicts[&set])
    }

    /// The branch, and then those that it stacks on.
    fn lineage(&self, branch: usize) -> Vec<usize> {
        std::iter::successors(Some(branch), |&at| self.branches[at].parent).collect()
    }

    /// The groups in a branch's tree.
    fn contents(&self, branch: usize) -> Vec<usize> {
        self.lineage(branch).into_iter().flat_map(|at| self.branches[at].groups.clone()).collect()
    }

    /// The fewest of `waiting` that pass on top of all the branches so far.
    async fn next_to_pass(&mut self, waiting: &[usize]) -> Result<Vec<usize>, Halt> {
        let placed: Vec<usize> = self.branches.iter().flat_map(|branch| branch.groups.clone()).collect();
        for &group in waiting {
            if self.passes(&[&placed[..], &[group]].concat()).await? {
                return Ok(vec![group]);
            }
        }
        let mut together = waiting.to_vec();
        loop {
            let first = together.remove(0);
            let further = together.iter().map(|&group| vec![group]).collect();
            let mut adding = Adding { stacker: self, with: [&placed[..], &[first]].concat(), further };
            let needed = minimal(&mut adding, &Vec::from_iter(0..together.len())).await?;
            together = needed.into_iter().map(|at| together[at]).collect();
            // The first may only need a set that does not need it.
            if together.is_empty() || !self.passes(&[&placed[..], &together].concat()).await? {
                together.insert(0, first);
                return Ok(together);
            }
        }
    }

    /// Adds a branch on top of those that it needs. It has one base, so where it needs several, they are stacked too.
    async fn place(&mut self, groups: Vec<usize>) -> Result<(), Halt> {
        let all = Vec::from_iter(0..self.branches.len());
        let further = all.iter().map(|&branch| self.contents(branch)).collect();
        let needed = minimal(&mut Adding { stacker: self, with: groups.clone(), further }, &all).await?;
        let mut parent = None;
        for branch in needed {
            let below = parent.map(|parent| self.lineage(parent)).unwrap_or_default();
            if let Some(lowest) = self.lineage(branch).into_iter().rfind(|at| !below.contains(at)) {
                self.branches[lowest].parent = parent;
                parent = Some(branch);
            }
        }
        self.branches.push(Branch { groups, parent });
        Ok(())
    }

    fn put_parents_first(&mut self) {
        let mut order = Vec::from_iter(0..self.branches.len());
        order.sort_by_cached_key(|&branch| Vec::from_iter(self.lineage(branch).into_iter().rev()));
        let moved = |&old: &usize| {
            let Branch { groups, parent } = &self.branches[old];
            Branch { groups: groups.clone(), parent: order.iter().position(|at| Some(*at) == *parent) }
        };
        self.branches = order.iter().map(moved).collect();
    }

    /// Each branch on the one before, and joined to the next where it fails there. The last has every group, so it passes.
    async fn one_stack(mut self) -> Result<Vec<Branch>, Halt> {
        let mut stack: Vec<Branch> = vec![];
        let mut all = vec![];
        let mut placed = 0;
        for branch in std::mem::take(&mut self.branches) {
            all.extend(branch.groups);
            if self.passes(&all).await? {
                stack.push(Branch { groups: all[placed..].into(), parent: stack.len().checked_sub(1) });
                placed = all.len();
            }
        }
        Ok(stack)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Pairs of a group and one that it needs.
    struct Needs(Vec<(usize, usize)>);

    impl Property for Needs {
        async fn holds(&mut self, set: &[usize]) -> Result<bool, Halt> {
            Ok(self.0.iter().all(|(group, needed)| !set.contains(group) || set.contains(needed)))
        }
    }

    /// Whether each set passes, by its bits.
    struct Arbitrary(Vec<bool>);

    impl Property for Arbitrary {
        async fn holds(&mut self, set: &[usize]) -> Result<bool, Halt> {
            Ok(self.0[set.iter().map(|group| 1 << group).sum::<usize>()])
        }
    }

    async fn stacked(passing: &mut impl Property, count: usize) -> Vec<(Vec<usize>, Option<usize>)> {
        let Ok(branches) = stack(passing, count).await else { panic!("a scripted check always runs") };
        branches.into_iter().map(|branch| (branch.groups, branch.parent)).collect()
    }

    #[tokio::test]
    async fn a_group_stacks_on_what_it_needs_and_on_nothing_else() {
        let found = stacked(&mut Needs(vec![(0, 1), (2, 3)]), 5).await;
        assert_eq!(found, [(vec![1], None), (vec![0], Some(0)), (vec![3], None), (vec![2], Some(2)), (vec![4], None)]);
    }

    #[tokio::test]
    async fn a_group_that_needs_two_others_has_them_stacked() {
        let found = stacked(&mut Needs(vec![(2, 0), (2, 1)]), 3).await;
        assert_eq!(found, [(vec![0], None), (vec![1], Some(0)), (vec![2], Some(1))]);
    }

    #[tokio::test]
    async fn only_those_that_need_each_other_become_one_branch() {
        let found = stacked(&mut Needs(vec![(0, 1), (1, 3), (3, 1)]), 4).await;
        assert_eq!(found, [(vec![2], None), (vec![1, 3], None), (vec![0], Some(1))]);
    }

    #[tokio::test]
    async fn whatever_the_check_does_each_group_is_on_one_branch_and_each_branch_passes() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let mut check = Arbitrary((0..64).map(|set| set == 63 || random.random_bool(0.4)).collect());
            let branches = stacked(&mut check, 6).await;
            let mut all: Vec<usize> = branches.iter().flat_map(|(groups, _)| groups.clone()).collect();
            all.sort_unstable();
            assert_eq!(all, [0, 1, 2, 3, 4, 5]);
            for (at, (_, parent)) in branches.iter().enumerate() {
                let lineage = std::iter::successors(Some(at), |&at| branches[at].1);
                let tree: Vec<usize> = lineage.flat_map(|at| branches[at].0.clone()).collect();
                assert!(parent.is_none_or(|parent| parent < at) && matches!(check.holds(&tree).await, Ok(true)));
            }
        }
    }
}
