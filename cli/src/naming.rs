//! Finding the run that a person means by `last`, or by a part of its id.

use anyhow::Result;
use muster_types::{ids::RunId, report::Progress, text};

use crate::{client::Client, exit::Exit, output};

/// A name that fits no run stays as it is, for the command to refuse. With `deletes`, a part stands only for an id that
/// muster made: `job-1`, once it is gone, must not come to mean `job-10`.
pub async fn resolve(client: &Client, name: &RunId, deletes: bool) -> Result<RunId> {
    match client.progress(name).await {
        Err(error) if Exit::of(&error) == Exit::BadInput => {}
        found => return found.map(|progress| progress.run),
    }
    let newest_first = client.all::<Progress>("runs").await?.into_iter().map(|progress| progress.run);
    let fitting: Vec<RunId> = match name.as_str() {
        "last" => newest_first.take(1).collect(),
        part => newest_first.filter(|run| run.as_str().contains(part) && (!deletes || run.is_generated())).collect(),
    };
    match &fitting[..] {
        [] => Ok(name.clone()),
        [run] => {
            output::note(&format!("`{name}` is the run {run}."));
            Ok(run.clone())
        }
        _ => {
            let ids = text::some_of(fitting.iter().map(RunId::as_str), 5);
            Err(Exit::BadInput.error(format!("`{name}` is part of the ids {ids}; give more of one")))
        }
    }
}
