//! A process group that ends with its owner, even when the owner is killed with SIGKILL.

use std::{io, process::Stdio, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::process::{Child, Command};

/// The time between TERM and KILL.
pub const GRACE: Duration = Duration::from_secs(3);

/// The group's leader is a shell that waits on a pipe from the owner. If the owner dies the pipe
/// closes, and the shell ends the group. While it lives, the group's id cannot be reused.
pub struct Group {
    id: Pid,
    _keeper: Child,
}

impl Group {
    pub fn new() -> io::Result<Self> {
        let keeper = format!("trap '' TERM HUP INT; read -r _; kill -TERM 0; sleep {}; kill -KILL 0", GRACE.as_secs());
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", &keeper])
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .current_dir("/");
        let keeper =
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let id = keeper.id().ok_or_else(|| io::Error::other("the shell ended at once"))?;
        Ok(Self { id: Pid::from_raw(id as i32), _keeper: keeper })
    }

    /// Also that of its leader.
    pub fn id(&self) -> Pid {
        self.id
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.id.as_raw()).spawn()
    }

    /// Ends the whole group: TERM, a wait for `child` of up to the grace, then KILL.
    pub async fn end(self, child: &mut Child) {
        if !matches!(child.try_wait(), Ok(Some(_))) && killpg(self.id, Signal::SIGTERM).is_ok() {
            // Whether it obeyed or not, dropping the group kills what is left.
            let _ = tokio::time::timeout(GRACE, child.wait()).await;
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The only failure is a group that has already gone.
        let _ = killpg(self.id, Signal::SIGKILL);
    }
}
