//! `muster ui`: the web page, in front of a fleet or of local mode. A local run that the page sets going gets a
//! worker here, as it would from `muster run` or `muster resume`.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::{
    Json,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::any,
};
use futures::{StreamExt, stream::FuturesUnordered};
use muster_jobfile::submission::Submission;
use muster_types::{
    api::Problem,
    failure::Cause,
    ids::{RunId, random_token},
    limits,
    report::Progress,
    wire::Restart,
};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::{Link, fetch, start, start::Again};
use crate::{args::UiArgs, client::Client, exit::Exit, job::Loaded, output, output::summary};

struct Relay {
    client: Client,
    /// Its own, and MUSTER_TOKEN if that is set.
    tokens: Vec<String>,
    /// None for a fleet, which has its own workers.
    orders: Option<mpsc::UnboundedSender<Order>>,
}

/// A local run to set going.
struct Order {
    start: Start,
    started: oneshot::Sender<Result<RunId>>,
}

enum Start {
    New(Box<Submission>),
    Again { run: RunId, how: Again, changes: Restart },
}

pub async fn serve(link: &mut Link, args: &UiArgs) -> Result<Exit> {
    let client = link.client().await?;
    let token = random_token();
    let (orders, mut ordered) = mpsc::unbounded_channel();
    client.get::<serde::de::IgnoredAny>("runs", &[("limit", "1")]).await?;
    let listener =
        muster_service::listen(args.listen).await.map_err(|error| Exit::BadInput.error(format!("{error:#}")))?;
    let stop = muster_service::on_signal()?;
    // A browser sends the part after # to no server.
    output::print(&format!("http://{}/#token={token}", listener.local_addr()?))?;
    output::note("Open that address. Ctrl-C stops the page, and pauses any local run that it set going.");
    let tokens = [token].into_iter().chain(muster_service::variable("MUSTER_TOKEN")).collect();
    let relay = Arc::new(Relay { client, tokens, orders: link.is_local().then_some(orders) });
    let router = muster_coordinator::page::router().route("/v1/{*rest}", any(answer).with_state(relay));
    let mut serving = axum::serve(listener, router).into_future();
    let mut hosted = FuturesUnordered::new();
    loop {
        tokio::select! {
            served = &mut serving => served.context("the page stopped")?,
            Some(order) = ordered.recv() => hosted.push(host(Link { global: link.global.clone(), session: None }, order, args.slots)),
            Some(()) = hosted.next() => {}
            () = stop.cancelled() => break,
        }
    }
    hosted.count().await;
    Ok(Exit::Succeeded)
}

async fn host(mut link: Link, Order { start, started }: Order, slots: u16) {
    let going = match start {
        Start::New(submission) => {
            let plan_only = submission.plan_only;
            let loaded = Loaded { submission: *submission, outbox: Default::default(), source: Default::default() };
            start::begin(&mut link, loaded, slots, plan_only).await
        }
        Start::Again { run, how, changes } => start::restart(&mut link, &run, changes, slots, how).await,
    };
    match going {
        Err(error) => drop(started.send(Err(error))),
        Ok(mut going) => {
            let run = going.run.clone();
            let _ = started.send(Ok(run.clone()));
            let concluded = async {
                output::note(&summary::ending(&going.follow().await?.0));
                fetch::hand_over(&going.client, &going.client.brief_head(&run).await?).await
            };
            concluded.await.unwrap_or_else(|error| output::warn(&format!("{error:#}.")));
        }
    }
    link.close().await;
}

fn refusal(status: StatusCode, error: String) -> Response {
    (status, Json(Problem { error, faults: Default::default() })).into_response()
}

async fn answer(State(relay): State<Arc<Relay>>, request: Request) -> Response {
    if !relay.tokens.iter().any(|token| muster_service::has_bearer_token(request.headers(), token)) {
        let why = "the token is missing or wrong; open the address that `muster ui` printed";
        return refusal(StatusCode::UNAUTHORIZED, why.into());
    }
    match relay.pass(request).await {
        Ok(response) => response,
        Err(error) if Exit::of(&error) == Exit::BadInput => refusal(StatusCode::BAD_REQUEST, format!("{error:#}")),
        Err(error) => refusal(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")),
    }
}

/// The coordinator's answer, which goes on as it comes.
fn relayed(answer: reqwest::Response) -> Response {
    let names =
        [header::CONTENT_TYPE, header::CONTENT_LENGTH, header::CONTENT_DISPOSITION, header::X_CONTENT_TYPE_OPTIONS];
    let headers = names.into_iter().filter_map(|name| Some((name.clone(), answer.headers().get(name)?.clone())));
    (answer.status(), HeaderMap::from_iter(headers), Body::from_stream(answer.bytes_stream())).into_response()
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|why| Exit::BadInput.error(why.to_string()))
}

impl Relay {
    async fn pass(&self, request: Request) -> Result<Response> {
        let method = request.method().clone();
        let path = request.uri().path_and_query().map_or("", |it| it.as_str());
        let path = path.trim_start_matches("/v1/").to_owned();
        let body = Vec::from(axum::body::to_bytes(request.into_body(), limits::VALUE_BYTES as usize).await?);
        let Some(orders) = self.orders.as_ref().filter(|_| method == Method::POST) else {
            return self.client.forward(method, &path, body).await.map(relayed);
        };
        let route = path.split('?').next().unwrap_or_default();
        let (start, status) = match route.split('/').collect::<Vec<_>>()[..] {
            ["runs"] => {
                let mut submission: Box<Submission> = parse(&body)?;
                submission.run.get_or_insert_with(RunId::generate);
                submission.job.validate()?;
                (Start::New(submission), StatusCode::CREATED)
            }
            ["runs", run, verb @ ("resume" | "retry")] => {
                let run = run.parse().map_err(|why| Exit::BadInput.error(format!("{why}")))?;
                let changes: Restart = parse(&body)?;
                let how = if verb == "retry" { Again::Retry } else { Again::Resume { finish: changes.finish } };
                (Start::Again { run, how, changes }, StatusCode::OK)
            }
            _ => {
                let answer = self.client.forward(method, &path, body).await?;
                let (status, answer) = (answer.status(), answer.bytes().await?);
                let Ok(Progress { run, cause: Some(Cause::Reviewed), .. }) = serde_json::from_slice(&answer) else {
                    return Ok((status, [(header::CONTENT_TYPE, "application/json")], answer).into_response());
                };
                let how = Again::Resume { finish: false };
                (Start::Again { run, how, changes: Restart::default() }, StatusCode::OK)
            }
        };
        let (started, heard) = oneshot::channel();
        orders.send(Order { start, started }).ok().context("the page is stopping")?;
        Ok((status, Json(self.client.progress(&heard.await??).await?)).into_response())
    }
}
