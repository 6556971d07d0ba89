//! `--push`, `--pr` and `--label`, against a stand-in GitHub and a real git remote.

use muster_tests::{GitHub, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::outside::script;

#[test]
fn ten_labelled_issues_give_eight_pull_requests_and_two_named_failures_and_a_second_go_adds_nothing() {
    let issue =
        |n| json!({"title": format!("Make file-{n}"), "body": (n % 4 == 0).then_some("IMPOSSIBLE"), "label": "auto"});
    let others =
        [json!({"title": "Not for muster"}), json!({"title": "A pull request", "label": "auto", "pull_request": {}})];
    let github = GitHub::with((1..=10).map(issue).chain(others).collect());
    let user = github.user(&[("README", "")]);
    let text = r#"p=$(cat); case $p in *IMPOSSIBLE*) echo "It cannot be." > .muster-blocked;; *) touch $(echo "$p" | grep -Eo 'file-[0-9]+');; esac"#;
    user.settings(&json!({"agents": {"maker": script(text)}}).to_string());
    user.write("job.yaml", "task: Keep it small\nrepo: repo\nagent: maker\nattempts: 1\ncheck: ls file-*");
    let go = || user.muster(&["run", "job.yaml", "--label", "auto", "--json"]).exits(3).json();
    let statuses =
        |fates: &Value| fates.as_array().unwrap().iter().map(|fate| fate["status"].clone()).collect::<Vec<_>>();
    let expected = |status| (1..=10).map(|n| if n % 4 == 0 { "failed" } else { status }).collect::<Vec<_>>();

    let fates = go();
    assert_eq!(statuses(&fates), expected("opened"));
    assert_has(&fates[7], &["\"issue\":8", "It cannot be."]);
    let pulls = github.pulls();
    assert_eq!(
        (pulls.len(), &pulls[3]["title"], &pulls[3]["head"], &pulls[3]["base"]),
        (8, &json!("Make file-5"), &json!("muster/issue-5"), &json!("main"))
    );
    assert_has(
        &pulls[3]["body"],
        &["Closes #5.", "| ` task ` | ` maker ` | succeeded | 1 | unknown |", "` ls file-* ` passed on this branch."],
    );
    assert_eq!(user.git(&["-C", "../remote.git", "ls-tree", "--name-only", "muster/issue-5"]), "README\nfile-5\n");

    assert_eq!(statuses(&go()), expected("existing"));
    assert_eq!((github.pulls().len(), user.muster(&["list", "--json"]).json().as_array().unwrap().len()), (8, 10));

    let again = user.muster(&["run", "job.yaml", "--from", "github:acme/shop#1", "--pr"]).exits(2);
    assert_has(again.stderr, &["#1 has a pull request already"]);
    user.git(&["push", "-q", "origin", "main:muster/issue-4"]);
    let other = user.settings(&json!({"agents": {"other": script("touch file-0")}}).to_string());
    let lines = other.muster(&["run", "job.yaml", "--label", "auto", "--agent", "other"]).exits(3).stdout;
    assert_has(lines, &["#8 opened https://", "#4 failed `origin` has the branch muster/issue-4"]);
}

#[test]
fn a_receipt_keeps_a_models_words_as_text_and_what_would_stop_a_pull_request_is_found_before_the_run() {
    let github = GitHub::with(vec![]);
    let user = github.user(&[("README", "")]);
    let hostile = script("touch made; printf '%s\\n' '`` | @everyone \\| </table>' '# Fixes #1 ```'");
    user.settings(&json!({"agents": {"hostile": hostile, "bad": script("echo '@admin`' >&2; exit 1")}}).to_string());
    user.write("job.yaml", "task: Ask @octocat\nrepo: repo\nagents: [bad, hostile]\nstrategy: race\nattempts: 1");
    for (flags, why) in [(["--remote", "other"], "no remote `other`"), (["--base", "gone"], "no branch `gone`")] {
        assert_has(user.muster(&[&["run", "job.yaml", "--pr"], &flags[..]].concat()).exits(2).stderr, &[why]);
    }

    let report = user.muster(&["run", "job.yaml", "--push", "--json"]).exits(0).json();
    assert_has(user.git(&["ls-remote", "origin"]), &[report["branch"].as_str().unwrap()]);
    for _ in 0..2 {
        assert_eq!(
            user.on("fetch", &report, &["--pr", "--json"]).exits(0).json()["pull_request"],
            "https://github.com/acme/shop/pull/100"
        );
    }
    let [pull] = &github.pulls()[..] else { panic!("there is not one pull request") };
    let body = pull["body"].as_str().unwrap();
    assert_has(body, &["@everyone", "| ↳ | ` hostile ` | succeeded, taken | 1 |", "No check ran"]);
    assert_lacks(
        body.split('`').step_by(2).collect::<String>() + pull["title"].as_str().unwrap(),
        &["@e", "@a", "@o", "Fixes", "<"],
    );
    assert!(
        body.lines()
            .filter(|line| line.starts_with('|'))
            .all(|line| line.matches('|').count() == 7 && line.matches('`').count() % 2 == 0)
    );
}
