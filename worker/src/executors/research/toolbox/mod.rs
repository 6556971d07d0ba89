//! The tools that a subtask names, beyond those of a worktree.

pub mod delegate;

use muster_llm::{Tool, ToolCall};
use muster_types::{
    blob::sha256,
    failure::{Cause, Failure},
    text,
    tools::{is_granted, mcp_tool, tool_capabilities},
    wire::LeaderRequest,
};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::delegate::{Request, can_delegate};
use super::{
    library::{Library, is_url},
    sizing::{BYTES_PER_TOKEN, answer_bytes, is_worth_isolating},
};
use crate::{
    agent::{Memory, ToolOutcome, no_such_tool},
    context::AttemptContext,
    outcome::Halt,
    prompt::PromptBuilder,
    tools::{Offered, ToolError, ToolOutput, piece},
};

/// Less than this is no use to read.
const LEAST_ROOM: usize = 400;

pub struct Toolbox {
    pub library: Library,
    /// Each with the name that the model calls it by, and its server.
    served: Vec<(String, String, Offered)>,
}

#[derive(Deserialize)]
struct Arguments {
    #[serde(alias = "url", alias = "text", default)]
    path: String,
    pattern: Option<String>,
    from_line: Option<usize>,
    looking_for: Option<String>,
    links: Option<bool>,
}

/// Tells the server's breaker how it went, and fails the attempt for a fault.
async fn note_service<T>(cx: &AttemptContext<'_>, server: &str, result: anyhow::Result<T>) -> Result<T, Halt> {
    let result =
        result.map_err(|error| Failure::new(Cause::ToolError, format!("the MCP server `{server}` failed: {error:#}")));
    let served = LeaderRequest::Served {
        run: cx.ticket.run_key(),
        attempt: cx.ticket.attempt,
        capability: format!("mcp:{server}"),
        fault: result.as_ref().err().map(Failure::signature),
    };
    cx.host.backend.tell(&served).await;
    Ok(result?)
}

impl Toolbox {
    pub async fn open(cx: &mut AttemptContext<'_>) -> Result<Self, Halt> {
        let host = cx.host;
        let assignment = cx.assignment;
        let granted = &assignment.step.tools;
        let mut toolbox = Self { library: Library::default(), served: vec![] };
        let reads_files =
            assignment.code.is_none() && ["read", "search"].iter().any(|tool| assignment.step.has_tool(tool));
        if let Some(research) = assignment.research.as_ref().filter(|_| reads_files) {
            toolbox.library = Library::of(cx.store.get_record(&research.spec).await?);
        }
        for (server, _) in tool_capabilities(granted).iter().filter_map(|capability| mcp_tool(capability)) {
            let offered = cx.timer.run(host.servers.tools(server)).await?;
            let offered = note_service(cx, server, offered).await?;
            let mut named = granted
                .iter()
                .filter_map(|name| mcp_tool(name))
                .filter(|(of, _)| *of == server)
                .filter_map(|(_, tool)| tool);
            if let Some(tool) = named.find(|tool| offered.iter().all(|it| it.name != *tool)) {
                let has = text::some_of(offered.iter().map(|it| it.name.as_str()), 30);
                return Err(Failure::new(
                    Cause::BadRequest,
                    format!("the MCP server `{server}` has no tool `{tool}`; it has {has}"),
                )
                .into());
            }
            let offered =
                offered.into_iter().filter(|tool| is_granted(granted, &format!("mcp:{server}/{}", tool.name)));
            toolbox.served.extend(offered.map(|tool| (wire_name(server, &tool.name), server.to_owned(), tool)));
        }
        Ok(toolbox)
    }

    /// Puts the job's files of these names on the run's record again.
    pub async fn read_again(&mut self, cx: &mut AttemptContext<'_>, names: &[String]) -> Result<(), Halt> {
        self.library.get(cx, names).await.map(drop)
    }

    pub fn tools(&self, cx: &AttemptContext<'_>) -> Vec<Tool> {
        let step = &cx.assignment.step;
        let is_code = cx.assignment.code.is_some();
        let aim = can_delegate(cx).then_some(("looking_for?", "string"));
        let hint = if aim.is_some() {
            " If you need only part of it, say what in `looking_for`, and a subagent reads a long one for you."
        } else {
            ""
        };
        let reading = |name: &str, what: &str, first: &[(&str, &str)]| {
            let parameters: Vec<_> = first.iter().copied().chain([("from_line?", "integer")]).chain(aim).collect();
            Tool::new(name, format!("{what} A long one comes in pieces.{hint}"), &parameters)
        };
        let search = "Find the lines of the job's files that match a regular expression.";
        let note = "Keep a finding, with its source. When your context fills, only your notes stay.";
        let own = [
            (step.has_tool("read") && !is_code).then(|| {
                reading("read", "Read one of the job's files, or list a folder of them.", &[("path", "string")])
            }),
            (step.has_tool("search") && !is_code)
                .then(|| Tool::new("search", search, &[("pattern", "string"), ("path?", "string")])),
            step.has_tool("fetch").then(|| {
                reading(
                    "fetch",
                    "Get a web page as text, or with `links`, its links.",
                    &[("url", "string"), ("links?", "boolean")],
                )
            }),
            can_delegate(cx).then(|| delegate::tool(cx)),
            (!step.tools.is_empty()).then(|| Tool::new("note", note, &[("text", "string")])),
        ];
        let served = self.served.iter().map(|(name, _, tool)| Tool {
            name: name.clone(),
            description: tool.description.clone(),
            parameters: tool.parameters.clone(),
        });
        own.into_iter().flatten().chain(served).collect()
    }

    pub async fn use_tool(
        &mut self,
        cx: &mut AttemptContext<'_>,
        call: &ToolCall,
        memory: &mut Memory,
        room: usize,
    ) -> Result<ToolOutcome, Halt> {
        let budget = cx.assignment.research.as_ref().filter(|_| can_delegate(cx));
        let spare = budget.map_or(usize::MAX, |it| {
            (it.subagents.reasoning_budget as usize * BYTES_PER_TOKEN).saturating_sub(memory.taken)
        });
        let answer = match (call.name.as_str(), call.read::<Arguments>()) {
            (name, _) if self.tools(cx).iter().all(|tool| tool.name != name) => no_such_tool(call),
            ("note", Ok(Arguments { path: note, .. })) => {
                memory.notes.push(text::clip(&note, 4000).into_owned());
                Ok("Noted.".into())
            }
            _ if spare < LEAST_ROOM => {
                Err(ToolError::refused("your reasoning budget is used up; give your result from what you have"))
            }
            ("delegate", _) => match call.read() {
                Ok(request) => return self.delegate(cx, request, memory, room.min(spare)).await,
                Err(why) => Err(why.into()),
            },
            ("read" | "fetch", Ok(arguments)) => {
                return self.read(cx, &call.name, arguments, memory, room.min(spare)).await;
            }
            ("search", Ok(Arguments { pattern: Some(pattern), path, .. })) => {
                self.library.search(cx, &pattern, &path, room.min(spare)).await?
            }
            ("note" | "read" | "fetch" | "search", arguments) => {
                Err(arguments.err().map_or(ToolError::refused("`pattern` is missing"), ToolError::from))
            }
            _ => self.serve(cx, call, room.min(spare)).await?,
        };
        Ok(ToolOutcome::Answered(answer))
    }

    async fn read(
        &mut self,
        cx: &mut AttemptContext<'_>,
        tool: &str,
        arguments: Arguments,
        memory: &mut Memory,
        room: usize,
    ) -> Result<ToolOutcome, Halt> {
        let Arguments { path, from_line, looking_for, links, .. } = arguments;
        let name = match (tool, self.library.file(&path)) {
            ("read", Some(file)) => file.name.clone(),
            ("read", None) => return Ok(ToolOutcome::Answered(self.library.list(&path, room))),
            _ if is_url(&path) => path,
            _ => {
                return Ok(ToolOutcome::Answered(Err(ToolError::refused(
                    "give a URL that starts with http:// or https://",
                ))));
            }
        };
        let page = match self.library.get(cx, std::slice::from_ref(&name)).await?.pop() {
            Some(Ok(page)) => page,
            unavailable => {
                let why = unavailable.and_then(Result::err).map(|why| why.to_string()).unwrap_or_default();
                return Ok(ToolOutcome::Answered(Err(ToolError::refused(format!("it is not available: {why}")))));
            }
        };
        let listed: String =
            page.links.iter().map(|(url, words)| format!("{url} {}\n", text::line(words, 100))).collect();
        let text = if links == Some(true) { &listed } else { &page.text };
        // To say what it is looking for is to say that the reading does not need the rest of its reasoning.
        let limits = cx.assignment.research.as_ref().filter(|_| can_delegate(cx) && links != Some(true));
        let is_worth_it = limits
            .is_some_and(|it| text.len() > room || is_worth_isolating(text.len(), answer_bytes(&it.subagents, 1), 1));
        if let Some(task) = looking_for.filter(|task| is_worth_it && !task.trim().is_empty()) {
            return self.delegate(cx, Request { task, units: vec![name], ..Request::default() }, memory, 0).await;
        }
        Ok(ToolOutcome::Answered(Ok(material(&name, &piece(text, from_line, None, room.saturating_sub(name.len()))))))
    }

    async fn serve(&self, cx: &mut AttemptContext<'_>, call: &ToolCall, room: usize) -> Result<ToolOutput, Halt> {
        let Some((_, server, tool)) = self.served.iter().find(|(name, ..)| *name == call.name) else {
            return Ok(no_such_tool(call));
        };
        let arguments: Map<String, Value> = match call.read() {
            Ok(arguments) => arguments,
            Err(why) => return Ok(Err(why.into())),
        };
        // A server's own fetch tool reads the page that it is given.
        let url = arguments.get("url").and_then(Value::as_str).filter(|url| is_url(url));
        let source = url.map_or_else(|| format!("mcp:{server}/{}", tool.name), Into::into);
        let answer = cx.timer.run(cx.host.servers.call(server, &tool.name, arguments)).await?;
        let answer = note_service(cx, server, answer).await?;
        if let Ok(text) = &answer {
            cx.store.note_source(&source, Ok(text));
        }
        Ok(answer.map(|text| material(&source, &text::clip(&text, room))))
    }
}

/// A source's text, between tags that it cannot close.
pub fn material(source: &str, text: &str) -> String {
    let mut draft = PromptBuilder::default();
    draft.tagged("source", &[("name", source)], text);
    draft.text
}

/// Providers take names of up to 64 letters, digits, `-` and `_`.
fn wire_name(server: &str, tool: &str) -> String {
    let name = format!("{server}__{tool}");
    let plain: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(55).collect();
    if plain == name { name } else { format!("{plain}_{}", &sha256(name.as_bytes())[..8]) }
}
