//! What users have done and spent, in words.

use muster_types::users::{UserAction, UserSpend};

/// `--json` has them all.
const MOST_ACTIONS: usize = 10;

/// A line for the submission, and one for each of the latest after it.
pub fn actions(all: &[UserAction]) -> String {
    let line = |UserAction { action, by, at, budget }: &UserAction| {
        let usd = budget.and_then(|budget| budget.usd).map(|usd| usd.to_string());
        let tokens = budget.and_then(|budget| budget.tokens).map(|tokens| format!("{tokens} tokens"));
        let limits = usd.into_iter().chain(tokens).reduce(|usd, tokens| format!("{usd} and {tokens}"));
        let budget = limits.map(|limits| format!(", with a budget of {limits}")).unwrap_or_default();
        format!("{at}  {action} by {by}{budget}\n")
    };
    let latest = all.iter().skip(all.len().saturating_sub(MOST_ACTIONS).max(1));
    all.first().into_iter().chain(latest).map(line).collect()
}

/// Such as "$12.50 spent today, of $200.00".
pub fn spend(user: &UserSpend) -> String {
    let limit = user.usd_per_day.map_or("with no daily budget".into(), |usd| format!("of {usd}"));
    format!("{} spent today, {limit}", user.usd_today)
}
