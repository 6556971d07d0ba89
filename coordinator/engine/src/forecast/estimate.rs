//! A range for a plan's cost and time, before any of it has run.

use muster_types::{
    api::Estimate,
    cascade::CascadePart,
    model::{Delivery, Model, Role},
    money::{Amount, Tokens, Usd},
    plan::{Action, Origin, Plan, Step, Subtask},
    spec::{Merge, RunSpec, Split},
    text,
};

use super::{BYTES_PER_TOKEN, FRAME_TOKENS, Load, advice::advice, piloted::worst_call, tenths};

/// One end of the range.
struct Case {
    /// Of each answer, where `max_output_tokens` allows it.
    answer_tokens: u64,
    agent_calls: u64,
    /// The share of inputs that a cascade's cheap model leaves to the job's.
    escalated: f64,
    tokens_per_second: f64,
}

const LOW: Case = Case { answer_tokens: 200, agent_calls: 2, escalated: 0.1, tokens_per_second: 150.0 };
const HIGH: Case = Case { answer_tokens: u64::MAX, agent_calls: 10, escalated: 1.0, tokens_per_second: 40.0 };
const SECONDS_PER_CALL: f64 = 1.0;
/// An agent's tools, and what each of its steps adds to the conversation at most.
const TOOL_TOKENS: u64 = 400;
const STEP_TOKENS: u64 = 2000;

struct Tally<'a> {
    case: &'a Case,
    spec: &'a RunSpec,
    calls: f64,
    tokens: u64,
    usd: Option<Usd>,
}

impl Tally<'_> {
    /// Returns its seconds.
    fn call(&mut self, model: &Model, input: u64, output: u64) -> f64 {
        self.share_of_call(1.0, model.delivery == Delivery::Flex, model, input, output)
    }

    /// For a call that has a chance of `share` to be made.
    fn share_of_call(&mut self, share: f64, is_discounted: bool, model: &Model, input: u64, output: u64) -> f64 {
        let output = output.min(model.max_output_tokens);
        let tokens = Tokens { input: FRAME_TOKENS + input, output, ..Tokens::default() };
        self.calls += share;
        self.tokens += (tokens.total() as f64 * share) as u64;
        let usd = model.usd(&tokens, is_discounted).map(|usd| Usd::from_dollars(usd.to_dollars() * share));
        self.usd = self.usd.zip(usd).map(|(sum, usd)| sum + usd);
        (SECONDS_PER_CALL + output as f64 / self.case.tokens_per_second) * share
    }

    fn result_tokens(&self) -> u64 {
        let worker = self.spec.models.get(&Role::Worker);
        worker.map_or(LOW.answer_tokens, |model| model.max_output_tokens.min(self.case.answer_tokens))
    }

    fn subtask(&mut self, plan: &Plan, subtask: &Subtask) -> f64 {
        let spec = self.spec;
        let step = plan.step(subtask);
        let answer = self.case.answer_tokens;
        let input =
            spec.prompt_bytes(plan, subtask) / BYTES_PER_TOKEN + subtask.depends_on.len() as u64 * self.result_tokens();
        let steps = if is_agent(step, spec) { self.case.agent_calls - 1 } else { 0 };
        let growth = answer.min(STEP_TOKENS);
        let own_share = match subtask.cascade {
            Some(CascadePart::Sample) if step.schema.is_some() => 1.0,
            Some(_) => self.case.escalated,
            None => 1.0,
        };
        let mut seconds: f64 = 0.0;
        for model in editing_models(step, spec) {
            let input = input + steps.min(1) * TOOL_TOKENS;
            let window = model.max_input_bytes() / BYTES_PER_TOKEN;
            let input = |nth: u64| if steps == 0 { input } else { (input + nth * growth).min(window) };
            let stepping: f64 = (0..steps).map(|nth| self.call(model, input(nth), growth / 2)).sum();
            let is_discounted = model.delivery == Delivery::Flex || spec.is_deferrable(step, model);
            seconds = seconds.max(stepping + self.share_of_call(own_share, is_discounted, model, input(steps), answer));
        }
        if let Some(cheap) = subtask.cascade.and(spec.models.get(&Role::Cheap)) {
            seconds += self.call(cheap, input, answer);
        }
        match spec.models.get(&Role::Judge).filter(|_| step.critic) {
            Some(judge) => seconds + self.call(judge, input + self.result_tokens(), LOW.answer_tokens),
            None => seconds,
        }
    }
}

fn is_agent(step: &Step, spec: &RunSpec) -> bool {
    matches!(step.action, Action::Instruction(_)) && (spec.repository.is_some() || !step.tools.is_empty())
}

/// The model of each sample or member.
fn editing_models<'a>(step: &Step, spec: &'a RunSpec) -> Vec<&'a Model> {
    let roles = match &step.team {
        Some(team) => team.members.iter().map(|member| spec.role_on(member.model.as_ref())).collect(),
        None => vec![spec.role_for(step); step.samples.unwrap_or(1) as usize],
    };
    roles.into_iter().flatten().map(|role| &spec.models[&role]).collect()
}

pub fn estimate(spec: &RunSpec, plan: &Plan, slots: usize) -> Estimate {
    let [low, high] = [&LOW, &HIGH].map(|case| {
        let mut tally = Tally { case, spec, calls: 0.0, tokens: 0, usd: Some(Usd::ZERO) };
        let seconds = plan.subtasks.iter().map(|subtask| tally.subtask(plan, subtask)).collect();
        let mut seconds = Load { seconds, calls: tally.calls, tokens: tally.tokens as f64 }.duration(plan, spec, slots);
        if let Some(synthesizer) = spec.models.get(&Role::Synthesizer) {
            let input =
                spec.job.task.len() as u64 / BYTES_PER_TOKEN + plan.subtasks.len() as u64 * tally.result_tokens();
            seconds += tally.call(synthesizer, input, case.answer_tokens);
        }
        (tally, tenths(seconds))
    });
    Estimate {
        subtasks: plan.subtasks.len(),
        calls: low.0.calls.round() as usize,
        tokens: [low.0.tokens, high.0.tokens],
        usd: low.0.usd.zip(high.0.usd).map(Into::into),
        seconds: [low.1, high.1],
        assumptions: import_order(plan).into_iter().chain(assumptions(spec, plan, slots, low.0.calls > 0.0)).collect(),
        advice: advice(spec, plan, low.0.usd),
        warnings: plan.mending_warnings().chain(unsplit(spec, plan)).chain(many_batches(spec, plan)).collect(),
    }
}

/// What `order: imports` has made of a job's files.
fn import_order(plan: &Plan) -> Option<String> {
    let cycles = plan.subtasks.iter().filter(|subtask| !subtask.is_batched()).map(|subtask| subtask.files.len());
    let largest =
        cycles.max().filter(|files| *files > 1).map(|files| format!(" The largest import cycle has {files} files."));
    let waves = plan.waves();
    let chain = format!("By their imports, they go in {}.", text::count(waves as usize, "wave"));
    (plan.origin == Origin::Each && (waves > 1 || largest.is_some())).then(|| chain + &largest.unwrap_or_default())
}

fn assumptions(spec: &RunSpec, plan: &Plan, slots: usize, has_calls: bool) -> Vec<String> {
    let steps = || plan.subtasks.iter().map(|subtask| plan.step(subtask));
    let has_outsiders = steps()
        .any(|step| step.agent.is_some() || step.team.iter().flat_map(|it| &it.members).any(|it| it.agent.is_some()));
    let has_commands =
        spec.job.check.is_some() || steps().any(|it| it.check.is_some() || matches!(it.action, Action::Run(_)));
    let most = spec.job.max_output_tokens;
    let slots = text::count(slots, "slot");
    let fast = LOW.tokens_per_second;
    let slow = HIGH.tokens_per_second;
    let all = [
        (
            has_calls,
            format!(
                "Answers take from {} tokens to the {most} of max_output_tokens, and a token is {BYTES_PER_TOKEN} bytes.",
                LOW.answer_tokens.min(most)
            ),
        ),
        (
            has_calls,
            format!(
                "A call takes {SECONDS_PER_CALL} s, then writes {fast} to {slow} tokens a second. There are {slots}, and the limits in the settings."
            ),
        ),
        (
            steps().any(|step| is_agent(step, spec)),
            format!("An agent makes {} to {} calls.", LOW.agent_calls, HIGH.agent_calls),
        ),
        (has_calls, "Nothing is retried, delegated, replanned or cached. --pilot N measures what this assumes.".into()),
        (
            plan.job_steps.len() > 1,
            "Only the first step is counted, since the others depend on its records. --pilot N measures them.".into(),
        ),
        (
            plan.cascade.is_some(),
            format!("The cheap model tries every input, and escalates from {}% of them to all.", LOW.escalated * 100.0),
        ),
        (
            spec.has_discounts(),
            "`delivery` halves the price. The time leaves out the wait for that, which for a batch is up to a day."
                .into(),
        ),
        (has_commands, "The time of commands and checks is not counted.".into()),
        (has_outsiders, "An outside agent may cost far more than this. Set a budget.".into()),
    ];
    all.into_iter().filter_map(|(applies, assumption)| applies.then_some(assumption)).collect()
}

/// Says so if one call could read all of the job, and has room to answer for every subtask.
fn unsplit(spec: &RunSpec, plan: &Plan) -> Option<String> {
    let model = spec.models.get(&Role::Worker)?;
    let is_plain = |step: &Step| {
        matches!(step.action, Action::Instruction(_))
            && step.tools.is_empty()
            && step.samples.is_none()
            && step.team.is_none()
    };
    let has_rivals = !matches!(spec.job.merge, Merge::Synthesize | Merge::Collect) || spec.job.split == Split::Steps;
    let material: u64 = spec.input_positions().map(|position| spec.item_bytes(position)).sum();
    let bytes = material + plan.common_bytes() + plan.steps.iter().map(Step::prompt_bytes).sum::<u64>();
    // An agent writes its files out again.
    let answers = plan.subtasks.len() as u64 * LOW.answer_tokens
        + spec.repository.as_ref().map_or(0, |_| material / BYTES_PER_TOKEN);
    let fits = bytes <= model.max_input_bytes() && answers <= model.max_output_tokens;
    let remedy = if spec.job.split.is_each() {
        "`each.batch: auto` makes fewer calls"
    } else {
        "`max_subtasks: 1` keeps it whole"
    };
    let remedy = if spec.job.split == Split::OwnPlan { "one subtask could do it" } else { remedy };
    (fits && !has_rivals && plan.subtasks.len() > 1 && plan.steps.iter().all(is_plain)).then(|| {
        format!(
            "The whole job, about {} tokens, would fit a single call to {}, so splitting it may only cost more; {remedy}.",
            FRAME_TOKENS + bytes / BYTES_PER_TOKEN,
            model.name
        )
    })
}

/// Says so if the budget covers the worst case of only some of the calls at a time, so that their batches go one after another.
fn many_batches(spec: &RunSpec, plan: &Plan) -> Option<String> {
    let model = spec.models.get(&Role::Worker)?;
    let deferred = plan.subtasks.iter().filter(|subtask| spec.is_deferrable(plan.step(subtask), model));
    let worst = deferred
        .fold(Amount::default(), |sum, subtask| sum + worst_call(Some(model), spec.prompt_bytes(plan, subtask)));
    let worst = Amount { usd: worst.usd.discounted_if(true), ..worst };
    let budget = spec.job.budget;
    let needed = if budget.usd.is_some_and(|usd| usd < worst.usd) {
        worst.usd.to_string()
    } else {
        format!("{} tokens", worst.tokens)
    };
    (!budget.covers(worst)).then(|| format!(
"The worst case of all the calls is about {needed}. The budget is less, so they may go in several batches, one after another, each of up to a day. For one, raise the budget or lower max_output_tokens."
))
}
