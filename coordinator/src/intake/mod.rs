//! Turning a submission into what a run starts with, or into the faults that stop it. No model is called.

mod catalogue;
mod columns;
mod each;
mod fallback;
mod header;
mod material;
mod repository;
mod rows;

use std::collections::BTreeMap;

use bytes::Bytes;
use muster_shared::{
    api::Submission,
    blob::{self, Blob},
    codec,
    fault::Faults,
    ids::{ModelName, Writer},
    job::{Job, Role},
    money::Budget,
    plan::{self, Origin, Plan},
    settings::{ModelSettings, Settings, check_models},
    setup::{BYTES_PER_TOKEN, Model, Setup},
    wire::Submitted,
};

pub use self::catalogue::model as resolve_model;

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

pub fn prepare(submission: Submission, settings: &Settings) -> Result<(Submitted, Objects), Faults> {
    let pool = submission.pool.clone().or(submission.job.pool.clone()).unwrap_or_default();
    let (plan_only, pilot) = (submission.plan_only, submission.pilot.map(u32::from));
    let (setup, plan, mut objects) = resolve(submission, settings)?;
    let plan = plan.map(|plan| objects.add(codec::encode(&plan)));
    Ok((Submitted { setup: objects.add(codec::encode(&setup)), plan, pool, plan_only, pilot }, objects))
}

pub(crate) fn resolve(submission: Submission, settings: &Settings) -> Result<(Setup, Option<Plan>, Objects), Faults> {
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
    let material = material::sort(&mut job, tracked, files, &mut objects)?;
    let setup = Setup {
        job,
        files: material.files,
        assets: material.assets,
        models,
        breaker: breaker.unwrap_or(settings.breaker),
        repository,
        warnings: warnings.into_iter().chain(material.warnings.into_iter().take(20)).collect(),
        job_file,
    };
    let plan = match (&setup.job.each, &setup.job.plan) {
        (Some(each), _) => Some(each::plan(each, &setup, material.reads, &material.contents, &mut objects)?),
        (_, Some(spec)) => {
            Some(plan::check::resolve(spec, &setup, Origin::Job, None).map_err(|faults| faults.under("plan"))?)
        }
        (None, None) if setup.job.is_whole() => {
            let mut plan = plan::check::resolve(&setup.job.whole_plan(), &setup, Origin::Job, None)?;
            plan.steps[0].check = setup.job.check.clone();
            Some(plan)
        }
        (None, None) => {
            check_plannable(&setup)?;
            fallback::plan(&setup)
        }
    };
    Ok((setup, plan, objects))
}

fn resolve_models(job: &Job, settings: &Settings, sent: &BTreeMap<ModelName, ModelSettings>) -> BTreeMap<Role, Model> {
    let default: ModelName = DEFAULT_MODEL.parse().expect("the default model has a valid name");
    let resolve = |role: Role| {
        let name = job.model_for(role).0.or(settings.model.as_ref()).unwrap_or(&default);
        let given = sent.get(name).or(settings.models.get(name)).cloned().unwrap_or_default();
        (role, catalogue::model(name, &given, job))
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
fn check_plannable(setup: &Setup) -> Result<(), Faults> {
    let mut faults = Faults::default();
    // Agents read what they need.
    let has_tools = setup.repository.is_some() || setup.job.tools.iter().any(|tool| tool == "read");
    let Some(worker) = setup.models.get(&Role::Worker).filter(|_| !has_tools) else { return Ok(()) };
    for (position, file) in setup.inputs() {
        if let Err(message) = setup.require_text(position) {
            faults.add("files", message);
        } else if file.prompt_bytes() > worker.room() {
            let tokens = file.prompt_bytes() / BYTES_PER_TOKEN;
            faults.add("files", format!("`{}`, about {tokens} tokens, exceeds the context of {}; use `each`, which splits such files, or a larger model", file.name, worker.name));
        }
    }
    faults.into_result()
}
