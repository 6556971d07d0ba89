//! Child processes. None inherits a key or a token, and none outlives its owner.

mod confine;
mod excerpt;
mod folder;
mod group;
mod policy;
mod running;
#[cfg_attr(not(target_os = "linux"), path = "no_sandbox.rs")]
mod sandbox;

pub use self::{
    confine::can_confine,
    group::{GRACE, Group},
    running::{check_sandbox, inherit, sandbox_warning},
};
pub(crate) use self::{
    folder::Folder,
    running::{Finished, Running},
};
