//! `muster doctor`. It calls a model only with `--call`.

use std::path::Path;

use anyhow::{Result, bail};
use indexmap::IndexSet;
use muster_git::Git;
use muster_jobfile::{compile::resolve_model, job::Job, settings::Settings};
use muster_llm::{Finding, Providers};
use muster_types::{api::Access, ids::ModelName, overview::Fleet, report::Progress, text, wire, wire::WorkerInfo};
use muster_worker::process::{can_confine, check_sandbox, sandbox_warning};

use super::Link;
use crate::{
    exit::Exit,
    local,
    local::{nats, nats_program},
    output,
};

const UNCONFINED: &str =
    "can read the worker's files and use the network; set `commands: {sandbox: strict}` in its settings";

pub async fn doctor(link: &mut Link, call: Option<Vec<ModelName>>) -> Result<Exit> {
    let exit = check_readiness(link).await?;
    let Some(named) = call else { return Ok(exit) };
    if !link.is_local() {
        output::print("These calls use this machine's settings and keys, and not those of the fleet's workers.")?;
    }
    let all_work = call_models(&link.settings()?, named).await?;
    Ok(if exit == Exit::Succeeded && !all_work { Exit::Failed } else { exit })
}

/// Calls from this machine, with its settings and keys. Returns whether nothing failed.
async fn call_models(settings: &Settings, mut models: Vec<ModelName>) -> Result<bool> {
    let providers = Providers::new(settings);
    if models.is_empty() {
        models =
            settings.model.iter().chain(settings.models.keys()).cloned().collect::<IndexSet<_>>().into_iter().collect();
    }
    if models.is_empty() {
        models.extend(local::default_models(&providers));
    }
    if models.is_empty() {
        let why =
            "there is no model to call; set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name one, as in --call local/llama";
        return Err(Exit::BadInput.error(why));
    }
    let mut all_work = true;
    for name in models {
        let model = resolve_model(&name, &settings.models.get(&name).cloned().unwrap_or_default(), &Job::default());
        let findings = match providers.get(&name) {
            Ok(provider) => provider.probe(&model).await,
            Err(why) => vec![("call", Finding::Fails(why.to_string()))],
        };
        for (what, finding) in findings {
            all_work &= !matches!(finding, Finding::Fails(_));
            let (mark, said) = match finding {
                Finding::Works(said) => ("ok", said),
                Finding::Lacks(said) => ("off", said),
                Finding::Fails(said) => ("FAIL", said),
            };
            output::print(&format!("{mark:<5} {name} {what}: {said}"))?;
        }
    }
    Ok(all_work)
}

async fn check_readiness(link: &mut Link) -> Result<Exit> {
    let mut exit = Exit::Succeeded;
    let mut show = |what: &str, finding: Result<String>| {
        if let (Err(error), Exit::Succeeded) = (&finding, exit) {
            exit = Exit::of(error);
        }
        let (mark, said) = finding.map_or_else(|error| ("FAIL", format!("{error:#}")), |said| ("ok", said));
        output::print(&format!("{mark:<5} {what}: {said}")).map(|()| mark == "ok")
    };
    if !link.is_local() {
        show("fleet", fleet(link).await)?;
        describe_sharing(link).await?;
        return Ok(exit);
    }
    if show("nats-server", nats_server(link).await)? {
        show("local mode", local_mode(link).await)?;
    }
    // Only a job with `repo` needs these.
    let git = Git::isolated(Path::new("/")).version().await;
    output::print(&git.map_or_else(|why| format!("off   git: {why}"), |version| format!("ok    git: {version}")))?;
    output::print(if can_confine() {
        "ok    Landlock: a code job's commands can write only in their worktree"
    } else {
        "off   Landlock: this system lacks it, so a code job's commands can write wherever you can"
    })?;
    match link.settings() {
        Err(error) => drop(show("settings", Err(error))?),
        // A job of commands needs no model, so a provider without its key is no failure.
        Ok(settings) => {
            if settings.commands.is_strict() {
                let checked = check_sandbox(&settings.commands).await;
                show(
                    "sandbox",
                    checked.map(|()| "commands read only their own and the system's files, and have no network".into()),
                )?;
                if let Some(warning) = sandbox_warning(&settings.commands) {
                    output::print(&format!("off   sandbox: {warning}"))?;
                }
            } else {
                output::print(
                    "off   sandbox: commands can read your files and use the network; to stop that, set `commands: {sandbox: strict}`",
                )?;
            }
            for (name, state) in Providers::new(&settings).describe() {
                output::print(&state.map_or_else(
                    |why| format!("off   provider {name}: {why}"),
                    |place| format!("ok    provider {name}: {place}"),
                ))?;
            }
            for (name, agent) in settings.all_agents() {
                let how = if agent.route().is_some() {
                    "metered when the job gives it a model"
                } else {
                    "makes its own calls"
                };
                output::print(&agent.program().map_or_else(
                    || format!("off   agent {name}: `{}` is not installed", agent.command[0]),
                    |program| format!("ok    agent {name}: {}, {how}", program.display()),
                ))?;
            }
        }
    }
    Ok(exit)
}

async fn nats_server(link: &Link) -> Result<String> {
    let program = match nats_program::find(link.global.nats_server.as_deref()).await? {
        Ok(program) => program,
        Err(_) if link.global.install_nats => nats::install().await?,
        Err(lack) => bail!("{lack}; {}", nats::REMEDY),
    };
    Ok(format!("{} at {}", program.version, program.path.display()))
}

async fn local_mode(link: &mut Link) -> Result<String> {
    let runs: Vec<Progress> = link.client().await?.all("runs").await?;
    Ok(format!("starts, and has {} in {}", text::count(runs.len(), "run"), local::home()?.display()))
}

async fn fleet(link: &mut Link) -> Result<String> {
    let workers: Vec<WorkerInfo> = link.client().await?.get("workers", &[]).await?;
    if workers.is_empty() {
        bail!("the coordinator answers, but has no workers; start muster-worker on the same NATS");
    }
    let describe = |worker: &WorkerInfo| {
        let providers = if worker.providers.is_empty() { "none".into() } else { worker.providers.join(" ") };
        let commands = if worker.commands { "runs commands" } else { "runs no commands" };
        let capabilities: String = worker.capabilities.iter().map(|capability| format!(", {capability}")).collect();
        let version = if worker.wire == wire::VERSION { "" } else { ", of another wire version" };
        format!(
            "\n      {}: pool {}, {}, {commands}, providers: {providers}{capabilities}{version}",
            worker.name,
            worker.pool,
            text::count(worker.slots, "slot")
        )
    };
    let listed: String = workers.iter().map(describe).collect();
    if let Some(trouble) = workers.iter().find_map(|worker| worker.trouble.as_ref()) {
        bail!("{trouble}{listed}");
    }
    let aside = workers.iter().filter_map(|worker| {
        Some(format!(
            "the worker {} is set aside, for a fault that others lack ({})",
            worker.name,
            worker.set_aside.as_ref()?
        ))
    });
    if let Some(aside) = aside.reduce(|all, one| format!("{all}; {one}")) {
        bail!("{aside}{listed}");
    }

    let differs = |one: &&WorkerInfo| {
        let mut pulling = workers.iter().filter(|other| other.pool == one.pool && !other.draining && !one.draining);
        pulling.any(|other| {
            (&other.providers, &other.capabilities, other.commands) != (&one.providers, &one.capabilities, one.commands)
        })
    };
    if let Some(WorkerInfo { pool, .. }) = workers.iter().find(differs) {
        bail!("the workers of the pool {pool} differ, so it does only what they all can; start them alike{listed}");
    }
    Ok(format!("a coordinator leads {}{listed}", text::count(workers.len(), "worker")))
}

/// Whose the token is, and which pools run commands that are not confined. An unreachable fleet has been reported already.
async fn describe_sharing(link: &mut Link) -> Result<()> {
    let client = link.client().await?;
    let (Ok(access), Ok(fleet)) = (client.get::<Access>("access", &[]).await, client.get::<Fleet>("fleet", &[]).await)
    else {
        return Ok(());
    };
    if let Some(name) = access.user {
        let spend = fleet
            .users
            .iter()
            .find(|user| user.name == name)
            .map(|user| format!(", with {}", output::users::spend(user)));
        output::print(&format!("ok    user: {name}{}", spend.unwrap_or_default()))?;
    }
    let unconfined =
        fleet.workers.iter().map(|it| &it.worker).filter(|worker| worker.commands && !worker.strict_sandbox);
    for pool in unconfined.map(|worker| &worker.pool).collect::<IndexSet<_>>() {
        output::print(&format!("off   sandbox: commands in the pool {pool} {UNCONFINED}"))?;
    }
    Ok(())
}
