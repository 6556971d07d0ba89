//! Who may make a request, and how large it may be. Both are settled before its body is held in memory.

use std::{net::IpAddr, time::Duration};

use axum::{
    Extension, Json,
    extract::{RawPathParams, Request, State, rejection::RawPathParamsRejection},
    http::{HeaderMap, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use futures::{TryStreamExt, future};
use muster_types::{
    api::Access,
    ids::{Pool, RunId, UserName},
    limits, text,
    users::UserRole,
};

use super::{Api, ApiError, Shared};
use crate::users::Caller;

/// Every route that names a run passes through here, so none has to check whose that is.
pub async fn guard(
    State(api): Shared,
    path: Result<RawPathParams, RawPathParamsRejection>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let run = path.iter().flatten().find(|(name, _)| *name == "run").and_then(|(_, run)| run.parse::<RunId>().ok());
    let judged = match (judge(&api, request.method(), request.headers()), run) {
        (Ok(caller), Some(run)) => caller.check_sees(&api, &run).await.map(|()| caller),
        (judged, _) => judged,
    };
    match judged {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            Ok(next.run(request).await)
        }
        Err(error) => {
            // A client that is cut off while it sends never reads why.
            let discarding = request.into_body().into_data_stream().try_for_each(|_| future::ok(()));
            let _ = tokio::time::timeout(Duration::from_secs(5), discarding).await;
            Err(error)
        }
    }
}

pub async fn describe(
    State(api): Shared,
    Extension(Caller { name, role, .. }): Extension<Caller>,
) -> Result<Json<Access>, ApiError> {
    Ok(Json(Access { can_write: role != UserRole::Read, user: name, role: Some(role), file_bytes: api.file_bytes() }))
}

fn judge(api: &Api, method: &Method, headers: &HeaderMap) -> Result<Caller, ApiError> {
    let length = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let users = &api.options.users;
    let Some(caller) = users.identify(headers) else {
        let why = "the token is missing or wrong; set MUSTER_TOKEN to one that the coordinator takes";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, why));
    };
    if caller.role == UserRole::Read && !method.is_safe() {
        Err(ApiError::new(StatusCode::FORBIDDEN, "this token can only read; set MUSTER_TOKEN to one that can write"))
    } else if users.is_open() && !is_from_here(headers) {
        let why = "another site or name may use the API only with a token; set MUSTER_TOKEN on the coordinator";
        Err(ApiError::new(StatusCode::FORBIDDEN, why))
    } else if let Some(length) = length.filter(|length| *length > api.request_bytes) {
        let size = limits::size(length);
        let most = limits::size(api.request_bytes);
        let why =
            format!("the request is {size}, and this coordinator's --max-request-mib allows {most}; split the job");
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, why))
    } else {
        Ok(caller)
    }
}

impl Api {
    /// The size of the largest file that can be sent whole.
    pub(super) fn file_bytes(&self) -> u64 {
        self.request_bytes.min(limits::VALUE_BYTES)
    }
}

impl Caller {
    /// Whether they may see what belongs to `owner`.
    pub(super) fn sees(&self, owner: Option<&UserName>) -> bool {
        self.role != UserRole::Run || owner == self.name.as_ref()
    }

    /// Another user's run is answered as if it did not exist.
    pub(super) async fn check_sees(&self, api: &Api, run: &RunId) -> Result<(), ApiError> {
        if self.role != UserRole::Run {
            return Ok(());
        }
        match api.bus.submitted(run).await? {
            Some(submitted) if !self.sees(submitted.user.as_ref()) => Err(ApiError::no_run(run)),
            _ => Ok(()),
        }
    }

    pub(super) fn check_pools<'a>(&self, named: impl IntoIterator<Item = &'a Pool>) -> Result<(), ApiError> {
        let Some((user, allowed)) = self.name.as_ref().zip(self.pools.as_ref()) else { return Ok(()) };
        let Some(pool) = named.into_iter().find(|pool| !allowed.contains(pool)) else { return Ok(()) };
        let names: Vec<String> = allowed.iter().map(Pool::to_string).collect();
        let names = text::some_of(names.iter().map(String::as_str), 10);
        let why = format!("{user} may not use the pool `{pool}`; give --pool, or the job's `pool`, one of {names}");
        Err(ApiError::new(StatusCode::FORBIDDEN, why))
    }
}

/// Any web page can post to loopback, and a browser then names its origin. A site that points its own name at loopback
/// can read it too, and a browser then gives that name as the host.
fn is_from_here(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    let is_loopback = host.parse::<Authority>().is_ok_and(|host| {
        host.host() == "localhost"
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    is_loopback && headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}
