//! The commands, and the coordinator that they talk to.

mod doctor;
mod eval;
mod fetch;
mod gc;
mod inspect;
mod label;
mod people;
mod results;
mod start;
mod ui;

use anyhow::Result;
use clap::CommandFactory;
use muster_jobfile::{job::Job, settings::Settings};
use schemars::schema_for;

use crate::{
    args::{Args, Command, Document, Global},
    client::Client,
    exit::Exit,
    job, local,
    local::Session,
    naming, output,
};

pub async fn perform(Args { command, mut global }: Args) -> Result<Exit> {
    global.server.take_if(|server| server.is_empty());
    let mut link = Link { global, session: None };
    let outcome = dispatch(&mut link, command).await;
    link.close().await;
    outcome
}

async fn dispatch(link: &mut Link, mut command: Command) -> Result<Exit> {
    command.job_mut().into_iter().for_each(job::recover_from_patterns);
    let deletes = command.deletes();
    for run in command.runs_mut() {
        *run = naming::resolve(&link.client().await?, run, deletes).await?;
    }
    match command {
        Command::Run { job, label: Some(label), publish, follow, .. } => {
            label::run(link, &job, &label, &publish, &follow).await
        }
        Command::Run { job, label: None, pilot, publish, follow } => {
            start::run(link, &job, pilot, &publish, &follow).await
        }
        Command::Plan { job, slots } => start::plan(link, &job, slots).await,
        Command::Submit { job, pilot } => start::submit(link, &job, pilot).await,
        Command::Resume { again, finish } => start::again(link, &again, start::Again::Resume { finish }).await,
        Command::Retry(again) => start::again(link, &again, start::Again::Retry).await,
        Command::Watch(shown) => start::watch(link, &shown).await,
        Command::Cancel { run, delete: false } => start::cancel(link, &run).await,
        Command::Cancel { run, delete: true } => gc::discard(link, &run).await,
        Command::Approve(args) => people::approve(link, &args).await,
        Command::Review(args) => people::review(link, &args).await,
        Command::Ui(args) => ui::serve(link, &args).await,
        Command::Eval(args) => eval::run(link, &args).await,
        Command::Gc(args) => gc::gc(link, args).await,
        Command::List { json } => inspect::list(link, json).await,
        Command::Status(shown) => inspect::status(link, &shown).await,
        Command::Result(args) => results::result(link, &args).await,
        Command::Fetch(args) => fetch::fetch(link, &args).await,
        Command::Logs { run, subtask, json } => inspect::logs(link, &run, &subtask, json).await,
        Command::Doctor { call } => doctor::doctor(link, call).await,
        Command::Schema { of } => {
            let schema = match of {
                Document::Job => schema_for!(Job).to_value(),
                Document::Settings => schema_for!(Settings).to_value(),
                Document::Case => schema_for!(eval::Case).to_value(),
                Document::Openapi => muster_coordinator::openapi(),
            };
            output::json(&schema).map(|()| Exit::Succeeded)
        }
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Args::command(), "muster", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| Exit::Succeeded)
        }
    }
}

/// The way to a fleet or to local mode. Nothing starts until a command asks for it.
struct Link {
    global: Global,
    session: Option<Session>,
}

impl Link {
    async fn close(self) {
        if let Some(session) = self.session {
            session.close().await;
        }
    }

    fn is_local(&self) -> bool {
        self.global.server.is_none()
    }

    async fn client(&mut self) -> Result<Client> {
        match &self.global.server {
            Some(server) => Client::new(server, muster_service::variable("MUSTER_TOKEN")),
            None => self.session().await?.client(),
        }
    }

    async fn session(&mut self) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&self.global).await?,
        };
        Ok(self.session.insert(session))
    }

    fn settings(&self) -> Result<Settings> {
        let default = local::home().ok().map(|home| home.join("settings.yaml")).filter(|path| path.exists());
        Ok(Settings::load(self.global.config.as_deref().or(default.as_deref()))?)
    }
}
