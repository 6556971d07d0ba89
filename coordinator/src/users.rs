//! Whose each token is. The settings file and the token files are read again every second, so that a change needs no restart.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    io::ErrorKind,
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use anyhow::{Result, bail};
use axum::http::HeaderMap;
use muster_engine::leader::DailyLimits;
use muster_jobfile::settings::{Settings, User};
use muster_types::{
    ids::{Pool, UserName},
    text,
    users::UserRole,
};

const READ_EVERY: Duration = Duration::from_secs(1);

/// Who has made a request.
#[derive(Clone)]
pub struct Caller {
    /// `None` on a fleet without users, and for MUSTER_READ_TOKEN.
    pub name: Option<UserName>,
    pub role: UserRole,
    /// `None` for all.
    pub pools: Option<Vec<Pool>>,
}

/// Clones share one list.
#[derive(Clone, Default)]
pub struct Users {
    /// MUSTER_TOKEN.
    token: Option<String>,
    /// MUSTER_READ_TOKEN.
    read_token: Option<String>,
    current: Arc<RwLock<Arc<Roster>>>,
}

#[derive(Default, PartialEq)]
struct Roster {
    users: Vec<User>,
    /// Each with its user's position.
    tokens: Vec<(String, usize)>,
    /// Why some of the users cannot sign in.
    troubles: Vec<String>,
    /// Stays set, so that taking the last user away does not open the API to all.
    has_had_users: bool,
}

impl Users {
    /// A mistake that would lock a user out stops a coordinator from starting.
    pub fn new(token: Option<String>, read_token: Option<String>, listed: Vec<User>) -> Result<Self> {
        let users = Self { token, read_token, current: Arc::default() };
        let roster = users.read_tokens(listed);
        if let Some(trouble) = roster.troubles.first() {
            bail!("{trouble}");
        }
        users.replace(roster);
        Ok(users)
    }

    pub fn with_token(token: String) -> Self {
        Self { token: Some(token), ..Self::default() }
    }

    fn roster(&self) -> Arc<Roster> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn replace(&self, roster: Roster) {
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(roster);
    }

    /// Whether the API takes requests with no token.
    pub fn is_open(&self) -> bool {
        self.token.is_none() && !self.roster().has_had_users
    }

    pub fn identify(&self, headers: &HeaderMap) -> Option<Caller> {
        let has = |token: &String| muster_service::has_bearer_token(headers, token);
        let roster = self.roster();
        if self.is_open() || self.token.as_ref().is_some_and(has) {
            Some(Caller { name: roster.has_had_users.then(UserName::operator), role: UserRole::Admin, pools: None })
        } else if self.read_token.as_ref().is_some_and(has) {
            Some(Caller { name: None, role: UserRole::Read, pools: None })
        } else {
            let (_, position) = roster.tokens.iter().find(|(token, _)| has(token))?;
            let User { name, role, pools, .. } = roster.users[*position].clone();
            Some(Caller { name: Some(name), role, pools })
        }
    }

    pub fn listed(&self) -> Vec<User> {
        self.roster().users.clone()
    }

    pub fn daily_limits(&self) -> DailyLimits {
        self.roster().users.iter().map(|user| (user.name.clone(), user.usd_per_day)).collect()
    }

    /// Keeps the last list of users for as long as the settings file has a fault.
    pub async fn follow(&self, settings_file: Option<PathBuf>) -> Infallible {
        let mut logged = BTreeSet::new();
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let users = self.clone();
            let file = settings_file.clone();
            let troubles = tokio::task::spawn_blocking(move || users.reload(file)).await.unwrap_or_default();
            troubles.difference(&logged).for_each(|trouble| tracing::error!("{trouble}"));
            logged = troubles;
        }
    }

    /// Returns what is wrong.
    fn reload(&self, settings_file: Option<PathBuf>) -> BTreeSet<String> {
        // A pipe can be read only once.
        let (listed, fault) = match settings_file.filter(|path| path.is_file()).map(|path| Settings::load(Some(&path)))
        {
            Some(Ok(settings)) => (settings.users, None),
            Some(Err(fault)) => (self.listed(), Some(format!("the users stay as they were: {fault}"))),
            None => (self.listed(), None),
        };
        let roster = self.read_tokens(listed);
        let troubles = roster.troubles.iter().cloned().chain(fault).collect();
        if roster != *self.roster() {
            tracing::info!(users = roster.users.len(), tokens = roster.tokens.len(), "the users have changed");
            self.replace(roster);
        }
        troubles
    }

    fn read_tokens(&self, users: Vec<User>) -> Roster {
        let mut tokens = vec![];
        let mut troubles = vec![];
        for (position, user) in users.iter().enumerate() {
            match tokens_of(user) {
                Ok(own) => tokens.extend(own.into_iter().map(|token| (token, position))),
                Err(why) => troubles.push(format!("the user {} has no token: {why}", user.name)),
            }
        }
        let all = tokens.clone();
        tokens.retain(|(token, position)| {
            let is_shared = [&self.token, &self.read_token].into_iter().flatten().any(|other| other == token)
                || all.iter().any(|(other, owner)| other == token && owner != position);
            if is_shared {
                troubles.push(format!(
                    "a token of the user {} is another's too; give each their own",
                    users[*position].name
                ));
            }
            !is_shared
        });
        let has_had_users = !users.is_empty() || self.roster().has_had_users;
        Roster { users, tokens, troubles, has_had_users }
    }
}

/// Deleting a token's file is one way to revoke it, so a missing file is no fault.
fn tokens_of(user: &User) -> Result<Vec<String>> {
    match (&user.token_env, user.token_file.as_ref().map(std::fs::read)) {
        (Some(name), _) => match muster_service::variable(name) {
            Some(token) => Ok(vec![token]),
            None => bail!("the variable in its `token_env` is not set; set it and restart, or use `token_file`"),
        },
        (None, Some(Ok(bytes))) => {
            let lines = text::decode(&bytes, muster_types::spec::encoding(None))?;
            Ok(lines.lines().map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect())
        }
        (None, Some(Err(error))) if error.kind() != ErrorKind::NotFound => {
            bail!("its `token_file` cannot be read ({error})")
        }
        (None, _) => Ok(vec![]),
    }
}
