//! The coordinator's logic, with no I/O, clock or randomness. Each module uses only those above it here.
//!
//! | Module | Holds |
//! |---|---|
//! | `decision` | what is recorded |
//! | `state` | a run's state, which only `apply` changes |
//! | `wording` | the sentences that describe a state, for people and models |
//! | `assignment` | what each attempt is given |
//! | `policy` | functions from a state to decisions |
//! | `run` | the loop that asks the policies, and applies what they decide |
//! | `report`, `forecast` | what users are told |
//! | `daily_spend` | how a user's daily budget is shared among their runs |
//! | `scheduler` | which ready work goes, across all runs |
//! | `leader` | all runs and the scheduler together: events in, actions out |
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

pub mod assignment;
#[cfg(test)]
mod compatibility;
pub mod daily_spend;
pub mod decision;
pub mod forecast;
pub mod leader;
pub mod policy;
pub mod report;
pub mod run;
#[cfg(test)]
mod scenario;
pub mod scheduler;
#[cfg(test)]
mod simulation;
pub mod state;
pub mod wording;
