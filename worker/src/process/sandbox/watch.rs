//! Keeping a command within its caps, and ending all of it. The kernel's own limits would not do: that on memory is for
//! each process, and that on processes is for the whole user.
//!
//! This runs on the thread that can signal only the command's processes.

use std::{
    io::PipeReader,
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::process::Process;

use super::proxy;
use crate::process::policy::{Breach, Policy};

const LOOK_EVERY_MILLIS: u8 = 50;
/// A process that waits on a dead disk does not end even when it is killed.
const MOST_TIME_TO_END: Duration = Duration::from_secs(10);

pub struct Watch {
    pub policy: Policy,
    /// It closes when the command is to end.
    pub stopped: PipeReader,
    pub socket_requests: Option<OwnedFd>,
}

struct Usage {
    threads: u64,
    /// What is not backed by a file, which the kernel could not take back.
    kibibytes: u64,
}

impl Watch {
    pub fn run(mut self) -> Option<Breach> {
        let mut breach = None;
        let mut looked = Instant::now();
        while breach.is_none() && self.wait() {
            if looked.elapsed() >= Duration::from_millis(LOOK_EVERY_MILLIS.into()) {
                looked = Instant::now();
                breach = self.breach();
            }
        }
        end_all();
        breach
    }

    /// Answers a request for a socket if one comes. Returns whether to go on.
    fn wait(&mut self) -> bool {
        let sources = [Some(self.stopped.as_fd()), self.socket_requests.as_ref().map(AsFd::as_fd)];
        let mut sources: Vec<PollFd> =
            sources.into_iter().flatten().map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        // After an interruption no source has an event.
        let _ = poll(&mut sources, LOOK_EVERY_MILLIS);
        let events: Vec<PollFlags> =
            sources.iter().map(|source| source.revents().unwrap_or(PollFlags::empty())).collect();
        match (events.get(1), self.socket_requests.as_ref().zip(self.policy.proxy)) {
            (Some(event), Some((requests, address))) if event.contains(PollFlags::POLLIN) => {
                let _ = proxy::answer(requests, address);
            }
            // No process is left to ask.
            (Some(event), _) if !event.is_empty() => self.socket_requests = None,
            _ => {}
        }
        events[0].is_empty()
    }

    fn breach(&self) -> Option<Breach> {
        let Policy { max_memory_mib, max_processes, .. } = self.policy;
        let mut threads = 0;
        let mut resident = 0;
        for usage in members().filter_map(usage_of) {
            threads += usage.threads;
            resident += usage.kibibytes;
            if threads > max_processes {
                return Some(Breach::Processes(max_processes));
            }
        }
        let most = max_memory_mib * 1024;
        // Forked processes share pages. Dividing those among them is slow, so it is done only where it matters.
        let is_past = resident > most
            && members().filter_map(|pid| share_of(pid).or_else(|| Some(usage_of(pid)?.kibibytes))).sum::<u64>() > most;
        is_past.then_some(Breach::Memory(max_memory_mib))
    }
}

/// The same memory as `Usage` counts, with each page divided among the processes that have it.
fn share_of(pid: Pid) -> Option<u64> {
    let rollup = Process::new(pid.as_raw()).ok()?.smaps_rollup().ok()?;
    let bytes = &rollup.memory_map_rollup.0.first()?.extension.map;
    Some((bytes.get("Pss_Anon")? + bytes.get("Pss_Shmem")?) / 1024)
}

/// The command's processes. A thread may always signal its own process, which is none of them.
fn members() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    all.filter(|&pid| pid != Pid::this() && kill(pid, None).is_ok())
}

/// `None` for a process that has ended, whether or not it has been reaped.
fn usage_of(pid: Pid) -> Option<Usage> {
    // Its first thread may have ended before the rest, and then shows no memory.
    let mut threads = Process::new(pid.as_raw()).ok()?.tasks().ok()?.filter_map(|thread| thread.ok()?.status().ok());
    threads.find_map(|status| Some(Usage { threads: status.threads, kibibytes: status.rssanon? + status.rssshmem? }))
}

/// A process may start another as it is killed, so this goes on until none is found alive.
fn end_all() {
    let started = Instant::now();
    let was_alive = |pid: Pid| {
        let is_alive = usage_of(pid).is_some();
        kill(pid, Signal::SIGKILL).is_ok() && is_alive
    };
    while members().filter(|&pid| was_alive(pid)).count() > 0 && started.elapsed() < MOST_TIME_TO_END {
        std::thread::sleep(Duration::from_millis(1));
    }
}
