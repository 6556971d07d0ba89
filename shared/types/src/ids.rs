//! Names. Those that appear in NATS subjects can hold only `[A-Za-z0-9_-]`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::time::{now, timestamp};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(transparent)]
        #[schemars(inline, description = "")]
        pub struct $name(pub u32);

        impl $name {
            pub fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// An attempt's number within its run, in the order of dispatch.
    AttemptId
);
number!(
    /// A node's number within its run's graph, in the order of adding.
    NodeId
);

/// 128 random bits, in hexadecimal.
pub fn random_token() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

#[derive(Debug, thiserror::Error)]
#[error("{name:?} is not {what}; use 1 to 64 letters, digits, `-` or `_`")]
pub struct InvalidName {
    name: String,
    what: &'static str,
}

macro_rules! subject_token {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(name: String) -> Result<Self, InvalidName> {
                let allowed = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'_';
                if (1..=64).contains(&name.len()) && name.bytes().all(allowed) {
                    Ok(Self(name))
                } else {
                    Err(InvalidName { name, what: $what })
                }
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(name: &str) -> Result<Self, InvalidName> {
                name.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

subject_token!(
    /// The name of a run. Generated ones sort by the time they were made.
    RunId,
    "a run id"
);
subject_token!(
    /// The name of a group of workers that are alike.
    Pool,
    "a pool name"
);
subject_token!(
    /// The name of one of the coordinator's `users`.
    UserName,
    "a user's name"
);
subject_token!(
    /// Who stored an object: the coordinator, or one attempt.
    Writer,
    "a writer"
);

impl RunId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// No run has this id. The packs of large repositories, which runs share, are stored under it.
    pub fn repositories() -> Self {
        Self("muster-repositories".into())
    }

    /// Whether it has the form that `generate` gives.
    pub fn is_generated(&self) -> bool {
        self.0.split('-').map(str::len).eq([8, 6, 8])
            && self.0.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
    }
    pub fn generate() -> Self {
        let digits: String = timestamp(now()).chars().filter(char::is_ascii_digit).collect();
        Self(format!("{}-{}-{}{}", &digits[..8], &digits[8..14], &digits[14..], &random_token()[..5]))
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self("default".into())
    }
}

impl Pool {
    /// A pool for the worker that one `muster` command hosts.
    pub fn private() -> Self {
        Self(format!("local-{}", random_token()))
    }

    pub fn is_private(&self) -> bool {
        self.0.strip_prefix("local-").is_some_and(|token| token.len() == 32 && hex::decode(token).is_ok())
    }
}

impl UserName {
    /// Stands for whoever holds the coordinator's own token.
    pub fn operator() -> Self {
        Self("MUSTER_TOKEN".into())
    }

    pub fn is_operator(&self) -> bool {
        self.0 == "MUSTER_TOKEN"
    }
}

impl Writer {
    pub fn coordinator() -> Self {
        Self("coordinator".into())
    }

    /// Of the files that are sent ahead of a run. Each user's are apart, so that knowing a file's hash gives nobody its contents.
    pub fn of_uploads(user: Option<&UserName>) -> Self {
        match user.filter(|user| !user.is_operator()) {
            Some(user) => Self(format!("user{}", &hex::encode(Sha256::digest(&user.0))[..32])),
            None => Self::coordinator(),
        }
    }

    pub fn attempt(attempt: AttemptId) -> Self {
        Self(attempt.to_string())
    }
}

/// Tells a run from an earlier one that had its id, and was deleted. It is the journal sequence of its submission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    /// That of a run which was started without one.
    pub const UNKNOWN: Self = Self(0);
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One generation of a run. It is sent as `RUN.GENERATION`, or as the id alone where the generation is unknown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RunKey {
    pub id: RunId,
    pub generation: Generation,
}

impl TryFrom<String> for RunKey {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let (id, generation) = text.split_once('.').unwrap_or((&text, "0"));
        Ok(Self { id: id.parse()?, generation: Generation(generation.parse()?) })
    }
}

impl From<RunKey> for String {
    fn from(RunKey { id, generation }: RunKey) -> Self {
        if generation == Generation::UNKNOWN { id.0 } else { format!("{id}.{generation}") }
    }
}

/// A model, as `provider/name`. The name may hold further slashes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
pub struct ModelName(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a model; write provider/name, such as anthropic/claude-sonnet-5-5")]
pub struct InvalidModel(String);

impl ModelName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn provider(&self) -> &str {
        self.0.split_once('/').map_or("", |(provider, _)| provider)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

impl TryFrom<String> for ModelName {
    type Error = InvalidModel;

    fn try_from(text: String) -> Result<Self, InvalidModel> {
        let model = Self(text);
        let odd = |c: char| c.is_whitespace() || c.is_control();
        if model.provider().is_empty() || model.name().is_empty() || model.0.len() > 256 || model.0.contains(odd) {
            return Err(InvalidModel(model.0));
        }
        Ok(model)
    }
}

impl FromStr for ModelName {
    type Err = InvalidModel;

    fn from_str(text: &str) -> Result<Self, InvalidModel> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
