//! Planning a repository in levels, and the limits on that.

use muster_tests::{Call, Model, Reply, Sandbox, assert_has};
use serde_json::{Value, json};

use crate::column;

/// What a lower planner is to split, which here is a folder's name.
fn part(call: &Call) -> Option<&str> {
    call.user.split_once("this part of it: ").map(|(_, rest)| rest.lines().next().unwrap())
}

fn file(module: usize, n: usize) -> String {
    format!("m{module}/f{n:02}.py")
}

/// Ten modules, each of which needs the one of half its number.
fn modules() -> Value {
    let module = |m: usize| json!({"id": format!("m{m}"), "instruction": format!("m{m}"), "files": [format!("m{m}")], "split": true, "depends_on": (m > 0).then(|| format!("m{}", m / 2))});
    let left_alone = json!([{"files": ["setup.py"], "reason": "it uses no framework"}]);
    json!({"conventions": ["Import from newlib"], "subtasks": (0..10).map(module).collect::<Value>(), "left_alone": left_alone})
}

/// Five groups of eight files. All need the first.
fn groups(module: usize) -> Value {
    let group = |g: usize| {
        let files: Vec<String> = (g * 8..g * 8 + 8).map(|n| file(module, n)).collect();
        json!({"id": format!("g{g}"), "instruction": format!("{module} {g}"), "files": files, "depends_on": (g > 0).then_some("g0"), "check": "imports"})
    };
    json!({"conventions": [format!("Module {module} keeps its names")], "subtasks": (0..5).map(group).collect::<Value>()})
}

fn migrate(call: &Call) -> Reply {
    let submit = |plan: Value| Reply::tool("submit_plan", plan);
    if call.subject().starts_with("Make the changes") {
        return Reply::text(format!("<edit name=\"{}\"><old>oldlib</old><new>newlib</new></edit>", file(3, 23)));
    } else if !call.is_planning() {
        let (module, group) =
            call.subject().split_once(' ').map(|(m, g)| (m.parse().unwrap(), g.parse::<usize>().unwrap())).unwrap();
        let edit = |n| json!({"path": file(module, n), "old": "oldlib", "new": "newlib"});
        return call.turn([(group * 8..group * 8 + 8).fold(Reply::text(""), |reply, n| reply.and("edit", edit(n)))]);
    }
    let Some(module) = part(call).map(|name| name[1..].parse().unwrap()) else {
        return call.turn([
            Reply::tool("search", json!({"pattern": "^# needs"})),
            Reply::tool("tree", "{}"),
            submit(modules()),
        ]);
    };
    let mut flawed = groups(module);
    match module {
        3 => drop(flawed["subtasks"][2]["files"].as_array_mut().unwrap().pop()),
        7 => flawed["subtasks"][4]["files"].as_array_mut().unwrap().push(file(7, 16).into()),
        8 => flawed["subtasks"][2]["files"].as_array_mut().unwrap().push(file(9, 0).into()),
        _ => {}
    }
    call.turn([Reply::tool("read", json!({"path": file(module, 0)})), submit(flawed), submit(groups(module))])
}

#[test]
fn four_hundred_interdependent_files_are_planned_in_two_levels_within_a_small_window() {
    let model = Model::new(migrate);
    let user = Sandbox::with(&model);
    for (module, n) in (0..10).flat_map(|module| (0..40).map(move |n| (module, n))) {
        let needs = if n == 0 { file(module / 2, 0) } else { file(module, 0) };
        user.write(
            format!("repo/{}", file(module, n)),
            format!("import oldlib\n# needs {needs}\n{}", "value = 1234567890\n".repeat(60)),
        );
    }
    user.commit(&[("setup.py", "")]).settings("models: {openai/m: {context: 32000}}");
    // A group passes only if the files that it needs are migrated in its own worktree.
    let imports = "! grep oldlib {files} $(sed -n 's/^# needs //p' {files})";
    let job = json!({"task": "Migrate", "repo": "repo", "files": "**/*.py", "model": "openai/m", "merge": "collect", "checks": {"imports": imports}, "check": "! git grep oldlib"});
    let report = user.run(job, 0);

    assert_eq!((user.commits(&report).len(), &report["subtasks"][50]["id"]), (51, &json!("m9/g4")));
    assert_eq!(column(&report, "subtasks", "attempts"), json!(vec![1; 51]));
    assert_eq!(column(&report, "inputs", "status").as_array().unwrap()[..400], vec!["succeeded"; 400]);
    assert_eq!(
        (&report["inputs"][400]["cause"], &report["inputs"][400]["reason"]),
        (&json!("left_alone"), &json!("it uses no framework"))
    );
    for call in model.calls() {
        assert!(call.bytes / 3 + call.max_output_tokens as usize <= 32_000, "{}", call.bytes);
        if call.subject().starts_with(char::is_numeric) {
            assert_has(&call.system, &["Import from newlib", &format!("Module {} keeps", &call.subject()[..1])]);
            assert_eq!(call.system.matches("keeps its names").count(), 1);
        }
    }
    let told: Vec<String> = model
        .calls_about("plan")
        .iter()
        // A prompt whose count happens to look cut short is sent again, with a tiny cap.
        .filter(|call| call.heard.len() == 2 && part(call).is_some() && call.max_output_tokens > 16)
        .map(Call::prompt)
        .collect();
    assert_eq!(told.len(), 1);
    assert_has(&told[0], &["Import from newlib", "`m9/f00.py` is outside the part"]);
    assert_has(&report["warnings"], &["no subtask had `m3/f23.py`", "`g2` and `g4` both write `m7/f16.py`"]);
}

#[test]
fn depth_total_and_waves_are_limited_in_code_and_no_worker_is_paid_past_them() {
    let model = Model::new(|call| {
        let folder = part(call).unwrap_or("d");
        let piece = |name: &str, after: Option<&str>| json!({"id": name, "instruction": format!("{folder}/{name}"), "files": [format!("{folder}/{name}")], "split": folder.len() < 5, "depends_on": after});
        call.plan(
            json!({"conventions": [format!("Rule of {folder}.")], "subtasks": [piece("a", None), piece("b", Some("a"))]}),
        )
    });
    let user = Sandbox::with(&model);
    user.commit(&[("d/a/a/a", "")]);
    let job = json!({"task": "t", "repo": "repo", "model": "openai/m", "merge": "collect", "attempts": 2});
    for (limit, value, said) in [
        ("max_depth", 2, "max_depth is 2"),
        ("max_total_subtasks", 7, "8 subtasks, and max_total_subtasks is 7"),
        ("max_waves", 5, "chain of 6 subtasks, and max_waves is 5"),
    ] {
        let mut job = job.clone();
        job[limit] = value.into();
        let report = user.run(job, 1);
        assert_eq!(report["cause"], "invalid_plan");
        assert_has(&report["reason"], &[said]);
        assert!(
            model.calls().iter().any(|call| call.prompt().contains(said))
                && model.calls().iter().all(Call::is_planning)
        );
    }
    let planned = user.write("job.yaml", job.to_string()).muster(&["plan", "job.yaml"]).exits(0).stdout;
    let planned: Value = serde_saphyr::from_str(&planned).unwrap();
    let last = &planned["plan"]["subtasks"][7];
    assert_eq!(
        (&last["id"], &last["depends_on"], &last["files"]),
        (&json!("b/b/b"), &json!(["b/b/a"]), &json!(["d/b/b/b"]))
    );
    assert_eq!(
        (&planned["plan"]["conventions"], &last["conventions"]),
        (&json!(["Rule of d."]), &json!(["Rule of d/b.", "Rule of d/b/b."]))
    );
    assert_has(
        user.write("job.yaml", planned.to_string()).muster(&["plan", "job.yaml"]).exits(0).stdout,
        &["8 subtasks"],
    );
}
