//! Making a submission from the command line: the job, its overrides and its files.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use muster_jobfile::{document::Document, job::Job, submission::Submission};
use muster_types::{
    fault::Faults,
    pattern::{S3, normalise},
    spec::JobFile,
    template, text,
};

use crate::{
    args::JobArgs,
    exit::{Exit, Refused},
    material,
    outbox::Outbox,
    output, repo,
    services::Spec,
};

/// The distinct checks whose syntax is read. Each takes a process.
const MOST_READ: usize = 200;

/// In place of a job file's name.
const STANDARD_INPUT: &str = "-";

/// Where a job came from, so that a fault can be shown at its place.
#[derive(Default)]
pub struct Source {
    document: Option<Document>,
    /// The keys that flags replaced, each with its flag.
    flags: Vec<(&'static str, &'static str)>,
}

/// `--files` and `--exclude` take every word that follows them. With no other job, a last one that is no pattern is it.
pub fn recover_from_patterns(args: &mut JobArgs) {
    for patterns in [&mut args.files, &mut args.exclude] {
        let [others @ .., last] = &patterns[..] else { continue };
        let is_task =
            !Path::new(last).exists() && !last.contains('*') && (last.contains(' ') || !last.contains(['.', '/']));
        let is_only_job_file = is_job_file(last) && !others.iter().any(|other| is_job_file(other));
        if args.job.is_none() && args.from.is_none() && !others.is_empty() && (is_task || is_only_job_file) {
            args.job = patterns.pop();
        }
    }
}

fn is_job_file(name: &str) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
}

/// A job that is ready to be sent.
pub struct Loaded {
    pub submission: Submission,
    pub outbox: Outbox,
    pub source: Source,
}

pub async fn load(args: &JobArgs, spec: Option<&Spec>) -> Result<Loaded> {
    if args.job.is_none() && spec.is_none() {
        let order =
            if args.files.len() > 1 { ". --files takes all the words after it, so put the job first" } else { "" };
        return Err(Exit::BadInput
            .error(format!("there is no job; give a job file, a task in quotes, or --from SOURCE{order}")));
    }
    let here = here()?;
    let (mut job, document, mut base) = compose(args, spec)?;
    let budget = args.budget.budget();
    let flags = [
        ("files", "--files", !args.files.is_empty()),
        ("exclude", "--exclude", !args.exclude.is_empty()),
        ("check", "--check", args.check.is_some()),
        ("keep", "--keep", args.keep.is_some()),
        ("repo", "--repo", args.repo.is_some()),
        ("model", "--model", args.model.is_some()),
        ("agent", "--agent", !args.agent.is_empty()),
        ("agents", "--agent", !args.agent.is_empty()),
        ("priority", "--priority", args.priority.is_some()),
        ("strategy", "--strategy", args.strategy.is_some()),
        ("budget.usd", "--budget-usd", budget.usd.is_some()),
        ("budget.tokens", "--budget-tokens", budget.tokens.is_some()),
    ];
    let path = args.job.as_ref().filter(|job| is_job_file(job));
    let job_file = document.as_ref().zip(path).map(|(document, path)| JobFile {
        path: here.join(path).to_string_lossy().into_owned(),
        sha256: document.sha256(),
    });
    let source = Source {
        document,
        flags: flags.into_iter().filter(|(_, _, given)| *given).map(|(key, flag, _)| (key, flag)).collect(),
    };
    job.repo = args.repo.as_ref().map(|path| here.join(path).to_string_lossy().into_owned()).or(job.repo);
    if let Some(path) = &job.repo {
        base = repo::locate(path, &base).map_err(|faults| source.place(faults))?;
    }
    // From outside the repository, a pattern that does not lead into it can only be meant from within.
    let has_repo = job.repo.is_some();
    let is_from_here = |path: &PathBuf| !has_repo || Path::new(&normalise(&path.to_string_lossy())).starts_with(&base);
    let placed = |pattern: &String| match pattern.starts_with(S3) {
        true => pattern.into(),
        false => Some(here.join(pattern)).filter(is_from_here).unwrap_or_else(|| base.join(pattern)),
    };
    for (given, own) in [(&args.files, &mut job.files), (&args.exclude, &mut job.exclude)] {
        if !given.is_empty() {
            *own = given.iter().map(|pattern| placed(pattern).to_string_lossy().into_owned()).collect();
        }
    }

    job.budget = budget.or(job.budget);
    job.priority = args.priority.unwrap_or(job.priority);
    let Loaded { submission, outbox, .. } = with_files(job, &base).await.map_err(|faults| source.place(faults))?;
    Ok(Loaded { submission: Submission { pool: args.pool.clone(), job_file, ..submission }, outbox, source })
}

/// `job` with its files, whose paths start from `base`. That is also its repository, if it has one.
pub async fn with_files(mut job: Job, base: &Path) -> Result<Loaded, Faults> {
    job.validate()?;
    let mut outbox = Outbox::default();
    let material::Material { uploads: files, warnings } = material::gather(&mut job, base, &mut outbox).await?;
    let repository = match job.repo {
        Some(_) => Some(repo::snapshot(&mut job, base, &mut outbox).await?),
        None => None,
    };
    let submission = Submission { repository, warnings, ..Submission::new(job, files) };
    Ok(Loaded { submission, outbox, source: Source::default() })
}

fn here() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the current folder")
}

/// The job with `spec`, and with the agents and the model that the flags name. The rest is as `read` gives it.
pub fn compose(args: &JobArgs, spec: Option<&Spec>) -> Result<(Job, Option<Document>, PathBuf)> {
    let (mut job, document, base) = read(args.job.as_deref(), &here()?)?;
    if let Some(spec) = spec {
        job.task = format!("{}\n\n{}", spec.text, job.task).trim_end().into();
        job.source = Some(spec.source.clone());
    }
    match &args.agent[..] {
        [] => {}
        [one] => {
            job.agent = Some(one.clone());
            job.agents = vec![];
            job.strategy = None;
            job.cancel_losers = false;
            job.judge = false;
        }
        many => (job.agent, job.agents) = (None, many.to_vec()),
    }
    job.strategy = args.strategy.or(job.strategy);
    job.model = args.model.clone().or(job.model);
    job.check = args.check.clone().or(job.check);
    Ok((job, document, base))
}

/// The repository that `args` name, or else the current folder.
pub fn repository(args: &JobArgs) -> Result<PathBuf> {
    let here = here()?;
    let (job, _, base) = read(args.job.as_deref(), &here)?;
    let named = args.repo.as_ref().map(|path| here.join(path).to_string_lossy().into_owned()).or(job.repo);
    Ok(named.map_or(Ok(here), |path| repo::locate(&path, &base))?)
}

/// The job, its file if it has one, and the folder that its paths start from.
fn read(argument: Option<&str>, here: &Path) -> Result<(Job, Option<Document>, PathBuf)> {
    let Some(argument) = argument else { return Ok((Job::default(), None, here.to_owned())) };
    if argument == STANDARD_INPUT {
        let document = Document::read_standard_input("job")?;
        return Ok((document.parse()?, Some(document), here.to_owned()));
    }
    let path = Path::new(argument);
    if !is_job_file(argument) {
        if path.exists() && argument.contains(['.', '/']) {
            return Err(Exit::BadInput.error(format!("`{argument}` is a path, not a task; a job file's name ends in .yaml, .yml or .json, and material goes after --files")));
        }
        if let Some(file) =
            ["yaml", "yml"].map(|ending| format!("{argument}.{ending}")).iter().find(|it| Path::new(it).is_file())
        {
            return Err(Exit::BadInput.error(format!(
                "did you mean the job file `{file}`? If `{argument}` is the task itself, end it with a full stop"
            )));
        }
        return Ok((Job { task: argument.into(), ..Job::default() }, None, here.to_owned()));
    }
    if !path.exists() && argument.contains(' ') {
        return Err(Exit::BadInput
            .error(format!("there is no job file `{argument}`; if that is the task itself, end it with a full stop")));
    }
    let document = Document::read(path)?;
    let base = here.join(path).parent().unwrap_or(here).canonicalize()?;
    Ok((document.parse()?, Some(document), base))
}

/// Says so if a run's job file, where this machine has it, is no longer what the run was started with.
pub fn warn_if_edited(JobFile { path, sha256 }: &JobFile) {
    let is_edited = Path::new(path).is_file() && Document::read(Path::new(path)).is_ok_and(|it| it.sha256() != *sha256);
    if is_edited {
        output::warn(&format!(
            "{path} has been edited, and this run goes on with the job as it was. For the new one, use `muster run`."
        ));
    }
}

/// Has this machine's shell read the checks without running them. One that it cannot read would fail every paid answer.
pub fn check_syntax(job: &Job) -> Result<(), Faults> {
    let complaint = |command: &str| {
        let read = Command::new("/bin/sh").env_clear().args(["-n", "-c", command]).output().ok()?;
        (!read.status.success()).then(|| text::line(&String::from_utf8_lossy(&read.stderr), 200))
    };
    let mut faults = Faults::default();
    let mut seen = BTreeSet::new();
    for (key, command) in job.keyed_checks().filter(|(_, command)| seen.insert(*command)).take(MOST_READ) {
        // A column's name need not be valid shell.
        if let Some(why) = complaint(command).and_then(|_| complaint(&template::fill(command, |_| Some("x".into())))) {
            faults.add(key, format!("the shell cannot read this command ({why}); correct it"));
        }
    }
    faults.into_result()
}

impl Source {
    pub fn place(&self, faults: Faults) -> anyhow::Error {
        let mut in_file = Faults::default();
        let mut lines = vec![];
        for fault in faults.0.iter().cloned() {
            let is_under =
                |key: &str| fault.key.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('['));
            match self.flags.iter().find(|(key, _)| is_under(key)) {
                Some((_, flag)) => lines.push(format!("{flag}: {}", fault.message)),
                None => in_file.0.push(fault),
            }
        }
        if !in_file.0.is_empty() {
            lines.push(
                self.document
                    .as_ref()
                    .map_or_else(|| in_file.to_string(), |document| document.reject(in_file.clone()).to_string()),
            );
        }
        Refused { faults, message: lines.join("\n") }.into()
    }

    /// Places the faults that the coordinator found. Other errors pass through.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        error.downcast().map_or_else(|other| other, |faults| self.place(faults))
    }
}
