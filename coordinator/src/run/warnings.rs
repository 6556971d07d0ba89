//! What a reader of the report should know about how a run went.

use muster_shared::{
    plan::{Action, LeftAlone, Origin, Plan},
    report::Status,
    text,
};

use super::{Kind, Node, NodeId, Run};

impl Run {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.setup().warnings.clone();
        if let Some(plan) = self.plan().filter(|plan| plan.origin == Origin::Fallback) {
            let groups = text::count(plan.subtasks.len(), "subtask");
            let failed = self.levels.keys().find(|&&node| self.graph[node].status == Status::Failed);
            let why = failed.map(|&node| self.fate(node)).unwrap_or_default();
            warnings.push(format!(
                "The planner gave no valid plan, so `plan_fallback` grouped the files into {groups}. {why}"
            ));
        }
        warnings.extend(self.plan().into_iter().flat_map(Plan::mending_warnings));
        let left_alone = self.left_alone();
        warnings.extend(left_alone.iter().take(20).map(|line| format!("Left alone: {line}.")));
        warnings.extend(
            (left_alone.len() > 20)
                .then(|| format!("More inputs were left alone, for {} other reasons.", left_alone.len() - 20)),
        );
        for node in self.graph.own().chain(self.merge) {
            if self.graph[node].feeds.first().is_some_and(|feed| self.graph[feed.node].kind == Kind::Condense) {
                let name = self.name(node);
                warnings
                    .push(format!("The results for `{name}` exceeded its model's context, so it saw them condensed."));
            }
        }
        let subtasks = self.plan().into_iter().flat_map(|plan| &plan.subtasks);
        let firsts = subtasks.filter(|subtask| subtask.part.as_ref().is_some_and(|part| part.number == 1));
        let split = firsts.flat_map(|it| &it.files).map(|&file| self.setup().file(file).name.clone());
        let offer = |warning: String| warning + " For one answer to each, add `combine: true` under `each`.";
        warnings.extend(listing("Too big for the model, so answered and checked in parts:", split).map(offer));
        warnings.extend(self.about("The model refused the whole, so it answered in parts for", |id, node| {
            self.subtask(id).is_some() && node.product.as_ref().is_some_and(|product| product.in_parts)
        }));
        warnings.extend(self.about("Degraded: the fallback model gave the result of", |_, node| node.is_degraded()));
        warnings.extend(self.cache_warning());
        let gaps = self.gaps();
        warnings.extend(gaps.iter().take(20).map(|gap| format!("Not available: {}.", text::line(gap, 600))));
        warnings.extend((gaps.len() > 20).then(|| format!("{} more are not available.", gaps.len() - 20)));
        let doubted = self.queue().filter(|item| item.doubt.choices.is_empty()).map(|item| item.name);
        warnings.extend(listing("Low confidence, so in the review queue:", doubted));
        warnings.extend(
            self.about("A revision of the plan dropped or split", |_, node| matches!(node.kind, Kind::Dropped(_))),
        );
        let is_reworded = |node: &Node| node.family.as_ref().is_some_and(|family| family.instruction.is_some());
        warnings.extend(self.about("The supervisor reworded", |_, node| is_reworded(node)));
        let unplanned = self
            .graph
            .all()
            .filter(|&node| self.graph[node].kind == Kind::Replan && self.graph[node].status == Status::Failed);
        warnings.extend(unplanned.map(|node| format!("The plan went on as it was, because {}.", self.fate(node))));
        if self.is_code() {
            warnings.extend(self.code_warnings());
            warnings.extend(self.graph.own().filter_map(|node| self.team_warning(node)).take(20));
        }
        warnings
    }

    /// For each reason that inputs were given to no subtask: their names, and that reason.
    pub(super) fn left_alone(&self) -> Vec<String> {
        let groups = self.plan().into_iter().flat_map(|plan| &plan.left_alone).filter(|left| !left.files.is_empty());
        let describe = |left: &LeftAlone| {
            let names = text::some_of(left.files.iter().map(|&file| self.setup().file(file).name.as_str()), 8);
            format!("{names} ({})", text::line(&left.reason, 400).trim_end_matches('.'))
        };
        groups.map(describe).collect()
    }

    fn code_warnings(&self) -> impl Iterator<Item = String> {
        let is_idle =
            |id: NodeId, node: &Node| self.subtask(id).filter(|_| node.product.is_some() && node.patch().is_none());
        let notes = self.joined().and_then(|join| join.product.as_ref()).map(|product| product.notes.clone());
        let failed = self.merge.filter(|&merge| self.graph[merge].status == Status::Failed);
        [
            self.about("Passed without changing any file:", |id, node| {
                is_idle(id, node).is_some_and(|(_, step)| matches!(step.action, Action::Instruction(_)))
            }),
            self.about("No file matched, and none was made, for the `files` of", |id, node| {
                is_idle(id, node).is_some_and(|(subtask, step)| subtask.files.is_empty() && !step.writes_anywhere())
            }),
            self.about("A model resolved a conflict in the patch of", |_, node| {
                node.product.is_some()
                    && node.lane().role.is_some()
                    && node.rework.as_ref().is_some_and(|it| it.conflicts > 0)
            }),
            notes.filter(|notes| !notes.is_empty()),
            failed.map(|merge| format!("There is no summary, because {}.", self.fate(merge))),
        ]
        .into_iter()
        .flatten()
    }

    /// A warning that names the nodes of which something holds, if there are any.
    fn about(&self, lead: &str, holds: impl Fn(NodeId, &Node) -> bool) -> Option<String> {
        listing(lead, self.graph.all().filter(|&id| holds(id, &self.graph[id])).map(|id| self.name(id)))
    }
}

fn listing(lead: &str, names: impl Iterator<Item = String>) -> Option<String> {
    let names: Vec<String> = names.collect();
    (!names.is_empty()).then(|| format!("{lead} {}.", text::some_of(names.iter().map(String::as_str), 8)))
}
