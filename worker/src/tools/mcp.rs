//! The MCP servers in a worker's settings. Each is started when it is first needed, shared by all attempts, and
//! started again if it has gone.

use std::{collections::BTreeMap, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use muster_jobfile::settings::McpSettings;
use muster_types::text;
use rmcp::{
    RoleClient, ServiceError,
    model::{CallToolRequestParams, CallToolResult, ErrorCode, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use serde_json::{Map, Value};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::Mutex,
};

use super::{ToolError, ToolOutput};
use crate::process::{Group, inherit};

pub struct Servers(BTreeMap<String, Server>);

struct Server {
    settings: McpSettings,
    session: Mutex<Option<Arc<Session>>>,
}

struct Session {
    client: RunningService<RoleClient, ()>,
    tools: Vec<Offered>,
    _process: Option<(Group, Child)>,
}

/// One of a server's tools.
#[derive(Clone)]
pub struct Offered {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

impl Servers {
    pub fn new(settings: &BTreeMap<String, McpSettings>) -> Self {
        let server = |settings: &McpSettings| Server { settings: settings.clone(), session: Mutex::default() };
        Self(settings.iter().map(|(name, settings)| (name.clone(), server(settings))).collect())
    }

    fn get(&self, name: &str) -> Result<&Server> {
        self.0.get(name).context("it is not in this worker's settings")
    }

    pub async fn tools(&self, server: &str) -> Result<Vec<Offered>> {
        Ok(self.get(server)?.session(server).await?.tools.clone())
    }

    /// The error is a fault of the server's. What the tool itself refuses is an answer.
    pub async fn call(&self, name: &str, tool: &str, arguments: Map<String, Value>) -> Result<ToolOutput> {
        let server = self.get(name)?;
        let session = server.session(name).await?;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        match server.in_time(session.client.call_tool(request)).await? {
            Ok(result) => Ok(read(result)),
            Err(ServiceError::McpError(refusal)) => Ok(Err(ToolError::Refused(refusal.message.into()))),
            Err(error) => {
                server.session.lock().await.take_if(|held| Arc::ptr_eq(held, &session));
                Err(error.into())
            }
        }
    }
}

impl Server {
    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let limit = self.settings.timeout.unwrap_or(Duration::from_secs(60));
        tokio::time::timeout(limit, work)
            .await
            .map_err(|_| anyhow!("it did not answer within {}", humantime::format_duration(limit)))
    }

    async fn session(&self, name: &str) -> Result<Arc<Session>> {
        let opening = async {
            let mut held = self.session.lock().await;
            match held.as_ref().filter(|session| !session.client.is_transport_closed()) {
                Some(session) => Ok(session.clone()),
                None => Ok(held.insert(Arc::new(self.connect(name).await?)).clone()),
            }
        };
        self.in_time(opening).await?
    }

    /// rmcp takes a server that is silent for 10 seconds for an old one. One that was only slow to start then refuses the old
    /// handshake, and is started again and waited for.
    async fn connect(&self, name: &str) -> Result<Session> {
        let latest = || vec![ProtocolVersion::LATEST];
        let either = ClientLifecycleMode::Auto { preferred_versions: latest(), legacy_version: None };
        match self.connect_by(name, either).await {
            Err(error) if refuses_old_handshake(&error) => {
                self.connect_by(name, ClientLifecycleMode::Discover { preferred_versions: latest() }).await
            }
            connected => connected,
        }
    }

    async fn connect_by(&self, name: &str, lifecycle: ClientLifecycleMode) -> Result<Session> {
        let McpSettings { command, env, url, token_env, .. } = &self.settings;
        let (client, process) = if let Some(url) = url {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            if let Some(variable) = token_env {
                config = config
                    .auth_header(muster_service::variable(variable).with_context(|| format!("{variable} is not set"))?);
            }
            let http = muster_service::http_client(url).redirect(reqwest::redirect::Policy::none()).build()?;
            (().serve_with_lifecycle(StreamableHttpClientTransport::with_client(http, config), lifecycle).await?, None)
        } else {
            let (program, arguments) = command.split_first().context("it has no command")?;
            let group = Group::new()?;
            let mut command = Command::new(program);
            inherit(command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), env);
            let mut child = group.spawn(&mut command).with_context(|| format!("cannot start {program}"))?;
            let (stdout, stdin) = child.stdout.take().zip(child.stdin.take()).context("it has no pipes")?;
            let mut lines = BufReader::new(child.stderr.take().context("it has no pipes")?).split(b'\n');
            let name = name.to_owned();
            // This ends when the server's process group does.
            tokio::spawn(async move {
                while let Ok(Some(line)) = lines.next_segment().await {
                    tracing::info!(server = name, "{}", text::line(&String::from_utf8_lossy(&line), 500));
                }
            });
            (().serve_with_lifecycle((stdout, stdin), lifecycle).await?, Some((group, child)))
        };
        let offered = |tool: rmcp::model::Tool| Offered {
            name: tool.name.into(),
            description: tool.description.unwrap_or_default().into(),
            parameters: muster_llm::tool_parameters(&Value::Object((*tool.input_schema).clone())),
        };
        let tools = client.list_all_tools().await?.into_iter().map(offered).collect();
        Ok(Session { client, tools, _process: process })
    }
}

fn refuses_old_handshake(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(ClientInitializeError::JsonRpcError(refusal)) if refusal.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
    )
}

fn read(result: CallToolResult) -> ToolOutput {
    let block = |block: Value| match [&block["text"], &block["resource"]["text"], &block["uri"]]
        .into_iter()
        .find_map(Value::as_str)
    {
        Some(text) => text.to_owned(),
        None => format!("[{}, which is not text]", block["type"]),
    };
    let blocks: Vec<String> = result.content.iter().map(|content| block(serde_json::json!(content))).collect();
    let text = result
        .structured_content
        .filter(|_| blocks.is_empty())
        .map_or_else(|| blocks.join("\n"), |value| value.to_string());
    if result.is_error == Some(true) { Err(ToolError::Refused(text)) } else { Ok(text) }
}
