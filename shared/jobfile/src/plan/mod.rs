//! From a plan as a person or a model writes it to the plan that a run stores, and back.

pub mod check;
pub mod mend;
mod owners;
pub mod revision;
mod rules;
pub(crate) mod subtask;
mod to_draft;

pub use self::to_draft::to_draft;
