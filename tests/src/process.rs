//! Child processes that the tests own.

use std::{
    collections::HashMap,
    fs,
    fs::File,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::wait_for;

/// Cargo builds no other package's binaries for a test, so they are built here, and are never stale.
static BINARIES: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--workspace", "--message-format=json"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts watch some of the variables that cargo sets for a test, and would run again.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().map(Result::unwrap);
    messages
        .filter_map(|message| {
            Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
        })
        .collect()
});

pub fn binary(name: &str) -> PathBuf {
    BINARIES[name].clone()
}

pub fn nats_server() -> PathBuf {
    let installed = project(".tools/nats/nats-server");
    let path = std::env::var_os("MUSTER_NATS_SERVER").map_or(installed, PathBuf::from);
    assert!(path.is_file(), "there is no nats-server at {}; run scripts/test, which installs one", path.display());
    path
}

/// A cluster needs a later version than one server does.
pub fn cluster_nats_server() -> PathBuf {
    std::env::var_os("MUSTER_CLUSTER_NATS_SERVER").map_or_else(|| installed("cluster", "nats-server"), PathBuf::from)
}

/// helm, prometheus or promtool.
pub fn ops_tool(name: &str) -> PathBuf {
    installed("ops", name)
}

pub fn installed(group: &str, name: &str) -> PathBuf {
    let path = project(".tools").join(group).join("bin").join(name);
    assert!(path.is_file(), "there is no {}; run scripts/test, which installs it", path.display());
    path
}

pub fn project(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Whether a process is running. One that has ended and not been reaped is not.
pub fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    output: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name: &str| File::create(output.path().join(name)).unwrap();
        Self {
            child: command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap(),
            output,
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Waits for a whole line with `marker` on standard error, and gives the rest of it.
    pub fn said(&mut self, marker: &str) -> String {
        wait_for(marker, || {
            let ended = self.child.try_wait().unwrap();
            let stderr = self.stderr();
            let rest =
                stderr.split_once(marker).and_then(|(_, rest)| rest.split_once('\n')).map(|(rest, _)| rest.to_owned());
            assert!(rest.is_some() || ended.is_none(), "it ended without saying {marker:?}:\n{stderr}");
            rest
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// After SIGSTOP, it returns once every thread has stopped.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id() as i32);
        kill(pid, signal).unwrap();
        if signal == Signal::SIGSTOP {
            waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
        }
    }

    pub fn finish(mut self) -> Ran {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap());
        Ran { code: status.code(), stdout: self.read("stdout"), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("process {} said:\n{}", self.child.id(), muster_types::text::clip(&self.stderr(), 3000));
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stderr, muster_types::text::clip(&self.stdout, 3000));
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
