//! What `cascade` and `delivery` have saved, in words.

use muster_types::{
    money::Usd,
    report::{CascadeReport, DeliveryReport, Findings},
    text,
};

/// A line for each that the job has.
pub fn lines(findings: &Findings) -> Vec<String> {
    findings.cascade.iter().map(cascade).chain(findings.delivery.iter().map(delivery)).collect()
}

fn cascade(report: &CascadeReport) -> String {
    let CascadeReport { model, cheap, escalated, sampled, .. } = report;
    let mut line = format!(
        "Cascade: {model} answered for {}; {escalated} escalated, {sampled} sampled.",
        text::count(*cheap, "input")
    );
    if let Some(agreement) = report.agreement.filter(|_| !report.stopped) {
        line += &format!(" Agreement on the sample: {:.1}%.", agreement * 100.0);
    }
    match report.saved_usd {
        Some(usd) if usd > Usd::ZERO => line + &format!(" It saved {usd}."),
        Some(usd) if usd < Usd::ZERO => line + &format!(" It cost {} more than it saved.", Usd::ZERO - usd),
        _ => line,
    }
}

fn delivery(DeliveryReport { mode, discounted_calls, live_calls, saved_usd, .. }: &DeliveryReport) -> String {
    let saved = saved_usd.filter(|usd| *usd > Usd::ZERO).map(|usd| format!(" It saved {usd}.")).unwrap_or_default();
    format!(
        "Delivery by {mode}: {} at half price, and {live_calls} live.{saved}",
        text::count(*discounted_calls as usize, "call")
    )
}
