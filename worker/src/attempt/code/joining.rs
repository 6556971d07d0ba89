//! The join: a commit per subtask, in a fixed order, and the job's check on the result.
//!
//! It changes nothing outside this worker until its report is accepted, and gives the same commits every time,
//! so it is safe to repeat.

use std::{collections::BTreeMap, sync::Arc};

use muster_shared::{
    code::{Blame, Code, DIFF_BYTES, Link},
    codec,
    outcome::{Cause, Failure, Form},
    text,
    wire::Checkpoint,
};

use super::{desk::Desk, message::commit_message};
use crate::{
    attempt::{Attempt, Halt, Made, prompt::failure_alone},
    repo::{Cache, Change, Line, Start},
};

/// Why a tree does not pass, for people and for a model.
type Objection = (Failure, Option<String>);

type Commit = (String, Vec<Change>);

impl<'a> Attempt<'a> {
    pub(super) async fn join(
        &mut self,
        cache: Arc<Cache>,
        code: &'a Code,
        line: &Line,
        bisect: bool,
    ) -> Result<Made, Halt> {
        let links: Vec<&Link> = line.steps.iter().map(|(position, _)| &code.patches[*position]).collect();
        let (steps, lasts) = self.lay_out(&cache, &links, line).await?;
        let steps: Vec<_> = steps.iter().map(|(message, changes)| (message.as_str(), &changes[..])).collect();
        let commits = cache.commit(&steps).await?;
        let ids = || lasts.iter().map(|&at| &commits.ids[at]);
        if !links.is_empty() {
            let patch = Some(self.keep_patch(cache.bundle(&commits, line.tree.changed_files()).await?));
            self.kept.checkpoint = Some(Checkpoint { patch, ..Checkpoint::default() });
        }
        let diff = match ids().next_back() {
            Some(head) => account(&cache, head).await?,
            None => "No file was changed.".into(),
        };
        let exhibit = Some(Box::new(self.keep(diff.into(), 0)));
        let mut touched = vec![];
        if let Some(check) = &self.assignment.step.check {
            let states: Vec<&String> = [&code.repository.base.commit].into_iter().chain(ids()).collect();
            touched = self.prove(cache, code, check, &states, if bisect { &links } else { &[] }).await?;
        }
        let made: BTreeMap<&str, &String> = links.iter().map(|link| link.subtask.as_str()).zip(ids()).collect();
        let names = text::some_of(touched.iter().map(String::as_str), 5);
        let warning = format!("The job's check changed {names} as it passed. The branch lacks those changes.");
        let notes = if touched.is_empty() { String::new() } else { warning };
        Ok(Made { notes, exhibit, ..Made::plain(codec::encode(&made), Form::Text) })
    }

    /// Each commit's message and changes, and the position of each link's last. A pipeline has one for each stage.
    async fn lay_out(&self, cache: &Cache, links: &[&Link], line: &Line) -> Result<(Vec<Commit>, Vec<usize>), Halt> {
        let (mut commits, mut lasts, mut tree) = (vec![], vec![], cache.tree.clone());
        for (link, (_, changes)) in links.iter().zip(&line.steps) {
            let mut reached = None;
            for stage in &link.stages {
                let (own, mut next) = (cache.changes(&stage.patch).await?, tree.clone());
                next.apply(&own);
                let step = reached.as_ref().unwrap_or(&tree).towards(&next);
                // A stage whose files another subtask has changed since is left to the merged commit that follows.
                if !step.is_empty() && own.iter().all(|change| tree.takes(change)) {
                    commits.push((commit_message(&self.ticket.run, stage, step.len()), step));
                    reached = Some(next);
                }
            }
            tree.apply(changes);
            match reached.map(|reached| reached.towards(&tree)) {
                Some(rest) if rest.is_empty() => {}
                rest => {
                    let changes = rest.unwrap_or_else(|| changes.clone());
                    commits.push((commit_message(&self.ticket.run, link, changes.len()), changes));
                }
            }
            lasts.push(commits.len() - 1);
        }
        Ok((commits, lasts))
    }

    /// Passes if the last of `states` does, and gives the files that the check changed. The first is the base, and
    /// `suspects` are the patches that made the rest.
    async fn prove(
        &mut self,
        cache: Arc<Cache>,
        code: &'a Code,
        check: &str,
        states: &[&String],
        suspects: &[&Link],
    ) -> Result<Vec<String>, Halt> {
        let (mut good, mut bad) = (0, states.len() - 1);
        let mut desk = Desk::open(self, cache, code, Start { commit: states[bad].clone(), tree: None }, false).await?;
        let Some(mut objection) = self.try_tree(&mut desk, check, "the joined tree").await? else {
            return Ok(std::mem::take(&mut desk.touched));
        };
        let is_bisectable = !suspects.is_empty() && {
            desk.move_to(states[good]).await?;
            self.try_tree(&mut desk, check, "the base").await?.is_none()
        };
        if !is_bisectable {
            let (failure, feedback) = objection;
            let also = if suspects.is_empty() { "" } else { ", as it does on the base" };
            let reason = format!("on the joined tree{also}, {}", failure.reason);
            return Err(Halt::Failed { failure: Failure::new(failure.cause, reason), feedback });
        }
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            desk.move_to(states[middle]).await?;
            match self.try_tree(&mut desk, check, &format!("the tree up to {}", suspects[middle - 1].subtask)).await? {
                Some(found) => (bad, objection) = (middle, found),
                None => good = middle,
            }
        }
        let (Link { node, patch, subtask, .. }, (failure, feedback)) = (suspects[bad - 1], objection);
        self.log("at fault", subtask);
        let failure = Failure::new(Cause::CheckFailed, format!("once its patch is joined, {}", failure.reason));
        let feedback = self.keep_feedback(feedback);
        Err(Halt::Blamed(vec![Blame { node: *node, commit: patch.commit.clone(), failure, rivals: vec![], feedback }]))
    }

    /// Each tree gets the whole `timeout`. One that hangs, or breaks the set-up, fails like any other.
    async fn try_tree(&mut self, desk: &mut Desk<'_>, check: &str, which: &str) -> Result<Option<Objection>, Halt> {
        self.log("checking", which);
        self.time_left = self.assignment.timeout;
        let checked = async {
            desk.set_up(self).await?;
            desk.check(self, "job's check", check, "").await
        }
        .await;
        match checked {
            Ok(_) => Ok(None),
            Err(Halt::Failed { failure, feedback })
                if matches!(failure.cause, Cause::CheckFailed | Cause::SetupFailed | Cause::Timeout) =>
            {
                let feedback =
                    feedback.or_else(|| failure_alone(&format!("$ {check}\nThe job's check did not end in time.")));
                Ok(Some((failure, feedback)))
            }
            Err(halt) => Err(halt),
        }
    }
}

/// What the synthesis is shown of the changes up to `head`. Where the diff is long, it also has a line for each file.
async fn account(cache: &Cache, head: &str) -> Result<String, Halt> {
    let most = DIFF_BYTES as usize;
    let diff = cache.shown_diff(head).await?;
    if diff.len() <= most {
        return Ok(diff);
    }
    let stat = cache.diff_stat(head).await?;
    let stat = format!("Lines added and removed:\n{}\n", text::clip(&stat, most / 2));
    Ok(format!("{stat}{}", text::clip(&diff, most - stat.len())))
}
