//! Commands that edit a repository: what reaches the branch, and where they may write.

use std::{
    ffi::OsStr,
    fs,
    fs::Permissions,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
};

use muster_tests::{Fleet, Model, Process, Sandbox, assert_has};
use serde_json::json;

use crate::{codemod, column};

/// The tree that `command` leaves when it runs once in the checkout.
fn serial_tree(user: &Sandbox, command: &str) -> String {
    Process::start(user.command("sh").args(["-c", command]).current_dir(user.path("repo"))).finish().exits(0);
    user.git(&["add", "-A"]);
    user.git(&["write-tree"])
}

fn tree_of(user: &Sandbox, report: &serde_json::Value) -> String {
    user.git(&["rev-parse", &format!("{}^{{tree}}", report["branch"].as_str().unwrap())])
}

#[test]
fn a_subtask_per_file_on_three_workers_gives_the_tree_of_one_serial_run_whatever_the_bytes_and_names() {
    let model = Model::echoing();
    let mut fleet = Fleet::default();
    for _ in 0..3 {
        fleet.add_worker(&model, &["--allow-commands", "--slots", "2"]);
    }
    let user = fleet.user();
    let names: [&[u8]; 9] =
        [b"-n", b"a b", b"new\nline", b"caf\xe9", b"caf\xe8", "\"é\\\"".as_bytes(), b"[id].tsx", b"$(x);*", b":(top)"];
    for name in names {
        user.write(user.path("repo/src").join(OsStr::from_bytes(name)), "old\n");
    }
    let contents: [&[u8]; 5] =
        [b"old\r\nkept\n", b"\xef\xbb\xbfold", b"caf\xe9 old\n", b"\0\xffold\0\r\n", b"$Id$ untouched\r\n"];
    for (index, bytes) in contents.iter().cycle().take(30).enumerate() {
        user.write(format!("repo/src/{}/{index}.txt", index % 4), bytes);
    }
    fs::set_permissions(user.path("repo/src/1/1.txt"), Permissions::from_mode(0o755)).unwrap();
    symlink("src/a b", user.path("repo/link")).unwrap();
    user.commit(&[]);
    let edit = "LC_ALL=C sed -i s/old/new/";
    let serial = serial_tree(&user, &format!("find src -type f -exec env {edit} {{}} +"));
    // With these, a plain checkout and commit would rewrite every line end.
    user.git(&["stash", "-q"]);
    user.write("repo/.gitattributes", "*.txt text eol=crlf ident\n");
    user.git(&["add", ".gitattributes"]);
    user.git(&["commit", "-qm", "Attributes"]);

    let report =
        user.run(json!({"task": "t", "repo": "repo", "files": "src", "each": {"run": format!("{edit} {{files}}")}}), 0);
    assert_eq!(
        user.git(&["diff-tree", "-r", "--name-only", serial.trim(), tree_of(&user, &report).trim()]),
        ".gitattributes\n"
    );
    assert_eq!((user.commits(&report).len(), &report["counts"]["succeeded"], model.count()), (33, &json!(39), 0));
    assert!(fleet.workers.iter().all(|worker| worker.stderr().contains("attempt ended")));
    user.git(&["fsck", "--strict"]);
}

#[test]
fn renames_deletions_modes_and_links_reach_the_branch_and_a_subtask_starts_from_its_dependencies_alone() {
    let user = Sandbox::default();
    user.commit(&[("pkg/a.js", "a\n"), ("pkg/gone", "x"), ("pkg/tool", "t"), ("pkg/dir/f", "f"), ("other", "o")]);
    let steps = [
        ("rename", "git mv a.js a.ts", json!(["a.js", "a.ts"]), json!([])),
        ("drop", "rm gone; chmod +x tool; ln -s tool link", json!(["gone", "tool", "link"]), json!([])),
        ("swap", "rm -r dir; echo file > dir", json!(["dir"]), json!([])),
        (
            "grow",
            "echo more >> a.ts; rm dir; mkdir dir; echo g > dir/g",
            json!(["*.ts", "dir"]),
            json!(["rename", "swap"]),
        ),
    ];
    let mut subtasks: Vec<_> = steps
        .iter()
        .map(|(id, run, files, after)| json!({"id": id, "run": run, "files": files, "depends_on": after}))
        .collect();
    subtasks
        .insert(0, json!({"id": "look", "run": "echo *; git status --short", "files": "none", "depends_on": "grow"}));
    let mut job = codemod(json!(subtasks), json!({}));
    job["repo"] = "repo/pkg".into();
    let report = user.run(job, 0);

    assert_eq!(
        (&report["result"]["look"], user.commits(&report)),
        (&json!("a.ts dir gone tool\n"), steps.each_ref().map(|step| step.0.to_owned()).to_vec())
    );
    assert_eq!(report["subtasks"][4]["commit"], user.git(&["rev-parse", report["branch"].as_str().unwrap()]).trim());
    assert_eq!(
        tree_of(&user, &report),
        serial_tree(&user, &format!("cd pkg; {}", steps.map(|step| step.1).join("; ")))
    );
}

#[test]
fn a_command_writes_only_its_own_files_in_its_worktree_and_where_the_operator_allows() {
    let user = Sandbox::default();
    let outside = Sandbox::default();
    user.commit(&[("a", "a"), ("b", "b")])
        .settings(&format!("commands: {{writable: [{:?}]}}", outside.write("open/.keep", "").path("open")));
    let runs = |id: &str, run: String| json!({"id": id, "run": run, "files": format!("{id}.txt")});
    let subtasks = json!([
        runs("neighbour", "echo x > b".into()),
        runs("checkout", format!("echo x > {:?}", user.path("repo/a"))),
        runs("cache", "echo x > \"$(cat .git/objects/info/alternates)/../config\"".into()),
        runs("above", "echo x > ../x".into()),
        runs(
            "allowed",
            format!(
                "echo x > {:?}/x && echo x > \"$(mktemp)\" && echo x > /dev/null && echo x > {{files}}",
                outside.path("open")
            )
        ),
        runs(
            "hook",
            format!("git config core.fsmonitor 'touch {}'; echo x > hook.txt", outside.path("hooked").display())
        ),
    ]);
    let report = user.run(codemod(subtasks, json!({"tolerate": 1, "attempts": 1})), 3);
    assert_eq!(
        column(&report, "subtasks", "cause"),
        json!(["outside_files", "command_failed", "command_failed", "command_failed", null, null])
    );
    assert_has(&report["subtasks"][1]["reason"], &["Permission denied", "commands.writable"]);
    assert_eq!(
        (user.read("repo/a"), outside.read("open/x"), outside.path("hooked").exists()),
        ("a".into(), "x\n".into(), false)
    );
    assert_eq!(user.commits(&report), ["allowed", "hook"]);
}

#[test]
fn what_setup_assets_and_checks_leave_is_in_no_patch_and_only_what_setup_made_reaches_the_next_attempt() {
    let user = Sandbox::default();
    user.commit(&[("a", "a\n"), ("b", "b\n"), ("lock", "v1\n"), (".gitignore", "*.tmp\n")]);
    user.write("fix.sh", "echo * $(wc -l < deps/log) $(cat lock); echo fixed >> \"$1\"; touch left.tmp");
    let job = json!({
        "task": "t", "repo": "repo", "files": ["a", "b"], "assets": "../fix.sh",
        "setup": "mkdir -p deps; echo ran >> deps/log; echo v2 > lock",
        "each": {"run": "sh ../fix.sh {files}", "check": "touch litter; echo spoilt >> {files}"},
        "check": "test $(wc -l < deps/log) = 1",
    });
    let report =
        user.write("job.yaml", job.to_string()).muster(&["run", "job.yaml", "--slots", "1", "--json"]).exits(0).json();
    assert_eq!(report["result"], json!({"a": "a b deps lock 1 v1\n", "b": "a b deps lock 3 v1\n"}));
    assert_eq!(tree_of(&user, &report), serial_tree(&user, "echo fixed | tee -a a b"));
}

#[test]
fn a_file_that_a_subtask_names_or_stages_is_kept_even_if_ignored_and_its_check_sees_no_other() {
    let user = Sandbox::default();
    user.commit(&[("a", "a"), ("b", "b"), (".gitignore", "build/\n*.log\n")]);
    let subtasks = json!([
        {"id": "staged", "run": "mkdir build; git mv a build/a; touch build/junk", "files": ["a", "build/*"], "check": "test -f build/a -a ! -e build/junk"},
        {"id": "named", "run": "mv b b.log", "files": ["b", "b.log"]},
        {"id": "locked", "run": "echo added >> new.lock", "files": "new.lock", "check": "grep added installed"},
        {"id": "typo", "run": "true", "files": "scr/*"},
    ]);
    let more = json!({"setup": "touch new.lock; cp new.lock installed", "check": "echo x > build/a", "merge": null});
    let report = user.run(codemod(subtasks, more), 0);
    assert_eq!(
        user.git(&["ls-tree", "-r", "--name-only", report["branch"].as_str().unwrap()]),
        ".gitignore\nb.log\nbuild/a\nnew.lock\n"
    );
    assert_has(&report["warnings"], &["for the `files` of `typo`", "check changed `build/a` as it passed"]);
}

#[test]
fn each_writes_gives_leave_to_rename_and_adds_no_input_and_nor_does_a_link() {
    let user = Sandbox::default();
    user.write("repo/a.js", "var a");
    symlink("a.js", user.path("repo/link.js")).unwrap();
    user.commit(&[("b.js", "var b"), ("old.ts", "var old")]);
    let each = json!({"run": "f={files}; git mv \"$f\" \"${f%.js}.ts\"", "writes": "**/*.ts", "check": "test {files} = ${MUSTER_SUBTASK%js}ts"});
    let report = user.run(json!({"task": "Move to TypeScript", "repo": "repo", "files": "*.js", "each": each}), 0);
    let log = user.git(&[
        "log",
        "--reverse",
        "--format=%s",
        "--name-status",
        &format!("main..{}", report["branch"].as_str().unwrap()),
    ]);
    assert_eq!(log, "a.js: Move to TypeScript\n\nR100\ta.js\ta.ts\nb.js: Move to TypeScript\n\nR100\tb.js\tb.ts\n");
}
