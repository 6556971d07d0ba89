//! The review queue on the web page.

use muster_tests::{Browser, Fleet, Model, Reply, assert_has};
use serde_json::json;

use crate::page::id;

#[test]
fn each_click_settles_one_item_that_was_seen_and_what_was_typed_is_kept() {
    let model = Model::new(|call| Reply::output(json!({"team": format!("guess {}", call.earlier), "confidence": 0.1})));
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &[]);
    let user = fleet.user();
    user.write("t.csv", "text\nLost card\nLate loan\nOdd fee\nNew PIN\n");
    let each = json!({"rows": "t.csv", "instruction": "Route {text}", "schema": {"type": "object"}});
    let run = user.run(json!({"task": "t", "model": "openai/m", "min_confidence": 0.5, "each": each}), 0);
    let queue = || user.status(id(&run))["review"].clone();
    let browser = Browser::open(&format!("{}/#token=fleet-token", fleet.url));
    browser.go(&format!("{}/#/runs/{}", fleet.url, id(&run)));
    browser.shows(&["Review queue: 1 of 4", "Asked: Route Lost card"]);

    browser.press_mouse("//button[.='Accept']", 2, 110);
    browser.shows(&["Review queue: 1 of 3", "Asked: Route Late loan"]);
    browser.replace("Result of t.csv#2", "");
    browser.click("Accept as edited");
    browser.shows(&["The result is empty"]);
    assert_eq!(queue(), json!(["t.csv#2", "t.csv#3", "t.csv#4"]));

    browser.fill("Result of t.csv#2", r#"{"team": "loans"}"#);
    browser.click("Next item");
    browser.fill("Note for the next attempt", "Think again");
    browser.press_mouse("//button[.='Send back']", 2, 110);
    browser.shows(&["guess 1", "4 of 4"]);
    assert_eq!(model.count(), 5);

    // Another reviewer settles two, which leaves the one that was being corrected.
    let review = format!("/v1/runs/{}/review", id(&run));
    let (status, refusal) = fleet.post(&review, &json!({"item": "t.csv#3", "attempt": 2, "accept": true}));
    assert_eq!(status, 409);
    assert_has(refusal, &["newer result"]);
    assert_eq!(fleet.post(&review, &json!({"item": "t.csv#3", "edit": " "})).0, 400);
    for item in ["t.csv#3", "t.csv#4"] {
        user.on("review", &run, &[item, "--accept"]).exits(0);
    }
    browser.shows(&["Review queue: 1 of 1", "Someone else has settled t.csv#"]);
    browser.reload();
    browser.click("Accept as edited");
    browser.shows(&["loans"]);
    assert_eq!(user.status(id(&run))["result"]["t.csv#2"], json!({"team": "loans"}));
}
