//! Changes that a model makes to a plan which is under way. They pass every check that a plan does.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Origin, Plan, check};
use crate::{
    fault::Faults,
    job::{LeftAloneSpec, SubtaskSpec},
    outcome::PlanLimit,
    report::Status,
    setup::Setup,
};

/// Where one of a plan's subtasks stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub status: Status,
    /// Its summary, or what went wrong.
    pub said: String,
    /// Whether it may be changed or dropped.
    pub is_open: bool,
}

#[derive(Debug, Default, Deserialize)]
pub struct Revision {
    /// New ones, and those that replace the one of the same id.
    pub subtasks: Vec<SubtaskSpec>,
    #[serde(default)]
    pub drop: Vec<String>,
    #[serde(default)]
    pub left_alone: Vec<LeftAloneSpec>,
}

impl Revision {
    /// `plan` with these changes. With `heirs`, whatever waited for a dropped subtask waits for the new ones.
    pub fn apply(&self, plan: &Plan, standings: &[Standing], setup: &Setup, heirs: bool) -> Result<Plan, Faults> {
        let (mut spec, mut faults, job) = (plan.expanded_spec(setup), Faults::default(), &setup.job);
        if self.subtasks.len() > job.max_subtasks() {
            let message =
                format!("there are {}, and max_subtasks is {}; combine some", self.subtasks.len(), job.max_subtasks());
            faults.add_past(Some(PlanLimit::MaxSubtasks), "subtasks", message);
            return Err(faults);
        }
        let position = |id: &str| plan.subtasks.iter().position(|subtask| subtask.id == id);
        let changed = self.subtasks.iter().map(|subtask| ("subtasks", &subtask.id));
        for (key, id) in changed.chain(self.drop.iter().map(|id| ("drop", id))) {
            match position(id) {
                Some(at) if spec.subtasks[at].run.is_some() => {
                    faults.add(key, format!("`{id}` is a command, so it must stay as it is; use a new id"))
                }
                Some(at) if !standings[at].is_open => {
                    faults.add(key, format!("`{id}` has started, so it must stay as it is; use a new id"))
                }
                Some(at) if key == "drop" && !heirs && spec.subtasks[at].required => {
                    faults.add(key, format!("`{id}` is required; keep it"))
                }
                None if key == "drop" => faults.add(key, format!("`{id}` is an unknown id; leave it out")),
                _ => {}
            }
        }
        let ancestor = self.drop.first().filter(|_| heirs).and_then(|id| position(id));
        for (index, written) in self.subtasks.iter().enumerate() {
            job.check_subtask(&mut faults, &format!("subtasks[{index}]"), written, false);
            if written.for_each_file {
                faults.add(format!("subtasks[{index}].for_each_file"), "a revision holds no rule; write each subtask");
            }
            let at = position(&written.id).filter(|_| !self.drop.contains(&written.id));
            let subtask =
                at.or(ancestor).map_or(written.clone(), |at| self.inherit(written, &spec.subtasks[at], heirs));
            match at {
                Some(at) => spec.subtasks[at] = subtask,
                None => spec.subtasks.push(subtask),
            }
        }
        faults.into_result()?;
        let mut is_old = (0..).map(|at| at < plan.subtasks.len());
        spec.subtasks.retain(|subtask| !(is_old.next() == Some(true) && self.drop.contains(&subtask.id)));
        let is_new = |id: &String| self.subtasks.iter().any(|it| it.id == *id);
        for subtask in spec.subtasks.iter_mut().filter(|subtask| heirs && !is_new(&subtask.id)) {
            if subtask.depends_on.extract_if(.., |id| self.drop.contains(id)).count() > 0 {
                subtask.depends_on.extend(self.subtasks.iter().map(|heir| heir.id.clone()));
            }
        }
        // To depend on a rule is to depend on each subtask that it made.
        for rule in plan.entries().iter().filter(|entry| entry.is_rule) {
            let made = rule.subtasks.iter().map(|&at| &plan.subtasks[at].id).filter(|id| !self.drop.contains(id));
            for subtask in &mut spec.subtasks {
                if subtask.depends_on.extract_if(.., |id| id == rule.id).count() > 0 {
                    subtask.depends_on.extend(made.clone().cloned());
                }
            }
        }
        spec.left_alone.extend(self.left_alone.iter().cloned());
        // Each fault names its subtask, whose position here would mean nothing to the model.
        let unplaced = |mut faults: Faults| {
            faults.0.iter_mut().for_each(|fault| fault.key.clear());
            faults
        };
        let resolved = check::resolve(&spec, setup, Origin::Job, None).map_err(unplaced)?;
        let mut revised = Plan { origin: plan.origin, mendings: plan.mendings.clone(), ..resolved };
        self.keep_rules(plan, &mut revised);
        let has_grown = revised.subtasks.len() > plan.subtasks.len() || revised.waves() > plan.waves();
        let mut faults = Faults::default();
        if let Some((limit, why)) = check::excess(&revised, job).filter(|_| has_grown) {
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
    fn inherit(&self, written: &SubtaskSpec, old: &SubtaskSpec, is_heir: bool) -> SubtaskSpec {
        let SubtaskSpec { id, instruction, files, mut depends_on, done_when, check, tools, .. } = written.clone();
        depends_on.extend(old.depends_on.iter().filter(|_| is_heir).cloned());
        // A check of the whole cannot be asked of a part that another goes on from.
        let is_a_step = is_heir && self.subtasks.iter().any(|other| other.depends_on.contains(&id));
        let check = old.check.clone().filter(|_| !is_a_step).or(check);
        let tools = tools.or(old.tools.clone());
        SubtaskSpec { id, instruction, files, depends_on, done_when, check, tools, ..old.clone() }
    }
}
