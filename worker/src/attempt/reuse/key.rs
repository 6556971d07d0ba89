//! The key of a result: a hash of all that its attempt was given.

use anyhow::Result;
use muster_shared::{
    blob::{Blob, sha256},
    job::Job,
    money::Budget,
    plan::{Action, Step},
    reuse::Caching,
    setup::{File, Model, Setup},
    wire::{Assignment, Purpose},
};
use serde_json::{Value, json};

use crate::attempt::Attempt;

fn files(files: &[File]) -> Value {
    files.iter().map(|file| json!([file.name, file.content.sha256(), file.executable, file.input])).collect()
}

impl Attempt<'_> {
    /// `None` for work that is not cached.
    pub(super) async fn cache_key(&self, caching: &Caching) -> Result<Option<String>> {
        let Assignment { subtask, step, conventions, part, reads, assets, results, encoding, model, code, .. } =
            self.assignment;
        // Work that follows a conflict or a failed join starts from more than a tree.
        let is_rework = code
            .as_ref()
            .is_some_and(|it| it.is_at_fault || it.is_replay || !it.rivals.is_empty() || it.carried.is_some());
        let Some(purpose) = self.purpose_key().await?.filter(|_| !is_rework) else { return Ok(None) };
        // The id keeps subtasks that are meant to answer apart, such as samples, from sharing an answer. A row's or a
        // batch's is only its place among the inputs.
        let (id, own) = match &self.assignment.files[..] {
            [row] if row.row && !step.per_input && matches!(step.action, Action::Instruction(_)) => {
                (subtask.strip_prefix(&row.name).unwrap_or(subtask), row.content.sha256().into())
            }
            // A critic's id says only how many came before it.
            own if matches!(self.assignment.purpose, Purpose::Criticize { .. }) => ("", files(own)),
            own if step.per_input => (subtask.find('@').map_or("", |at| &subtask[at..]), files(own)),
            // A model sees only its part of a file, though a check gets the whole.
            [file] if part.is_some() && step.check.is_none() && step.tools.is_empty() => {
                (subtask.as_str(), json!(file.name))
            }
            own => (subtask.as_str(), files(own)),
        };
        let results = results.iter().map(|it| {
            json!([(id == subtask).then_some(&it.subtask), it.output.form, it.output.blob.sha256(), it.range])
        });
        let agent = step.agent.as_ref().and_then(|name| self.worker.options.settings.all_agents().remove(name));
        let runs_commands = code.is_some() || step.check.is_some() || matches!(step.action, Action::Run(_));
        let granted = self.worker.options.settings.commands.env.iter().filter(|_| runs_commands);
        let variables: Value = granted.map(|name| json!([name, std::env::var_os(name)])).collect();
        let key = json!({
            "release": env!("CARGO_PKG_VERSION"),
            "task": caching.task,
            "id": id,
            "purpose": purpose,
            "step": Step { required: false, timeout: None, budget: Budget::default(), pool: None, rule: None, ..step.clone() },
            "conventions": conventions,
            "background": self.assignment.background,
            "wants_summary": self.assignment.wants_summary,
            "model": model.as_ref().map(|model| self.model_key(model)),
            "agent": agent.map(|agent| agent.command),
            "files": [own, files(reads), files(assets)],
            "part": part.as_ref().map(|part| (part.number, part.of, part.text.sha256())),
            "results": results.collect::<Value>(),
            "encoding": encoding,
            "variables": variables,
            "cites": self.assignment.cites,
            "subagents": self.assignment.research.as_ref().map(|research| research.subagents),
            "code": code.as_ref().map(|it| json!([it.repository.base.prefix, it.setup, it.checks, it.job_check])),
        });
        Ok(Some(sha256(key.to_string().as_bytes())))
    }

    /// A secret header counts by its variable's name, so that a new key loses no result.
    fn model_key(&self, model: &Model) -> Value {
        let provider = self.worker.options.settings.providers.get(model.name.provider()).cloned().unwrap_or_default();
        json!([model.name, model.params, model.extra_body, provider.headers, provider.structured_output])
    }

    async fn purpose_key(&self) -> Result<Option<Value>> {
        let purpose = &self.assignment.purpose;
        Ok(Some(match purpose {
            Purpose::Work {} | Purpose::Condense {} => json!(purpose),
            Purpose::Synthesize { plan, missing, diff } => {
                json!({"synthesize": [plan, missing, diff.as_ref().map(Blob::sha256)]})
            }
            Purpose::Merge { .. } if self.assignment.model.is_some() => json!(purpose),
            Purpose::Criticize { exhibit } => json!({"criticize": exhibit.as_ref().map(Blob::sha256)}),
            Purpose::Choose { exhibits } => json!({"choose": exhibits.iter().map(Blob::sha256).collect::<Value>()}),
            Purpose::Plan { setup, brief } => json!({"plan": [self.setup_key(setup).await?, json!(brief)]}),
            Purpose::Revise { setup, plan, standings, trouble: None } => {
                json!({"revise": [self.setup_key(setup).await?, json!(plan), json!(standings)]})
            }
            _ => return Ok(None),
        }))
    }

    /// All that a planner is told of the job, and that its plan is checked against.
    async fn setup_key(&self, setup: &Blob) -> Result<Value> {
        let setup: Setup = self.worker.bus.get_record(&self.ticket.run, setup).await?;
        let job = Job {
            repo: None,
            source: None,
            pool: None,
            priority: 0,
            budget: Budget::default(),
            timeout: None,
            ..setup.job
        };
        let models: Value = setup.models.iter().map(|(role, model)| json!([role, model.name, model.room()])).collect();
        Ok(json!([job, files(&setup.files), models]))
    }
}
