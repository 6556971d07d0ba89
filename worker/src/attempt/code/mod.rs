//! Attempts in a code job. Success is decided by the diff and the checks.

mod desk;
mod editing;
mod exploring;
mod handover;
mod joining;
mod message;

use std::sync::Arc;

use muster_shared::{
    blob,
    code::{Blame, Code, Link, Patch},
    outcome::{Cause, Failure, Form},
    pattern::name_of,
    plan::Action,
    text,
    wire::{Checkpoint, Purpose},
};

use self::desk::Desk;
use super::{Attempt, Halt, Made};
use crate::repo::{Bundled, Cache, Line, Tree};

/// Keeps a report within one message. The next join finds any more.
const MOST_BLAMES: usize = 200;

impl<'a> Attempt<'a> {
    pub(super) async fn work_on(&mut self, code: &'a Code) -> Result<Made, Halt> {
        let cache = self.worker.repos.open(&self.worker.bus, &self.ticket.run, &code.repository).await?;
        let line = cache.compose(&code.patches).await?;
        if !line.clashes.is_empty() {
            return Err(self.blame_conflicts(&code.patches, &line));
        }
        match (&self.assignment.purpose, &self.assignment.step.action) {
            (Purpose::Plan { setup, brief }, _) => self.explore(cache, code, setup, brief.as_ref()).await,
            (Purpose::Join { bisect }, _) => self.join(cache, code, &line, *bisect).await,
            (_, Action::Run(command)) => self.run_codemod(cache, code, &line, command).await,
            (_, Action::Instruction(instruction)) => self.edit(cache, code, &line, instruction).await,
        }
    }

    /// The tree that the attempt starts from, unless its patches conflict.
    pub(super) async fn starting_tree(&self, code: &Code) -> Result<Option<(Arc<Cache>, Tree)>, Halt> {
        let cache = self.worker.repos.open(&self.worker.bus, &self.ticket.run, &code.repository).await?;
        let line = cache.compose(&code.patches).await?;
        Ok(line.clashes.is_empty().then_some((cache, line.tree)))
    }

    /// Makes an earlier run's edit again. It stands only if its checks pass here too.
    pub(super) async fn redo(&mut self, code: &'a Code, edit: Option<&[u8]>, made: Made) -> Result<Option<Made>, Halt> {
        let Some((cache, tree)) = self.starting_tree(code).await? else { return Ok(None) };
        let start = cache.start_at(&tree).await?;
        let mut desk = Desk::open(self, cache, code, start, true).await?;
        desk.set_up(self).await?;
        if let Some(edit) = edit
            && desk.redo(edit).await.is_err()
        {
            return Ok(None);
        }
        match desk.verify(self, &String::from_utf8_lossy(&made.output)).await {
            Err(Halt::Failed { failure, .. }) if failure.cause != Cause::Timeout => return Ok(None),
            verdict => verdict?,
        }
        self.kept.checkpoint = Some(Checkpoint { patch: desk.patch(self).await?, ..Checkpoint::default() });
        Ok(Some(Made { exhibit: desk.exhibit(self).await?, ..made }))
    }

    fn blame_conflicts(&mut self, links: &[Link], line: &Line) -> Halt {
        let blames = line.clashes.iter().take(MOST_BLAMES).map(|(position, clash, rivals)| {
            let (link, rivals) = (&links[*position], rivals.iter().map(|&rival| &links[rival]));
            let paths: Vec<String> = clash.paths.iter().map(|path| name_of(path)).collect();
            let reason = format!(
                "its patch conflicts in {} with the work of {}",
                text::some_of(paths.iter().map(String::as_str), 3),
                if rivals.len() == 0 {
                    "other subtasks".into()
                } else {
                    text::some_of(rivals.clone().map(|it| it.subtask.as_str()), 3)
                }
            );
            self.log(&format!("conflict of {}", link.subtask), &clash.account);
            let (failure, rivals) = (Failure::new(Cause::Conflict, reason), rivals.map(|rival| rival.node).collect());
            Blame { node: link.node, commit: link.patch.commit.clone(), failure, rivals, feedback: None }
        });
        Halt::Blamed(blames.collect())
    }

    async fn run_codemod(
        &mut self,
        cache: Arc<Cache>,
        code: &'a Code,
        line: &Line,
        command: &str,
    ) -> Result<Made, Halt> {
        let start = cache.start_at(&line.tree).await?;
        let mut desk = Desk::open(self, cache.clone(), code, start, true).await?;
        desk.set_up(self).await?;
        let output = self.produce(command, &desk.site(self, command, true).await?).await;
        // What a command did before it failed or was called off is kept too.
        let patch = desk.take_in(self).await;
        // `setup` may have put the submodules' own files there.
        let submodule = code.setup.is_none().then(|| desk.worktree().empty_submodules(&cache)).flatten();
        self.kept.checkpoint =
            patch.as_ref().ok().map(|patch| Checkpoint { patch: patch.clone(), ..Checkpoint::default() });
        let output = output?;
        patch?;
        if let Some(path) = submodule {
            let why = format!("it wrote in `{}`, and muster changes nothing in a submodule", name_of(path));
            return Err(Failure::new(Cause::OutsideFiles, why).into());
        }
        let earlier = self.assignment.checkpoint.as_ref().and_then(|checkpoint| checkpoint.patch.as_ref());
        if let Some(earlier) = earlier.filter(|_| code.is_replay)
            && !desk.repeats(earlier).await?
        {
            let remedy = "`muster retry` accepts that, and a job that names a `model` has it resolved";
            let why = format!("{}, on top of which its command makes another edit; {remedy}", conflict(code));
            return Err(Failure::new(Cause::Conflict, why).into());
        }
        if self.assignment.step.check.is_some() || code.is_at_fault {
            // A check must not pass on ignored files that the patch lacks.
            desk.worktree().purge().await?;
        }
        desk.verify(self, &output).await?;
        let exhibit = desk.exhibit(self).await?;
        Ok(Made { exhibit, ..Made::plain(output.into(), Form::Text) })
    }

    fn keep_patch(&mut self, Bundled { commit, bundle, files }: Bundled) -> Patch {
        // Assignments name many patches, so none travels inline.
        Patch { commit, bundle: self.keep(bundle, 0), files: files as u32 }
    }

    fn keep_feedback(&mut self, feedback: Option<String>) -> Option<blob::Blob> {
        feedback.map(|feedback| self.keep(feedback.into(), blob::HELD))
    }
}

/// "its patch conflicts with the work of `a`".
fn conflict(code: &Code) -> String {
    match &code.rivals[..] {
        [] => "its patch conflicts with what it depends on".into(),
        rivals => format!(
            "its patch conflicts with the work of {}",
            text::some_of(rivals.iter().map(|(id, _)| id.as_str()), 3)
        ),
    }
}
