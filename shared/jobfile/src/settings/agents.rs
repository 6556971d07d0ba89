//! Outside coding agents: the presets, and an operator's own. Doc comments here are in `muster schema settings`.

use std::{collections::BTreeMap, os::unix::fs::PermissionsExt, path::PathBuf, sync::LazyLock};

use muster_types::{agents::BUILT_IN, fault::Faults, ids::Pool};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, Settings};

static PRESETS: LazyLock<BTreeMap<String, Agent>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("agents.yaml")).expect("the presets are valid"));

/// Under a preset's name, each key that is given takes the place of the preset's.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "an agent: `command`, and optionally keys such as `env`")]
pub struct Agent {
    /// A program and its arguments. It runs in the worktree, with the prompt on standard input. Arguments may hold
    /// `{prompt_file}` and `{scratch}`, and `{files}` may be one.
    pub command: Vec<String>,
    /// The environment variables that it inherits, beyond the usual ones such as PATH.
    pub env: Vec<String>,
    /// Those that it inherits only when it makes its own calls.
    pub keys: Vec<String>,
    /// Paths from HOME that it may write when it makes its own calls.
    pub state: Vec<PathBuf>,
    /// Arguments that hold it to the {usd} that are left of a budget, when it makes its own calls.
    pub cap: Vec<String>,
    /// Regular expressions for a line of its output which shows that it has failed. Default: the usual wordings of API
    /// errors.
    pub errors: Vec<String>,
    /// A JSON pointer to its last words, or `""` if it has none. Default: all of its standard output.
    pub answer: Option<String>,
    /// Where it reports what its own calls used.
    pub usage: Option<Usage>,
    /// How to point it at muster's proxy.
    pub proxy: Option<Proxy>,
    /// Have it make its own calls, with its own login, even in a job that names a model.
    pub direct: bool,
}

/// Where its JSON says what it used. Each list is of JSON pointers, in which * is any key, and all are added up.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Usage {
    /// A file in `{scratch}` that holds the figures. Default: its standard output.
    pub file: Option<String>,
    /// JSON pointers to add up as input tokens.
    pub input: Vec<String>,
    /// JSON pointers to add up as output tokens.
    pub output: Vec<String>,
    /// JSON pointers to add up as US dollars.
    pub usd: Vec<String>,
}

/// How to send its calls through muster, with {url}, {token} and {model}.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "`api`, and `arguments`, `variables` or `files`")]
pub struct Proxy {
    /// The protocol that it speaks.
    pub api: Api,
    /// Added to its command. These, `variables` and `files` may hold `{url}`, `{token}` and `{model}`.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// Set in its environment.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// Contents, by their paths from its scratch HOME.
    #[serde(default)]
    pub files: BTreeMap<PathBuf, String>,
    /// In place of all this, for a model that takes tools only through Responses.
    pub responses: Option<Box<Proxy>>,
}

impl Proxy {
    /// The route to a model that takes tools through `api`.
    pub fn speaking(&self, api: Api) -> &Self {
        self.responses.as_deref().filter(|_| api == Api::Responses).unwrap_or(self)
    }
}

impl Agent {
    /// Where its program is, if that is installed.
    pub fn program(&self) -> Option<PathBuf> {
        let name = self.command.first()?;
        let path = std::env::var_os("PATH").unwrap_or_default();
        let can_run =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        // Joining an absolute name gives that name.
        std::env::split_paths(&path).filter(|it| it.is_absolute()).map(|folder| folder.join(name)).find(can_run)
    }

    /// How its calls go through muster, if they can.
    pub fn route(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|_| !self.direct)
    }

    fn over(self, preset: Self) -> Self {
        fn or<T>(own: Vec<T>, preset: Vec<T>) -> Vec<T> {
            if own.is_empty() { preset } else { own }
        }
        Self {
            command: or(self.command, preset.command),
            env: or(self.env, preset.env),
            keys: or(self.keys, preset.keys),
            state: or(self.state, preset.state),
            cap: or(self.cap, preset.cap),
            errors: or(self.errors, preset.errors),
            answer: self.answer.or(preset.answer),
            usage: self.usage.or(preset.usage),
            proxy: self.proxy.or(preset.proxy),
            direct: self.direct,
        }
    }
}

impl Settings {
    /// The presets and the settings' own, installed or not.
    pub fn all_agents(&self) -> BTreeMap<String, Agent> {
        let mut all = PRESETS.clone();
        for (name, agent) in &self.agents {
            let preset = all.remove(name).unwrap_or_default();
            all.insert(name.clone(), agent.clone().over(preset));
        }
        all
    }

    pub(crate) fn check_agents(&self, faults: &mut Faults) {
        for (name, agent) in &self.agents {
            let key = format!("agents.{name}");
            if name.parse::<Pool>().is_err() || name == BUILT_IN {
                faults
                    .add(key, "cannot be an agent's name; use 1 to 64 letters, digits, `-` or `_`, and not `builtin`");
            } else if agent.command.is_empty() && !PRESETS.contains_key(name) {
                faults.add(key, "has no `command`; add one, such as [my-agent, --yes]");
            } else if agent.command.first().is_some_and(|program| program.contains('/') && !program.starts_with('/')) {
                faults.add(format!("{key}.command[0]"), "is a relative path; give an absolute one, or a name on PATH");
            } else if let Some(at) = agent.errors.iter().position(|pattern| regex::Regex::new(pattern).is_err()) {
                faults.add(format!("{key}.errors[{at}]"), "is not a regular expression; correct it");
            }
        }
    }
}
