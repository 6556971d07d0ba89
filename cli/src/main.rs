//! `muster`: an HTTP client of the coordinator, and local mode, which hosts one.

mod args;
mod client;
mod commands;
mod exit;
mod files;
mod job;
mod keep;
mod local;
mod material;
mod naming;
mod outbox;
mod output;
mod repo;
mod s3;
mod services;
mod spec;

use std::process::ExitCode;

use muster_formats::convert::{DocumentTask, TableTask};
use muster_service::{isolated, traces};
use muster_worker::JqTask;

use crate::{args::Args, exit::Exit};

fn main() -> ExitCode {
    if let Some(exit) =
        isolated::serve::<JqTask>().or_else(isolated::serve::<DocumentTask>).or_else(isolated::serve::<TableTask>)
    {
        return exit;
    }
    // The host is muster's own business, so it is kept out of the help and the completions.
    let args = std::env::args_os()
        .nth(1)
        .is_none_or(|first| first != local::HOST_ARGUMENT)
        .then(muster_service::arguments::<Args>);
    if args.as_ref().is_some_and(|args| args.global.events) {
        output::events::turn_on();
    }
    let outcome = muster_service::init("muster", "warn,async_nats=error")
        .map_err(|error| Exit::BadInput.error(format!("{error:#}")));
    let outcome = outcome.and_then(|()| {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = match args {
            Some(args) => runtime.block_on(commands::perform(args)),
            None => runtime.block_on(local::host()).map(|()| Exit::Succeeded),
        };
        // Dropping the tasks ends their child processes. Nothing else is worth waiting for.
        runtime.shutdown_timeout(std::time::Duration::from_millis(500));
        outcome
    });
    traces::flush();
    let exit = outcome.unwrap_or_else(|error| {
        output::error(&error);
        Exit::of(&error)
    });
    ExitCode::from(exit as u8)
}
