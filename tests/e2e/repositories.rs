//! The user's repository and the workers' copies of it, through refusals, crashes and cancellation.

use std::fs;

use muster_tests::{Fleet, Latch, Model, Reply, Sandbox, assert_has, wait_until};
use serde_json::{Value, json};

use crate::{code_job, codemod};

fn worktree_homes(tmp: &Sandbox) -> usize {
    let names = fs::read_dir(tmp.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("muster-git-")).count()
}

#[test]
fn thirty_two_worktrees_start_at_once_and_the_users_checkout_index_and_refs_are_untouched() {
    let user = Sandbox::default();
    let tmp = Sandbox::default();
    let meeting = Sandbox::default();
    let user = user.set("TMPDIR", tmp.path(""));
    user.commit(&[("kept", "1")]).commit(&[("kept", "2"), ("staged", "2")]);
    user.write("repo/staged", "3").git(&["add", "staged"]);
    user.write("repo/kept", "4")
        .write("repo/untracked", "5")
        .settings(&format!("commands: {{writable: [{:?}]}}", meeting.path("")));
    let index = fs::read(user.path("repo/.git/index")).unwrap();
    let wait = format!(
        "cat kept > {{files}}; cd {:?}; touch $MUSTER_SUBTASK; until test $(ls | wc -l) = 32; do sleep 0.2; done",
        meeting.path("")
    );
    let subtasks: Value =
        (0..32).map(|n| json!({"id": format!("s{n}"), "files": format!("f{n}"), "run": wait})).collect();
    user.write("job.yaml", codemod(subtasks, json!({"attempts": 1})).to_string());
    let ran = user.muster(&["run", "job.yaml", "--slots", "32"]).exits(0);

    assert_eq!(
        ran.stderr.matches("does not see the uncommitted changes to `kept`, `staged`, `untracked`").count(),
        1,
        "{}",
        ran.stderr
    );
    assert_eq!(fs::read(user.path("repo/.git/index")).unwrap(), index);
    assert_eq!(user.git(&["for-each-ref", "--format=%(refname:short)"]), format!("main\n{}", ran.stdout));
    assert_eq!(user.git(&["status", "--short", "--branch"]), "## main\n M kept\nM  staged\n?? untracked\n");
    let report = json!({"branch": ran.stdout.trim()});
    assert_eq!(
        (user.commits(&report).len(), user.delivered(&report, "f31"), worktree_homes(&tmp)),
        (32, "2".into(), 0)
    );
}

#[test]
fn a_coordinator_that_dies_between_a_join_and_its_record_gives_one_commit_each_and_runs_nothing_again() {
    let model = Model::echoing();
    let mut fleet = Fleet::default();
    let shared = Sandbox::default();
    shared.write("settings.yaml", format!("commands: {{writable: [{:?}]}}", shared.path("")));
    fleet.add_worker(&model, &["--allow-commands", "--config", shared.path("settings.yaml").to_str().unwrap()]);
    let user = fleet.user().set("MUSTER_SERVER", fleet.add_coordinator());
    user.commit(&[("README", "")]);
    let log = shared.path("log");
    let runs = |id: &str, after: &[&str]| json!({"id": id, "files": id, "depends_on": after, "run": format!("echo {id} | tee -a {log:?} > {id}")});
    let check = format!("echo check >> {log:?}; until test -e {:?}; do sleep 0.05; done", shared.path("go"));
    let run = user
        .submit(code_job(json!([runs("a", &[]), runs("b", &["a"])]), json!({"check": check, "merge": "synthesize"})));
    wait_until("the check", || fs::read_to_string(&log).is_ok_and(|log| log.contains("check")));
    drop(fleet.coordinators.remove(0));
    shared.write("go", "");

    let report = user.watch(&run, 0);
    assert_eq!((user.commits(&report), shared.read("log")), (vec!["a".into(), "b".into()], "a\nb\ncheck\n".into()));
    assert_eq!(report["result"], "RESULT(synthesis)");

    user.git(&["clone", "-q", "--single-branch", ".", "../clone"]);
    user.on("fetch", &report, &["--repo", "clone", "--branch", "mine"]).exits(0);
    assert_eq!(user.git(&["-C", "../clone", "rev-parse", "mine"]).trim(), report["subtasks"][1]["commit"]);
    assert_has(user.on("fetch", &report, &["--branch", "main"]).exits(1).stderr, &["cannot make the branch main"]);
}

#[test]
fn cancelled_work_can_be_fetched_and_cleaning_up_spares_a_live_run() {
    let latch = Latch::default();
    let held = latch.clone();
    let model = Model::new(move |call| {
        if call.subject() != "quick" && call.heard.len() == 1 {
            held.wait();
        }
        call.turn([Reply::write(call.subject(), "work")])
    });
    let tmp = Sandbox::default();
    let user = Sandbox::with(&model).set("TMPDIR", tmp.path(""));
    user.commit(&[("README", "")]);
    let start = |ids: &[&str]| {
        let subtasks: Value =
            ids.iter().map(|id| json!({"id": id, "instruction": id, "files": id, "check": "test -f README"})).collect();
        user.write("job.yaml", code_job(subtasks, json!({})).to_string());
        let mut running = user.start("muster", &["run", "job.yaml", "--json"]);
        let run = running.said("Run ");
        wait_until("its edits", || ids.iter().all(|id| model.calls_about(id).len() == 2));
        (running, run)
    };
    let (live, _) = start(&["live"]);
    let (killed, _) = start(&["killed"]);
    drop(killed);
    assert_eq!(worktree_homes(&tmp), 2);
    let (cancelled, run) = start(&["quick", "slow"]);
    wait_until("the quick one", || user.status(&run)["counts"]["succeeded"] == 1);
    user.muster(&["cancel", &run]).exits(0);
    assert_has(cancelled.finish().exits(1).stderr, &["muster fetch"]);
    assert_eq!(worktree_homes(&tmp), 1);

    let fetched = user.muster(&["fetch", &run, "--json"]).exits(0).json();
    user.muster(&["gc"]).exits(0);
    assert_eq!(
        (&fetched["branch"], crate::column(&fetched, "patches", "status")),
        (&Value::Null, json!(["succeeded", "cancelled"]))
    );
    for patch in fetched["patches"].as_array().unwrap() {
        user.git(&["cherry-pick", patch["ref"].as_str().unwrap()]);
        assert_eq!(user.read(format!("repo/{}", patch["subtask"].as_str().unwrap())), "work");
    }
    latch.open();
    assert_eq!(user.delivered(&live.finish().exits(0).json(), "live"), "work");
}

#[test]
fn what_cannot_be_edited_is_refused_before_any_work_with_its_cause() {
    let user = Sandbox::default();
    let refused = |more: Value, said: &[&str]| {
        let mut job = json!({"task": "t", "repo": "repo", "files": "a", "each": {"run": "true"}});
        job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        assert_has(user.write("job.yaml", job.to_string()).muster(&["run", "job.yaml"]).exits(2).stderr, said);
    };
    refused(json!({}), &["there is no folder"]);
    user.write("repo/a", "a");
    refused(json!({}), &["not in a git repository"]);
    user.git(&["init", "-q", "-b", "main", "--object-format=sha256"]);
    refused(json!({}), &["no commit yet"]);
    user.commit(&[
        ("big.bin", "version https://git-lfs.github.com/spec/v1\n"),
        (".gitattributes", "*.bin filter=lfs\n"),
    ]);
    user.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{},vendor", "1".repeat(64))]);
    user.git(&["commit", "-qm", "A submodule"]);
    user.write("repo/new", "uncommitted");
    refused(json!({"files": "vendor/lib.c"}), &["in the submodule `vendor`"]);
    refused(json!({"files": "*.bin"}), &["`big.bin` is in Git LFS"]);
    refused(json!({"files": "new"}), &["matches no file in the repository's HEAD"]);
    refused(json!({"each": {"run": "true", "writes": "../x"}}), &["outside the job's folder"]);
    refused(json!({"repo": null, "setup": "make"}), &["add `repo`"]);
    let both = json!({"subtasks": [{"id": "x", "run": "true", "files": ["a", "n/*"]}, {"id": "y", "run": "true", "files": "n/b"}]});
    assert_has(
        user.write("job.yaml", codemod(both["subtasks"].clone(), json!({})).to_string())
            .muster(&["run", "job.yaml"])
            .exits(2)
            .stderr,
        &["`x` and `y` may run together, and both write `n/b`"],
    );

    let subtasks = json!([{"id": "fine", "run": "echo b > a"}, {"id": "lfs", "run": "echo x > other.bin"}, {"id": "in", "run": "touch vendor/x"}]);
    let report = user.run(codemod(subtasks, json!({"tolerate": 1, "attempts": 1})), 3);
    assert_has(&report["subtasks"][1]["reason"], &["`other.bin`", "Git LFS"]);
    assert_has(&report["subtasks"][2]["reason"], &["`vendor`", "submodule"]);
    assert_has(&report["warnings"], &["submodule: `vendor`", "Git LFS: `big.bin`"]);
    assert_eq!(user.git(&["diff", "--name-only", "main", report["branch"].as_str().unwrap()]), "a\n");
}

#[test]
fn a_blobless_sparse_clone_is_filled_by_one_fetch() {
    let mut user = Sandbox::default();
    for number in 0..20 {
        user.write(format!("repo/far/{number}.txt"), number.to_string());
    }
    user.commit(&[("a.txt", "old\n")]).git(&["config", "uploadpack.allowFilter", "true"]);
    user.git(&[
        "clone",
        "-q",
        "--filter=blob:none",
        "--sparse",
        &format!("file://{}", user.path("repo").display()),
        "../clone",
    ]);
    let trace = user.path("trace");
    user = user.set("GIT_TRACE", &trace);
    let subtasks = json!([{"id": "edit", "run": "cat far/7.txt > a.txt", "files": ["a.txt"]}]);
    let mut job = codemod(subtasks, json!({}));
    job["repo"] = "clone".into();
    let report = user.run(job, 0);
    assert_eq!(user.read("trace").matches("built-in: git upload-pack").count(), 1);
    assert_eq!(user.git(&["-C", "../clone", "show", &format!("{}:a.txt", report["branch"].as_str().unwrap())]), "7");
}
