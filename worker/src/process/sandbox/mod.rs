//! `commands.sandbox: strict`. It needs no privilege, namespace or cgroup, since an unprivileged pod has none.
//!
//! Landlock and seccomp restrict one thread and all that it starts, for good. So each command has two threads. The first
//! may signal only what is started under it, and watches that. The second takes every restriction, starts the command,
//! and ends.

mod files;
mod proxy;
mod syscalls;
mod watch;

use std::{io, io::PipeWriter, os::fd::OwnedFd, thread};

use landlock::{
    AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules,
};
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    sync::oneshot,
};

pub use self::files::hidden_programs;
use self::watch::Watch;
use super::policy::{Breach, Policy};

/// Dropping it ends every process that the command has started.
pub struct Sandbox {
    stop: PipeWriter,
    ended: oneshot::Receiver<Option<Breach>>,
}

impl Sandbox {
    /// `outsider` is a process of this user's that is no part of the command. The command must do nothing until this returns,
    /// since it could signal the thread that starts it.
    pub async fn start(command: Command, policy: Policy, outsider: Pid) -> io::Result<(Child, Self)> {
        let (stopped, stop) = io::pipe()?;
        let (tell_start, started) = oneshot::channel();
        let (tell_end, ended) = oneshot::channel();
        let runtime = Handle::current();
        thread::Builder::new().name("sandbox".into()).spawn(move || {
            match separate(outsider).and_then(|()| spawn_confined(command, &policy, &runtime)) {
                Ok((child, socket_requests)) => {
                    let _ = tell_start.send(Ok(child));
                    let _ = tell_end.send(Watch { policy, stopped, socket_requests }.run());
                }
                Err(error) => drop(tell_start.send(Err(error))),
            }
        })?;
        Ok((started.await.map_err(io::Error::other)??, Self { stop, ended }))
    }

    /// Returns once none of its processes is left.
    pub async fn end(self) -> Option<Breach> {
        drop(self.stop);
        self.ended.await.ok().flatten()
    }
}

/// Leaves this thread able to signal only what it starts. That is how it knows those processes, wherever they go.
fn separate(outsider: Pid) -> io::Result<()> {
    // Some of root's capabilities let it read another process's environment in spite of Landlock.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    // A ruleset that does not allow it forbids moving a file to another folder.
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .scope(Scope::Signal)
        .and_then(|ruleset| ruleset.handle_access(AccessFs::Refer))
        .and_then(Ruleset::create)
        .and_then(|ruleset| ruleset.add_rules(path_beneath_rules(["/"], AccessFs::Refer)))
        .and_then(|ruleset| ruleset.restrict_self())
        .map_err(|error| io::Error::other(format!("it lacks Landlock 6, of Linux 6.12 ({error})")))?;
    match kill(outsider, None) {
        Err(Errno::EPERM) => Ok(()),
        _ => Err(io::Error::other("Landlock does not keep signals within a sandbox")),
    }
}

/// With a proxy, it also gives the place where the command's requests for a socket come.
fn spawn_confined(mut command: Command, policy: &Policy, runtime: &Handle) -> io::Result<(Child, Option<OwnedFd>)> {
    let confined = || {
        let _runtime = runtime.enter();
        files::restrict(policy).map_err(io::Error::other)?;
        syscalls::restrict(policy.proxy.is_some())?;
        let socket_requests = policy.proxy.map(|_| proxy::intercept_sockets()).transpose()?;
        Ok((command.spawn()?, socket_requests))
    };
    thread::scope(|scope| scope.spawn(confined).join()).map_err(|_| io::Error::other("the thread panicked"))?
}
