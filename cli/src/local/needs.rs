//! Checking, before anything starts, that this command's own worker can do a job.

use std::collections::BTreeSet;

use muster_jobfile::{
    compile::DEFAULT_MODEL,
    job::{Job, unmetered},
    settings::Settings,
    submission::Submission,
};
use muster_llm::Providers;
use muster_types::{
    fault::{Faults, suggest},
    ids::ModelName,
    model::Role,
    tools::tool_capabilities,
};

use crate::output;

/// For a job that names no model, where OpenAI's key is set and Anthropic's is not.
const OPENAI_MODEL: &str = "openai/gpt-6.1-sol";

/// The default model of each vendor whose key is set.
pub fn default_models(providers: &Providers) -> impl Iterator<Item = ModelName> {
    let models = [DEFAULT_MODEL, OPENAI_MODEL].into_iter().filter_map(|name| name.parse().ok());
    models.filter(|model| providers.get(model).is_ok())
}

/// Gives a local job a model if it names none, and checks that this command can call each that it needs.
pub fn settle_models(submission: &mut Submission, settings: &Settings) -> Result<(), Faults> {
    let job = &mut submission.job;
    let providers = Providers::new(settings);
    submission.models = settings.models.clone();
    submission.deliveries = settings.deliveries();
    submission.breaker = Some(settings.breaker);
    let known = providers.describe().map(|(name, _)| name.to_string()).collect::<BTreeSet<String>>();
    for model in settings.models.keys().filter(|model| !known.contains(model.provider())) {
        output::warn(&format!("the settings of {model} apply to nothing, since there is no such provider."));
    }
    if job.roles().into_iter().any(|role| job.model_for(role).0.is_none()) {
        let callable = default_models(&providers).next();
        let remedy = "no model is named, and no API key is set; set ANTHROPIC_API_KEY or OPENAI_API_KEY, or pass --model for a provider in your settings";
        let only_merges = job.roles() == [Role::Synthesizer];
        let remedy = format!(
            "{remedy}{}",
            if only_merges { ". To collect the results with no model, add `merge: collect`" } else { "" }
        );
        job.model = Some(
            settings
                .model
                .clone()
                .or(callable)
                .or_else(|| DEFAULT_MODEL.parse().ok().filter(|_| submission.plan_only && !job.needs_planner()))
                .ok_or_else(|| Faults::one("", remedy))?,
        );
    }
    let mut faults = Faults::default();
    let mut seen = BTreeSet::new();
    if !submission.plan_only {
        check_capabilities(job, settings, &mut faults);
    }
    let called = job.roles().into_iter().filter(|role| !submission.plan_only || *role == Role::Planner);
    for (model, key) in called.map(|role| job.model_for(role)) {
        if let Some(Err(why)) = model.filter(|model| seen.insert(model.provider())).map(|model| providers.get(model)) {
            faults.add(key, why.to_string());
        }
    }
    faults.into_result()
}

/// Checks that this command's worker has the MCP servers and the agents that `job` names.
fn check_capabilities(job: &Job, settings: &Settings, faults: &mut Faults) {
    for capability in
        tool_capabilities(&job.all_tools()).iter().filter(|capability| !settings.capabilities().contains(capability))
    {
        faults.add("tools", format!("`{capability}` is not in the settings; add it under `mcp` there"));
    }
    let agents = settings.all_agents();
    let entrants = job.all_editors();
    let key = [("agent", job.agent.is_some()), ("agents", !job.agents.is_empty()), ("plan", true)];
    let key = key.into_iter().find_map(|(key, is_set)| is_set.then_some(key)).unwrap_or_default();
    for name in entrants.iter().filter_map(|it| it.agent.clone()).collect::<BTreeSet<_>>() {
        let fault = match agents.get(&name) {
            None => {
                let remedy = suggest(&name, agents.keys().map(String::as_str), "add it under `agents` in the settings");
                format!("`{name}` is not a known agent; {remedy}")
            }
            Some(agent) if agent.program().is_none() => {
                format!("the agent `{name}` is not installed: there is no program `{}`", agent.command[0])
            }
            Some(agent) if agent.route().is_none() && job.must_meter() => unmetered(&name, "has no proxy"),
            Some(agent)
                if agent.route().is_none()
                    && entrants.iter().any(|it| it.agent.as_ref() == Some(&name) && it.model.is_some()) =>
            {
                format!("the agent `{name}` has no proxy, so it chooses its own model; name none for it")
            }
            Some(_) => continue,
        };
        faults.add(key, fault);
    }
}
