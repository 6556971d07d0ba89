//! Changes that a model makes to a plan which is under way. They pass every check that a plan does.

use std::collections::HashMap;

use muster_types::{
    failure::PlanLimit,
    fault::Faults,
    plan::{Origin, Plan},
    spec::RunSpec,
    wire::SubtaskState,
};
use serde::Deserialize;

use super::{check, subtask::check_subtask, to_draft::to_expanded_draft};
use crate::job::{LeftAloneDraft, SubtaskDraft};

#[derive(Debug, Default, Deserialize)]
pub struct Revision {
    /// New ones, and those that replace the one of the same id.
    pub subtasks: Vec<SubtaskDraft>,
    #[serde(default)]
    pub drop: Vec<String>,
    #[serde(default)]
    pub left_alone: Vec<LeftAloneDraft>,
}

impl Revision {
    /// `plan` with these changes. With `heirs`, whatever waited for a dropped subtask waits for the new ones.
    pub fn apply(
        &self,
        plan: &Plan,
        states: &[SubtaskState],
        spec: &RunSpec,
        is_replacement: bool,
    ) -> Result<Plan, Faults> {
        let mut draft = to_expanded_draft(plan, spec);
        let mut faults = Faults::default();
        let job = &spec.job;
        if self.subtasks.len() > job.plan_limits.max_subtasks {
            let message = format!(
                "there are {}, and max_subtasks is {}; combine some",
                self.subtasks.len(),
                job.plan_limits.max_subtasks
            );
            faults.add_past(Some(PlanLimit::MaxSubtasks), "subtasks", message);
            return Err(faults);
        }
        let position = |id: &str| plan.subtasks.iter().position(|subtask| subtask.id == id);
        let changed = self.subtasks.iter().map(|subtask| ("subtasks", &subtask.id));
        for (key, id) in changed.chain(self.drop.iter().map(|id| ("drop", id))) {
            match position(id) {
                Some(at) if draft.subtasks[at].run.is_some() => {
                    faults.add(key, format!("`{id}` is a command, so it must stay as it is; use a new id"))
                }
                Some(at) if !states[at].is_open => {
                    faults.add(key, format!("`{id}` has started, so it must stay as it is; use a new id"))
                }
                Some(at) if key == "drop" && !is_replacement && draft.subtasks[at].required => {
                    faults.add(key, format!("`{id}` is required; keep it"))
                }
                None if key == "drop" => faults.add(key, format!("`{id}` is an unknown id; leave it out")),
                _ => {}
            }
        }
        let replaced = self.drop.first().filter(|_| is_replacement).and_then(|id| position(id));
        for (index, written) in self.subtasks.iter().enumerate() {
            check_subtask(&mut faults, job, &format!("subtasks[{index}]"), written, false);
            if written.for_each_file {
                faults.add(format!("subtasks[{index}].for_each_file"), "a revision holds no rule; write each subtask");
            }
            let at = position(&written.id).filter(|_| !self.drop.contains(&written.id));
            let subtask = at
                .or(replaced)
                .map_or(written.clone(), |at| self.inherit(written, &draft.subtasks[at], is_replacement));
            match at {
                Some(at) => draft.subtasks[at] = subtask,
                None => draft.subtasks.push(subtask),
            }
        }
        faults.into_result()?;
        let mut is_old = (0..).map(|at| at < plan.subtasks.len());
        draft.subtasks.retain(|subtask| !(is_old.next() == Some(true) && self.drop.contains(&subtask.id)));
        let is_new = |id: &String| self.subtasks.iter().any(|it| it.id == *id);
        for subtask in draft.subtasks.iter_mut().filter(|subtask| is_replacement && !is_new(&subtask.id)) {
            if subtask.depends_on.extract_if(.., |id| self.drop.contains(id)).count() > 0 {
                subtask.depends_on.extend(self.subtasks.iter().map(|replacement| replacement.id.clone()));
            }
        }
        // To depend on a rule is to depend on each subtask that it made.
        for rule in plan.entries().iter().filter(|entry| entry.is_rule) {
            let made = rule.subtasks.iter().map(|&at| &plan.subtasks[at].id).filter(|id| !self.drop.contains(id));
            for subtask in &mut draft.subtasks {
                if subtask.depends_on.extract_if(.., |id| id == rule.id).count() > 0 {
                    subtask.depends_on.extend(made.clone().cloned());
                }
            }
        }
        draft.left_alone.extend(self.left_alone.iter().cloned());
        // Each fault names its subtask, whose position here would mean nothing to the model.
        let unplaced = |mut faults: Faults| {
            faults.0.iter_mut().for_each(|fault| fault.key.clear());
            faults
        };
        let resolved = check::resolve(&draft, spec, Origin::Job, None).map_err(unplaced)?;
        let mut revised = Plan { origin: plan.origin, mendings: plan.mendings.clone(), ..resolved };
        self.keep_rules(plan, &mut revised);
        let has_grown = revised.subtasks.len() > plan.subtasks.len() || revised.waves() > plan.waves();
        let mut faults = Faults::default();
        if let Some((limit, why)) = job.plan_limits.exceeded_by(&revised).filter(|_| has_grown) {
            faults.add_past(Some(limit), "subtasks", why);
        }
        faults.into_result().map(|()| revised)
    }

    /// Gives each subtask that a rule made, and that is not replaced, back to that rule.
    fn keep_rules(&self, plan: &Plan, revised: &mut Plan) {
        let ruled = plan.subtasks.iter().filter(|old| old.rule.is_some());
        let kept = ruled.filter(|old| self.subtasks.iter().all(|written| written.id != old.id));
        let kept: HashMap<&str, _> = kept.map(|old| (old.id.as_str(), old)).collect();
        for subtask in &mut revised.subtasks {
            if let Some(old) = kept.get(subtask.id.as_str()) {
                subtask.rule = old.rule.clone();
                revised.steps[subtask.step as usize] = plan.step(old).clone();
            }
        }
    }

    /// `written` in place of `old`. What a user set for that, and the check that it had to pass, stay.
    fn inherit(&self, written: &SubtaskDraft, old: &SubtaskDraft, is_replacement: bool) -> SubtaskDraft {
        let SubtaskDraft { id, instruction, files, mut depends_on, done_when, check, tools, .. } = written.clone();
        depends_on.extend(old.depends_on.iter().filter(|_| is_replacement).cloned());
        // A check of the whole cannot be asked of a part that another goes on from.
        let is_a_step = is_replacement && self.subtasks.iter().any(|other| other.depends_on.contains(&id));
        let check = old.check.clone().filter(|_| !is_a_step).or(check);
        let tools = tools.or(old.tools.clone());
        SubtaskDraft { id, instruction, files, depends_on, done_when, check, tools, ..old.clone() }
    }
}
