//! `containing` and `order: imports`, and the import graph that a planner is shown.

use muster_tests::{Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::column;

fn commit_modules(user: &Sandbox) {
    user.commit(&[
        ("py/app.py", "from lib import a  # OLD\n"),
        ("py/lib/__init__.py", ""),
        ("py/lib/a.py", "from . import b  # OLD\n"),
        ("py/lib/b.py", "import lib.a, lib.between  # OLD\n"),
        ("py/lib/between.py", "from .leaf import x\n"),
        ("py/lib/leaf.py", "x = 'import app'  # OLD\n"),
        ("web/main.ts", "import {x} from '@/util' // OLD\n"),
        ("web/src/util.js", "export const x = 1 // OLD\n"),
        ("web/tsconfig.json", r#"{"compilerOptions": {"paths": {"@/*": ["src/*"]}}}"#),
    ]);
}

#[test]
fn containing_picks_files_at_head_and_the_report_says_which_still_match() {
    let user = Sandbox::default();
    user.write(
        "repo/wide.txt",
        [0xFF, 0xFE].into_iter().chain("use old\n".bytes().flat_map(|byte| [byte, 0])).collect::<Vec<u8>>(),
    );
    user.commit(&[
        ("a.txt", "x\r\nuse old\r\n"),
        ("b.txt", "we use old\n"),
        ("c.txt", "use old\nuse old\n"),
        ("d.txt", "use old\n"),
        ("e.md", "use old\n"),
    ]);
    user.write("repo/b.txt", "use old\n");
    let job = |containing: &str| {
        format!(
            "task: t\nrepo: repo\nfiles: '*.txt'\nexclude: d.txt\ncontaining: {containing}\neach: {{run: 'sed -i 0,/old/s//new/ {{files}}'}}"
        )
    };
    let report = user.run(job("'^use old$'"), 0);

    assert_eq!(column(&report, "inputs", "name"), json!(["a.txt", "c.txt", "wide.txt"]));
    assert_eq!(report["still_matching"], json!(["c.txt", "wide.txt"]));
    assert_has(&report["warnings"], &["`containing` still matches `c.txt`"]);
    for (containing, why) in [
        ("absent", "of the 4 files that `files` names, none matches"),
        ("old(", "is not a regular expression (unclosed group)"),
        (r#""\bold""#, "single quotes"),
    ] {
        assert_has(user.write("job.yaml", job(containing)).muster(&["run", "job.yaml"]).exits(2).stderr, &[why]);
    }
}

#[test]
fn a_file_starts_from_the_patches_of_those_that_it_imports_and_a_cycle_is_one_subtask() {
    let user = Sandbox::default();
    commit_modules(&user);
    let job = |batch: u32| {
        let each = json!({"run": "sed -i s/OLD/NEW/ {files}; grep -rl NEW py web | sort | xargs", "order": "imports", "batch": batch});
        json!({"task": "t", "repo": "repo", "files": ".", "containing": "OLD", "each": each})
    };
    let report = user.run(job(1), 0);
    let subtasks = report["subtasks"].as_array().unwrap().iter();
    let graph: Value =
        subtasks.map(|subtask| (subtask["id"].as_str().unwrap(), subtask["depends_on"].clone())).collect();
    assert_eq!(
        graph,
        json!({"py/lib/leaf.py": [], "web/src/util.js": [], "cycle-1": ["py/lib/leaf.py"], "web/main.ts": ["web/src/util.js"], "py/app.py": ["cycle-1"]})
    );
    assert_eq!(
        (&report["result"]["cycle-1"], &report["still_matching"]),
        (&json!("py/lib/a.py py/lib/b.py py/lib/leaf.py\n"), &json!([]))
    );

    let batched = user.run(job(10), 0);
    assert_eq!(column(&batched, "subtasks", "id"), json!(["batch-1", "cycle-1", "web/main.ts", "py/app.py"]));
}

#[test]
fn a_planner_is_shown_the_same_imports() {
    let plan = json!({"subtasks": [{"id": "all", "instruction": "all", "files": ["py"]}]});
    let model = Model::new(move |call| if call.is_planning() { call.plan(&plan) } else { Reply::text("no") });
    let user = Sandbox::with(&model);
    commit_modules(&user);
    user.write("job.yaml", "task: t\nmodel: openai/m\nrepo: repo\nfiles: py").muster(&["plan", "job.yaml"]).exits(0);
    assert_has(&model.calls()[0].user, &["<imports>", "py/lib/b.py imports py/lib/a.py, py/lib/between.py\n"]);
}
