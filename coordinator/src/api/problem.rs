//! The API's error responses.

use aide::{OperationOutput, generate::GenContext, openapi::Operation};
use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use muster_bus::StorageFull;
use muster_types::{api::Problem, fault::Faults, ids::RunId};

use super::body::{Responses, json_responses};

pub struct ApiError(StatusCode, Problem);

impl ApiError {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self(status, Problem { error: error.into(), faults: Faults::default() })
    }

    pub fn no_run(run: &RunId) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no run {run}; `muster list` shows those there are"))
    }
}

impl From<Faults> for ApiError {
    fn from(faults: Faults) -> Self {
        Self(StatusCode::BAD_REQUEST, Problem { error: faults.to_string(), faults })
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        tracing::warn!("a request failed: {error:#}");
        let status =
            if error.is::<StorageFull>() { StatusCode::INSUFFICIENT_STORAGE } else { StatusCode::SERVICE_UNAVAILABLE };
        Self::new(status, format!("{error:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

impl OperationOutput for ApiError {
    type Inner = Problem;

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        json_responses::<Problem>(None, context, operation)
    }
}
