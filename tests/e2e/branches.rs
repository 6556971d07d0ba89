//! `squash` and `split`, their pull requests, and going on once some are merged.

use std::time::Duration;

use muster_tests::{GitHub, Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::{codemod, column, commit_all};

const OWNERS: &str = "\u{feff}# Teams\r\n/api/ @acme/api\r\n/core/ @octo @acme/core\r\n/left/ @l @outsider\r\n/right/ r@example.com\r\n/web/ @w\r\n";
const NAMES: [&str; 8] = ["api/a", "core/c", "left/l", "right/r", "top", "web/1", "web/2", "web/3"];
/// `api` needs `core`, and `left` and `right` need each other.
const CHECK: &str = "{ grep -q old api/a || grep -q new core/c; } && cmp -s left/l right/r";

fn files() -> Vec<(&'static str, &'static str)> {
    NAMES.iter().map(|name| (*name, "old\n")).chain([(".github/CODEOWNERS", OWNERS)]).collect()
}

fn job(split: Value) -> Value {
    let each = json!({"run": "sed -i s/old/new/ {files}", "batch": "auto"});
    json!({"task": "Use the new name", "repo": "repo", "files": ".", "containing": "old", "each": each, "check": CHECK, "split": split})
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Checks that each branch is one commit of its files that passes on its base, and that merging them all gives the run's tree.
fn assert_sound(user: &Sandbox, report: &Value, check: &str) {
    user.git(&["checkout", "-q", "--detach", "main"]);
    let branches = report["branches"].as_array().unwrap();
    for branch in branches {
        let name = text(&branch["name"]);
        assert_eq!(user.git(&["rev-parse", &format!("{name}^")]), user.git(&["rev-parse", text(&branch["base"])]));
        let changed = user.git(&["diff", "--name-only", "--no-renames", text(&branch["base"]), name]);
        assert_eq!(Value::from_iter(changed.lines()), branch["files"]);
        user.git(&["checkout", "-q", "--detach", name]);
        assert!(
            user.command("sh").args(["-c", check]).current_dir(user.path("repo")).status().unwrap().success(),
            "{name}"
        );
    }
    user.git(&["checkout", "-q", "--detach", "main"]);
    branches.iter().for_each(|branch| drop(user.git(&["merge", "-q", "--no-edit", text(&branch["name"])])));
    assert_eq!(user.git(&["diff", "HEAD", text(&report["branch"])]), "");
    user.git(&["checkout", "-q", "main"]);
}

#[test]
fn squash_gives_one_commit_that_tells_of_the_task_and_of_each_agents_work() {
    let model = Model::new(|call| call.turn([Reply::write(call.subject(), "new\n")]));
    let user = Sandbox::with(&model);
    user.commit(&[("a", "old\n"), ("b", "old\n")]);
    let subtasks =
        json!([{"id": "a", "instruction": "a", "files": "a"}, {"id": "b", "instruction": "b", "files": "b"}]);
    let task = "Use the new name. The old one misleads.";
    let report = user.run(crate::code_job(subtasks, json!({"task": task, "squash": true, "check": "cmp a b"})), 0);

    let message = user.git(&["log", "--format=%B", &format!("main..{}", text(&report["branch"]))]);
    let body = "* a: Did a.\n* b: Did b.\n\nIt changes 2 files, and passes `cmp a b`.";
    assert_eq!(message.trim(), format!("Use the new name\n\n{task}\n\n{body}\n\nMuster-Run: {}", text(&report["run"])));
    assert_eq!(report["subtasks"][0]["commit"], report["subtasks"][1]["commit"]);
}

#[test]
fn each_branch_passes_on_its_own_base_and_together_they_give_the_whole() {
    let user = Sandbox::default();
    user.commit(&files());
    let report = user.run(job(json!({"by": "owners", "max_files": 2})), 0);

    assert_eq!(
        column(&report, "branches", "files"),
        json!([["core/c"], ["api/a"], ["top"], ["web/1", "web/2"], ["web/3"], ["left/l", "right/r"]])
    );
    let branches = &report["branches"];
    assert_eq!(
        [&branches[0]["base"], &branches[1]["base"], &branches[5]["base"]],
        [&report["base"], &branches[0]["name"], &report["base"]]
    );
    assert_eq!(
        [&branches[2]["owners"], &branches[5]["owners"]],
        [&json!([]), &json!(["@l", "@outsider", "r@example.com"])]
    );
    assert_eq!(branches[1]["name"], format!("{}.2-acme-api", text(&report["branch"])));
    assert_has(&report["warnings"], &["pass only together"]);
    assert_sound(&user, &report, CHECK);

    for (split, count) in [(json!({"by": "folder"}), 5), (json!({"by": "size", "max_files": 4}), 2)] {
        let report = user.run(job(split), 0);
        assert_eq!(report["branches"].as_array().unwrap().len(), count);
        assert_sound(&user, &report, CHECK);
    }
    user.git(&["rm", "-q", ".github/CODEOWNERS"]);
    user.commit(&[]).write("job.yaml", job(json!({"by": "owners"})).to_string());
    assert_has(
        user.muster(&["run", "job.yaml"]).exits(2).stderr,
        &["split.by", "HEAD has none of `.github/CODEOWNERS`"],
    );
}

#[test]
fn with_no_check_a_branch_stacks_on_what_its_subtasks_depend_on_and_a_move_stays_whole() {
    let user = Sandbox::default();
    user.commit(&[("a/x", "x\n"), ("b/y", "y\n"), ("c/z", "z\n")]);
    let subtasks = json!([
        {"id": "use", "run": "echo 1 >> a/x", "depends_on": "define"},
        {"id": "define", "run": "echo 1 >> b/y"},
        {"id": "move", "run": "mkdir d && git mv c/z d/z"},
    ]);
    let report = user.run(codemod(subtasks, json!({"split": {"by": "folder"}})), 0);

    assert_eq!(column(&report, "branches", "files"), json!([["b/y"], ["a/x"], ["c/z", "d/z"]]));
    assert_eq!(report["branches"][1]["base"], report["branches"][0]["name"]);
    assert_sound(&user, &report, "true");
}

#[test]
fn each_branch_gets_one_pull_request_for_its_owners_and_status_follows_them() {
    let github = GitHub::with(vec![]);
    let user = github.user(&files());
    user.write("job.yaml", job(json!({"by": "owners"})).to_string());
    let ran = user.muster(&["run", "job.yaml", "--pr", "--json"]).exits(0);
    let report = ran.json();
    let names: Vec<String> =
        column(&report, "branches", "name").as_array().unwrap().iter().map(|name| text(name).into()).collect();

    let pulls = json!({"all": github.pulls()});
    assert_eq!(column(&pulls, "all", "head"), json!(names));
    assert_eq!(column(&pulls, "all", "base"), json!(["main", names[0], "main", "main", "main"]));
    assert_eq!(column(&pulls, "all", "reviewers"), json!([["core"], ["api"], [], ["w"], ["l"]]));
    assert_has(&ran.stderr, &["`r@example.com`, `@outsider` cannot be asked"]);
    assert_has(&pulls["all"][1], &["Use the new name (2 of 5: acme-api)", "so merge that first"]);
    let (writes, took) = github.writes();
    assert!(took >= Duration::from_secs(writes as u64 - 3), "{writes} writes in {took:?}");

    github.set(&names[3], "reviewers", json!([]));
    user.on("fetch", &report, &["--pr"]).exits(0);
    assert_eq!((github.writes().0, &github.pulls()[3]["reviewers"]), (writes + 1, &json!(["w"])));

    user.git(&["merge", "-q", &names[0]]);
    user.commit(&[("top", "old and changed\n")]).git(&["push", "-q", "origin", "main"]);
    github.set(&names[0], "state", json!("closed"));
    github.set(&names[0], "merged_at", json!("2026-01-01T00:00:00Z"));
    github.set(&names[2], "mergeable", json!(false));
    let again = user.muster(&["run", "job.yaml", "--keep", text(&report["run"]), "--pr", "--json"]).exits(0);
    assert_eq!(github.pulls().len(), 6, "only the change that conflicts is new");
    assert_eq!(github.pulls()[1]["base"], "main");
    assert_has(&again.stderr, &["other changes open in `https://github.com/acme/shop/pull/102`"]);

    github.set(&names[3], "state", json!("closed"));
    assert_eq!(
        column(&user.status(text(&report["run"])), "branches", "state"),
        json!(["merged", "open", "conflict", "closed", "open"])
    );
    assert_eq!(
        column(&user.status(text(&again.json()["run"])), "branches", "state"),
        json!(["open", "open", "closed", "open"])
    );
    assert_has(user.on("status", &report, &[]).stdout, &["in conflict https://github.com/acme/shop/pull/102"]);

    // `develop` was once merged, but is no branch of this task.
    github.set(&names[2], "base", json!("develop"));
    github.set(&names[4], "body", json!("Release"));
    github.set(&names[4], "state", json!("closed"));
    github.set(&names[4], "merged_at", json!("2026-01-01T00:00:00Z"));
    github.set(&names[4], "head", json!("develop"));
    user.on("fetch", &report, &["--pr"]).exits(0);
    assert_eq!(github.pulls()[2]["base"], "develop");
}

#[test]
fn on_a_newer_head_only_what_conflicts_or_is_new_is_paid_for() {
    let model = Model::new(|call| {
        let name = call.user.split("You may write `").nth(1).unwrap().split('`').next().unwrap();
        call.turn([Reply::write(name, &call.tagged("file")[0].replace("old", "new"))])
    });
    let user = Sandbox::with(&model);
    let text_of = |first: &str, last: &str| format!("{first}\n1\n2\n3\n4\n5\n{last}\n");
    commit_all(
        &user,
        ["same", "apart", "clash", "more", "merged", "deleted"]
            .map(|name| (format!("src/{name}"), text_of("old", "end"))),
    );
    let job =
        |containing: &str| format!("task: Rename\nmodel: openai/m\nrepo: repo/src\nfiles: .\neach: {{}}\n{containing}");
    let firsts = ["containing: old", ""].map(|containing| (containing, user.run(job(containing), 0)));

    user.git(&["rm", "-q", "src/deleted"]);
    let changes = [
        ("apart", "old", "END"),
        ("clash", "very old", "end"),
        ("more", "old", "old"),
        ("merged", "new", "END"),
        ("added", "old", "end"),
    ];
    commit_all(&user, changes.map(|(name, first, last)| (format!("src/{name}"), text_of(first, last))));
    for ((containing, first), paid) in firsts.iter().zip([json!(["added", "clash", "more"]), json!(["added", "clash"])])
    {
        user.write("job.yaml", job(containing));
        let report = user.muster(&["run", "job.yaml", "--keep", text(&first["run"]), "--json"]).exits(0).json();

        let subtasks = report["subtasks"].as_array().unwrap().iter();
        assert_eq!(Value::from_iter(subtasks.filter(|it| it["cost"]["tokens"] != 0).map(|it| it["id"].clone())), paid);
        assert_eq!(user.delivered(&report, "src/apart"), text_of("new", "END"));
        assert_lacks(user.commits(&report).join(" "), &["merged"]);
    }
}

#[test]
fn a_patch_that_was_merged_is_not_made_again_for_a_later_edit_beside_it() {
    let user = Sandbox::default();
    user.commit(&[("merged", "body\n"), ("unmerged", "body\n")]);
    let job = "task: t\nrepo: repo\nfiles: .\neach: {run: 'sed -i 1iheader {files}'}";
    let first = user.run(job, 0);

    user.commit(&[("merged", "header\nbody\n")]);
    user.commit(&[("merged", "header\nnote\nbody\n"), ("unmerged", "note\nbody\n")]);
    let report = user.muster(&["run", "job.yaml", "--keep", text(&first["run"]), "--json"]).exits(0).json();
    assert_eq!(["merged", "unmerged"].map(|name| user.delivered(&report, name)), ["header\nnote\nbody\n"; 2]);
}
