//! What handlers take from a request and give back, where axum's own types do not fit.

use std::{convert::Infallible, marker::PhantomData};

use aide::{OperationInput, OperationOutput, generate::GenContext, openapi, openapi::Operation};
use axum::{
    Json,
    extract::{FromRequest, Request, rejection::BytesRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use muster_types::{fault::Faults, ids::RunId, strict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Deserialize, JsonSchema)]
pub struct RunPath {
    pub run: RunId,
}

/// A request's JSON, whatever its content type. An empty one is `{}`.
pub struct Body<T>(Bytes, PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Body<T> {
    pub fn parse(self) -> Result<T, Faults> {
        let mut json = serde_json::Deserializer::from_slice(if self.0.is_empty() { b"{}" } else { &self.0 });
        let parsed = strict::keys(&mut json).and_then(|body| json.end().map(|()| body));
        parsed.map_err(|error| Faults::one("", format!("the request's body is not valid: {error}")))
    }
}

impl<S: Send + Sync, T> FromRequest<S> for Body<T> {
    type Rejection = BytesRejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, BytesRejection> {
        Ok(Self(Bytes::from_request(request, state).await?, PhantomData))
    }
}

/// A request's bytes, which are yet to be read.
pub struct Contents(pub axum::body::Body);

impl<S: Send + Sync> FromRequest<S> for Contents {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self(request.into_body()))
    }
}

impl OperationInput for Contents {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Bytes::operation_input(context, operation);
    }
}

pub struct Created<T>(pub Json<T>);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, self.0).into_response()
    }
}

impl<T: JsonSchema> OperationInput for Body<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Json::<T>::operation_input(context, operation);
        if let Some(body) = operation.request_body.as_mut().and_then(|body| body.as_item_mut()) {
            body.required = false;
        }
    }
}

impl<T: JsonSchema> OperationOutput for Created<T> {
    type Inner = T;

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        json_responses::<T>(Some(StatusCode::CREATED), context, operation)
    }
}

/// What an operation may answer, by status. `None` stands for any other.
pub type Responses = Vec<(Option<openapi::StatusCode>, openapi::Response)>;

pub fn json_responses<T: JsonSchema>(
    status: Option<StatusCode>,
    context: &mut GenContext,
    operation: &mut Operation,
) -> Responses {
    let status = status.map(|status| openapi::StatusCode::Code(status.as_u16()));
    Vec::from_iter(Json::<T>::operation_response(context, operation).map(|response| (status, response)))
}
