//! An eval's results for people: a table for the terminal, and a page with plots.

use maud::{Markup, html};
use muster_export::{
    figures,
    html::{page, section, table},
};
use muster_types::text;

use super::results::{Compared, MEASURES, Measure, Results, Side};
use crate::output::listings;

/// A plot's room for names, its width for values, and the height of one case.
const NAMES: f64 = 170.0;
const WIDTH: f64 = 330.0;
const ROW: usize = 28;

fn sides(case: &Compared) -> impl Iterator<Item = (&'static str, &Side)> {
    [("muster", &case.muster), ("baseline", &case.baseline)].into_iter().filter(|(_, side)| !side.measures.is_empty())
}

fn rows(results: &Results) -> impl Iterator<Item = &Compared> {
    results.cases.iter().chain((results.cases.len() > 1).then_some(&results.overall))
}

pub fn as_text(results: &Results) -> String {
    let shown = || MEASURES.iter().filter(|measure| !["coverage", "overlap"].contains(&measure.key));
    let lines = rows(results).flat_map(|case| {
        sides(case).map(move |(who, side)| {
            [text::line(&case.name, 60), who.into()].into_iter().chain(shown().map(|it| side.describe(it))).collect()
        })
    });
    listings::table(["CASE", "SIDE", "SUCCESS", "COMPLETION", "PLAN", "TOKENS", "COST", "TIME"], lines)
}

/// The first thing that went wrong for each side of each case.
pub fn reasons(results: &Results) -> impl Iterator<Item = String> {
    results.cases.iter().flat_map(|case| {
        sides(case).filter_map(|(who, side)| {
            let (trial, reason) = side.trials.iter().find_map(|trial| Some((trial, trial.reason.as_ref()?)))?;
            let run = trial.run.as_ref().map(|run| format!(" (run {run})")).unwrap_or_default();
            Some(format!("{}, {who}{run}: {}", text::line(&case.name, 60), text::line(reason, 300)))
        })
    })
}

pub fn as_html(results: &Results) -> String {
    let header: Vec<&str> = ["Case", "Side"].into_iter().chain(MEASURES.iter().map(|measure| measure.title)).collect();
    let figures = rows(results).flat_map(|case| {
        sides(case).map(move |(who, side)| html! { td { (case.name) } td { (who) } @for measure in &MEASURES { td { (side.describe(measure)) } } })
    });
    let trials = results
        .cases
        .iter()
        .flat_map(|case| sides(case).flat_map(move |(who, side)| side.trials.iter().map(move |it| (case, who, it))));
    let faults = trials.filter_map(|(case, who, trial)| {
        let (missing, shared) = trial.plan.as_ref().map(|it| (it.missing.join(", "), it.shared.join(", "))).unwrap_or_default();
        (trial.reason.is_some() || !missing.is_empty() || !shared.is_empty()).then(|| {
            html! { td { (case.name) } td { (who) } td { (missing) } td { (shared) } td { (trial.reason.as_deref().unwrap_or_default()) } }
        })
    });
    let faults: Vec<Markup> = faults.collect();
    let models = results.models.iter().map(|model| model.as_str()).collect::<Vec<_>>().join(", ");
    let body = html! {
        h1 { "muster against a single agent" }
        p.meta {
            (text::count(results.cases.len(), "case")) " × " (text::count(results.repeats.into(), "repeat")) " · " (models) " · "
            (figures::cost(results.tokens, results.usd)) " · " (results.started_at)
        }
        @if let Some(why) = &results.stopped { p.notice { "It stopped early: " (why) "." } }
        @for regression in &results.regressions { p.notice.failed { "Regression in " (regression) "." } }
        p.legend { span.key.muster { "muster" } span.key.baseline { "baseline: a single agent" } span { "A dot is the mean, and its line the range of the repeats." } }
        .columns { @for measure in &MEASURES { (plot(results, measure)) } }
        (section("Figures", table(&header, figures)))
        @if !faults.is_empty() { (section("What went wrong", table(&["Case", "Side", "Parts missing", "Shared", "Reason"], faults))) }
    };
    page("muster eval", body)
}

/// Nothing, for a measure that no run has.
fn plot(results: &Results, measure: &Measure) -> Markup {
    let spreads = rows(results).flat_map(sides).filter_map(|(_, side)| side.measures.get(measure.key));
    let Some(most) = spreads.map(|spread| spread.max).reduce(f64::max) else { return html! {} };
    let most = if measure.is_share || most == 0.0 { 1.0 } else { most };
    let x = |value: f64| format!("{:.1}", NAMES + value / most * WIDTH);
    let bottom = rows(results).count() * ROW;
    let drawing = html! {
        svg.plot viewBox={ "0 0 " (NAMES + WIDTH + 40.0) " " (bottom + 20) } role="img" aria-label=(measure.title) {
            @for tick in [0.0, most / 2.0, most] {
                line.grid x1=(x(tick)) x2=(x(tick)) y1="0" y2=(bottom) {}
                text.axis x=(x(tick)) y=(bottom + 15) text-anchor="middle" { ((measure.show)(tick)) }
            }
            @for (row, case) in rows(results).enumerate() {
                text x=(NAMES - 14.0) y=(row * ROW + 18) text-anchor="end" { (text::line(&case.name, 24)) }
                @for (nth, (who, side)) in sides(case).enumerate() {
                    @if let Some(spread) = side.measures.get(measure.key) {
                        @let y = row * ROW + 9 + nth * 10;
                        g class={ "series " (who) } {
                            title { (who) ": " (side.describe(measure)) }
                            line x1=(x(spread.min)) x2=(x(spread.max)) y1=(y) y2=(y) {}
                            circle cx=(x(spread.mean)) cy=(y) r="4" {}
                        }
                    }
                }
            }
        }
    };
    section(measure.title, drawing)
}
