//! The whole run's cost and time, scaled from its pilot's by the size of each subtask's input.

use muster_types::{
    model::{Model, Role},
    money::{Amount, Budget, Tokens, Usd},
    plan::{Action, Plan},
    report::Forecast,
    spec::LABEL_BYTES,
    status::Status,
    steps::JobStep,
    time::Millis,
};

use super::{BYTES_PER_TOKEN, FRAME_TOKENS, Load, cascade::rest_of_cascade, tenths};
use crate::{report, report::Measured, state::RunState};

/// A budget that is advised allows for the rest to cost this much more than the pilot suggests.
const MARGIN: f64 = 1.25;
/// The bytes of a request beyond its prompt: muster's wording and schema, and what the provider adds.
const REQUEST_FRAME: u64 = 2000;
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
        let size = mean(&|point| point.0);
        let value = mean(&|point| point.1);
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
pub fn forecast(run: &RunState, now: Millis) -> Option<Forecast> {
    let spec = run.spec();
    let plan = run.plan()?;
    let measured = report::measured_subtasks(run, now);
    let done: Vec<&Measured> = measured.iter().flatten().collect();
    let output = done.iter().map(|it| it.output_bytes).sum::<u64>().checked_div(done.len() as u64)?;
    let result = |at: usize| LABEL_BYTES + measured[at].map_or(output, |it| it.output_bytes);
    let size = |at: usize| {
        let subtask = &plan.subtasks[at];
        (spec.prompt_bytes(plan, subtask) + subtask.depends_on.iter().map(|&other| result(other as usize)).sum::<u64>())
            as f64
    };
    let is_command = |at: usize| matches!(plan.step(&plan.subtasks[at]).action, Action::Run(_));
    let is_free = |at: usize| plan.subtasks[at].kept.is_some() || plan.subtasks[at].is_repeat;
    let is_left = |at: usize| run[run.graph().subtask_at(at)].status == Status::Waiting && !is_free(at);
    let all = || 0..plan.subtasks.len();
    let is_first_step = |at: usize| plan.job_steps.is_empty() || plan.subtasks[at].job_step() == 0;
    // Commands and models are scaled apart. A kind that the pilot had none of counts for nothing.
    let scaled = |measure: fn(&Measured) -> Option<f64>| -> Vec<f64> {
        let lines = [false, true].map(|commands| {
            let alike = all().filter(|&at| is_command(at) == commands && is_first_step(at));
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
    let mut usd: f64 = scaled(|it| Some(it.amount.usd.to_dollars())).iter().sum();
    if let Some(rest) = rest_of_cascade(run, plan) {
        (tokens, usd) = (rest.tokens as f64, rest.usd.to_dollars());
    } else if spec
        .models
        .get(&Role::Worker)
        .is_some_and(|model| plan.steps.iter().any(|step| spec.is_deferrable(step, model)))
    {
        // The pilot went live.
        usd /= 2.0;
    }
    let load = Load { seconds: scaled(|it| (!it.is_reused).then_some(it.seconds)), calls, tokens };
    let mut seconds = load.duration(plan, spec, run.pilot().slots);
    // No call starts unless the budget covers its worst case, in which each byte is a token.
    let largest = all().filter(|&at| is_left(at)).map(size).fold(0.0, f64::max) as u64;
    let mut headroom = worst_call(spec.models.get(&Role::Worker), largest);
    if let Some(model) = spec.models.get(&Role::Synthesizer) {
        headroom += worst_call(Some(model), all().map(result).sum());
        let input = FRAME_TOKENS + (spec.job.task.len() as u64 + all().map(result).sum::<u64>()) / BYTES_PER_TOKEN;
        let synthesis =
            Tokens { input, output: (output / BYTES_PER_TOKEN).min(model.max_output_tokens), ..Tokens::default() };
        tokens += synthesis.total() as f64;
        usd += model.price.as_ref().map_or(0.0, |price| price.usd(&synthesis).to_dollars());
        seconds += done.iter().map(|it| it.seconds).sum::<f64>() / done.len() as f64;
    }
    let later = later_steps(run, plan, &measured);
    tokens += later.amount.tokens as f64;
    usd += later.amount.usd.to_dollars();
    seconds += later.seconds / run.pilot().slots.max(1) as f64;
    let so_far = report::progress(run).usage;
    let tokens = so_far.input_tokens + so_far.output_tokens + tokens.round() as u64;
    let usd = so_far.usd.map(|so_far| Usd::from_dollars(((so_far.to_dollars() + usd) * 1e6).round() / 1e6));
    Some(Forecast {
        tokens,
        usd,
        seconds: tenths(report::analysis(run, now).seconds + seconds),
        budget_needed: budget_needed(run.budget(), Amount { tokens, usd: usd.unwrap_or_default() }, headroom),
    })
}

#[derive(Default)]
struct LaterSteps {
    amount: Amount,
    seconds: f64,
}

/// What the steps after the first will take for the inputs that are left, at the pilot's rate for each input. No `reduce`
/// has run yet, so the first is taken to read all its records once.
fn later_steps(run: &RunState, plan: &Plan, measured: &[Option<Measured>]) -> LaterSteps {
    if plan.job_steps.len() < 2 {
        return LaterSteps::default();
    }
    let subtasks =
        || plan.subtasks.iter().zip(measured).filter_map(|(subtask, measured)| Some((subtask, measured.as_ref()?)));
    let done: usize =
        subtasks().filter(|(subtask, _)| subtask.job_step() == 0).map(|(subtask, _)| subtask.files.len()).sum();
    let whole = run.input_count() as f64 / done.max(1) as f64;
    let rest = (whole - 1.0).max(0.0);
    let later = || subtasks().filter(|(subtask, _)| subtask.job_step() > 0).map(|(_, measured)| measured);
    let spent = later().fold(Amount::default(), |sum, measured| sum + measured.amount);
    let mut amount =
        Amount { tokens: (spent.tokens as f64 * rest) as u64, usd: Usd::from_dollars(spent.usd.to_dollars() * rest) };
    if let Some((reduce, model)) =
        plan.job_steps.iter().position(JobStep::is_reduce).zip(run.spec().models.get(&Role::Worker))
    {
        let bytes = run.spec().bytes_of(&run.records().of_step(reduce - 1).positions) as f64 * whole;
        let tokens = Tokens { input: FRAME_TOKENS + bytes as u64 / BYTES_PER_TOKEN, ..Tokens::default() };
        amount +=
            Amount { tokens: tokens.total(), usd: model.price.as_ref().map_or(Usd::ZERO, |price| price.usd(&tokens)) };
    }
    LaterSteps { amount, seconds: later().map(|measured| measured.seconds).sum::<f64>() * rest }
}

pub(super) fn worst_call(model: Option<&Model>, prompt_bytes: u64) -> Amount {
    model.map_or_else(Amount::default, |model| {
        let input = REQUEST_FRAME + prompt_bytes + prompt_bytes / 6;
        let bounds = Tokens { input, output: model.max_output_tokens, ..Tokens::default() };
        Amount { tokens: bounds.total(), usd: model.price.as_ref().map_or(Usd::ZERO, |price| price.most_usd(&bounds)) }
    })
}

fn budget_needed(budget: Budget, forecast: Amount, headroom: Amount) -> Option<Budget> {
    let least = forecast + headroom;
    let usd =
        Usd::from_dollars(((forecast.usd.to_dollars() * MARGIN + headroom.usd.to_dollars()) * 100.0).ceil() / 100.0);
    let tokens = ((forecast.tokens as f64 * MARGIN) as u64 + headroom.tokens).next_multiple_of(1000);
    let needed = Budget {
        usd: budget.usd.filter(|most| *most < least.usd).map(|_| usd),
        tokens: budget.tokens.filter(|most| *most < least.tokens).map(|_| tokens),
    };
    (!needed.is_unlimited()).then_some(needed)
}

pub fn shortfall_warning(forecast: &Forecast, budget: Budget) -> Option<String> {
    let needed = forecast.budget_needed?;
    let (expected, most, needed) = match (needed.usd, budget.usd, forecast.usd) {
        (Some(needed), Some(most), Some(expected)) => [expected, most, needed].map(|usd| usd.to_string()).into(),
        _ => [forecast.tokens, budget.tokens?, needed.tokens?].map(|count| format!("{count} tokens")).into(),
    };
    Some(format!(
        "The forecast is {expected}, and each call also needs room for its worst case. The budget of {most} would pause the run \
         before it is done; {needed} should see it through."
    ))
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
