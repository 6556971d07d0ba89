//! `muster eval`: does splitting a job beat giving it all to one agent?

mod case;
mod page;
mod results;
mod scoring;
mod trial;

use std::{fs, path::Path};

use anyhow::{Context, Result};
use muster_export::figures;
use muster_jobfile::{
    job::{Job, Roles},
    values::check_budget,
};
use muster_types::{
    failure::Cause,
    fault::Faults,
    ids::ModelName,
    money::{Budget, Usd},
    pattern::FileIndex,
    status::RunStatus,
    text, time,
};

pub use self::case::Case;
use self::{
    case::Found,
    results::{Compared, Results},
    trial::Ran,
};
use super::Link;
use crate::{args::EvalArgs, exit::Exit, files, local::settle_models, output};

const RESULTS: &str = "results.json";

pub async fn run(link: &mut Link, args: &EvalArgs) -> Result<Exit> {
    let cases = case::find(&args.suites)?;
    let earlier = args.against.as_deref().map(|path| read_earlier(path, args, &cases)).transpose()?;
    check(link, args, &cases).await?;
    let unwritable = || format!("cannot write to {}; choose another folder with --out", args.out.display());
    fs::create_dir_all(&args.out).map_err(|error| Exit::BadInput.error(format!("{}: {error}", unwritable())))?;
    let named =
        |found: &Found| Compared { name: found.name.clone(), kind: found.case.kind.clone(), ..Compared::default() };
    let mut results = Results {
        version: env!("CARGO_PKG_VERSION").into(),
        started_at: time::timestamp(time::now()),
        repeats: args.repeats,
        usd: Some(Usd::ZERO),
        cases: cases.iter().map(named).collect(),
        ..Results::default()
    };
    // What has been paid for is written down, however it ends.
    let ended = measure(link, args, &cases, &mut results).await;
    if let Err(error) = &ended {
        results.stopped = Some(format!("{error:#}"));
    }
    results.summarise();
    results.regressions = earlier.map(|earlier| results.regressions_from(&earlier, args.tolerance)).unwrap_or_default();
    fs::write(args.out.join(RESULTS), serde_json::to_string_pretty(&results)? + "\n").with_context(unwritable)?;
    fs::write(args.out.join("index.html"), page::as_html(&results)).with_context(unwritable)?;
    if args.follow.json {
        output::json(&results)?
    } else {
        output::print(&page::as_text(&results))?
    }
    page::reasons(&results).for_each(|reason| output::note(&reason));
    results.regressions.iter().for_each(|regression| output::note(&format!("Regression in {regression}.")));
    let spent = figures::cost(results.tokens, results.usd);
    output::note(&format!("Used {spent}. Wrote results.json and index.html to {}.", args.out.display()));
    ended.map(|()| if results.regressions.is_empty() { Exit::Succeeded } else { Exit::Failed })
}

fn read_earlier(path: &Path, args: &EvalArgs, cases: &[Found]) -> Result<Results> {
    let refuse = |why: String| Exit::BadInput.error(format!("--against: {} {why}", path.display()));
    let earlier: Results = serde_json::from_str(&files::read_text(path).map_err(|why| refuse(why.to_string()))?)
        .map_err(|error| refuse(format!("is not the results.json of an eval ({error})")))?;
    if !earlier.cases.iter().any(|then| !then.muster.trials.is_empty() && cases.iter().any(|now| now.name == then.name))
    {
        return Err(refuse("has none of these cases, so it could show no regression".into()));
    }
    if path.canonicalize().ok() == args.out.join(RESULTS).canonicalize().ok() {
        return Err(refuse("is where this eval would write; copy it, or choose another folder with --out".into()));
    }
    let mut trials = earlier.cases.iter().flat_map(|then| &then.muster.trials);
    if trials.any(|trial| trial.success.is_none() != args.plans_only) {
        return Err(refuse("differs from this eval in --plans-only, so their figures do not compare".into()));
    }
    for then in earlier.cases.iter().filter(|then| cases.iter().all(|now| now.name != then.name)) {
        output::warn(&format!(
            "{} has the case `{}`, and this eval does not.",
            path.display(),
            text::line(&then.name, 100)
        ));
    }
    Ok(earlier)
}

/// A case's job as it is measured: nothing waits for a person, and nothing comes from an earlier run.
fn job(found: &Found, model: Option<&ModelName>) -> Job {
    let job = Job { approve: false, cache: false, ..found.case.job.clone() };
    if model.is_some() { Job { model: model.cloned(), models: Roles::default(), ..job } } else { job }
}

/// Finds every case's faults before any is paid for.
async fn check(link: &Link, args: &EvalArgs, cases: &[Found]) -> Result<()> {
    let mut faults = Faults::default();
    check_budget(&mut faults, "budget", &Budget { usd: args.budget_usd, tokens: args.budget_tokens });
    if !(0.0..1.0).contains(&args.tolerance) {
        faults.add("--tolerance", "is out of range; use a share below 1, such as 0.1 for 10%");
    }
    faults.into_result()?;
    for found in cases {
        let mut prepared = trial::prepare(found, job(found, args.model.as_ref())).await?;
        if link.is_local() {
            prepared.loaded.submission.plan_only = args.plans_only;
            settle_models(&mut prepared.loaded.submission, &link.settings()?)?;
        }
        let files = prepared.files();
        let mut faults = Faults::default();
        let file_index = FileIndex::new(files.iter().map(String::as_str));
        // A code job's part may be a file that is yet to be made.
        for (at, part) in found.case.parts.iter().enumerate().filter(|_| found.case.job.repo.is_none()) {
            for pattern in part.files.iter().filter(|pattern| file_index.select(pattern).is_empty()) {
                faults.add(
                    format!("parts[{at}].files"),
                    format!("`{pattern}` matches none of the job's files; correct it"),
                );
            }
        }
        faults.into_result().map_err(|faults| found.document.reject(faults))?;
    }
    Ok(())
}

/// Each case has its first repeat before any has its second, so a budget that runs out leaves them comparable.
async fn measure(link: &mut Link, args: &EvalArgs, cases: &[Found], results: &mut Results) -> Result<()> {
    let stop = muster_service::on_signal()?;
    let spent = || {
        Exit::Paused.error("what is left of the eval's budget does not cover the next call's worst case; raise --budget-usd or --budget-tokens")
    };
    let sides: &[bool] = if args.plans_only { &[false] } else { &[false, true] };
    for repeat in 1..=args.repeats {
        for ((at, found), &is_baseline) in
            cases.iter().enumerate().flat_map(|case| sides.iter().map(move |side| (case, side)))
        {
            let usd = args.budget_usd.map(|most| most - results.usd.unwrap_or(most));
            let left = Budget { usd, tokens: args.budget_tokens.map(|most| most.saturating_sub(results.tokens)) };
            if left.tokens == Some(0) || left.usd.is_some_and(|usd| usd <= Usd::ZERO) {
                return Err(spent());
            }
            let job = job(found, args.model.as_ref());
            let own = job.budget;
            let mut job = if is_baseline { case::unsplit(job) } else { job };
            let usd = own.usd.into_iter().chain(left.usd);
            let tokens = own.tokens.into_iter().chain(left.tokens);
            let budget = Budget { usd: usd.min(), tokens: tokens.min() };
            job.budget = budget;
            let side = if is_baseline { "the baseline" } else { "muster" };
            output::note(&format!("{}, repeat {repeat} of {}, by {side}", found.name, args.repeats));
            let prepared = trial::prepare(found, job).await?;
            let Ran { mut trial, report, unchecked } =
                prepared.run(link, found, args.follow.slots, args.plans_only).await?;
            if let Some(progress) = report.map(|report| report.progress) {
                results.tokens += trial.tokens;
                results.usd = results.usd.zip(trial.usd).map(|(all, one)| all + one);
                let models: Vec<ModelName> =
                    link.client().await?.get(&format!("runs/{}/models", progress.run), &[]).await?;
                results.models.extend(models);
                results.models.sort();
                results.models.dedup();
                // A run that was stopped for want of something says nothing of either side.
                match progress.cause.filter(|_| progress.status == RunStatus::Paused) {
                    _ if stop.is_cancelled() => return Err(Exit::Interrupted.error("the eval was interrupted")),
                    Some(Cause::CostCeiling) if budget != own => return Err(spent()),
                    None | Some(Cause::CostCeiling | Cause::NeedsReview | Cause::Planned) => {}
                    Some(_) => return Err(Exit::Paused.error(progress.reason.unwrap_or_default())),
                }
            }
            if let Some(error) = unchecked {
                return Err(error);
            }
            trial.plan.take_if(|_| is_baseline);
            let compared = &mut results.cases[at];
            if is_baseline { &mut compared.baseline } else { &mut compared.muster }.trials.push(trial);
        }
    }
    Ok(())
}
