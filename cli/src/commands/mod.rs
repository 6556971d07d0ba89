//! The commands, and the coordinator that they talk to.

mod doctor;
mod eval;
mod fetch;
mod gc;
mod inspect;
mod label;
mod people;
mod start;
mod ui;

use anyhow::Result;
use clap::CommandFactory;
use muster_shared::{job::Job, service, settings::Settings};
use schemars::schema_for;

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
        Command::Run { job, label: Some(label), publish, follow, .. } => {
            label::run(&mut link, &job, &label, &publish, &follow).await
        }
        Command::Run { job, label: None, pilot, publish, follow } => {
            start::run(&mut link, &job, pilot, &publish, &follow).await
        }
        Command::Plan { job, slots } => start::plan(&mut link, &job, slots).await,
        Command::Submit { job, pilot } => start::submit(&mut link, &job, pilot).await,
        Command::Resume { again, finish } => start::again(&mut link, &again, start::Again::Resume { finish }).await,
        Command::Retry(again) => start::again(&mut link, &again, start::Again::Retry).await,
        Command::Watch(shown) => start::watch(&mut link, &shown).await,
        Command::Cancel { run, delete: false } => start::cancel(&mut link, &run).await,
        Command::Cancel { run, delete: true } => gc::discard(&mut link, &run).await,
        Command::Approve(args) => people::approve(&mut link, &args).await,
        Command::Review(args) => people::review(&mut link, &args).await,
        Command::Ui(args) => ui::serve(&mut link, &args).await,
        Command::Eval(args) => eval::run(&mut link, &args).await,
        Command::Gc(args) => gc::gc(&mut link, args).await,
        Command::List { json } => inspect::list(&mut link, json).await,
        Command::Status(shown) => inspect::status(&mut link, &shown).await,
        Command::Result(args) => inspect::result(&mut link, &args).await,
        Command::Fetch(args) => fetch::fetch(&mut link, &args).await,
        Command::Logs { run, subtask, json } => inspect::logs(&mut link, &run, &subtask, json).await,
        Command::Doctor { install_nats, call } => doctor::doctor(&mut link, install_nats, call).await,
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
    };
    link.close().await;
    outcome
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
