//! Reading runs on the web page and in the HTML report.

use muster_tests::{Browser, Model, Reply, Sandbox, assert_has, wait_until};
use serde_json::{Value, json};

use crate::{
    asks, codemod, job,
    page::{id, ui},
};

fn assert_fits(browser: &Browser) {
    let overflowing = "[document.documentElement, ...document.querySelectorAll('.scroll:has(table)')]\
        .filter((it) => it.scrollWidth > it.clientWidth).length";
    assert_eq!(browser.value(overflowing), 0);
}

#[test]
fn rows_show_their_values_and_each_reason_and_the_reader_keeps_their_place() {
    let model = Model::new(|call| match call.plain_subject().as_str() {
        "Route ticket 7" => Reply::error(400, "invalid_request_error", "too rude"),
        "Route ticket 8" => Reply::error(400, "invalid_request_error", "too vague"),
        "Route ticket 9" => Reply::output("the dearest ".repeat(100)),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    user.write("t.csv", (1..=60).fold("text\n".to_owned(), |rows, number| format!("{rows}ticket {number}\n")));
    let run = user.run("task: t\nmodel: openai/m\neach: {rows: t.csv, instruction: 'Route {text}'}", 3);
    let (_ui, page, browser) = ui(&user);
    browser.go(&format!("{page}#/runs/{}", id(&run)));
    browser.shows(&["t.csv#1\tsucceeded\tticket 1\tRESULT(Route ticket 1)"]);
    assert_has(browser.value("document.querySelector('[aria-label=Failures]').innerText"), &["too rude", "too vague"]);
    browser.fill("Filter Results", "vague");
    browser.shows(&["1 to 1 of 1"]);
    browser.click("Cost");
    let first = "document.querySelector('[aria-label=Subtasks] td').innerText";
    assert_eq!(browser.value(first), "t.csv#9");

    browser.click("Next");
    browser.value("scrollTo(0, 500)");
    wait_until("the scroll", || browser.value("Object.values(sessionStorage).join().includes('500')") == true);
    let is_back = || {
        browser.shows(&["1 to 1 of 1", "26 to 50 of 60"]);
        wait_until("the same place", || browser.value("scrollY") == 500);
    };
    let visit = || {
        browser.value(&format!("location.hash = '#/runs/{}/t.csv%231'", id(&run)));
        browser.shows(&["Attempt 1"]);
    };
    visit();
    browser.value("history.back()");
    is_back();
    visit();
    browser.click(&format!("← Run {}", id(&run)));
    is_back();
    browser.reload();
    is_back();

    let phone = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": true});
    browser.devtools("Emulation.setDeviceMetricsOverride", phone);
    assert_fits(&browser);
    browser.go(&format!("{page}#/runs/{}/100%", id(&run)));
    browser.shows(&["has no subtask 100%"]);

    user.on("result", &run, &["--out", "report.html"]).exits(0);
    browser.go(&format!("file://{}", user.path("report.html").display()));
    browser.shows(&["text: ticket 1\n", "RESULT(Route ticket 1)", "too rude", "too vague"]);
    assert_fits(&browser);
    browser.devtools("Emulation.setEmulatedMedia", json!({"media": "print"}));
    assert_eq!(
        browser.value("[...document.querySelectorAll('pre')].some((it) => it.scrollHeight > it.clientHeight)"),
        false
    );
}

#[test]
fn a_code_runs_page_and_report_show_its_diff_and_the_page_its_branches() {
    let user = Sandbox::default();
    user.commit(&[("a.txt", "old\n"), ("b.txt", "old\n"), ("CODEOWNERS", "a.txt @cards\nb.txt @loans\n")]);
    let subtasks = Value::from_iter(
        ["a.txt", "b.txt"].map(|file| json!({"id": file, "run": format!("echo new > {file}"), "files": file})),
    );
    let run = user.run(codemod(subtasks, json!({"check": "test -s a.txt", "split": {"by": "owners"}})), 0);
    assert_has(user.on("result", &run, &["--format", "html"]).exits(0).stdout, &["-old", "+new"]);
    let (_ui, page, browser) = ui(&user);
    browser.go(&format!("{page}#/runs/{}", id(&run)));
    browser.shows(&["Changes", "-old", "+new", run["branches"][1]["name"].as_str().unwrap(), "@cards", "@loans"]);
}

#[test]
fn a_live_runs_graph_and_timeline_keep_the_focus_and_take_a_slow_click() {
    let (model, answer) = Model::holding(&["slow"]);
    let user = Sandbox::with(&model);
    user.write("job.yaml", job(json!([asks("slow", &[])]), json!({})).to_string());
    let mut running = user.start("muster", &["run", "job.yaml"]);
    let run = running.said("Run ");
    let (_ui, page, browser) = ui(&user);
    browser.go(&format!("{page}#/runs/{run}"));
    browser.shows(&["Timeline by worker"]);
    let timeline = "document.querySelector('.marks').innerHTML";
    for focused in ["it.matches('.node')", "it.matches('.marks')"] {
        browser.tab_to(focused);
        let before = browser.value(timeline);
        wait_until("a redraw", || browser.value(timeline) != before);
        assert_eq!(browser.value(&format!("((it) => {focused})(document.activeElement)")), true);
    }
    for target in ["//*[contains(@class, 'node ')]", "//*[contains(@class, 'mark ')]/.."] {
        browser.press_mouse(target, 1, 1400);
        browser.shows(&["Attempt 1"]);
        browser.click(&format!("← Run {run}"));
        browser.shows(&["Timeline by worker"]);
    }
    answer.open();
    running.finish().exits(0);
}

#[test]
fn a_run_shows_its_accuracy_and_its_steps() {
    let model = Model::new(|_| Reply::output("cards"));
    let user = Sandbox::with(&model);
    user.write("t.csv", "text,team\none,cards\ntwo,<b>loans</b>\n");
    let steps = json!([{"name": "route", "each": {"rows": "t.csv", "gold": {"team": "team"}}}, {"name": "first", "jq": "select(.text == \"one\")"}]);
    let run = user.run(json!({"task": "Route", "model": "openai/m", "steps": steps}), 0);

    let (_ui, page, browser) = ui(&user);
    browser.go(&format!("{page}#/runs/{}", id(&run)));

    browser.shows(&["50.0%: 1 of 2 are right, so 9.4% to 90.5%", "<b>loans</b>", "a step dropped all of its records"]);
    assert_has(
        browser.value("document.querySelector('[aria-label=Steps]').innerText").as_str().unwrap(),
        &["route\teach\t2", "first\tjq\t1"],
    );
}

#[test]
fn a_run_shows_its_waiting_batch_and_then_what_that_and_its_cascade_saved() {
    let model = Model::new(|call| Reply::output(if call.model == "small" { "bad" } else { "good" }));
    model.batches.hold(true);
    let user = Sandbox::with(&model);
    let each = json!({"rows": "t.csv", "check": "grep -q good"});
    let job = json!({"task": "Route", "model": "openai/m", "delivery": "batch", "cascade": {"model": "openai/small"}, "each": each});
    let mut running = user
        .write("t.csv", "text\none\ntwo\n")
        .write("job.yaml", job.to_string())
        .start("muster", &["run", "job.yaml"]);
    let run = running.said("Run ");

    let (_ui, page, browser) = ui(&user);
    browser.go(&format!("{page}#/runs/{}", run.trim()));

    browser.shows(&["waiting for a batch of 2 requests at the provider, since", "batch_1"]);
    model.batches.hold(false);
    browser.shows(&["Calls at half price: 2. Live: 2.", "openai/small answered for 0; 2 escalated"]);
    running.finish().exits(0);
}
