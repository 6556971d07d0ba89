//! The whole run's cost and time, scaled from its pilot's by the size of each subtask's input.

use muster_shared::{
    ids::Millis,
    job::Role,
    money::Tokens,
    plan::Action,
    report::{Forecast, Status},
    setup::LABEL_BYTES,
};

use super::{BYTES_PER_TOKEN, FRAME_TOKENS, Load, tenths};
use crate::run::{Measured, Run};

/// A measure of a subtask, as a fixed part and a part for each byte of its input.
#[derive(Debug, PartialEq)]
struct Line {
    fixed: f64,
    per_byte: f64,
}

impl Line {
    /// By least squares, where the sizes differ enough to show a slope and neither part comes out below zero.
    fn through(points: &[(f64, f64)]) -> Option<Self> {
        let count = Some(points.len() as f64).filter(|count| *count > 0.0)?;
        let mean = |of: &dyn Fn(&(f64, f64)) -> f64| points.iter().map(of).sum::<f64>() / count;
        let (size, value) = (mean(&|point| point.0), mean(&|point| point.1));
        let variance = mean(&|(x, _)| (x - size).powi(2));
        let slope = mean(&|(x, y)| (x - size) * (y - value)) / variance;
        let frame = (FRAME_TOKENS * BYTES_PER_TOKEN) as f64;
        Some(if variance.sqrt() < 0.05 * (size + frame) {
            Self { fixed: value * frame / (size + frame), per_byte: value / (size + frame) }
        } else {
            let per_byte = slope.clamp(0.0, value / size);
            Self { fixed: value - per_byte * size, per_byte }
        })
    }

    fn at(&self, size: f64) -> f64 {
        self.fixed + self.per_byte * size
    }
}

/// `None` if no subtask of the pilot has a result.
pub fn forecast(run: &Run, now: Millis) -> Option<Forecast> {
    let (setup, plan, measured) = (run.setup(), run.plan()?, run.measured(now));
    let done: Vec<&Measured> = measured.iter().flatten().collect();
    let output = done.iter().map(|it| it.output_bytes).sum::<u64>().checked_div(done.len() as u64)?;
    let result = |at: usize| LABEL_BYTES + measured[at].map_or(output, |it| it.output_bytes);
    let size = |at: usize| {
        let subtask = &plan.subtasks[at];
        (setup.prompt_bytes(plan, subtask)
            + subtask.depends_on.iter().map(|&other| result(other as usize)).sum::<u64>()) as f64
    };
    let is_command = |at: usize| matches!(plan.step(&plan.subtasks[at]).action, Action::Run(_));
    let is_left = |at: usize| run.own(at).status == Status::Waiting;
    let all = || 0..plan.subtasks.len();
    // Commands and models are scaled apart. A kind that the pilot had none of counts for nothing.
    let scaled = |measure: fn(&Measured) -> Option<f64>| -> Vec<f64> {
        let lines = [false, true].map(|commands| {
            let alike = all().filter(|&at| is_command(at) == commands);
            Line::through(
                &alike.filter_map(|at| Some((size(at), measure(measured[at].as_ref()?)?))).collect::<Vec<_>>(),
            )
        });
        let left = |at: usize| lines[usize::from(is_command(at))].as_ref().filter(|_| is_left(at));
        all().map(|at| left(at).map_or(0.0, |line| line.at(size(at)))).collect()
    };
    let calls = all().filter(|&at| is_left(at) && !is_command(at)).count() as f64;
    if calls > 0.0 && all().all(|at| is_command(at) || measured[at].is_none()) {
        return None;
    }
    let mut tokens: f64 = scaled(|it| Some(it.amount.tokens as f64)).iter().sum();
    let mut usd: f64 = scaled(|it| Some(it.amount.usd)).iter().sum();
    let load = Load { seconds: scaled(|it| (!it.is_reused).then_some(it.seconds)), calls, tokens };
    let mut seconds = load.duration(plan, setup, run.pilot_slots());
    if let Some(model) = setup.models.get(&Role::Synthesizer) {
        let input = FRAME_TOKENS + (setup.job.task.len() as u64 + all().map(result).sum::<u64>()) / BYTES_PER_TOKEN;
        let synthesis =
            Tokens { input, output: (output / BYTES_PER_TOKEN).min(model.max_output_tokens), ..Tokens::default() };
        tokens += synthesis.total() as f64;
        usd += model.price.as_ref().map_or(0.0, |price| price.usd(&synthesis));
        seconds += done.iter().map(|it| it.seconds).sum::<f64>() / done.len() as f64;
    }
    let so_far = run.progress().usage;
    Some(Forecast {
        tokens: so_far.input_tokens + so_far.output_tokens + tokens.round() as u64,
        usd: so_far.usd.map(|so_far| ((so_far + usd) * 1e6).round() / 1e6),
        seconds: tenths(run.analysis(now).seconds + seconds),
    })
}

#[cfg(test)]
mod tests {
    use super::Line;

    #[test]
    fn a_line_follows_its_points_and_never_goes_below_zero() {
        let line = |points: &[(f64, f64)]| Line::through(points).map(|line| (line.fixed, line.per_byte));
        assert_eq!(line(&[(1000.0, 350.0), (5000.0, 1350.0)]), Some((100.0, 0.25)));
        assert_eq!(line(&[(1000.0, 600.0), (5000.0, 400.0)]), Some((500.0, 0.0)));
        assert_eq!(line(&[(1000.0, 0.0), (5000.0, 3000.0)]), Some((0.0, 0.5)));
        assert_eq!(line(&[(240.0, 120.0)]), Some((60.0, 0.25)));
        assert_eq!(line(&[]), None);
    }
}
