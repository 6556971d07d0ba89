//! A stored plan as a person would write it.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::{Action, LeftAlone, Origin, Plan, Subtask, owners::Field};
use crate::{
    fault::Faults,
    job::{Entrant, LeftAloneSpec, PlanSpec, SubtaskSpec, Tools},
    pattern::Pattern,
    setup::Setup,
};

impl Plan {
    /// Checking this gives the plan again, unless `each` made it.
    pub fn spec(&self, setup: &Setup) -> PlanSpec {
        let mut spec = self.spec_without_subtasks(setup);
        let field = Field::new(setup, Origin::Job, None);
        for entry in self.entries() {
            let subtasks = || entry.subtasks.iter().map(|&position| &self.subtasks[position]);
            let first = &self.subtasks[entry.subtasks[0]];
            let awaited = subtasks().flat_map(|it| &it.depends_on).map(|&other| &self.subtasks[other as usize]);
            let awaited: IndexSet<&String> = awaited.map(|other| other.rule.as_ref().unwrap_or(&other.id)).collect();
            let mut written = SubtaskSpec {
                id: entry.id.into(),
                depends_on: awaited.into_iter().cloned().collect(),
                ..self.subtask_spec(first, setup)
            };
            if let Some(patterns) = &self.step(first).rule {
                let files: BTreeSet<u32> = subtasks().flat_map(|it| &it.files).copied().collect();
                let reads: BTreeSet<u32> = subtasks().flat_map(|it| &it.reads).copied().collect();
                written = SubtaskSpec { files: patterns.clone(), for_each_file: true, ..written };
                written.reads = names(setup, &Vec::from_iter(reads));
                // A lower level's patterns may match files outside its part.
                if field.ruled(&mut Faults::default(), "", &written, &spec.left_alone).0 != files {
                    written.files = [names(setup, &Vec::from_iter(files)), self.step(first).writes.clone()].concat();
                }
            }
            spec.subtasks.push(written);
        }
        spec
    }

    /// The same with no rule, so that each subtask is at its own position.
    pub(super) fn expanded_spec(&self, setup: &Setup) -> PlanSpec {
        let written = |subtask: &Subtask| match subtask.rule {
            // The new files that a rule's subtasks may make are none of their own.
            Some(_) => SubtaskSpec { files: names(setup, &subtask.files), ..self.subtask_spec(subtask, setup) },
            None => self.subtask_spec(subtask, setup),
        };
        PlanSpec { subtasks: self.subtasks.iter().map(written).collect(), ..self.spec_without_subtasks(setup) }
    }

    fn spec_without_subtasks(&self, setup: &Setup) -> PlanSpec {
        let left = |LeftAlone { files, reason }: &LeftAlone| LeftAloneSpec {
            files: names(setup, files),
            reason: reason.clone(),
        };
        PlanSpec {
            background: self.background.clone(),
            conventions: self.conventions.clone(),
            subtasks: vec![],
            left_alone: self.left_alone.iter().map(left).collect(),
        }
    }

    fn subtask_spec(&self, subtask: &Subtask, setup: &Setup) -> SubtaskSpec {
        let (step, job) = (self.step(subtask).clone(), &setup.job);
        let patterns: Vec<Pattern> = step.writes.iter().map(|pattern| Pattern::new(pattern)).collect();
        let unmatched =
            names(setup, &subtask.files).into_iter().filter(|name| !patterns.iter().any(|it| it.matches(name)));
        let roams = step.writes_anywhere() && subtask.files.is_empty();
        let (instruction, run) = match step.action {
            Action::Instruction(text) => (Some(text), None),
            Action::Run(command) => (None, Some(command)),
        };
        let (alone, team) = (Entrant { agent: step.agent, model: step.model }, step.team.map(|team| *team));
        let usual = job.doers(None);
        let is_usual = run.is_some() || (&alone, &team) == (&usual.0, &usual.1);
        let (strategy, agents) = team.filter(|_| !is_usual).map(|team| (team.strategy, team.entrants)).unzip();
        let is_alone = !is_usual && strategy.is_none();
        let names_agent = is_alone && (alone.agent.is_some() || usual != Default::default());
        SubtaskSpec {
            model: alone.model.clone().filter(|_| is_alone && !names_agent),
            agent: names_agent.then_some(alone),
            agents: agents.unwrap_or_default(),
            strategy,
            id: subtask.id.clone(),
            files: if roams { vec![] } else { step.writes.iter().cloned().chain(unmatched).collect() },
            reads: names(setup, &subtask.reads),
            depends_on: subtask.depends_on.iter().map(|&other| self.subtasks[other as usize].id.clone()).collect(),
            tools: (run.is_none() && step.tools != job.tools).then_some(Tools(step.tools)),
            critic: (step.critic != job.critic).then_some(step.critic),
            instruction,
            run,
            conventions: step.conventions,
            done_when: step.done_when,
            check: step.check,
            schema: step.schema,
            samples: step.samples,
            required: step.required,
            timeout: step.timeout,
            budget: step.budget,
            max_iterations: step.max_iterations,
            pool: step.pool,
            split: false,
            for_each_file: false,
        }
    }
}

fn names(setup: &Setup, files: &[u32]) -> Vec<String> {
    files.iter().map(|&file| setup.file(file).name.clone()).collect()
}
