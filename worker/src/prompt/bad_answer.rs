//! Why a model's answer cannot be used. The message goes into the next prompt, so that the model can correct it.

use muster_jobfile::schema::Mismatch;

#[derive(Debug, thiserror::Error)]
pub enum BadAnswer {
    #[error("the answer holds no whole JSON object")]
    NoJson,
    #[error("the answer holds two different JSON objects, and only one is wanted")]
    TwoObjects,
    #[error("the answer's JSON has the wrong shape: {0}")]
    WrongShape(serde_json::Error),
    #[error("the answer has no output")]
    NoOutput,
    #[error("the answer for its batch left it out")]
    LeftOut,
    #[error("the output is empty")]
    Empty,
    #[error("the output has {length} characters, and may have {most}; shorten it to what matters most")]
    TooLong { length: usize, most: u64 },
    #[error(transparent)]
    Schema(#[from] Mismatch),
    #[error("`output` is not an object with a result under each input's key")]
    NotKeyed,
    #[error("`output` has no result for {key}, `{name}`")]
    MissingInput { key: String, name: String },
    #[error("for {key}, `{name}`, {why}")]
    ForInput { key: String, name: String, why: Box<BadAnswer> },
}
