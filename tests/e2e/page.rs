//! The web page and the HTML report in real Chromium, and the API's description.

use muster_tests::{
    Browser, Fleet, Model, Process, Reply, Sandbox, assert_has, assert_lacks, serve, wait_for, wait_until,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{asks, asks_with, codemod, job, many};

const HOSTILE: &str = "</pre><script>window.ran = 1</script><img src=x onerror='window.ran = 1'><b>bold</b>";

pub fn id(report: &Value) -> &str {
    report["run"].as_str().unwrap()
}

/// `muster ui`, the address of its page, and a browser that has opened the address that it printed.
pub fn ui(user: &Sandbox) -> (Process, String, Browser) {
    let ui = user.start("muster", &["ui", "--listen", "127.0.0.1:0"]);
    let printed = wait_for("an address", || Some(ui.stdout().strip_suffix('\n')?.to_owned()));
    (ui, printed.split('#').next().unwrap().into(), Browser::open(&printed))
}

#[track_caller]
fn assert_inert(browser: &Browser) {
    assert_eq!((browser.value("window.ran"), browser.count("img, b, body script")), (Value::Null, 0));
}

#[test]
fn a_fleets_page_needs_the_token_follows_a_run_and_shows_markup_as_text() {
    let (slow, held) = Model::holding(&["second"]);
    let model = Model::new(|call| match call.subject() {
        "broken" => Reply::error(400, "invalid_request_error", HOSTILE),
        _ => Reply::output(HOSTILE),
    });
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--slots", "3"]);
    fleet.add_worker(&slow, &["--pool", "slow"]);
    let user = fleet.user();
    user.write("<b>a.txt", HOSTILE).write("c.txt", "c");
    let subtasks = json!([
        asks_with("first", json!({"files": ["<b>a.txt"]})),
        asks_with("second", json!({"depends_on": ["first"], "pool": "slow"})),
        asks_with("broken", json!({"files": ["c.txt"]})),
        asks("after", &["broken"]),
    ]);
    let more = json!({"task": HOSTILE, "files": ["*.txt"], "tolerate": 0.5, "budget": {"tokens": 900_000}});
    let run = user.submit(job(subtasks, more));

    let browser = Browser::open(&fleet.url);
    assert_lacks(browser.shows(&["Sign in"]), &[&run]);
    browser.fill("token", &format!("wrong{}", Browser::ENTER));
    assert_lacks(browser.shows(&["not accepted"]), &[&run]);
    browser.fill("token", &format!("fleet-token{}", Browser::ENTER));
    browser.shows(&[&run, HOSTILE, "running"]);
    browser.errors();

    browser.tab_to("it.hash?.startsWith('#/runs/')");
    browser.press(Browser::ENTER);
    browser.shows(&[
        "1 running",
        "of a budget of 900,000",
        "Failures by cause",
        "dependency failed",
        "Timeline by worker",
    ]);
    assert_eq!((browser.count(".node"), browser.count(".node.running"), browser.count(".edge")), (4, 1, 2));
    held.open();
    browser.shows(&["partial", "2 of 4", "<b>a.txt\tsucceeded\tfirst", "c.txt\tfailed\tbroken", "second 0"]);
    assert_eq!(browser.count(".edge.critical"), 1);
    assert_inert(&browser);

    browser.click("first");
    browser.click("prompt");
    browser.shows(&["Attempt 1", "Instruction: first", HOSTILE, "tokens", "awaited by 1"]);
    assert_inert(&browser);
    browser.click("Fleet");
    browser.shows(&["0 of 3 in use", "slow", "openai/worker", "closed"]);

    let background = || browser.value("getComputedStyle(document.body).backgroundColor");
    let before = background();
    browser.click("Switch theme");
    assert_ne!(background(), before);
    let outside =
        "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(location.origin)).length";
    assert_eq!((browser.value(outside), browser.errors()), (json!(0), json!([])));

    user.write("report.html", user.muster(&["result", &run, "--format", "html"]).exits(0).stdout);
    browser.go(&format!("file://{}", user.path("report.html").display()));
    browser.shows(&[HOSTILE, "<b>a.txt", "c.txt", "partial"]);
    assert_inert(&browser);
    assert_eq!((browser.value("performance.getEntriesByType('resource')"), browser.errors()), (json!([]), json!([])));
}

#[test]
fn a_local_run_is_approved_topped_up_retried_reviewed_and_cancelled_from_the_page() {
    let model = Model::new(|call| match (call.subject(), call.earlier) {
        ("flaky", 0) => Reply::error(400, "invalid_request_error", "not now"),
        ("tied", earlier) => Reply::output(format!("answer {earlier}")),
        _ => call.echo(),
    });
    let user = Sandbox::with(&model);
    let more = json!({"approve": true, "budget": {"tokens": 100}, "tolerate": 0.5});
    let run = user.run(job(json!([asks("sound", &[]), asks("flaky", &[])]), more), 4);
    let tied = user.run(job(json!([asks_with("tied", json!({"samples": 2})), asks("next", &["tied"])]), json!({})), 4);
    let unwanted = user.run(job(many(1), json!({"approve": true})), 4);
    user.commit(&[("a.txt", "old\n")]);
    let edit = json!([{"id": "edit", "run": "echo new > a.txt", "files": ["a.txt"], "check": "echo looks fine"}]);
    let edited = user.run(codemod(edit, json!({})), 0);

    let (ui, page, browser) = ui(&user);
    browser.shows(&[id(&run)]);
    assert_lacks(browser.value("location.href"), &["token"]);
    browser.go(&format!("{page}#/runs/{}", id(&run)));
    browser.shows(&["waits for approval", "Estimate:"]);
    browser.click("Approve");
    browser.shows(&["raise the budget"]);
    browser.fill("tokens", "50000");
    browser.click("Resume with a budget of 50,000 tokens");
    browser.shows(&["partial", "not now", "of a budget of 50,000"]);
    browser.click("Retry what failed");
    browser.shows(&["2 of 2", "RESULT(flaky)"]);
    assert_eq!((model.calls_about("sound").len(), model.calls_about("flaky").len()), (1, 2));

    browser.go(&format!("{page}#/runs/{}", id(&tied)));
    browser.shows(&["Review queue: 1 of 1", "answer 0", "answer 1"]);
    browser.fill("Note for the next attempt", "Use the 2024 figures");
    browser.click("Send back");
    browser.shows(&["answer 2", "answer 3"]);
    assert_has(&model.calls_about("tied")[3].user, &["Use the 2024 figures"]);
    browser.click("Pick 2");
    browser.shows(&["RESULT(next)"]);

    browser.go(&format!("{page}#/runs/{}", id(&unwanted)));
    browser.click("Cancel run");
    browser.click("Yes, cancel the run");
    browser.shows(&["a user cancelled the run"]);
    browser.go(&format!("{page}#/runs/{}/edit", id(&edited)));
    browser.shows(&["-old", "+new", "looks fine"]);
    assert_eq!(browser.errors(), json!([]));

    assert_eq!(Fleet::request(&format!("{page}v1/runs"), None, None).0, 401);
    ui.signal(Signal::SIGINT);
    ui.finish().exits(0);
}

#[test]
fn another_site_cannot_act_through_a_browser_that_is_signed_in() {
    let user = Sandbox::with(&Model::echoing());
    let run = user.run(job(many(1), json!({"approve": true})), 4);
    let (_ui, page, browser) = ui(&user);
    browser.shows(&[id(&run)]);
    browser.go(&serve(axum::Router::new().fallback(async || axum::response::Html("<p>Elsewhere"))));
    let cancel = format!("{page}v1/runs/{}/cancel", id(&run));
    browser.value(&format!(
        "fetch('{cancel}', {{method: 'POST', mode: 'no-cors', credentials: 'include'}}).then(() => 1)"
    ));
    assert_eq!(browser.value(&format!("fetch('{page}v1/runs').then(() => 'read', () => 'refused')")), "refused");
    browser.errors();
    browser.value(&format!("document.body.append(Object.assign(document.createElement('iframe'), {{src: '{page}'}}))"));
    wait_until("the frame to be refused", || browser.errors().to_string().contains("frame-ancestors"));
    assert_eq!(user.status(id(&run))["cause"], "needs_approval");
}

#[test]
fn ten_thousand_subtasks_make_a_small_page_that_the_keyboard_reaches_the_end_of() {
    let user = Sandbox::with(&Model::echoing());
    let run = user.run(job(many(10_000), json!({"budget": {"tokens": 1}})), 4);
    let (_ui, page, browser) = ui(&user);
    browser.go(&format!("{page}#/runs/{}", id(&run)));
    browser.shows(&["0 of 10,000", "1 to 25 of 10,000"]);
    assert!(browser.count("*") < 1000);
    browser.fill("Filter Subtasks", "s987");
    browser.shows(&["1 to 11 of 11"]);
    browser.tab_to("it.getAttribute('aria-label') === 'Subtasks by wave'");
    browser.press(Browser::END);
    browser.shows(&["s9999 · waiting"]);
    browser.press(Browser::ENTER);
    browser.shows(&["It has had no attempt."]);
}

#[test]
fn what_each_route_gives_fits_the_openapi_document() {
    let mut fleet = Fleet::default();
    fleet.add_worker(&Model::echoing(), &[]);
    let user = fleet.user();
    user.write("a.txt", "a");
    let run = user.run("task: t\nmodel: openai/m\nfiles: a.txt\neach: {}\nmerge: synthesize\ncache: true", 0);
    let document = fleet.json("/v1/openapi.json");
    assert_eq!(document, user.muster(&["schema", "openapi"]).exits(0).json());
    let paths = document["paths"].as_object().unwrap();
    let read: Vec<_> = paths
        .iter()
        .filter(|(path, it)| it["get"].is_object() && !path.contains("patches") && !path.ends_with("export"))
        .collect();
    assert!(read.len() >= 12);
    for (path, operations) in read {
        let mut schema = operations["get"]["responses"]["200"]["content"]["application/json"]["schema"].clone();
        schema["components"] = document["components"].clone();
        let answer = fleet.json(&format!("{}?subtask=a.txt", path.replace("{run}", id(&run))));
        jsonschema::validate(&schema, &answer).unwrap_or_else(|error| panic!("{path}: {error}"));
        assert!(!jsonschema::is_valid(&schema, &json!(7)), "{path} allows anything");
    }
}
