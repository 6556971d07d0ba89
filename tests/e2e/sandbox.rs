//! `commands.sandbox: strict`. Each refusal is tried on a file, a socket or a process that the test has set up, and is shown
//! to be allowed without the sandbox.

use std::{
    net::{TcpListener, UdpSocket},
    os::unix::net::UnixListener,
};

use muster_tests::{Fleet, Model, Nats, Process, Reply, Sandbox, assert_has, binary, is_alive, wait_until};
use serde_json::{Value, json};

use crate::{codemod, column, outside};

fn commands(named: &[(&str, String)]) -> Value {
    let subtasks: Value = named.iter().map(|(id, run)| json!({"id": id, "run": run})).collect();
    json!({"task": "t", "merge": "collect", "tolerate": 1, "attempts": 1, "plan": {"subtasks": subtasks}})
}

fn python(code: &str) -> String {
    format!("python3 -c \"from socket import *; {code}\"")
}

#[test]
fn a_strict_command_reaches_no_other_file_socket_or_process() {
    let user = Sandbox::default();
    let secret = user.write("../home/nats.creds", "secret").path("../home/nats.creds");
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(user.path("socket")).unwrap();
    let neighbour = Process::start(user.command("sleep").arg("300"));
    let tries = [
        ("read", format!("cat {secret:?}")),
        ("list", format!("ls {:?}", user.path(""))),
        ("write", format!("echo x > {:?}", user.path("made"))),
        ("link", format!("ln -s {secret:?} link; cat link")),
        ("tcp", python(&format!("create_connection(('127.0.0.1', {}))", tcp.local_addr().unwrap().port()))),
        (
            "udp",
            python(&format!(
                "socket(type=SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {}))",
                udp.local_addr().unwrap().port()
            )),
        ),
        ("unix", python(&format!("socket(AF_UNIX).connect('{}')", user.path("socket").display()))),
        ("signal", format!("kill -CONT {}", neighbour.id())),
        ("environment", format!("cat /proc/{}/environ", neighbour.id())),
    ];
    user.run(commands(&tries), 0);

    let report = user.settings("commands: {sandbox: strict}").run(commands(&tries), 1);
    assert_eq!(column(&report, "subtasks", "cause"), json!(vec!["command_failed"; tries.len()]));
    assert_has(&report["subtasks"][0]["reason"], &["Permission denied", "`commands.readable`"]);
    assert_has(user.muster(&["doctor"]).exits(0).stdout, &["ok    sandbox"]);

    let listed = json!({"commands": {"sandbox": "strict", "readable": [secret], "writable": [user.path("")]}});
    user.settings(&listed.to_string()).run(commands(&tries[..4]), 0);
}

#[test]
fn ordinary_commands_checks_and_git_work_in_a_strict_sandbox() {
    let user = Sandbox::default();
    user.settings("commands: {sandbox: strict}").write("../home/.gitconfig", "[user]\nname = Unreadable");
    let pool = "python3 -c 'import mimetypes, multiprocessing as m, ssl; mimetypes.init(); print(m.Pool(2).map(abs, [-1, -2]))'";
    let subtasks = json!([
        {"id": "move", "files": ["a.txt", "d/b.txt"], "run": "mkdir d && git mv a.txt d/b.txt && git show HEAD:a.txt", "check": "grep -q one"},
        {"id": "python", "run": format!("{pool}; mktemp >/dev/null; echo said >/dev/stderr; timeout 0.1 sleep 9; echo $?")},
    ]);
    let report = user.commit(&[("a.txt", "one\n")]).run(codemod(subtasks, json!({"check": "test -f d/b.txt"})), 0);
    assert_eq!(column(&report, "subtasks", "output"), json!(["one\n", "[1, 2]\n124\n"]));
    assert_eq!(user.delivered(&report, "d/b.txt"), "one\n");
}

#[test]
fn a_strict_command_is_ended_at_its_caps_and_leaves_no_process_behind() {
    let user = Sandbox::default();
    let settings =
        json!({"sandbox": "strict", "max_memory_mib": 100, "max_processes": 20, "writable": [user.path("")]});
    let holds = "python3 -c 'import time; held = b\"x\" * 40_000_000; time.sleep(60)'";
    let tries = [
        ("memory", format!("for n in 1 2 3; do setsid {holds} & done; wait")),
        ("processes", "for n in $(seq 30); do setsid sleep 60 & done; wait".into()),
        (
            "daemon",
            format!(
                "cd {:?}; setsid sh -c 'echo $$ > pid; exec sleep 300' & until [ -s pid ]; do sleep 0.01; done",
                user.path("")
            ),
        ),
        (
            "forks",
            "python3 -c 'import os, time; held = b\"x\" * 30_000_000; os.fork(); os.fork(); time.sleep(1)'".into(),
        ),
    ];
    let report = user.settings(&json!({"commands": settings}).to_string()).run(commands(&tries), 3);
    assert_eq!(report["subtasks"][3]["status"], "succeeded");
    assert_has(&report["subtasks"][0]["reason"], &["more than 100 MiB", "`commands.max_memory_mib`"]);
    assert_has(&report["subtasks"][1]["reason"], &["more than 20 processes", "`commands.max_processes`"]);
    assert!(report["subtasks"][2]["status"] == "succeeded" && !is_alive(&user.read("pid")));
}

#[test]
fn doctor_names_the_programs_on_path_that_a_strict_command_cannot_run() {
    let user = Sandbox::default();
    user.write("own/tool", "").write("python/python3", "").write("venv/activate", "");
    std::os::unix::fs::symlink(user.path("python/python3"), user.path("venv/python3")).unwrap();
    let [own, python, venv] = ["own", "python", "venv"].map(|name| user.path(name).display().to_string());
    let user = user.set("PATH", format!("{own}:{venv}:/usr/bin:/bin"));
    user.settings(&json!({"commands": {"sandbox": "strict", "readable": [venv]}}).to_string());
    assert_has(user.muster(&["doctor"]).stdout, &[&format!("`{own}`, `{python}`;"), "`commands.readable`"]);
}

#[test]
fn a_strict_agent_reaches_its_model_and_nothing_else() {
    let model = Model::new(|_| Reply::text("HELLO"));
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    other.set_nonblocking(true).unwrap();
    let mut stray = outside::caller();
    let connect = python(&format!("create_connection(('127.0.0.1', {}))", other.local_addr().unwrap().port()));
    stray["command"] = json!(["sh", "-c", format!("{connect}; echo tried > seen")]);
    let agents = json!({"caller": outside::caller(), "stray": stray, "direct": outside::script("echo x > seen")});
    let user = Sandbox::with(&model);
    user.commit(&[("README", "")]).settings(&json!({"agents": agents, "commands": {"sandbox": "strict"}}).to_string());
    let job = |agent: &str| json!({"task": "t", "repo": "repo", "agent": agent, "attempts": 1});

    assert_has(user.delivered(&user.run(job("caller:openai/worker"), 0), "seen"), &["LLO"]);
    assert_eq!(model.count(), 3);
    user.run(job("stray:openai/worker"), 0);
    assert!(other.accept().is_err());
    assert_has(&user.run(job("direct"), 1)["subtasks"][0]["reason"], &["has no network", "give it a model"]);
}

/// Runs its arguments where Landlock's first call fails, as it does on a kernel that lacks it.
const WITHOUT_LANDLOCK: &str = "
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack('HP', len(steps), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
";

#[test]
fn a_worker_refuses_to_start_where_the_kernel_cannot_enforce_it_and_doctor_recommends_it() {
    let place = Sandbox::default();
    let mut command = place.write("strict.yaml", "commands: {sandbox: strict}").command("python3");
    command.args(["-c", WITHOUT_LANDLOCK]).arg(binary("muster-worker"));
    command.args(["--allow-commands", "--config", "strict.yaml", "--nats", &Nats::default().url()]);
    assert_has(Process::start(&mut command).finish().exits(2).stderr, &["cannot enforce", "Linux 6.12"]);

    let model = Model::echoing();
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--allow-commands", "--pool", "loose"]);
    fleet.add_worker(&model, &["--allow-commands", "--config", place.path("strict.yaml").to_str().unwrap()]);
    wait_until("both workers", || fleet.json("/v1/workers").as_array().unwrap().len() == 2);
    let advice = fleet.user().muster(&["doctor"]).exits(0).stdout;
    assert_has(&advice, &["off   sandbox: commands in the pool loose", "sandbox: strict"]);
    assert_eq!(advice.matches("off   sandbox").count(), 1);
}
