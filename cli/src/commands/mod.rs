//! The commands, and the coordinator that they talk to.

mod doctor;
mod fetch;
mod gc;
mod inspect;
mod label;
mod people;
mod start;

use anyhow::Result;
use clap::CommandFactory;
use muster_shared::{job::Job, service, settings::Settings};

use crate::{
    args::{Args, Command, Document, Global},
    client::Client,
    exit::Exit,
    local::{self, Session},
    output,
};

pub async fn perform(Args { command, mut global }: Args) -> Result<Exit> {
    global.server.take_if(|server| server.is_empty());
    let mut link = Link { global, session: None };
    let outcome = match command {
        Command::Run { job, label: Some(label), publish, follow } => {
            label::run(&mut link, &job, &label, &publish, &follow).await
        }
        Command::Run { job, label: None, publish, follow } => start::run(&mut link, &job, &publish, &follow).await,
        Command::Plan(job) => start::plan(&mut link, &job).await,
        Command::Submit(job) => start::submit(&mut link, &job).await,
        Command::Resume { again, finish } => start::again(&mut link, &again, start::Again::Resume { finish }).await,
        Command::Retry(again) => start::again(&mut link, &again, start::Again::Retry).await,
        Command::Watch(shown) => start::watch(&mut link, &shown).await,
        Command::Cancel { run, delete: false } => start::cancel(&mut link, &run).await,
        Command::Cancel { run, delete: true } => gc::discard(&mut link, &run).await,
        Command::Approve(args) => people::approve(&mut link, &args).await,
        Command::Review(args) => people::review(&mut link, &args).await,
        Command::Gc(args) => gc::gc(&mut link, args).await,
        Command::List { json } => inspect::list(&mut link, json).await,
        Command::Status(shown) => inspect::status(&mut link, &shown).await,
        Command::Result(args) => inspect::result(&mut link, &args).await,
        Command::Fetch(args) => fetch::fetch(&mut link, &args).await,
        Command::Logs { run, subtask, json } => inspect::logs(&mut link, &run, &subtask, json).await,
        Command::Doctor { install_nats } => doctor::doctor(&mut link, install_nats).await,
        Command::Schema { of: Document::Job } => output::json(&schemars::schema_for!(Job)).map(|()| Exit::Succeeded),
        Command::Schema { of: Document::Settings } => {
            output::json(&schemars::schema_for!(Settings)).map(|()| Exit::Succeeded)
        }
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Args::command(), "muster", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| Exit::Succeeded)
        }
    };
    if let Some(session) = link.session {
        session.close().await;
    }
    outcome
}

/// The way to a fleet or to local mode. Nothing starts until a command asks for it.
struct Link {
    global: Global,
    session: Option<Session>,
}

impl Link {
    fn is_local(&self) -> bool {
        self.global.server.is_none()
    }

    async fn client(&mut self) -> Result<Client> {
        match &self.global.server {
            Some(server) => Client::new(server, service::variable("MUSTER_TOKEN")),
            None => self.session().await?.client(),
        }
    }

    async fn session(&mut self) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(self.global.nats_server.as_deref()).await?,
        };
        Ok(self.session.insert(session))
    }

    fn settings(&self) -> Result<Settings> {
        let default = local::home().ok().map(|home| home.join("settings.yaml")).filter(|path| path.exists());
        Ok(Settings::load(self.global.config.as_deref().or(default.as_deref()))?)
    }
}
