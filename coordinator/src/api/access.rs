//! Who may make a request, and how large it may be. Both are settled before its body is held in memory.

use std::{net::IpAddr, time::Duration};

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use futures::{TryStreamExt, future};
use muster_types::{api::Access, limits};

use super::{Api, ApiError, Shared};

pub async fn guard(State(api): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    let Err(error) = judge(&api, request.method(), request.headers()) else { return Ok(next.run(request).await) };
    // A client that is cut off while it sends never reads why.
    let discarding = request.into_body().into_data_stream().try_for_each(|_| future::ok(()));
    let _ = tokio::time::timeout(Duration::from_secs(5), discarding).await;
    Err(error)
}

pub async fn describe(State(api): Shared, headers: HeaderMap) -> Result<Json<Access>, ApiError> {
    Ok(Json(Access {
        can_write: !api
            .options
            .read_token
            .as_ref()
            .is_some_and(|token| muster_service::has_bearer_token(&headers, token)),
    }))
}

fn judge(api: &Api, method: &Method, headers: &HeaderMap) -> Result<(), ApiError> {
    let has =
        |token: &Option<String>| token.as_ref().is_some_and(|token| muster_service::has_bearer_token(headers, token));
    let length = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let options = &api.options;
    let is_reader = has(&api.options.read_token);
    if options.token.is_some() && !has(&options.token) && !is_reader {
        let why = "the token is missing or wrong; set MUSTER_TOKEN to the coordinator's";
        Err(ApiError::new(StatusCode::UNAUTHORIZED, why))
    } else if is_reader && !method.is_safe() {
        Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "this token can only read; set MUSTER_TOKEN to the one that can write",
        ))
    } else if options.token.is_none() && !is_from_here(headers) {
        let why = "another site or name may use the API only with a token; set MUSTER_TOKEN on the coordinator";
        Err(ApiError::new(StatusCode::FORBIDDEN, why))
    } else if let Some(length) = length.filter(|length| *length > api.request_bytes) {
        let size = limits::size(length);
        let most = limits::size(api.request_bytes);
        let why =
            format!("the request is {size}, and this coordinator's --max-request-mib allows {most}; split the job");
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, why))
    } else {
        Ok(())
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
