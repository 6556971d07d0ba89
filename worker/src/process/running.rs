//! Running one script, and gathering what it prints.

use std::{
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use muster_jobfile::{script::Script, settings::CommandSettings};
use muster_types::{limits, text};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, ChildStderr, ChildStdout, Command},
};

use super::{Folder, Group, confine::confined, excerpt::excerpt};

/// What a command inherits: enough to find its tools and its language, and nothing that holds a secret.
const INHERITED: [&str; 25] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TMPDIR",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "NODE_PATH",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "GOPATH",
    "GOROOT",
    "JAVA_HOME",
    "GEM_HOME",
    "GEM_PATH",
];

/// Gives `command` the usual variables and those that the operator has `granted`, and no other.
pub fn inherit(command: &mut Command, granted: &[String]) {
    let names = INHERITED.into_iter().chain(granted.iter().map(String::as_str));
    command.env_clear().envs(names.filter_map(|name| Some((name, std::env::var_os(name)?))));
}

pub struct Running {
    group: Group,
    child: Child,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    printed: Finished,
}

#[derive(Default)]
pub struct Finished {
    status: Option<ExitStatus>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Running {
    pub async fn start(script: &Script, folder: &Folder, stdin: &[u8], granted: &CommandSettings) -> Result<Self> {
        // From a file, a command that never reads its input cannot block on it.
        tokio::fs::write(folder.stdin(), stdin).await.context("cannot write to the scratch folder")?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &script.text, "sh"]).args(&script.arguments).current_dir(&folder.start);
        inherit(&mut command, &granted.env);
        command.envs(script.variables.iter().cloned()).env("MUSTER_STDIN", folder.stdin());
        command.stdin(std::fs::File::open(folder.stdin())?).stdout(Stdio::piped()).stderr(Stdio::piped());
        let group = Group::new().context("cannot start /bin/sh")?;
        let spawned = if folder.is_confined {
            let scratch = folder.scratch();
            command.env("TMPDIR", &scratch).env("XDG_CACHE_HOME", scratch.join("cache"));
            command.env("npm_config_cache", scratch.join("cache/npm"));
            confined(&[&[folder.top.clone(), scratch], &granted.writable[..]].concat(), || group.spawn(&mut command))
        } else {
            group.spawn(&mut command)
        };
        let mut child = spawned.context("cannot start the command")?;
        Ok(Self {
            group,
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            child,
            printed: Finished::default(),
        })
    }

    /// Returns when the shell exits or prints too much. Nothing is lost if it is dropped first.
    pub async fn wait(&mut self) {
        tokio::select! {
            status = self.child.wait() => self.printed.status = status.ok(),
            true = gather(&mut self.stdout, &mut self.printed.stdout) => {}
            true = gather(&mut self.stderr, &mut self.printed.stderr) => {}
        }
    }

    /// Ends whatever the script left running, and reads the rest of what was printed.
    pub async fn finish(self) -> Finished {
        let Self { group, mut child, mut stdout, mut stderr, mut printed } = self;
        group.end(&mut child).await;
        // A process that left the group could hold the pipes open for ever.
        let rest =
            async { tokio::join!(gather(&mut stdout, &mut printed.stdout), gather(&mut stderr, &mut printed.stderr)) };
        let _ = tokio::time::timeout(Duration::from_secs(2), rest).await;
        printed
    }
}

/// Reads to the end of `pipe`, or past the limit. Returns whether it was the limit.
async fn gather(pipe: &mut Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> bool {
    let Some(pipe) = pipe else { return false };
    while !is_too_much(bytes) {
        bytes.reserve(8 << 10);
        if !matches!(pipe.read_buf(bytes).await, Ok(1..)) {
            return false;
        }
    }
    true
}

fn is_too_much(bytes: &[u8]) -> bool {
    bytes.len() as u64 > limits::VALUE_BYTES
}

impl Finished {
    /// How it failed, if it did: "exited with 1".
    pub fn failure(&self) -> Option<String> {
        match self.status.map(|status| (status.code(), status.signal())) {
            _ if is_too_much(&self.stdout) || is_too_much(&self.stderr) => {
                Some(format!("printed more than the limit of {}", limits::size(limits::VALUE_BYTES)))
            }
            Some((Some(0), _)) => None,
            Some((Some(code), _)) => Some(format!("exited with {code}")),
            Some((_, Some(signal))) => Some(format!("was ended by signal {signal}")),
            _ => Some("did not finish".into()),
        }
    }

    /// Whether it seems to have missed a file.
    pub fn is_not_found(&self) -> bool {
        let said = String::from_utf8_lossy(&self.stderr);
        said.contains("No such file")
            || said.contains("./") && self.status.is_some_and(|status| status.code() == Some(127))
    }

    /// Whether it seems to have been refused a write.
    pub fn is_denied(&self) -> bool {
        ["Permission denied", "permission denied"].iter().any(|words| self.printed().contains(words))
    }

    /// Both ends of its standard output, then of its standard error.
    pub fn printed(&self) -> String {
        ends(&self.stdout) + &ends(&self.stderr)
    }

    /// What of that a person needs first.
    pub fn excerpt(&self) -> String {
        excerpt(&ends(&self.stdout), &ends(&self.stderr))
    }
}

fn ends(printed: &[u8]) -> String {
    text::clip(&String::from_utf8_lossy(printed), 256 << 10).into_owned()
}
