//! `muster ui`: the web page, in front of a fleet or of local mode. A local run that the page sets going gets a
//! worker here, as it would from `muster resume`.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::{
    Json,
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::any,
};
use futures::{StreamExt, stream::FuturesUnordered};
use muster_types::{
    api::Problem,
    failure::Cause,
    ids::{RunId, random_token},
    limits,
    report::Progress,
    wire::Restart,
};
use tokio::sync::{mpsc, oneshot};

use super::{Link, fetch, start, start::Again};
use crate::{args::UiArgs, client::Client, exit::Exit, output, output::summary};

struct Relay {
    client: Client,
    /// Its own, and MUSTER_TOKEN if that is set.
    tokens: Vec<String>,
    /// None for a fleet, which has its own workers.
    orders: Option<mpsc::UnboundedSender<Order>>,
}

/// A local run to set going.
struct Order {
    run: RunId,
    how: Again,
    changes: Restart,
    started: oneshot::Sender<Result<()>>,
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

async fn host(mut link: Link, Order { run, how, changes, started }: Order, slots: u16) {
    match start::restart(&mut link, &run, changes, slots, how).await {
        Err(error) => drop(started.send(Err(error))),
        Ok(mut going) => {
            let _ = started.send(Ok(()));
            let concluded = async {
                output::note(&summary::ending(&going.follow().await?.0));
                fetch::hand_over(&going.client, &going.client.brief_head(&run).await?).await
            };
            concluded.await.unwrap_or_else(|error| output::note(&format!("Warning: {error:#}.")));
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
        Ok((status, body)) => (status, [(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(error) if Exit::of(&error) == Exit::BadInput => refusal(StatusCode::BAD_REQUEST, format!("{error:#}")),
        Err(error) => refusal(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")),
    }
}

impl Relay {
    async fn pass(&self, request: Request) -> Result<(StatusCode, Vec<u8>)> {
        let method = request.method().clone();
        let path = request.uri().path_and_query().map_or("", |it| it.as_str());
        let path = path.trim_start_matches("/v1/").to_owned();
        let body = Vec::from(axum::body::to_bytes(request.into_body(), limits::VALUE_BYTES as usize).await?);
        let Some(orders) = self.orders.as_ref().filter(|_| method == Method::POST) else {
            return self.client.forward(method, &path, body).await;
        };
        let (run, how, changes) = match path.split('/').collect::<Vec<_>>()[..] {
            ["runs"] => return Err(Exit::BadInput.error("start a local run with `muster run`")),
            ["runs", run, verb @ ("resume" | "retry")] => {
                let read =
                    || anyhow::Ok((run.parse()?, serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })?));
                let (run, changes): (RunId, Restart) = read().map_err(|why| Exit::BadInput.error(why.to_string()))?;
                (run, if verb == "retry" { Again::Retry } else { Again::Resume { finish: changes.finish } }, changes)
            }
            _ => {
                let (status, answer) = self.client.forward(method, &path, body).await?;
                match serde_json::from_slice(&answer) {
                    Ok(Progress { run, cause: Some(Cause::Reviewed), .. }) => {
                        (run, Again::Resume { finish: false }, Restart::default())
                    }
                    _ => return Ok((status, answer)),
                }
            }
        };
        let (started, heard) = oneshot::channel();
        orders.send(Order { run: run.clone(), how, changes, started }).ok().context("the page is stopping")?;
        heard.await??;
        self.client.forward(Method::GET, &format!("runs/{run}/progress"), vec![]).await
    }
}
