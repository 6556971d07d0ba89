//! One user's folder, home and environment.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Host, Model, Process, Ran, nats_server, process::binary};

/// The key that every sandbox gives the scripted model.
pub const KEY: &str = "sk-scripted-0123456789";

pub struct Sandbox {
    root: TempDir,
    pub variables: BTreeMap<String, OsString>,
    /// Where its commands run, if that is not beside the test.
    pub host: Option<Host>,
}

impl Default for Sandbox {
    /// With no model and no key.
    fn default() -> Self {
        let root = TempDir::new().unwrap();
        for folder in ["work", "home", "tmp"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        let paths = [
            ("PATH", "/usr/bin:/bin".into()),
            ("HOME", root.path().join("home")),
            ("TMPDIR", root.path().join("tmp")),
            ("MUSTER_NATS_SERVER", nats_server()),
        ];
        Self { variables: paths.into_iter().map(|(name, path)| (name.into(), path.into())).collect(), root, host: None }
    }
}

impl Sandbox {
    /// Where `openai` (Chat Completions) and `anthropic` both lead to `model`.
    pub fn with(model: &Model) -> Self {
        let sandbox = Self::default().set("OPENAI_BASE_URL", format!("{}/v1", model.url)).set("OPENAI_API_KEY", KEY);
        sandbox.set("ANTHROPIC_BASE_URL", &model.url).set("ANTHROPIC_API_KEY", KEY)
    }

    pub fn set(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub fn on_host(self, host: Option<Host>) -> Self {
        Self { host, ..self }
    }

    /// That of its host.
    pub fn address(&self) -> String {
        self.host.map_or("127.0.0.1".into(), Host::address)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes the settings file that is read by default.
    pub fn settings(&self, yaml: &str) -> &Self {
        self.write("../home/.muster/settings.yaml", yaml)
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let program = program.as_ref();
        let mut command = self.host.map_or_else(|| Command::new(program), |host| host.command(program));
        command.env_clear().envs(&self.variables).current_dir(self.path(""));
        command
    }

    /// Runs git in the folder `repo`, and gives what it prints.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let identity = ["-C", "repo", "-c", "user.name=Test", "-c", "user.email=test@localhost"];
        Process::start(self.command("git").args(identity).args(args)).finish().exits(0).stdout
    }

    /// Adds `files` to the repository in the folder `repo`, and commits all that is there.
    #[track_caller]
    pub fn commit(&self, files: &[(&str, &str)]) -> &Self {
        fs::create_dir_all(self.path("repo")).unwrap();
        for (name, contents) in files {
            self.write(format!("repo/{name}"), contents);
        }
        for args in [&["init", "-q", "-b", "main"][..], &["add", "-A"], &["commit", "-q", "-m", "Start"]] {
            self.git(args);
        }
        self
    }

    /// A file on the branch of `report`.
    #[track_caller]
    pub fn delivered(&self, report: &Value, name: &str) -> String {
        self.git(&["show", &format!("{}:{name}", report["branch"].as_str().unwrap())])
    }

    /// The subtask of each commit on the branch of `report`, oldest first.
    #[track_caller]
    pub fn commits(&self, report: &Value) -> Vec<String> {
        let range = format!("main..{}", report["branch"].as_str().unwrap());
        let log =
            self.git(&["log", "--reverse", "--format=%(trailers:key=Muster-Subtask,valueonly,separator=%x2C)", &range]);
        log.lines().map(Into::into).collect()
    }

    /// Starts one of muster's three binaries.
    pub fn start(&self, program: &str, args: &[&str]) -> Process {
        Process::start(self.command(binary(program)).args(args))
    }

    pub fn muster(&self, args: &[&str]) -> Ran {
        self.start("muster", args).finish()
    }

    /// Runs a job, checks the exit code and gives the report.
    #[track_caller]
    pub fn run(&self, job: impl ToString, code: i32) -> Value {
        self.write("job.yaml", job.to_string()).muster(&["run", "job.yaml", "--json"]).exits(code).json()
    }

    /// Starts a job on a fleet, and gives the run's id.
    #[track_caller]
    pub fn submit(&self, job: impl ToString) -> String {
        self.write("job.yaml", job.to_string()).muster(&["submit", "job.yaml"]).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn status(&self, run: &str) -> Value {
        self.muster(&["status", run, "--json"]).exits(0).json()
    }

    /// Waits for the run to stop, checks the exit code and gives the report.
    #[track_caller]
    pub fn watch(&self, run: &str, code: i32) -> Value {
        self.muster(&["watch", run, "--json"]).exits(code).json()
    }

    /// Runs `muster COMMAND RUN ARGS…` for the run of `report`.
    pub fn on(&self, command: &str, report: &Value, args: &[&str]) -> Ran {
        self.muster(&[&[command, report["run"].as_str().unwrap()], args].concat())
    }
}
