//! The names of tools, and the capabilities that a worker announces for tools and agents.

/// The tools that every worker has. Any other is `mcp:SERVER` or `mcp:SERVER/TOOL`.
pub const TOOLS: [&str; 5] = ["read", "search", "fetch", "delegate", SHELL];
/// With this, a code job's agent runs commands of its own, so only a worker that allows commands takes its work.
pub const SHELL: &str = "shell";

/// The MCP server of a name in `tools`, and the one tool of it that is meant, if only one is.
pub fn mcp_tool(name: &str) -> Option<(&str, Option<&str>)> {
    let rest = name.strip_prefix("mcp:")?;
    Some(rest.split_once('/').map_or((rest, None), |(server, tool)| (server, Some(tool))))
}

/// Whether an agent with `granted` may use `tool`, or hand it on.
pub fn is_granted(granted: &[String], tool: &str) -> bool {
    let server = mcp_tool(tool).map(|(server, _)| (server, None));
    granted.iter().any(|name| name == tool || server.is_some() && mcp_tool(name) == server)
}

/// What a worker must announce to offer `tools`, in order.
pub fn tool_capabilities(tools: &[String]) -> Vec<String> {
    let servers = tools.iter().filter_map(|tool| mcp_tool(tool)).map(|(server, _)| format!("mcp:{server}"));
    std::collections::BTreeSet::from_iter(servers).into_iter().collect()
}

/// What a worker announces for the agent `name`.
pub fn agent_capability(name: &str) -> String {
    format!("agent:{name}")
}
