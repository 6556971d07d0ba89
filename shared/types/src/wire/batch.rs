//! Calls that go through a provider's batch API.

use serde::{Deserialize, Serialize};

use super::SharedPrefix;
use crate::{blob::Blob, failure::Failure, money::Tokens, time::Millis};

/// A call that an attempt has prepared and not made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeferredCall {
    /// Only workers read it.
    pub request: Blob,
    pub bounds: Tokens,
    /// The next attempt must make the same prompt, though other subtasks, or the cache, may have changed by then.
    pub shared_prefix: Option<SharedPrefix>,
    /// With `cache`: the places of the inputs that it asks about.
    pub asked: Vec<usize>,
}

/// What a subtask's next attempt takes in place of making its call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchAnswer {
    pub call: DeferredCall,
    pub response: Blob,
}

/// One visit to the provider, for one batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchTask {
    /// muster's own name for it, which starts each request's id.
    pub tag: String,
    pub count: usize,
    /// Empty once the provider has it.
    pub requests: Vec<Blob>,
    /// The provider's name for it.
    pub id: Option<String>,
    /// It was not made before this.
    pub since: Millis,
    /// Whether an earlier attempt may have made it, with no word of that on record.
    pub may_exist: bool,
    /// Whether a person has been told to look for it, and has resumed the run.
    pub was_looked_for: bool,
    /// The ids of the run's other batches.
    pub others: Vec<String>,
    pub is_cancelled: bool,
    /// Its results are on record, so all that is left is to delete it.
    pub is_collected: bool,
}

/// What a visit has found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BatchNews {
    /// With no `id`, a batch that may be this one has to end before anyone can tell.
    Waiting {
        id: Option<String>,
    },
    Ended(BatchEnd),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchEnd {
    /// `None` if it was never made.
    pub id: Option<String>,
    /// In the order of its requests.
    pub results: Vec<BatchResult>,
    /// Why the provider would not do it, or its requests.
    pub refusal: Option<Failure>,
    /// Whether a smaller one might pass the provider's limits on size and on queued tokens.
    pub is_too_large: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchResult {
    /// `None` for a request that should go again as it is.
    pub response: Option<Blob>,
    /// `None` if the provider may have charged for it, and has not said how much.
    pub tokens: Option<Tokens>,
}

impl BatchResult {
    pub fn not_run() -> Self {
        Self { response: None, tokens: Some(Tokens::default()) }
    }
}
