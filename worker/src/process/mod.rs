//! Child processes. None inherits a key or a token, and none outlives its owner.

mod confine;
mod excerpt;
mod folder;
mod group;
mod running;

pub use self::{
    confine::can_confine,
    group::{GRACE, Group},
    running::inherit,
};
pub(crate) use self::{
    folder::Folder,
    running::{Finished, Running},
};
