//! Long computations within async code.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Does `work` on this thread. If it `is_long`, the thread's other tasks are first handed to another.
pub fn compute<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    let has_threads = Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if is_long && has_threads { tokio::task::block_in_place(work) } else { work() }
}
