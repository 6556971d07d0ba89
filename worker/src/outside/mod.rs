//! One step of an outside agent: its program runs in the worktree until it exits. What that was worth is for the
//! agent's loop to judge.

mod launch;
mod output;
mod proxy;

use std::{ffi::OsString, fs};

use muster_shared::{
    agents::Agent,
    code::Code,
    job,
    money::Tokens,
    outcome::{Cause, Failure},
    settings::Api,
    text,
    wire::{Hearsay, Reception, Settlement},
};
use reqwest::header::HeaderMap;

use self::{
    launch::Launch,
    proxy::{Proxy, Queued, refusal},
};
use crate::{
    attempt::{Attempt, Halt},
    model::{Adaptation, Raw},
    process::{Finished, Folder, Running},
};

/// What an agent is given.
pub struct Brief<'a> {
    pub name: &'a str,
    pub folder: &'a Folder,
    pub prompt: &'a str,
    /// The subtask's own.
    pub files: Vec<OsString>,
    pub code: &'a Code,
}

impl Attempt<'_> {
    /// Gives the agent's last words.
    pub(crate) async fn drive(&mut self, brief: Brief<'_>) -> Result<String, Halt> {
        let api = |attempt: &Self| Some(attempt.provider().ok()?.api_for_agents(attempt.assignment.model.as_ref()?));
        let first = api(self);
        match self.drive_once(&brief).await {
            // The provider has said which protocol takes tools, so the agent starts again in that one.
            Err(Halt::Failed { failure, .. }) if failure.cause == Cause::BadRequest && api(self) != first => {
                self.drive_once(&brief).await
            }
            result => result,
        }
    }

    async fn drive_once(&mut self, brief: &Brief<'_>) -> Result<String, Halt> {
        self.require_commands()?;
        let (name, settings) = (brief.name, &self.worker.options.settings);
        let agent = settings.all_agents().remove(name).filter(|agent| agent.program().is_some());
        let lacking = || format!("the agent `{name}` is not installed on the worker {}; install it", self.worker.name);
        let agent = agent.ok_or_else(|| Failure::new(Cause::Unavailable, lacking()))?;
        let mut launch = Launch::new(&agent, brief, settings.commands.clone());
        launch.variables.extend(self.variables());
        self.log(&format!("prompt for {name}"), brief.prompt);
        let (finished, has_answer) = match agent.route().zip(self.assignment.model.as_ref()) {
            Some((route, model)) => {
                let route = route.speaking(self.provider()?.api_for_agents(model));
                let proxy = Proxy::start(route.api).await?;
                let launch = launch.through(route, &proxy, model.name.name(), brief.folder)?;
                self.drive_through(launch.start(brief).await?, proxy, route.api, name).await?
            }
            None if brief.code.must_meter => {
                return Err(Failure::new(Cause::BadRequest, job::unmetered(name, "has no proxy")).into());
            }
            None => {
                (self.drive_directly(launch.directly(&agent, self.usd_left(brief.code)), &agent, brief).await?, false)
            }
        };
        let printed = finished.printed();
        // An error that the agent got past is of no account, and the proxy knows when it did.
        let error = output::error(&agent, &printed).filter(|_| !has_answer || finished.failure().is_some());
        let reason = match (finished.failure(), error) {
            (None, None) => return Ok(output::answer(&agent, &String::from_utf8_lossy(&finished.stdout))),
            (None, Some(line)) => format!("printed an error: {}", text::line(line, 600)),
            (Some(how), line) => format!("{how}: {}", text::clip(line.unwrap_or(printed.trim()), 600)),
        };
        Err(Failure::new(Cause::AgentFailed, format!("the agent `{name}` {}", reason.trim_end_matches([':', ' '])))
            .into())
    }

    /// Also says whether it made any call. It has failed if its last did, whatever it goes on to say.
    async fn drive_through(
        &mut self,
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
            match self.timed(next).await {
                Ok(Some(queued)) if queued.reply.is_closed() => {}
                Ok(Some(queued)) => match self.relay(api, queued).await {
                    Ok(verdict) => last = Some(verdict),
                    Err(halt) => break Err(halt),
                },
                ended => break ended.map(drop),
            }
        };
        let finished = running.finish().await;
        self.log(&format!("output of {name}"), &finished.printed());
        served?;
        Ok((finished, last.transpose()?.is_some()))
    }

    /// Answers one request. The inner error is one that the agent may get past, and the outer one ends its step.
    async fn relay(&mut self, api: Api, Queued { headers, body, reply }: Queued) -> Result<Result<(), Failure>, Halt> {
        let (raw, verdict) = self.forward(api, &headers, &body).await?;
        // An agent that has stopped listening has been charged all the same.
        let _ = reply.send(raw);
        Ok(verdict)
    }

    async fn forward(
        &mut self,
        api: Api,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<(Raw, Result<(), Failure>), Halt> {
        let model = self.model()?;
        let provider = self.provider()?;
        let mut cap = model.max_output_tokens;
        loop {
            let request = match provider.relayed(model, api, headers, body, cap) {
                Ok(request) => request,
                Err(why) => return Ok((refusal(400, &why), Err(Failure::new(Cause::BadRequest, why)))),
            };
            let (mut exchange, result) = self.pass(&request, None).await?;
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
    fn usd_left(&self, code: &Code) -> Option<f64> {
        let reported = |call: &Settlement| if let Some(Hearsay::Reported { usd }) = call.hearsay { usd } else { None };
        Some(code.usd_left? - self.calls.iter().filter_map(reported).sum::<f64>())
    }

    async fn drive_directly(&mut self, launch: Launch, agent: &Agent, brief: &Brief<'_>) -> Result<Finished, Halt> {
        let (call, usage) = (self.get_permit(Tokens::default()).await?, agent.usage.clone().unwrap_or_default());
        let file = usage.file.as_ref().map(|name| brief.folder.scratch().join(name));
        // The last iteration's figures are counted already.
        file.iter().for_each(|path| drop(fs::remove_file(path)));
        let mut running = launch.start(brief).await?;
        let ended = self.timed(running.wait()).await;
        let finished = running.finish().await;
        self.log(&format!("output of {}", brief.name), &finished.printed());
        let account = file.map_or_else(|| finished.stdout.clone(), |path| fs::read(path).unwrap_or_default());
        let (tokens, hearsay) = output::usage(&usage, &String::from_utf8_lossy(&account));
        let settlement = Settlement { call: call.number, tokens, metered: true, hearsay: Some(hearsay), request: None };
        self.tell_cost(call, settlement, Reception::Unknown {}, vec![]).await;
        ended.map(|()| finished)
    }
}
