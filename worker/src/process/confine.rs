//! Keeping a command's writes within given paths, with Landlock. Reading and the network are not restricted.

use std::{io, path::PathBuf};

/// What programs write to in passing. Python's multiprocessing keeps its locks in /dev/shm.
#[cfg(target_os = "linux")]
const DEVICES: [&str; 8] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm", "/dev/urandom"];

/// Calls `spawn` such that its child can write only under `writable`, where the system can enforce that.
pub fn confined<T: Send>(writable: &[PathBuf], spawn: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    // The restriction is for good and is of one thread and its children, so it gets a thread that ends here.
    let restricted = || {
        let _runtime = runtime.enter();
        if !restrict(writable)? {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| {
                tracing::warn!("this system has no Landlock, so commands may write outside their worktree")
            });
        }
        spawn()
    };
    std::thread::scope(|scope| scope.spawn(restricted).join()).map_err(|_| io::Error::other("the thread panicked"))?
}

/// Whether this system can confine commands.
pub fn can_confine() -> bool {
    std::thread::spawn(|| restrict(&[])).join().is_ok_and(|enforced| enforced.unwrap_or(false))
}

#[cfg(target_os = "linux")]
fn restrict(writable: &[PathBuf]) -> io::Result<bool> {
    use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules};

    let writes = AccessFs::from_write(ABI::V3);
    let paths = writable.iter().cloned().chain(DEVICES.map(PathBuf::from));
    let status = Ruleset::default()
        .handle_access(writes)
        .and_then(Ruleset::create)
        .and_then(|ruleset| ruleset.add_rules(path_beneath_rules(paths, writes)))
        .and_then(|ruleset| ruleset.restrict_self());
    Ok(status.map_err(io::Error::other)?.ruleset != RulesetStatus::NotEnforced)
}

#[cfg(not(target_os = "linux"))]
fn restrict(_: &[PathBuf]) -> io::Result<bool> {
    Ok(false)
}
