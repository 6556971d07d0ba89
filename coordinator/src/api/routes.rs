//! The table of routes, and the OpenAPI document that its handlers' own types give.

use std::{marker::PhantomData, sync::Arc};

use axum::{
    Json, Router,
    extract::{FromRequest, Path, Query, Request, State, rejection::BytesRejection},
    handler::Handler,
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use bytes::Bytes;
use muster_shared::{api::Problem, fault::Faults};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Api, problem::Refusal, streamed::Streamed};

/// A request's JSON, whatever its content type. An empty one is `{}`.
pub struct Body<T>(Bytes, PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Body<T> {
    pub fn parse(self) -> Result<T, Faults> {
        let parsed = serde_json::from_slice(if self.0.is_empty() { b"{}" } else { &self.0 });
        parsed.map_err(|error| Faults::one("", format!("the request's body is not valid: {error}")))
    }
}

impl<S: Send + Sync, T> FromRequest<S> for Body<T> {
    type Rejection = BytesRejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, BytesRejection> {
        Ok(Self(Bytes::from_request(request, state).await?, PhantomData))
    }
}

pub struct Created<T>(pub Json<T>);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, self.0).into_response()
    }
}

/// What a handler's argument or result adds to its operation.
pub trait Described {
    fn describe(_operation: &mut Value, _schemas: &mut SchemaGenerator) {}
}

fn content<T: JsonSchema>(description: &str, schemas: &mut SchemaGenerator) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schemas.subschema_for::<T>()}}})
}

fn add_parameter(operation: &mut Value, parameter: Value) {
    operation["parameters"].as_array_mut().into_iter().for_each(|all| all.push(parameter.clone()));
}

impl<T> Described for State<T> {}

impl Described for HeaderMap {}

impl<T> Described for Path<T> {}

impl<T: JsonSchema> Described for Query<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        let whole = T::json_schema(schemas).to_value();
        for (name, schema) in whole["properties"].as_object().into_iter().flatten() {
            let required = whole["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            add_parameter(operation, json!({"name": name, "in": "query", "required": required, "schema": schema}));
        }
    }
}

impl<T: JsonSchema> Described for Body<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["requestBody"] = content::<T>("The request", schemas);
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["responses"]["200"] = content::<T>("Done", schemas);
    }
}

impl<T: JsonSchema> Described for Streamed<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        Json::<T>::describe(operation, schemas);
    }
}

impl<T: JsonSchema> Described for Created<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["responses"]["201"] = content::<T>("Started", schemas);
    }
}

impl Described for Bytes {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        operation["responses"]["200"] = json!({"description": "Done", "content": {"application/octet-stream": {}}});
    }
}

impl Described for StatusCode {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        operation["responses"]["204"] = json!({"description": "Done"});
    }
}

/// A handler whose arguments and result are all `Described`.
pub trait Signature<Arguments> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator);
}

macro_rules! signature {
    ($($argument:ident),*) => {
        impl<H, F, R: Described, $($argument: Described),*> Signature<($($argument,)*)> for H
        where
            H: Fn($($argument),*) -> F,
            F: Future<Output = Result<R, Refusal>>,
        {
            fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
                $($argument::describe(operation, schemas);)*
                R::describe(operation, schemas);
            }
        }
    };
}
signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
signature!(A, B, C, D, E);

pub struct Routes {
    pub router: Router<Arc<Api>>,
    operations: Vec<Operation>,
}

struct Operation {
    method: Method,
    path: &'static str,
    summary: &'static str,
    /// That of its handler, which must therefore not change.
    name: &'static str,
    describe: fn(&mut Value, &mut SchemaGenerator),
}

impl Routes {
    pub fn new() -> Self {
        Self { router: Router::new(), operations: vec![] }
    }

    pub fn add<H, T: 'static, A>(
        mut self,
        method: Method,
        path: &'static str,
        summary: &'static str,
        handler: H,
    ) -> Self
    where
        H: Handler<T, Arc<Api>> + Signature<A>,
    {
        let filter = MethodFilter::try_from(method.clone()).expect("the method is a usual one");
        let name = std::any::type_name::<H>().rsplit("::").next().unwrap_or_default();
        self.operations.push(Operation { method, path, summary, name, describe: H::describe });
        Self { router: self.router.route(path, on(filter, handler)), ..self }
    }

    pub fn document(&self) -> Value {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        let (mut paths, mut schemas) = (json!({}), settings.into_generator());
        for Operation { method, path, summary, name, describe } in &self.operations {
            let mut operation = json!({"operationId": name, "summary": summary, "parameters": []});
            for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
                add_parameter(
                    &mut operation,
                    json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
                );
            }
            describe(&mut operation, &mut schemas);
            operation["responses"]["default"] = content::<Problem>("Refused", &mut schemas);
            paths[path][method.as_str().to_lowercase()] = operation;
        }
        json!({
            "openapi": "3.1.0",
            "info": {"title": "muster", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "schemas": schemas.take_definitions(true),
            },
        })
    }
}
