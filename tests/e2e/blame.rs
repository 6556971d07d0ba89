//! Which patch is blamed when a migration, whose patches pass only together, fails its check.

use muster_tests::{End, Model, Reply, Sandbox, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::commit_all;

/// Imports each module, and shows every traceback.
const EVERY_ERROR: &str = "import glob, importlib, sys, traceback
failed = False
for name in sorted(glob.glob('shop/m*.py')):
    try:
        importlib.import_module(name[:-3].replace('/', '.'))
    except Exception:
        traceback.print_exc()
        failed = True
sys.exit(failed)";
const FIRST_ERROR: &str =
    "import glob\nfor name in sorted(glob.glob('shop/m*.py')):\n    __import__(name[:-3].replace('/', '.'))";

/// `shop/core.py` defines `old`, and `count` modules use it. Each tenth also imports one that is to be broken.
fn commit_package(user: &Sandbox, count: usize, check: &str) {
    let module = |n| {
        (
            format!("shop/m{n:03}.py"),
            format!("from shop.core import old\n{}X = old()\n", if n % 10 == 1 { "import shop.m007\n" } else { "" }),
        )
    };
    commit_all(
        user,
        (1..=count)
            .map(module)
            .chain([("shop/core.py".into(), "def old():\n    return 1\n".into()), ("check.py".into(), check.into())]),
    );
}

/// A rename that then runs `spoil` on the files that match the shell pattern `bad`.
fn rename(bad: &str, spoil: &str, check: &str) -> Value {
    let run = format!("sed -i s/old/new/ {{files}}; case {{files}} in {bad}) {spoil};; esac");
    json!({"task": "Rename", "repo": "repo", "files": "shop/*.py", "each": {"run": run}, "check": check})
}

fn redone(report: &Value) -> Vec<&str> {
    let subtasks = report["subtasks"].as_array().unwrap().iter();
    subtasks.filter(|subtask| subtask["attempts"] != 1).map(|subtask| subtask["id"].as_str().unwrap()).collect()
}

#[test]
fn three_bad_patches_among_two_hundred_are_named_and_no_other_is_made_again() {
    let user = Sandbox::default();
    commit_package(&user, 199, EVERY_ERROR);
    let report = user.run(rename("*007*|*090*|*152*", "echo oops >> {files}", "python3 -B check.py"), 1);

    let bad = ["shop/m007.py", "shop/m090.py", "shop/m152.py"];
    assert_eq!((redone(&report), &report["failures"][0]["subtasks"]), (bad.to_vec(), &json!(bad)));
    assert_has(&report["subtasks"][90]["reason"], &["shop/m090.py", "NameError"]);
    assert_has(&report["reason"], &["the change is missing from `shop/m007.py`", "on the whole joined tree"]);
}

#[test]
fn bad_patches_that_hide_each_other_are_mended_in_turn_though_the_base_fails_too() {
    let user = Sandbox::default();
    commit_package(&user, 26, FIRST_ERROR);
    let spoil =
        "case $MUSTER_ATTEMPT{files} in 1*007*|1*020*) echo 'def (';; *) echo '# More than a rename';; esac >> {files}";
    let report = user.run(rename("*", spoil, "python3 -B check.py && ! git grep -q old shop"), 0);

    assert_eq!(redone(&report), ["shop/m007.py", "shop/m020.py"]);
    assert_lacks(user.delivered(&report, "shop/m020.py"), &["old", "def ("]);
}

#[test]
fn a_wrong_definition_is_blamed_for_the_errors_of_all_who_use_it() {
    let user = Sandbox::default();
    commit_package(&user, 12, EVERY_ERROR);
    let spoil =
        "echo '# Each file gains this' >> {files}; [ $MUSTER_ATTEMPT != 1 ] || sed -i 's/def new/def nwe/' {files}";
    let report = user.run(rename("*", spoil, "python3 -B check.py"), 0);
    assert_eq!(redone(&report), ["shop/core.py"]);
}

#[test]
fn where_none_can_be_singled_out_the_run_says_so_and_shows_the_whole_trees_failure() {
    let user = Sandbox::default();
    commit_package(&user, 12, FIRST_ERROR);
    let check = "python3 -B check.py && if grep -rq 'ID.*009' shop; then echo 'The total is wrong'; exit 1; fi";
    let report = user.run(rename("*", "echo \"ID = '{files}'\" >> {files}", check), 1);

    assert_eq!((redone(&report), &report["branch"]), (vec![], &Value::Null));
    assert_has(&report["reason"], &["no patch can be singled out", "The total is wrong"]);
}

#[test]
fn in_a_rename_the_files_that_do_anything_else_are_found_though_the_check_says_nothing() {
    let user = Sandbox::default();
    commit_package(&user, 26, FIRST_ERROR);
    let check = "python3 -B check.py 2>/dev/null && ! grep -rq 'X = 0' shop";
    let job = |spoil: &str| {
        rename(
            "*003*|*011*|*024*",
            &format!("case {{files}} in *011*) echo '# harmless';; *) {spoil};; esac >> {{files}}"),
            check,
        )
    };
    let report = user.run(job("[ $MUSTER_ATTEMPT != 1 ] || echo 'X = 0'"), 0);
    assert_eq!(redone(&report), ["shop/m003.py", "shop/m024.py"]);

    let missed = user.run(job("git checkout -q {files}"), 1);
    assert_has(
        &missed["reason"],
        &["the change is missing from `shop/m003.py`, `shop/m024.py`, whose subtask changed nothing"],
    );
}

#[test]
fn a_check_that_is_itself_at_fault_is_said_to_be() {
    let user = Sandbox::default();
    commit_package(&user, 2, FIRST_ERROR);
    assert_has(
        &user.run(rename("none", "true", "pytestt -q"), 1)["reason"],
        &["fails in the same way at HEAD", "not found"],
    );

    user.write("job.yaml", "task: t\nrepo: repo\nfiles: shop\neach: {run: 'true'}\ncheck: ! git grep -q old");
    assert_has(user.muster(&["run", "job.yaml"]).exits(2).stderr, &["job.yaml:5:8: YAML reads a leading ! as a tag"]);
}

#[test]
fn only_the_agents_at_fault_are_paid_again_and_each_is_told_its_own_error() {
    let model = Model::new(|call| {
        let name = call.user.split("You may write `").nth(1).unwrap().split('`').next().unwrap();
        let is_told = call.prompt().contains(&format!("Your change causes this:\n{name}: NameError"));
        // One's first answer to that is cut off, and it must be told its error again.
        if is_told && name == "shop/m007.py" && !call.prompt().contains("was cut off") {
            return Reply::text("Well").ending(End::CutOff);
        }
        let text = call.tagged("file")[0].replace("old", "new").replace("oops\n", "");
        let is_bad = !is_told && ["shop/m003.py", "shop/m007.py"].contains(&name);
        call.turn([Reply::write(name, &(text + if is_bad { "oops\n" } else { "" }))])
    });
    let user = Sandbox::with(&model);
    commit_package(&user, 12, EVERY_ERROR);
    let report = user
        .run("task: Rename\nmodel: openai/m\nrepo: repo\nfiles: shop/*.py\neach: {}\ncheck: python3 -B check.py", 0);

    assert_eq!(redone(&report), ["shop/m003.py", "shop/m007.py"]);
    assert_lacks(user.delivered(&report, "shop/m003.py"), &["old", "oops"]);
}
