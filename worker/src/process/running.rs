//! Running one script, and gathering what it prints.

use std::{
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use muster_jobfile::{script::Script, settings::CommandSettings};
use muster_types::{limits, text};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, ChildStderr, ChildStdout, Command},
};

use super::{
    Folder, Group,
    confine::confined,
    excerpt::excerpt,
    policy::{Breach, Policy},
    sandbox::{Sandbox, hidden_programs},
};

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

/// Has a script wait until its standard input closes, and then take its real one. It leaves the script's line numbers alone.
const WHEN_TOLD: &str = "read -r _; exec <\"$MUSTER_STDIN\"; ";

/// Gives `command` the usual variables and those that the operator has `granted`, and no other.
pub fn inherit(command: &mut Command, granted: &[String]) {
    let names = INHERITED.into_iter().chain(granted.iter().map(String::as_str));
    command.env_clear().envs(names.filter_map(|name| Some((name, std::env::var_os(name)?))));
}

pub struct Running {
    group: Group,
    sandbox: Option<Sandbox>,
    child: Child,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    printed: Finished,
}

#[derive(Default)]
pub struct Finished {
    status: Option<ExitStatus>,
    breach: Option<Breach>,
    pub is_sandboxed: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Fails unless this system can run commands as `settings` ask.
pub async fn check_sandbox(settings: &CommandSettings) -> Result<()> {
    if !settings.is_strict() {
        return Ok(());
    }
    let tried = async {
        let folder = Folder::holding(&std::env::temp_dir(), &[], &[])?;
        let script = Script { text: "true".into(), arguments: vec![], variables: vec![] };
        let proxy = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let mut running = Running::start(&script, &folder, &[], settings, Some(proxy)).await?;
        running.wait().await;
        let finished = running.finish().await;
        finished.failure().map_or(Ok(()), |how| Err(anyhow!("/bin/sh {how}: {}", finished.excerpt())))
    };
    tried.await.context("this system cannot enforce `commands.sandbox: strict`, which needs Linux 6.12 or later with Landlock and seccomp")
}

/// Says which programs a strict command would miss. Its shell would run the next of that name, with no error.
pub fn sandbox_warning(settings: &CommandSettings) -> Option<String> {
    let granted = [&settings.readable[..], &settings.writable].concat();
    let hidden = if settings.is_strict() { hidden_programs(&granted) } else { vec![] };
    let names: Vec<String> = hidden.iter().map(|folder| folder.display().to_string()).collect();
    let names = text::some_of(names.iter().map(String::as_str), 10);
    (!hidden.is_empty()).then(|| {
        format!("commands cannot run the programs that PATH has in {names}; list any toolchain that they need in `commands.readable`")
    })
}

impl Running {
    /// `proxy` is the one address that it can reach from a strict sandbox.
    pub async fn start(
        script: &Script,
        folder: &Folder,
        stdin: &[u8],
        granted: &CommandSettings,
        proxy: Option<SocketAddr>,
    ) -> Result<Self> {
        // From a file, a command that never reads its input cannot block on it.
        tokio::fs::write(folder.stdin(), stdin).await.context("cannot write to the scratch folder")?;
        let mut command = shell(script, folder, granted)?;
        let group = Group::new().context("cannot start /bin/sh")?;
        let spawned = if granted.is_strict() {
            command.process_group(group.id().as_raw()).stdin(Stdio::piped());
            let started = Sandbox::start(command, policy(folder, granted, proxy), group.id()).await;
            started.map(|(child, sandbox)| (child, Some(sandbox)))
        } else if folder.is_confined {
            let writable = [&[folder.top.clone(), folder.scratch()], &granted.writable[..]].concat();
            confined(&writable, || group.spawn(&mut command)).map(|child| (child, None))
        } else {
            group.spawn(&mut command).map(|child| (child, None))
        };
        let (mut child, sandbox) = spawned.context("cannot start the command")?;
        // This ends the wait of `WHEN_TOLD`.
        drop(child.stdin.take());
        Ok(Self {
            group,
            sandbox,
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            child,
            printed: Finished { is_sandboxed: granted.is_strict(), ..Finished::default() },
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
        let Self { group, sandbox, mut child, mut stdout, mut stderr, mut printed } = self;
        group.end(&mut child).await;
        if let Some(sandbox) = sandbox {
            printed.breach = sandbox.end().await;
        }
        // A process that left the group could hold the pipes open for ever.
        let rest =
            async { tokio::join!(gather(&mut stdout, &mut printed.stdout), gather(&mut stderr, &mut printed.stderr)) };
        let _ = tokio::time::timeout(Duration::from_secs(2), rest).await;
        printed
    }
}

fn shell(script: &Script, folder: &Folder, granted: &CommandSettings) -> Result<Command> {
    let start = if granted.is_strict() { WHEN_TOLD } else { "" };
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("{start}{}", script.text), "sh"]).args(&script.arguments).current_dir(&folder.start);
    inherit(&mut command, &granted.env);
    let scratch = folder.scratch();
    if granted.is_strict() {
        // Programs that cannot read their settings stop, where they do without any that are missing.
        std::fs::create_dir_all(scratch.join("home"))?;
        command.env("HOME", scratch.join("home"));
    }
    command.envs(script.variables.iter().cloned()).env("MUSTER_STDIN", folder.stdin());
    if folder.is_confined || granted.is_strict() {
        command.env("TMPDIR", &scratch).env("XDG_CACHE_HOME", scratch.join("cache"));
        command.env("npm_config_cache", scratch.join("cache/npm"));
    }
    command.stdin(std::fs::File::open(folder.stdin())?).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

fn policy(folder: &Folder, granted: &CommandSettings, proxy: Option<SocketAddr>) -> Policy {
    let own = if folder.is_confined { folder.top.clone() } else { folder.outermost() };
    Policy {
        readable: [&[folder.outermost(), folder.stdin()], &folder.readable[..], &granted.readable].concat(),
        writable: [&[own, folder.scratch()], &granted.writable[..]].concat(),
        proxy,
        max_memory_mib: granted.max_memory_mib(),
        max_processes: granted.max_processes(),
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
            _ if self.breach.is_some() => self.breach.map(|breach| breach.to_string()),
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

    /// Whether it seems to have been refused a file or a socket.
    pub fn is_denied(&self) -> bool {
        ["Permission denied", "permission denied", "EACCES"].iter().any(|words| self.printed().contains(words))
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
