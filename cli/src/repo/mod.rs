//! The user's repository. muster reads its HEAD, and adds objects and new refs. It never touches the checkout or
//! the index, and moves no branch.

mod deliver;
mod listing;
mod packing;
mod partial;
mod publish;
mod pull_requests;
mod rebase;
mod remote;
mod selection;
mod snapshot;

pub use self::{
    deliver::Delivery,
    packing::share_pack,
    publish::{Published, Publisher, issue_branch},
    pull_requests::look_up,
    rebase::Edits,
    snapshot::{locate, snapshot},
};
