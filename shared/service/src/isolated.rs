//! Work that may panic, never end or take any amount of memory. It runs in a child process of this same program, which
//! ends itself at its caps, so that it cannot outlive them even if its parent is killed.

use std::{
    io::{
        Read, Write, {self},
    },
    process::{ExitCode, Stdio},
    time::{Duration, Instant},
};

use muster_types::{codec, limits};
use nix::sys::resource::{UsageWho, getrusage};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{io::AsyncWriteExt, process::Command};

const OUT_OF_TIME: i32 = 70;
const OUT_OF_MEMORY: i32 = 71;
const LOOK_EVERY: Duration = Duration::from_millis(5);

pub trait Task: Serialize + DeserializeOwned {
    /// The program's first argument, when it is to do this.
    const ARGUMENT: &str;
    const MOST_TIME: Duration;
    const MOST_BYTES: u64;
    type Output: Serialize + DeserializeOwned;

    /// A lower cap for this one.
    fn most_bytes(&self) -> u64 {
        Self::MOST_BYTES
    }

    fn perform(self) -> Self::Output;
}

/// The text follows what was being done, such as "the filter".
#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("took more than {} seconds", .0.as_secs())]
    Time(Duration),
    #[error("took more than {} of memory", limits::size(*.0))]
    Memory(u64),
    #[error("crashed")]
    Crashed,
    #[error("could not be started: {0}")]
    NotStarted(#[from] io::Error),
}

/// Dropping this ends the child.
pub async fn run<T: Task>(task: &T) -> Result<T::Output, Stopped> {
    let mut command = Command::new(std::env::current_exe()?);
    // Ctrl-C is for the parent, which would otherwise take the child's end for a crash.
    command.arg(T::ARGUMENT).env_clear().process_group(0).kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // If the child stops reading, its exit code says why.
        let _ = stdin.write_all(&codec::encode(task)).await;
    }
    let ended = child.wait_with_output().await?;
    match ended.status.code() {
        Some(0) => codec::decode(&ended.stdout).map_err(|_| Stopped::Crashed),
        Some(OUT_OF_TIME) => Err(Stopped::Time(T::MOST_TIME)),
        Some(OUT_OF_MEMORY) => Err(Stopped::Memory(task.most_bytes())),
        _ => Err(Stopped::Crashed),
    }
}

/// Does the task, if this process was started for it. A program that runs `T` calls this first in its `main`.
pub fn serve<T: Task>() -> Option<ExitCode> {
    std::env::args_os().nth(1).filter(|first| first == T::ARGUMENT)?;
    std::thread::spawn(|| keep_to(T::MOST_TIME, T::MOST_BYTES));
    let answer = || {
        let mut request = vec![];
        io::stdin().read_to_end(&mut request)?;
        let task: T = codec::decode(&request)?;
        let most_bytes = task.most_bytes();
        if most_bytes < T::MOST_BYTES {
            std::thread::spawn(move || keep_to(T::MOST_TIME, most_bytes));
        }
        let output = codec::encode(&task.perform());
        let mut stdout = io::stdout();
        anyhow::Ok(stdout.write_all(&output).and_then(|()| stdout.flush())?)
    };
    Some(if answer().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A limit on address space would not do, since the allocator reserves far more than it uses.
fn keep_to(most_time: Duration, most_bytes: u64) {
    let started = Instant::now();
    // Linux starts a child's peak at its parent's.
    let inherited = peak_bytes();
    loop {
        std::thread::sleep(LOOK_EVERY);
        if peak_bytes() > inherited + most_bytes {
            std::process::exit(OUT_OF_MEMORY);
        } else if started.elapsed() > most_time {
            std::process::exit(OUT_OF_TIME);
        }
    }
}

fn peak_bytes() -> u64 {
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64 * unit)
}
