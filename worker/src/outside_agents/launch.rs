//! How an outside agent's program is started: its arguments, its variables and its HOME.

use std::{collections::BTreeMap, ffi::OsString, fs, net::SocketAddr};

use anyhow::{Context, Result};
use muster_jobfile::{
    script::Script,
    settings::{CommandSettings, agents, agents::Agent},
};
use muster_types::{money::Usd, template};

use super::{AgentInput, proxy::Proxy};
use crate::process::{Folder, Running};

pub struct Launch {
    arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    placeholders: BTreeMap<&'static str, String>,
    granted: CommandSettings,
    proxy: Option<SocketAddr>,
}

impl Launch {
    pub fn new(agent: &Agent, input: &AgentInput<'_>, mut granted: CommandSettings) -> Self {
        granted.env.extend(agent.env.iter().cloned());
        let places = [("prompt_file", input.folder.stdin()), ("scratch", input.folder.scratch())];
        let placeholders = places.into_iter().map(|(name, path)| (name, path.to_string_lossy().into_owned())).collect();
        Self { arguments: agent.command.clone(), variables: BTreeMap::new(), placeholders, granted, proxy: None }
    }

    /// With its user's own login, and its own cap.
    pub fn directly(mut self, agent: &Agent, usd_left: Option<Usd>) -> Self {
        self.granted.env.extend(agent.keys.iter().cloned());
        let home = std::env::home_dir();
        self.granted.writable.extend(agent.state.iter().filter_map(|path| Some(home.as_ref()?.join(path))));
        if let Some(usd) = usd_left {
            self.placeholders.insert("usd", format!("{:.4}", usd.to_dollars().max(0.0001)));
            self.arguments.extend(agent.cap.iter().cloned());
        }
        self
    }

    /// With a new HOME, which holds no login, and no key but the proxy's token.
    pub fn through(mut self, route: &agents::Proxy, proxy: &Proxy, model: &str, folder: &Folder) -> Result<Self> {
        // The name goes into the agent's own settings files, and the proxy sends the true one whatever they say.
        let model = model.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_./:".contains(c), "-");
        self.proxy = Some(proxy.address);
        let url = format!("http://{}", proxy.address);
        self.placeholders.extend([("url", url), ("token", proxy.token.clone()), ("model", model)]);
        // The last step may have left links in the one that it had.
        let home = tempfile::Builder::new().prefix("home-").tempdir_in(folder.scratch())?.keep();
        for (path, contents) in &route.files {
            let path = home.join(path);
            fs::create_dir_all(path.parent().unwrap_or(&home))?;
            fs::write(&path, self.fill(contents)).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let variables: Vec<_> = route.variables.iter().map(|(name, value)| (name.clone(), self.fill(value))).collect();
        self.variables.extend(variables);
        self.variables.insert("HOME".into(), home.to_string_lossy().into_owned());
        self.arguments.extend(route.arguments.iter().cloned());
        Ok(self)
    }

    fn fill(&self, text: &str) -> String {
        template::fill(text, |name| self.placeholders.get(name).cloned())
    }

    pub async fn start(self, input: &AgentInput<'_>) -> Result<Running> {
        // A leading dash would make a name an option.
        let files = || input.files.iter().map(|name| std::path::Path::new(".").join(name).into()).collect();
        let words =
            self.arguments.iter().flat_map(|it| if it == "{files}" { files() } else { vec![self.fill(it).into()] });
        let arguments = words.collect::<Vec<OsString>>();
        let variables = self.variables.clone().into_iter().collect();
        let script = Script { text: "exec \"$@\"".into(), arguments, variables };
        Running::start(&script, input.folder, input.prompt.as_bytes(), &self.granted, self.proxy).await
    }
}
