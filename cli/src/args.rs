//! The command line. Doc comments here are the help text.

use std::{net::SocketAddr, num::NonZeroU32, path::PathBuf, time::Duration};

use clap::{Parser, Subcommand, ValueEnum};
use muster_types::{
    agents::{AgentSpec, Strategy},
    ids::{ModelName, Pool, RunId},
    money::{Budget, Usd},
    wire::Restart,
};

const EXIT_CODES: &str = "RUN is a run's id, any part of one that is unique, or `last`.

Exit codes of run, watch, resume and retry:
  0 succeeded   1 failed or cancelled   2 bad input, nothing started
  3 partial     4 paused                5 server unreachable   130 interrupted";

/// Split a big job into subtasks, run them in parallel, and join the results.
#[derive(Parser)]
#[command(name = "muster", version, after_help = EXIT_CODES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Options for every command")]
    pub global: Global,
}

#[derive(clap::Args, Clone)]
pub struct Global {
    /// A fleet's coordinator, such as http://127.0.0.1:7400. Without it, muster runs on this machine
    #[arg(long, global = true, env = "MUSTER_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// The settings file. Default: settings.yaml in MUSTER_HOME, if it exists
    #[arg(long, global = true, env = "MUSTER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The nats-server program for local mode. Default: beside muster, on PATH, or in MUSTER_HOME
    #[arg(long, global = true, env = "MUSTER_NATS_SERVER", value_name = "PATH")]
    pub nats_server: Option<PathBuf>,
    /// Download the official nats-server into MUSTER_HOME if local mode finds none, without asking
    #[arg(long, global = true)]
    pub install_nats: bool,
    /// Write standard error as JSON lines, for a program to read
    #[arg(long, global = true)]
    pub events: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job and print its result
    #[command(after_help = EXIT_CODES)]
    Run {
        #[command(flatten)]
        job: JobArgs,
        /// Make a run and a pull request for each open GitHub issue of the repository that has this label
        #[arg(long, value_name = "NAME", conflicts_with_all = ["from", "keep"])]
        label: Option<String>,
        /// Run this many representative subtasks, then pause with their results and a forecast
        #[arg(long, value_name = "N", conflicts_with_all = ["label", "push", "pr"])]
        pilot: Option<NonZeroU32>,
        #[command(flatten)]
        publish: PublishArgs,
        #[command(flatten)]
        follow: Follow,
    },
    /// Print a job's plan and estimated cost, as a job file that `run` accepts
    Plan {
        #[command(flatten)]
        job: JobArgs,
        /// The slots that the estimate of time is to assume. Default: 8, or those of the fleet's pool
        #[arg(long, env = "MUSTER_SLOTS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
        slots: Option<u16>,
    },
    /// Start a job on a fleet, print the run's id and return
    Submit {
        #[command(flatten)]
        job: JobArgs,
        /// Run this many representative subtasks, then pause
        #[arg(long, value_name = "N")]
        pilot: Option<NonZeroU32>,
    },
    /// List runs, newest first
    List {
        /// Print their reports, without inputs and subtasks
        #[arg(long)]
        json: bool,
    },
    /// Show where a run stands
    Status(Shown),
    /// Wait for a run to end or pause, and print its result
    Watch(Shown),
    /// Print or save a run's results
    Result(ResultArgs),
    /// Bring a code job's branch and every patch, failed and cancelled ones too, into the repository
    Fetch(FetchArgs),
    /// Show each attempt's prompt, answer and check output
    Logs {
        run: RunId,
        /// A subtask's or a helper's id, an input's name, or a step such as `plan`, `join`, `merge`, `synthesis` or `check`
        #[arg(allow_hyphen_values = true)]
        subtask: String,
        /// Print the attempts as JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop a run, and keep what it has finished
    Cancel {
        run: RunId,
        /// Delete the run and its results instead. This works when NATS is full
        #[arg(long)]
        delete: bool,
    },
    /// Go on with a paused or cancelled run
    Resume {
        #[command(flatten)]
        again: Again,
        /// Skip the subtasks that are not done, and merge the results that there are
        #[arg(long)]
        finish: bool,
    },
    /// Run again only what failed or was skipped
    Retry(Again),
    /// Let the plan of a job with `approve: true` run, as it is or as you have edited it
    Approve(ApproveArgs),
    /// List a run's conflicts and low-confidence results, or settle one
    Review(ReviewArgs),
    /// Serve the web page, and print its address
    Ui(UiArgs),
    /// Measure muster against a single agent on a suite of cases
    Eval(EvalArgs),
    /// Delete ended runs and all that they stored. Running and paused runs are kept
    Gc(GcArgs),
    /// Check that this machine, or a fleet, is ready
    Doctor {
        /// Make up to four tiny, paid calls to each model in the settings, or to the models named, and say what works
        #[arg(long, value_name = "MODEL", num_args = 0..)]
        call: Option<Vec<ModelName>>,
    },
    /// Print the JSON Schema of a job, a settings file or an eval case, or the API's OpenAPI document
    Schema {
        #[arg(default_value = "job")]
        of: Document,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// The runs that it names.
    pub fn runs_mut(&mut self) -> &mut [RunId] {
        match self {
            Self::Status(Shown { run, .. })
            | Self::Watch(Shown { run, .. })
            | Self::Result(ResultArgs { shown: Shown { run, .. }, .. })
            | Self::Fetch(FetchArgs { run, .. })
            | Self::Logs { run, .. }
            | Self::Cancel { run, .. }
            | Self::Resume { again: Again { run, .. }, .. }
            | Self::Retry(Again { run, .. })
            | Self::Approve(ApproveArgs { run, .. }) => std::slice::from_mut(run),
            Self::Run { job, .. } | Self::Plan { job, .. } | Self::Submit { job, .. } => job.keep.as_mut_slice(),
            Self::Review(args) => args.run.as_mut_slice(),
            Self::Gc(args) => &mut args.runs,
            _ => &mut [],
        }
    }

    pub fn deletes(&self) -> bool {
        matches!(self, Self::Gc(_) | Self::Cancel { delete: true, .. })
    }

    pub fn job_mut(&mut self) -> Option<&mut JobArgs> {
        match self {
            Self::Run { job, label: None, .. } | Self::Plan { job, .. } | Self::Submit { job, .. } => Some(job),
            _ => None,
        }
    }
}

#[derive(clap::Args, Clone)]
pub struct PublishArgs {
    /// Push the result's branch
    #[arg(long)]
    pub push: bool,
    /// Push it, and open a pull request on GitHub
    #[arg(long)]
    pub pr: bool,
    /// The git remote to push to
    #[arg(long, value_name = "NAME", default_value = "origin")]
    pub remote: String,
    /// The branch that the pull request goes into. Default: the one that is checked out
    #[arg(long, value_name = "BRANCH")]
    pub base: Option<String>,
}

#[derive(clap::Args, Clone)]
pub struct JobArgs {
    /// A job file (.yaml, .yml or .json), `-` for one on standard input, or the task itself in quotes
    #[arg(value_name = "JOB")]
    pub job: Option<String>,
    /// Take the task from a file, a URL, a GitHub issue, a Linear ticket, a Notion page or a Figma file. JOB's own follows it
    #[arg(long, value_name = "SOURCE")]
    pub from: Option<String>,
    /// The material, in place of the job's `files`
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    pub files: Vec<String>,
    /// What to leave out of the material, in place of the job's `exclude`
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    pub exclude: Vec<String>,
    /// A command that must pass on the final result, in place of the job's `check`
    #[arg(long, value_name = "COMMAND")]
    pub check: Option<String>,
    /// The git repository to edit, in place of the job's `repo`
    #[arg(long, value_name = "PATH")]
    pub repo: Option<PathBuf>,
    /// The model as provider/name, in place of the job's `model`
    #[arg(long, value_name = "M")]
    pub model: Option<ModelName>,
    /// The agent that edits, such as codex, in place of the job's. With --strategy, several: codex,claude,builtin
    #[arg(long, visible_alias = "agents", value_name = "NAME", value_delimiter = ',')]
    pub agent: Vec<AgentSpec>,
    /// How several agents share the work, in place of the job's `strategy`
    #[arg(long)]
    pub strategy: Option<Strategy>,
    #[command(flatten)]
    pub budget: BudgetArgs,
    /// Keep this run's result for each input that has not changed, if it passes today's schema and check
    #[arg(long, value_name = "RUN")]
    pub keep: Option<RunId>,
    /// The fleet's pool of workers to use, in place of the job's `pool`
    #[arg(long, value_name = "NAME")]
    pub pool: Option<Pool>,
    /// From -100 to 100, in place of the job's `priority`
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
}

#[derive(clap::Args, Clone, Default)]
pub struct BudgetArgs {
    /// The most that the whole run may spend, in US dollars
    #[arg(long, value_name = "X")]
    budget_usd: Option<Usd>,
    /// The most tokens that the whole run may use
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
}

impl BudgetArgs {
    pub fn budget(&self) -> Budget {
        Budget { usd: self.budget_usd, tokens: self.budget_tokens }
    }
}

#[derive(clap::Args, Clone)]
pub struct Follow {
    /// How many subtasks to work on at once, in local mode
    #[arg(long, env = "MUSTER_SLOTS", value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pub slots: u16,
    /// Print the whole report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Shown {
    pub run: RunId,
    /// Print the whole report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Again {
    pub run: RunId,
    #[command(flatten)]
    pub budget: BudgetArgs,
    /// The time for one attempt from now on, such as 30m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub timeout: Option<Duration>,
    /// The cap on each call's output from now on
    #[arg(long, value_name = "N")]
    pub max_output_tokens: Option<u64>,
    /// The share of subtasks or inputs, from 0 to 1, that may fail or be skipped from now on
    #[arg(long, value_name = "SHARE")]
    pub tolerate: Option<f64>,
    /// The fleet's pool of workers to use from now on, in place of the job's `pool`
    #[arg(long, value_name = "NAME")]
    pub pool: Option<Pool>,
    #[command(flatten)]
    pub follow: Follow,
}

impl Again {
    pub fn changes(&self) -> Restart {
        Restart {
            pool: self.pool.clone(),
            budget: self.budget.budget(),
            finish: false,
            timeout: self.timeout,
            max_output_tokens: self.max_output_tokens,
            tolerate: self.tolerate,
        }
    }

    pub fn unchanged(run: RunId, follow: &Follow) -> Self {
        let follow = follow.clone();
        Self {
            run,
            budget: BudgetArgs::default(),
            timeout: None,
            max_output_tokens: None,
            tolerate: None,
            pool: None,
            follow,
        }
    }
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    pub run: RunId,
    /// Print the plan that waits as a job file, and approve nothing
    #[arg(long, conflicts_with = "plan")]
    pub show: bool,
    /// A job file whose `plan` is to run instead. Its other keys must be as the run has them
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    #[command(flatten)]
    pub follow: Follow,
}

#[derive(clap::Args)]
pub struct ReviewArgs {
    /// Default: list the queue of every run
    pub run: Option<RunId>,
    /// A subtask's id, or `merge` or `synthesis`
    pub item: Option<String>,
    /// Let the result stand as it is
    #[arg(long, group = "choice", requires = "item")]
    pub accept: bool,
    /// Take the choice with this number
    #[arg(long, value_name = "N", group = "choice", requires = "item")]
    pub pick: Option<usize>,
    /// Take this file's contents as the result
    #[arg(long, value_name = "FILE", group = "choice", requires = "item")]
    pub edit: Option<PathBuf>,
    /// Have it done again, and tell the model this
    #[arg(long, value_name = "NOTE", group = "choice", requires = "item")]
    pub send_back: Option<String>,
    #[command(flatten)]
    pub follow: Follow,
}

#[derive(clap::Args)]
pub struct FetchArgs {
    pub run: RunId,
    /// A repository that has the run's first commit. Default: the one that the run came from, or else this one
    #[arg(long, value_name = "PATH")]
    pub repo: Option<PathBuf>,
    /// The name for the result's branch. Default: the report's
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    #[command(flatten)]
    pub publish: PublishArgs,
    /// Print the branch and the patches as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct UiArgs {
    /// Where to serve. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    pub listen: SocketAddr,
    /// How many subtasks to work on at once, for each local run that the page sets going
    #[arg(long, env = "MUSTER_SLOTS", value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pub slots: u16,
}

#[derive(clap::Args)]
pub struct EvalArgs {
    /// A folder of cases, one case's folder, or a case file
    #[arg(value_name = "SUITE", required = true)]
    pub suites: Vec<PathBuf>,
    /// The model for both sides, in place of each job's `model` and `models`
    #[arg(long, value_name = "M")]
    pub model: Option<ModelName>,
    /// How often each side runs each case
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub repeats: u16,
    /// Score the plans, and run none of them
    #[arg(long)]
    pub plans_only: bool,
    /// The most that all the runs together may spend, in US dollars
    #[arg(long, value_name = "X")]
    pub budget_usd: Option<Usd>,
    /// The most tokens that all the runs together may use
    #[arg(long, value_name = "N")]
    pub budget_tokens: Option<u64>,
    /// The folder for results.json and index.html
    #[arg(long, value_name = "DIR", default_value = "eval-results")]
    pub out: PathBuf,
    /// An earlier results.json. Exit with 1 on a regression from it
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// What a measure may lose beyond its noise: points of a score, or a share of the tokens
    #[arg(long, value_name = "X", default_value_t = 0.1, requires = "against")]
    pub tolerance: f64,
    #[command(flatten)]
    pub follow: Follow,
}

#[derive(clap::Args)]
pub struct GcArgs {
    /// Only these runs. Default: every run that has ended
    #[arg(value_name = "RUN")]
    pub runs: Vec<RunId>,
    /// Only runs that ended at least this long ago, such as 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub older_than: Option<Duration>,
    /// Empty the cache of results instead
    #[arg(long, conflicts_with_all = ["runs", "older_than", "dry_run", "json"])]
    pub cache: bool,
    /// List what would be deleted, and delete nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the deleted and the kept runs as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct ResultArgs {
    #[command(flatten)]
    pub shown: Shown,
    #[arg(long, value_name = "F", conflicts_with = "json")]
    pub format: Option<Format>,
    /// In a job with `steps`, the one whose records are wanted. Default: the last
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,
    /// Write to this file, such as results.xlsx, or write a file per input into this folder. Either may be in s3://
    #[arg(long, value_name = "PATH")]
    pub out: Option<PathBuf>,
    /// Let --out replace files that hold something else
    #[arg(long, requires = "out")]
    pub force: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// The result alone (the default)
    Text,
    /// The whole report
    Json,
    /// A JSON line per input
    Jsonl,
    /// A row per input
    Csv,
    /// The same as a workbook, with typed columns
    Xlsx,
    /// The same as Parquet, with typed columns
    Parquet,
    /// A page that needs no other file
    Html,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Job,
    Settings,
    Case,
    Openapi,
}
