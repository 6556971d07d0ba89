//! The people and teams that share a fleet.

use std::path::PathBuf;

use muster_types::{
    fault::Faults,
    ids::{Pool, UserName},
    money::Usd,
    spec::RunSpec,
    users::UserRole,
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a user: `name`, `role`, and `token_env` or `token_file`")]
pub struct User {
    /// For reports and metrics. It is what makes a run theirs, so it outlasts their tokens.
    pub name: UserName,
    /// The environment variable that holds their token.
    pub token_env: Option<String>,
    /// A file that holds their token, or one on each line. It is read again every second, and with none they cannot sign in.
    pub token_file: Option<PathBuf>,
    /// `read` reads every run. `run` starts runs, and sees and steers only their own. `admin` does everything.
    pub role: UserRole,
    /// The pools that they may use. Default: all.
    pub pools: Option<Vec<Pool>>,
    /// The most that their runs may spend together in a day, from 00:00 UTC. Default: no limit.
    pub usd_per_day: Option<Usd>,
}

impl User {
    /// A budget in dollars cannot be kept for calls whose cost is unknown.
    pub fn check_can_be_charged(&self, spec: &RunSpec) -> Result<(), Faults> {
        let Self { name, usd_per_day: Some(_), .. } = self else { return Ok(()) };
        if let Some(model) = spec.models.values().find(|model| model.price.is_none()) {
            let remedy = "ask the fleet's operator to give its `usd_per_million` in the settings";
            let why = format!("the price of {} is unknown, and {name} has a daily budget; {remedy}", model.name);
            return Err(Faults::one("model", why));
        }
        if spec.job.code.as_ref().is_some_and(|code| code.allow_unmetered) {
            let why = format!("an agent's own calls could pass the daily budget of {name}; give the agent a model");
            return Err(Faults::one("allow_unmetered", why));
        }
        Ok(())
    }
}

/// The position of a user whose `token_env` may hold the token itself.
pub(super) fn misplaced_token(users: &[User]) -> Option<usize> {
    let is_variable = |name: &String| {
        !name.starts_with(|c: char| c.is_ascii_digit()) && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
    };
    users.iter().position(|user| user.token_env.as_ref().is_some_and(|name| !is_variable(name)))
}

pub(super) fn check(faults: &mut Faults, users: &[User]) {
    for (index, user) in users.iter().enumerate() {
        let key = format!("users[{index}]");
        if user.name.is_operator() {
            faults.add(format!("{key}.name"), "stands for the coordinator's own token; choose another");
        } else if users[..index].iter().any(|earlier| earlier.name == user.name) {
            faults.add(format!("{key}.name"), format!("`{}` is listed twice; keep one", user.name));
        }
        if user.token_env.is_some() == user.token_file.is_some() {
            faults.add(key.clone(), "needs either a `token_env` or a `token_file`; give one");
        }
        if user.token_file.as_ref().is_some_and(|path| !path.is_absolute()) {
            faults.add(format!("{key}.token_file"), "is not an absolute path; start it with /");
        }
        if user.pools.as_ref().is_some_and(Vec::is_empty) {
            faults.add(format!("{key}.pools"), "is empty; name a pool, or leave it out to allow all");
        }
        if user.usd_per_day.is_some_and(|usd| usd < Usd::ZERO) {
            faults.add(format!("{key}.usd_per_day"), "is out of range; use 0 or more");
        }
    }
}
