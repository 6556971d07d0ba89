//! The model servers that this worker's settings and environment let it call.

mod adapt;
mod batch;
mod build;
mod probe;
mod relayed;
mod send;
mod truncation;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, OnceLock},
};

use muster_jobfile::settings::{
    Api, HeaderSetting, OutputCap, ProviderSettings, Settings, StructuredOutput, is_http_url,
};
use muster_service::variable;
use muster_types::{
    failure::{Cause, Failure},
    fault::suggest,
    ids::ModelName,
};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

pub use self::{
    adapt::Adaptation,
    batch::{BatchApi, BatchError, BatchStatus, Collected, Response, Search},
    probe::Finding,
    relayed::Unbounded,
};
use crate::{Request, dialect::Dialect, protocol::messages};

/// Why a provider cannot be called, with the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

pub struct Providers(BTreeMap<String, Result<Provider, Unavailable>>);

pub struct Provider {
    name: String,
    api: Api,
    /// Whether the settings name `api`.
    has_chosen_api: bool,
    /// `None` unless the settings choose one.
    output_cap: Option<OutputCap>,
    structured_output: StructuredOutput,
    /// By the model's name.
    dialects: Mutex<HashMap<String, Arc<Dialect>>>,
    /// The settings' own.
    headers: HeaderMap,
    /// The key, and the values of the headers that come from variables.
    secrets: Vec<String>,
    base: String,
    /// That of its own API, parsed once.
    endpoint: reqwest::Url,
    key_variable: Option<String>,
    key: Option<String>,
    /// Built on first use, since loading root certificates takes time.
    client: OnceLock<reqwest::Result<reqwest::Client>>,
    /// Takes over from `client` for a server whose connections cannot be used again.
    unpooled: OnceLock<reqwest::Result<reqwest::Client>>,
}

impl Providers {
    pub fn new(settings: &Settings) -> Self {
        let mut all: BTreeMap<String, ProviderSettings> =
            [("anthropic".into(), Default::default()), ("openai".into(), Default::default())].into();
        all.extend(settings.providers.clone());
        Self(all.into_iter().map(|(name, settings)| (name.clone(), Provider::new(name, settings))).collect())
    }

    /// Those that can be called.
    pub fn names(&self) -> Vec<String> {
        self.0.values().flatten().map(|provider| provider.name.clone()).collect()
    }

    /// Each provider, with its address or with what it lacks.
    pub fn describe(&self) -> impl Iterator<Item = (&str, Result<String, &Unavailable>)> {
        self.0.iter().map(|(name, provider)| (name.as_str(), provider.as_ref().map(Provider::place)))
    }

    pub fn get(&self, model: &ModelName) -> Result<&Provider, Unavailable> {
        let name = model.provider();
        let unknown = || {
            let remedy = suggest(
                name,
                self.0.keys().map(String::as_str),
                "add it under `providers` in the settings file, and pass that with --config",
            );
            Unavailable(format!("`{name}` is not a known provider; {remedy}"))
        };
        self.0.get(name).ok_or_else(unknown)?.as_ref().map_err(Clone::clone)
    }
}

impl Provider {
    fn new(name: String, settings: ProviderSettings) -> Result<Self, Unavailable> {
        let vendor = match name.as_str() {
            "anthropic" => Some(("ANTHROPIC", "https://api.anthropic.com")),
            "openai" => Some(("OPENAI", "https://api.openai.com/v1")),
            _ => None,
        };
        let moved = settings.base_url.or_else(|| variable(&format!("{}_BASE_URL", vendor?.0)));
        let api = settings.api.unwrap_or(match (name.as_str(), &moved) {
            ("anthropic", _) => Api::Messages,
            ("openai", None) => Api::Responses,
            _ => Api::Chat,
        });
        let base = moved.as_deref().or(vendor.map(|(_, url)| url)).unwrap_or_default().trim_end_matches('/');
        if !is_http_url(base) {
            return Err(Unavailable(format!(
                "{}_BASE_URL is not a URL; start it with http:// or https://",
                name.to_uppercase()
            )));
        }
        // Anthropic's address is given without the version, and the others' with it.
        let base = if api == Api::Messages { format!("{}/v1", base.trim_end_matches("/v1")) } else { base.into() };
        let key_variable = settings.api_key_env.or(vendor.map(|(prefix, _)| format!("{prefix}_API_KEY")));
        let missing =
            |key: &String| Unavailable(format!("the provider `{name}` needs an API key, and {key} is not set; set it"));
        let key = key_variable.as_ref().map(|key| variable(key).ok_or_else(|| missing(key))).transpose()?;
        let headers = read_headers(&name, &settings.headers)?;
        let from_variables = headers.values().filter(|value| value.is_sensitive()).filter_map(|it| it.to_str().ok());
        let secrets = from_variables.map(str::to_owned).chain(key.clone()).collect();
        let endpoint = address(&base, api)
            .parse()
            .map_err(|error| Unavailable(format!("the address of `{name}` is not a URL: {error}")))?;
        Ok(Self {
            name,
            api,
            has_chosen_api: settings.api.is_some(),
            output_cap: settings.output_cap,
            structured_output: settings.structured_output,
            dialects: Mutex::default(),
            headers,
            secrets,
            base,
            endpoint,
            key_variable,
            key,
            client: OnceLock::new(),
            unpooled: OnceLock::new(),
        })
    }

    fn builder(&self) -> reqwest::ClientBuilder {
        // A redirect would take the prompt somewhere that the operator did not name.
        muster_service::http_client(&self.base).redirect(reqwest::redirect::Policy::none())
    }

    /// llama.cpp announces keep-alive and closes after each stream, which fails a call that follows at once.
    fn recognise(&self, headers: &reqwest::header::HeaderMap) {
        if headers.get(reqwest::header::SERVER).is_some_and(|server| server == "llama.cpp") {
            self.unpooled.get_or_init(|| self.builder().pool_max_idle_per_host(0).build());
        }
    }

    fn post(&self, Request { api, body, headers, .. }: &Request) -> Result<reqwest::RequestBuilder, Failure> {
        let client = self.client()?;
        let request =
            if *api == self.api { client.post(self.endpoint.clone()) } else { client.post(address(&self.base, *api)) };
        let request = request.header(CONTENT_TYPE, "application/json").body(body.clone());
        Ok(self.authorise(request, *api).headers(headers.clone()))
    }

    fn client(&self) -> Result<&reqwest::Client, Failure> {
        let client = self.unpooled.get().unwrap_or_else(|| self.client.get_or_init(|| self.builder().build()));
        client.as_ref().map_err(|error| {
            Failure::new(
                Cause::Unavailable,
                format!("cannot set up HTTPS ({error}); install the system's root certificates"),
            )
        })
    }

    fn authorise(&self, mut request: reqwest::RequestBuilder, api: Api) -> reqwest::RequestBuilder {
        if api == Api::Messages {
            request = request.header("anthropic-version", messages::VERSION);
        }
        let request = self.key.iter().fold(request, reqwest::RequestBuilder::bearer_auth);
        request.headers(self.headers.clone())
    }

    /// The address, without any password in it.
    fn place(&self) -> String {
        format!("{}{}", self.endpoint.origin().ascii_serialization(), self.endpoint.path())
    }

    fn key_remedy(&self) -> String {
        match &self.key_variable {
            Some(name) => format!("check {name}"),
            None if self.secrets.is_empty() => "name the key's variable with `api_key_env` in the settings".into(),
            None => "check the variables that its `headers` name in the settings".into(),
        }
    }

    fn redact(&self, text: &str) -> String {
        // A stand-in such as "none" is no secret, and would blot out ordinary words.
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= 8);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[key]"))
    }
}

fn read_headers(provider: &str, settings: &BTreeMap<String, HeaderSetting>) -> Result<HeaderMap, Unavailable> {
    let mut headers = HeaderMap::new();
    for (name, setting) in settings {
        let lacking = |why: &str| Unavailable(format!("the provider `{provider}` needs the header {name}, and {why}"));
        let text = match setting {
            HeaderSetting::Text(text) => text.clone(),
            HeaderSetting::Number(number) => number.to_string(),
            HeaderSetting::Switch(switch) => switch.to_string(),
            HeaderSetting::Variable { env } => {
                variable(env).ok_or_else(|| lacking(&format!("{env} is not set; set it")))?
            }
        };
        let mut value = HeaderValue::try_from(text).map_err(|_| lacking("its value holds a control character"))?;
        value.set_sensitive(matches!(setting, HeaderSetting::Variable { .. }));
        headers.insert(HeaderName::try_from(name).map_err(|_| lacking("that is no header's name"))?, value);
    }
    Ok(headers)
}

fn address(base: &str, api: Api) -> String {
    match api {
        Api::Messages => format!("{}/v1/messages", base.trim_end_matches("/v1")),
        Api::Responses => format!("{base}/responses"),
        Api::Chat => format!("{base}/chat/completions"),
    }
}
