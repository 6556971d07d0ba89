//! The user's repository. muster reads its HEAD, and adds objects and new refs. It never touches the checkout or
//! the index, and moves no branch.

mod deliver;
mod partial;
mod publish;
mod snapshot;

pub use self::{
    deliver::Delivery,
    publish::{Published, Publisher, issue_branch},
    snapshot::{locate, snapshot},
};
