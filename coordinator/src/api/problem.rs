//! The API's error responses.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use muster_shared::{api::Problem, bus::Full, fault::Faults, ids::RunId};

pub struct Refusal(StatusCode, Problem);

impl Refusal {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self(status, Problem { error: error.into(), faults: Faults::default() })
    }

    pub fn no_run(run: &RunId) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no run {run}; `muster list` shows those there are"))
    }
}

impl From<Faults> for Refusal {
    fn from(faults: Faults) -> Self {
        Self(StatusCode::BAD_REQUEST, Problem { error: faults.to_string(), faults })
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        tracing::warn!("a request failed: {error:#}");
        let status =
            if error.is::<Full>() { StatusCode::INSUFFICIENT_STORAGE } else { StatusCode::SERVICE_UNAVAILABLE };
        Self::new(status, format!("{error:#}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
