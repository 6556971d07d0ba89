//! Repositories that are sent as a shared pack, and worktrees that are watched in place of being searched.

use std::{fs, path::Path};

use muster_tests::{Fleet, Model, Sandbox};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{codemod, column, commit_all};

const JOB: &str = "task: t\nrepo: repo\nfiles: '*.txt'\neach: {run: 'wc -c < big.bin >> {files}'}";
const BIG_BYTES: u64 = 17 << 20;

/// The size of the server's store.
fn stored(fleet: &Fleet) -> u64 {
    fn size(path: &Path) -> u64 {
        match fs::read_dir(path) {
            Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
            Err(_) => path.metadata().map_or(0, |file| file.len()),
        }
    }
    size(&fleet.nats[0].path("store"))
}

#[test]
fn a_large_repository_is_sent_once_and_its_pack_lasts_as_long_as_a_run_needs_it() {
    let model = Model::new(|call| call.echo());
    let mut fleet = Fleet::default();
    fleet.add_worker(&model, &["--allow-commands"]);
    let user = fleet.user();
    let mut big = vec![0_u8; BIG_BYTES as usize];
    StdRng::seed_from_u64(1).fill(&mut big[..]);
    user.write("repo/big.bin", big).commit(&[("a.txt", "a\n")]);
    let first = user.run(JOB, 0);
    let once = stored(&fleet);

    user.commit(&[("b.txt", "b\n")]);
    let second = user.run(JOB, 0);
    assert_eq!(user.delivered(&second, "b.txt"), format!("b\n{BIG_BYTES}\n"));
    assert!(once > BIG_BYTES && stored(&fleet) < once + (1 << 20), "{once}, then {}", stored(&fleet));

    user.on("gc", &first, &[]).exits(0);
    let waiting = user.submit(format!("{JOB}\npool: later"));
    let mut other = Fleet::default();
    for (fleet, chore) in [(&fleet, "backup"), (&other, "restore")] {
        user.start("muster-coordinator", &[chore, "whole", "--nats", &fleet.nats[0].url()]).finish().exits(0);
    }
    other.add_worker(&model, &["--allow-commands", "--pool", "later"]);
    let server = other.user().variables["MUSTER_SERVER"].clone();
    let resumed = user.muster(&["resume", &waiting, "--json", "--server", server.to_str().unwrap()]).exits(0).json();
    assert_eq!(user.delivered(&resumed, "a.txt"), format!("a\n{BIG_BYTES}\n"));

    user.muster(&["cancel", &waiting]).exits(0);
    user.muster(&["gc"]).exits(0);
    assert!(stored(&fleet) < BIG_BYTES / 2, "{}", stored(&fleet));
    user.run(JOB, 0);
}

#[test]
fn a_watched_worktree_misses_no_way_to_change_a_file_and_leaves_nothing_for_the_next_subtask() {
    let mapped = "import mmap; f = open('d6/f0', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0:1] = b'X'";
    let commands = [
        "true".to_owned(),
        "sed -i s/old/new/ d1/f0".into(),
        "chmod +x d2/f0".into(),
        "rm d3/f0".into(),
        "echo new > d4/added".into(),
        "mkdir -p d5/new/deep && echo new > d5/new/deep/added".into(),
        format!("python3 -c \"{mapped}\""),
        "mv d7 moved".into(),
        "echo new >> d7/f1".into(),
        "rm -r d9 && mkdir d9 && echo new > d9/f0".into(),
        "ln -sf f1 d10/f0".into(),
        "echo ignored > d11/x.log; touch d11/f0".into(),
        "test ! -e d11/x.log && git checkout -q -- d12 && echo new >> d12/f0".into(),
    ];
    let user = Sandbox::default();
    let files = (0..13)
        .flat_map(|folder| (0..40).map(move |file| (format!("d{folder}/f{file}"), format!("old {folder} {file}\n"))));
    commit_all(&user, files.chain([(".gitignore".into(), "*.log\n".into())]));
    let subtask = |(at, command): (usize, &String)| json!({"id": format!("s{at}"), "run": format!("test -z \"$(git status --porcelain --ignored)\" && {{ {command}; }}"), "check": "test -d d0"});
    let run = |subtasks: Value| {
        user.write("job.yaml", codemod(subtasks, json!({"attempts": 1})).to_string());
        user.muster(&["run", "job.yaml", "--slots", "1", "--json"]).exits(0).json()
    };
    let report = run(commands.iter().enumerate().map(subtask).collect());
    assert_eq!(column(&report, "subtasks", "changed_files"), json!([0, 1, 1, 1, 1, 1, 1, 80, 1, 40, 1, 0, 1]));

    let link = |at: usize| json!({"id": format!("s{at}"), "run": format!("mkdir -p new && echo {at} >> new/log"), "depends_on": Vec::from_iter(at.checked_sub(1).map(|last| format!("s{last}")))});
    assert_eq!(user.delivered(&run((0..4).map(link).collect()), "new/log"), "0\n1\n2\n3\n");
}
