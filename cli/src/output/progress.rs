//! Following a run: a live line on a terminal, events for a program, and plain lines otherwise.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use muster_export::figures;
use muster_types::{
    ids::RunId,
    report::Progress,
    status::{RunStatus, Stage},
    text,
};

use super::{events, events::Event, inert, note};
use crate::{client::Client, exit::Exit};

/// How long a fleet may be out of reach before a watcher gives up. A takeover is shorter.
const OUTAGE: Duration = Duration::from_secs(45);
/// The least time between two plain lines about the same stage.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

/// Returns when the run has ended or paused. `patient` rides out a coordinator's restart.
pub async fn follow(client: &Client, run: &RunId, patient: bool) -> Result<()> {
    let mut progress = client.progress(run).await?;
    let mut display = Display::new();
    let started = Instant::now();
    let mut reached = Instant::now();
    while progress.status == RunStatus::Running {
        display.show(&progress);
        // A short run is seen to end promptly, and a long one is not polled hard.
        tokio::time::sleep((started.elapsed() / 3).clamp(Duration::from_millis(10), Duration::from_millis(200))).await;
        match client.progress(run).await {
            Ok(latest) => (progress, reached) = (latest, Instant::now()),
            Err(error) if patient && Exit::of(&error) == Exit::Unreachable && reached.elapsed() < OUTAGE => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// It is hidden when standard error is no terminal, and leaves nothing behind.
pub fn bar(template: &str, length: u64) -> ProgressBar {
    if events::are_wanted() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

struct Display {
    bar: ProgressBar,
    /// When the subtasks were first seen under way, and how many had finished by then.
    since: Option<(Instant, usize)>,
    last: Option<(Instant, Progress)>,
}

impl Display {
    fn new() -> Self {
        Self { bar: bar("{spinner} {bar:10} {wide_msg}", 1), since: None, last: None }
    }

    fn show(&mut self, progress: &Progress) {
        let line = self.line(progress);
        if events::are_wanted() {
            // Each poll is sent, changed or not, since only a write can tell that the reader has gone.
            let Progress { run, counts, .. } = progress;
            return Event::Progress { run, line: &inert(&line), finished: counts.finished(), total: counts.total }
                .send();
        }
        let is_due = match &self.last {
            None => {
                note(&format!("Run {}", progress.run));
                true
            }
            Some((at, last)) => {
                (last.stage, &last.reason) != (progress.stage, &progress.reason)
                    || last != progress && at.elapsed() >= LINE_INTERVAL
            }
        };
        if is_due {
            self.last = Some((Instant::now(), progress.clone()));
            // A reason can be longer than the live line, which is cut at the terminal's edge.
            if self.bar.is_hidden() || progress.reason.is_some() {
                self.bar.suspend(|| note(&line));
            }
        }
        self.bar.set_length(progress.counts.total.max(1) as u64);
        self.bar.set_position(progress.counts.finished() as u64);
        self.bar.set_message(line);
    }

    fn line(&mut self, progress: &Progress) -> String {
        let mut parts = vec![match progress.stage {
            Stage::Planning => "planning".into(),
            Stage::Working => figures::counts(&progress.counts),
            Stage::Merging => format!("{}, merging", figures::counts(&progress.counts)),
        }];
        parts.extend((progress.usage.calls > 0).then(|| figures::spend(&progress.usage)));
        parts.extend(self.time_left(progress).map(|left| format!("about {} left", figures::time(left))));
        parts.extend(progress.reason.as_ref().map(|reason| text::line(reason, 500)));
        parts.join(" · ")
    }

    /// At the pace seen so far.
    fn time_left(&mut self, progress: &Progress) -> Option<Duration> {
        let finished = Some(progress.counts.finished())
            .filter(|_| progress.stage == Stage::Working && progress.waiting_batches.is_none())?;
        let (since, before) = *self.since.get_or_insert((Instant::now(), finished));
        let done = Some(finished.checked_sub(before)?).filter(|done| *done > 0)?;
        Some(
            since
                .elapsed()
                .mul_f64((progress.counts.total - finished) as f64 / done as f64)
                .max(Duration::from_secs(1)),
        )
    }
}
