//! Compiling a submission into the spec and plan that a run starts with, or into the faults that stop it.
//! No model is called.

mod blocks;
mod cascade;
mod columns;
mod delivery;
mod each;
mod fallback;
mod files;
mod header;
mod inputs;
mod kept;
mod objects;
mod order;
mod pitfalls;
mod preview;
mod prices;
mod repository;
mod rows;
mod steps;

use std::collections::BTreeMap;

use muster_types::{
    codec,
    fault::Faults,
    ids::ModelName,
    model::{BYTES_PER_TOKEN, Model, Role},
    money::Budget,
    plan::{Origin, Plan},
    spec::{Gold, RunSpec},
    text,
    wire::Submitted,
};

use self::kept::EarlierResults;
pub use self::{
    objects::{ObjectStore, Objects},
    preview::{is_table, preview},
    prices::model as resolve_model,
};
use crate::{
    job::Job,
    plan,
    settings::{ModelSettings, Settings, check_models},
    submission::Submission,
};

/// For a job that names no model, under settings that name none.
pub const DEFAULT_MODEL: &str = "anthropic/claude-sonnet-5-5";

pub const KEEP_NEEDS_EACH: &str = "only a job with `each`, or whose first step is one, has a result for each input to keep; for another, use `cache: true`";

const NOTHING_KEPT: &str = "--keep keeps nothing, since no input is the same as one that has a result in that run. A row must have the same columns and values, and a file the same name and contents.";

/// A job that is ready to start.
pub struct Compiled {
    /// As it was written.
    pub job: Job,
    pub spec: RunSpec,
    /// The job's own plan, or the fallback for a planner that fails.
    pub plan: Option<Plan>,
}

/// The journal entry that starts a run. `objects` must be finished before it is written.
pub fn prepare(submission: Submission, settings: &Settings, objects: &mut Objects) -> Result<Submitted, Faults> {
    let pool = submission.pool();
    let plan_only = submission.plan_only;
    let pilot = submission.pilot.map(u32::from);
    let Compiled { job, spec, plan } = compile(submission, settings, objects)?;
    let user = objects.user.clone();
    if let Some(user) = settings.users.iter().find(|it| Some(&it.name) == user.as_ref()) {
        user.check_can_be_charged(&spec)?;
    }
    let plan = plan.map(|plan| objects.add(codec::encode(&plan)));
    let spec = objects.add(spec.encode(&job, user.as_ref()));
    Ok(Submitted { spec, plan, pool, plan_only, pilot, user })
}

pub fn compile(submission: Submission, settings: &Settings, objects: &mut Objects) -> Result<Compiled, Faults> {
    let Submission {
        mut job,
        files,
        repository,
        models,
        deliveries,
        breaker,
        job_file,
        keep,
        pilot,
        warnings: noticed,
        ..
    } = submission;
    job.validate()?;
    let mut faults = Faults::default();
    check_models(&mut faults, &models);
    let mut models = resolve_models(&job, settings, &models);
    let declared = settings.deliveries().into_iter().chain(deliveries).collect();
    delivery::assign(&mut faults, job.delivery, &mut models, &declared);
    cascade::check_models(&mut faults, &models);
    check_priced(&mut faults, "budget", &job.budget, models.values());
    let working =
        || models.iter().filter(|(role, _)| !matches!(role, Role::Planner | Role::Synthesizer)).map(|(_, model)| model);
    for (index, subtask) in job.subtasks().enumerate().filter(|(_, subtask)| subtask.run.is_none()) {
        check_priced(&mut faults, &format!("plan.subtasks[{index}].budget"), &subtask.budget, working());
    }
    if keep.is_some() && job.first_each().is_none() {
        faults.add("keep", KEEP_NEEDS_EACH);
    }
    for (key, each) in job.all_each().filter(|(_, each)| each.run.is_none()) {
        check_priced(&mut faults, &format!("{key}.budget"), &each.budget, working());
    }
    faults.into_result()?;

    let repository::Received { repository, tracked, matching, imports, warnings } =
        repository::receive(&job, repository, objects)?;
    let material = files::sort(&mut job, tracked, matching.as_ref(), files, objects)?;
    let mut spec = RunSpec {
        job: job.with_defaults(),
        files: material.files,
        assets: material.assets,
        models,
        breaker: breaker.unwrap_or(settings.breaker),
        repository,
        warnings: warnings.into_iter().chain(noticed.iter().take(20).map(|warning| text::line(warning, 600))).collect(),
        job_file,
        pages: vec![],
        gold: Gold::default(),
        imports,
    };
    let plan = match &job.plan {
        _ if spec.job.split.is_by_input() => {
            let earlier = match keep.zip(job.first_each()) {
                Some((keep, each)) => EarlierResults::read(
                    &files::receive(keep, encoding_rs::UTF_8, objects)?.0.content,
                    &each.gold,
                    objects,
                )?,
                None => EarlierResults::default(),
            };
            let table = job.table();
            let inputs = match table.as_ref().zip(material.table) {
                Some((table, position)) => inputs::of_table(&job, table, position, &mut spec, &earlier, objects)?,
                None => inputs::of_files(&spec, &material.blank, &earlier),
            };
            spec.warnings.extend(pitfalls::check(&job, &inputs.columns)?);
            if !earlier.is_empty() && inputs.all.iter().all(|input| input.kept.is_none()) {
                spec.warnings.push(NOTHING_KEPT.into());
            }
            let plan = steps::empty_plan(&job, &spec, material.reads, &inputs.columns)?;
            let key = table.map_or("files", |table| table.key);
            let options = each::Options {
                key,
                pilot: pilot.map(u32::from),
                cascade: job.cascade.as_ref(),
                is_ordered: job.is_ordered(),
            };
            let plan = each::add_subtasks(plan, &inputs.all, &options, &spec, objects)?;
            spec.warnings.extend(cascade::warning(&job, &plan));
            if job.is_ordered() {
                spec.warnings.extend(order::warnings(&plan, &spec));
            }
            Some(plan)
        }
        Some(draft) => {
            Some(plan::check::resolve(draft, &spec, Origin::Job, None).map_err(|faults| faults.under("plan"))?)
        }
        None if job.is_whole() => {
            let mut plan = plan::check::resolve(&job.whole_plan(), &spec, Origin::Job, None)?;
            plan.steps[0].check = job.check.clone();
            Some(plan)
        }
        None => {
            check_plannable(&spec)?;
            job.plan_fallback.and_then(|_| fallback::plan(&spec))
        }
    };
    Ok(Compiled { job, spec, plan })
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
