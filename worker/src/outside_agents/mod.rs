//! One step of an outside agent: its program runs in the worktree until it exits. What that was worth is for the
//! agent's loop to judge.

mod launch;
mod output;
mod proxy;

use std::{ffi::OsString, fs};

use muster_jobfile::{
    job::unmetered,
    settings::{Api, agents::Agent},
};
use muster_llm::{Adaptation, Raw};
use muster_types::{
    failure::{Cause, Failure},
    money::Usd,
    text,
    wire::{CallBounds, CallOutcome, CodeContext, SelfReportedUsage, Settlement},
};
use reqwest::header::HeaderMap;

use self::{
    launch::Launch,
    proxy::{Proxy, Queued, refusal},
};
use crate::{
    context::AttemptContext,
    outcome::Halt,
    process::{Finished, Folder, Running},
};

/// What an agent is given.
pub struct AgentInput<'a> {
    pub name: &'a str,
    pub folder: &'a Folder,
    pub prompt: &'a str,
    /// The subtask's own.
    pub files: Vec<OsString>,
    pub code: &'a CodeContext,
}

/// Gives the agent's last words.
pub async fn run_outside_agent(cx: &mut AttemptContext<'_>, input: AgentInput<'_>) -> Result<String, Halt> {
    let api = |cx: &AttemptContext<'_>| Some(cx.gateway.provider().ok()?.api_for_agents(cx.assignment.model.as_ref()?));
    let first = api(cx);
    match run_once(cx, &input).await {
        // The provider has said which protocol takes tools, so the agent starts again in that one.
        Err(Halt::Failed { failure, .. }) if failure.cause == Cause::BadRequest && api(cx) != first => {
            run_once(cx, &input).await
        }
        result => result,
    }
}

async fn run_once(cx: &mut AttemptContext<'_>, input: &AgentInput<'_>) -> Result<String, Halt> {
    cx.commands.require()?;
    let name = input.name;
    let settings = &cx.host.settings;
    let agent = settings.all_agents().remove(name).filter(|agent| agent.program().is_some());
    let lacking = || format!("the agent `{name}` is not installed on the worker {}; install it", cx.host.name);
    let agent = agent.ok_or_else(|| Failure::new(Cause::Unavailable, lacking()))?;
    let mut launch = Launch::new(&agent, input, settings.commands.clone());
    launch.variables.extend(cx.commands.variables());
    cx.log.add(&format!("prompt for {name}"), input.prompt);
    let (finished, has_answer) = match agent.route().zip(cx.assignment.model.as_ref()) {
        Some((route, model)) => {
            let route = route.speaking(cx.gateway.provider()?.api_for_agents(model));
            let proxy = Proxy::start(route.api).await?;
            let launch = launch.through(route, &proxy, model.name.name(), input.folder)?;
            run_through_proxy(cx, launch.start(input).await?, proxy, route.api, name).await?
        }
        None if settings.commands.is_strict() => {
            let why = format!(
                "the agent `{name}` makes its own calls, and this worker's sandbox has no network; give it a model, so that its calls go through muster"
            );
            return Err(Failure::new(Cause::BadRequest, why).into());
        }
        None if input.code.must_meter => {
            return Err(Failure::new(Cause::BadRequest, unmetered(name, "has no proxy")).into());
        }
        None => (run_directly(cx, launch.directly(&agent, remaining_usd(cx, input.code)), &agent, input).await?, false),
    };
    let printed = finished.printed();
    // An error that the agent got past is of no account, and the proxy knows when it did.
    let error = output::error(&agent, &printed).filter(|_| !has_answer || finished.failure().is_some());
    let reason = match (finished.failure(), error) {
        (None, None) => return Ok(output::answer(&agent, &String::from_utf8_lossy(&finished.stdout))),
        (None, Some(line)) => format!("printed an error: {}", text::line(line, 600)),
        (Some(how), line) => format!("{how}: {}", text::clip(line.unwrap_or(printed.trim()), 600)),
    };
    Err(Failure::new(Cause::AgentFailed, format!("the agent `{name}` {}", reason.trim_end_matches([':', ' ']))).into())
}

/// Also says whether it made any call. It has failed if its last did, whatever it goes on to say.
async fn run_through_proxy(
    cx: &mut AttemptContext<'_>,
    mut running: Running,
    mut proxy: Proxy,
    api: Api,
    name: &str,
) -> Result<(Finished, bool), Halt> {
    let mut last = None;
    let served = loop {
        let next = async {
            tokio::select! {
                () = running.wait() => None,
                queued = proxy.requests.recv() => queued,
            }
        };
        match cx.timer.run(next).await {
            Ok(Some(queued)) if queued.reply.is_closed() => {}
            Ok(Some(queued)) => match relay(cx, api, queued).await {
                Ok(verdict) => last = Some(verdict),
                Err(halt) => break Err(halt),
            },
            ended => break ended.map(drop),
        }
    };
    let finished = running.finish().await;
    cx.log.add(&format!("output of {name}"), &finished.printed());
    served?;
    Ok((finished, last.transpose()?.is_some()))
}

/// Answers one request. The inner error is one that the agent may get past, and the outer one ends its step.
async fn relay(
    cx: &mut AttemptContext<'_>,
    api: Api,
    Queued { headers, body, reply }: Queued,
) -> Result<Result<(), Failure>, Halt> {
    let (raw, verdict) = forward(cx, api, &headers, &body).await?;
    // An agent that has stopped listening has been charged all the same.
    let _ = reply.send(raw);
    Ok(verdict)
}

async fn forward(
    cx: &mut AttemptContext<'_>,
    api: Api,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<(Raw, Result<(), Failure>), Halt> {
    let model = cx.gateway.model()?;
    let provider = cx.gateway.provider()?;
    let mut cap = model.max_output_tokens;
    loop {
        let request = match provider.relayed(model, api, headers, body, cap) {
            Ok(request) => request,
            Err(why) => {
                return Ok((refusal(400, &why.to_string()), Err(Failure::new(Cause::BadRequest, why.to_string()))));
            }
        };
        let (mut exchange, result) = cx.gateway.send(&request, None).await?;
        let raw = exchange.raw.take().unwrap_or_default();
        let failure = match result {
            Ok(()) => return Ok((raw, Ok(()))),
            Err(Halt::Failed { failure, .. }) => failure,
            Err(halt) => return Err(halt),
        };
        let failure = match provider.adapt(model, None, &request, &exchange, failure) {
            Adaptation::Fail(failure) => failure,
            Adaptation::Resend { cap: lower, .. } => {
                cap = lower;
                continue;
            }
        };
        return match failure.cause {
            Cause::Truncated | Cause::Refused if !failure.is_permanent => Ok((raw, Ok(()))),
            Cause::BadRequest | Cause::BadOutput | Cause::ContextOverflow | Cause::ProviderError => {
                Ok((if raw.status < 400 { refusal(502, &failure.reason) } else { raw }, Err(failure)))
            }
            _ => Err(failure.into()),
        };
    }
}

/// What was left as the attempt started, less what its agent has reported since.
fn remaining_usd(cx: &AttemptContext<'_>, code: &CodeContext) -> Option<Usd> {
    let reported = |call: &Settlement| {
        if let Some(SelfReportedUsage::Reported { usd }) = call.self_reported { usd } else { None }
    };
    Some(code.usd_left? - cx.gateway.calls.iter().filter_map(reported).sum::<Usd>())
}

async fn run_directly(
    cx: &mut AttemptContext<'_>,
    launch: Launch,
    agent: &Agent,
    input: &AgentInput<'_>,
) -> Result<Finished, Halt> {
    let call = cx.gateway.get_permit(CallBounds::SelfReported).await?;
    let usage = agent.usage.clone().unwrap_or_default();
    let file = usage.file.as_ref().map(|name| input.folder.scratch().join(name));
    // The last iteration's figures are counted already.
    file.iter().for_each(|path| drop(fs::remove_file(path)));
    let mut running = launch.start(input).await?;
    let ended = cx.timer.run(running.wait()).await;
    let finished = running.finish().await;
    cx.log.add(&format!("output of {}", input.name), &finished.printed());
    let account = file.map_or_else(|| finished.stdout.clone(), |path| fs::read(path).unwrap_or_default());
    let (tokens, self_reported) = output::usage(&usage, &String::from_utf8_lossy(&account));
    let settlement = Settlement {
        call: call.number,
        tokens,
        metered: true,
        self_reported: Some(self_reported),
        request: None,
        is_discounted: false,
    };
    cx.gateway.report_cost(call, settlement, CallOutcome::Unknown {}, vec![]).await;
    ended.map(|()| finished)
}
