//! A run's figures in words, for the terminal and the report alike.

use std::time::Duration;

use indicatif::HumanCount;
use muster_types::{
    money::Usd,
    report::{Accuracy, Cost, Usage},
    status::{Counts, Metering},
    text,
};

pub fn counts(counts: &Counts) -> String {
    let others = [
        (counts.running, "running"),
        (counts.failed, "failed"),
        (counts.skipped, "skipped"),
        (counts.cancelled, "cancelled"),
    ];
    let others = others.into_iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!(", {count} {word}"));
    format!("{}/{} done{}", counts.succeeded, counts.total, others.collect::<String>())
}

pub fn spend(usage: &Usage) -> String {
    match usage.metering {
        Metering::Exact if usage.calls == 0 => "no tokens used".into(),
        Metering::Unknown if usage.calls == 0 => "cost unknown".into(),
        Metering::Exact => figures(usage),
        Metering::Reported => format!("{}, with what agents reported", figures(usage)),
        Metering::Unknown => format!("{}, besides an agent's cost that is unknown", figures(usage)),
    }
}

fn figures(usage: &Usage) -> String {
    let tokens = HumanCount(usage.input_tokens.saturating_add(usage.output_tokens));
    let cost = usage.usd.map_or("price unknown".into(), |usd| usd.to_string());
    match usage.unmetered_calls as usize {
        0 => format!("{tokens} tokens, {cost}"),
        calls => {
            format!("at most {tokens} tokens, {cost}, with the worst case of {}", text::count(calls, "unmetered call"))
        }
    }
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{:.1}s", duration.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

pub fn cost(tokens: u64, usd: Option<Usd>) -> String {
    format!("{} tokens, {}", HumanCount(tokens), usd.map_or("price unknown".into(), |usd| usd.to_string()))
}

pub fn seconds(seconds: f64) -> String {
    time(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// What a subtask has spent. A worst case is never given as if it were the cost.
pub fn subtask_cost(it: &Cost) -> String {
    let lead = if it.reserved.is_some() || it.unmetered.is_some() { "at most " } else { "" };
    format!("{lead}{}", cost(it.tokens, it.usd))
}

/// Such as "90% (45 of 50; 79% to 96% with 95% confidence)".
pub fn share_right(&Accuracy { correct, total, low, high, .. }: &Accuracy) -> String {
    if total == 0 {
        return "no labelled row has a result".into();
    }
    let [share, low, high] = [correct as f64 / total as f64, low, high].map(|share| share * 100.0);
    format!("{share:.1}% ({correct} of {total}; {low:.1}% to {high:.1}% with 95% confidence)")
}
