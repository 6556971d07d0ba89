//! Commands that read runs.

use anyhow::Result;
use muster_shared::{
    ids::RunId,
    report::{AttemptLog, Progress, RunStatus},
    text,
};

use super::{Link, fetch};
use crate::{
    args::{Format, ResultArgs, Shown},
    exit::Exit,
    output::{self, export, html, records, summary},
};

pub async fn list(link: &mut Link, json: bool) -> Result<Exit> {
    let client = link.client().await?;
    let runs: Vec<Progress> = client.all("runs").await?;
    if json {
        let mut reports = vec![];
        for progress in &runs {
            reports.push(client.head(&progress.run).await?);
        }
        output::json(&reports)?;
    } else if runs.is_empty() {
        output::note("There are no runs yet.");
    } else {
        output::print(&summary::runs(&runs))?;
    }
    Ok(Exit::Succeeded)
}

pub async fn status(link: &mut Link, shown: &Shown) -> Result<Exit> {
    let client = link.client().await?;
    if shown.json {
        output::json(&client.report(&shown.run).await?)?
    } else {
        output::print(&summary::status(&client.brief(&shown.run).await?))?
    }
    Ok(Exit::Succeeded)
}

pub async fn result(link: &mut Link, args: &ResultArgs) -> Result<Exit> {
    let client = link.client().await?;
    let report = client.report(&args.shown.run).await?;
    if let Err(error) = fetch::hand_over(&client, &report).await {
        output::note(&format!("Warning: {error:#}."));
    }
    if let Some(folder) = &args.out {
        let (written, missing) = export::files(&records::of(&report)?, folder, args.force)?;
        let missing =
            if missing.is_empty() { String::new() } else { format!(" No output for {}.", text::some_of(missing, 10)) };
        output::note(&format!("Wrote {} to {}.{missing}", text::count(written, "file"), folder.display()));
    }
    match (args.format.or(args.shown.json.then_some(Format::Json)), &report.findings.result) {
        (None, _) if args.out.is_some() => {}
        (Some(Format::Json), _) => output::json(&report)?,
        (Some(Format::Jsonl), _) => output::print(&export::json_lines(&records::of(&report)?)?)?,
        (Some(Format::Html), _) => output::print(&html::report(&report))?,
        (Some(Format::Csv), _) => output::print(&export::csv(&records::of(&report)?)?)?,
        (None | Some(Format::Text), Some(result)) => {
            output::result(result)?;
            if report.progress.status != RunStatus::Succeeded {
                output::note(&summary::ending(&report.progress));
            }
        }
        (None | Some(Format::Text), None) => {
            let advice = "There is no final result. `--format jsonl` gives what its subtasks have produced.";
            output::note(&format!("{}\n{advice}", summary::ending(&report.progress)));
            return Ok(Exit::Failed);
        }
    }
    Ok(Exit::Succeeded)
}

pub async fn logs(link: &mut Link, run: &RunId, subtask: &str, json: bool) -> Result<Exit> {
    let attempts: Vec<AttemptLog> =
        link.client().await?.get(&format!("runs/{run}/logs"), &[("subtask", subtask)]).await?;
    match (json, attempts.is_empty()) {
        (true, _) => output::json(&attempts)?,
        (false, true) => output::note("That subtask has had no attempt."),
        (false, false) => output::print(&summary::attempts(&attempts))?,
    }
    Ok(Exit::Succeeded)
}
