//! Compiling a submission into the spec and plan that a run starts with, or into the faults that stop it.
//! No model is called.

mod columns;
mod each;
mod fallback;
mod files;
mod header;
mod prices;
mod repository;
mod rows;

use std::collections::BTreeMap;

use bytes::Bytes;
use muster_types::{
    blob,
    blob::Blob,
    codec,
    fault::Faults,
    ids::{ModelName, Writer},
    model::{BYTES_PER_TOKEN, Model, Role},
    money::Budget,
    plan::{Origin, Plan},
    spec::RunSpec,
    wire::Submitted,
};

pub use self::prices::model as resolve_model;
use crate::{
    job::Job,
    plan,
    settings::{ModelSettings, Settings, check_models},
    submission::Submission,
};

/// For a job that names no model, under settings that name none.
pub const DEFAULT_MODEL: &str = "anthropic/claude-sonnet-5-5";

/// The values that must be stored before the submission is.
#[derive(Default)]
pub struct Objects(pub Vec<(Blob, Bytes)>);

impl Objects {
    fn add(&mut self, bytes: Bytes) -> Blob {
        let blob = Blob::of(&bytes, &Writer::coordinator(), blob::HELD);
        if matches!(blob, Blob::Object(_)) {
            self.0.push((blob.clone(), bytes));
        }
        blob
    }
}

/// A job that is ready to start.
pub struct Compiled {
    /// As it was written.
    pub job: Job,
    pub spec: RunSpec,
    /// The job's own plan, or the fallback for a planner that fails.
    pub plan: Option<Plan>,
    pub objects: Objects,
}

/// The journal entry that starts a run, and what must be stored before it.
pub fn prepare(submission: Submission, settings: &Settings) -> Result<(Submitted, Objects), Faults> {
    let pool = submission.pool.clone().or(submission.job.pool.clone()).unwrap_or_default();
    let plan_only = submission.plan_only;
    let pilot = submission.pilot.map(u32::from);
    let Compiled { job, spec, plan, mut objects } = compile(submission, settings)?;
    let plan = plan.map(|plan| objects.add(codec::encode(&plan)));
    let spec = objects.add(spec.encode(&job));
    Ok((Submitted { spec, plan, pool, plan_only, pilot }, objects))
}

pub fn compile(submission: Submission, settings: &Settings) -> Result<Compiled, Faults> {
    let Submission { mut job, files, repository, models, breaker, job_file, .. } = submission;
    job.validate()?;
    let mut faults = Faults::default();
    check_models(&mut faults, &models);
    let models = resolve_models(&job, settings, &models);
    check_priced(&mut faults, "budget", &job.budget, models.values());
    let working =
        || models.iter().filter(|(role, _)| !matches!(role, Role::Planner | Role::Synthesizer)).map(|(_, model)| model);
    for (index, subtask) in job.subtasks().enumerate().filter(|(_, subtask)| subtask.run.is_none()) {
        check_priced(&mut faults, &format!("plan.subtasks[{index}].budget"), &subtask.budget, working());
    }
    if let Some(each) = job.each.as_ref().filter(|each| each.run.is_none()) {
        check_priced(&mut faults, "each.budget", &each.budget, working());
    }
    faults.into_result()?;
    let mut objects = Objects::default();
    let repository::Received { repository, tracked, warnings } = repository::receive(&job, repository, &mut objects)?;
    let material = files::sort(&mut job, tracked, files, &mut objects)?;
    let spec = RunSpec {
        job: job.with_defaults(),
        files: material.files,
        assets: material.assets,
        models,
        breaker: breaker.unwrap_or(settings.breaker),
        repository,
        warnings: warnings.into_iter().chain(material.warnings.into_iter().take(20)).collect(),
        job_file,
    };
    let plan = match (&job.each, &job.plan) {
        (Some(each), _) => Some(each::plan(each, &spec, material.reads, &material.contents, &mut objects)?),
        (_, Some(draft)) => {
            Some(plan::check::resolve(draft, &spec, Origin::Job, None).map_err(|faults| faults.under("plan"))?)
        }
        (None, None) if job.is_whole() => {
            let mut plan = plan::check::resolve(&job.whole_plan(), &spec, Origin::Job, None)?;
            plan.steps[0].check = job.check.clone();
            Some(plan)
        }
        (None, None) => {
            check_plannable(&spec)?;
            job.plan_fallback.and_then(|_| fallback::plan(&spec))
        }
    };
    Ok(Compiled { job, spec, plan, objects })
}

fn resolve_models(job: &Job, settings: &Settings, sent: &BTreeMap<ModelName, ModelSettings>) -> BTreeMap<Role, Model> {
    let default: ModelName = DEFAULT_MODEL.parse().expect("the default model has a valid name");
    let resolve = |role: Role| {
        let name = job.model_for(role).0.or(settings.model.as_ref()).unwrap_or(&default);
        let given = sent.get(name).or(settings.models.get(name)).cloned().unwrap_or_default();
        (role, prices::model(name, &given, job))
    };
    job.roles().into_iter().map(resolve).collect()
}

/// A budget in dollars cannot be kept for a model whose price is unknown.
pub fn check_priced<'a>(faults: &mut Faults, key: &str, budget: &Budget, models: impl IntoIterator<Item = &'a Model>) {
    if let Some(model) = models.into_iter().find(|model| budget.usd.is_some() && model.price.is_none()) {
        let message = format!(
            "the price of {} is unknown; give its `usd_per_million` under `models` in the settings, or budget in tokens",
            model.name
        );
        faults.add(format!("{key}.usd"), message);
    }
}

/// Refuses material for which no plan could be valid, before the planner is paid to find that out.
fn check_plannable(spec: &RunSpec) -> Result<(), Faults> {
    let mut faults = Faults::default();
    // Agents read what they need.
    let has_tools = spec.repository.is_some() || spec.job.tools.iter().any(|tool| tool == "read");
    let Some(worker) = spec.models.get(&Role::Worker).filter(|_| !has_tools) else { return Ok(()) };
    for (position, file) in spec.inputs() {
        if let Err(message) = spec.require_text(position) {
            faults.add("files", message);
        } else if file.prompt_bytes() > worker.max_input_bytes() {
            let tokens = file.prompt_bytes() / BYTES_PER_TOKEN;
            faults.add("files", format!("`{}`, about {tokens} tokens, exceeds the context of {}; use `each`, which splits such files, or a larger model", file.name, worker.name));
        }
    }
    faults.into_result()
}
