//! Which files a command may read and write, with Landlock.

use std::{collections::BTreeSet, path::PathBuf};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
    path_beneath_rules,
};

use crate::process::policy::Policy;

/// The first that keeps signals within a sandbox.
const LANDLOCK: ABI = ABI::V6;

/// Within /proc, Landlock hides the memory, the environment and the open files of every process outside the sandbox.
const SYSTEM: &str = "/bin /lib /lib32 /lib64 /sbin /usr /proc /sys/devices/system /sys/fs/cgroup /sys/kernel/mm";

/// /etc also holds keys, such as those of NATS in the chart's pods. These are what programs need of it. A `*` ends a prefix.
const ETC: &str = "alternatives bash.bashrc ca-certificates* crypto-policies debian_version fonts gai.conf gitattributes \
    gitconfig group host.conf hosts inputrc java* ld.so* ld-musl* locale* localtime lsb-release magic* mime.types \
    nsswitch.conf os-release passwd perl profile profile.d protocols python* resolv.conf services shells terminfo timezone";
const CERTIFICATES: &str = "/etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf /etc/ssl/cert.pem \
    /etc/ssl/certs /etc/ssl/openssl.cnf";

const DEVICES: &str = "/dev/full /dev/null /dev/random /dev/urandom /dev/zero";

/// The folders of the programs on `PATH` that lie outside the system's folders and `granted`.
pub fn hidden_programs(granted: &[PathBuf]) -> Vec<PathBuf> {
    let system = SYSTEM.split(' ').map(PathBuf::from);
    let readable: Vec<PathBuf> = system.chain(granted.iter().cloned()).flat_map(|path| path.canonicalize()).collect();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).flat_map(std::fs::read_dir);
    let programs = folders.flatten().flatten().flat_map(|entry| entry.path().canonicalize());
    let hidden = programs.filter(|program| !readable.iter().any(|folder| program.starts_with(folder)));
    BTreeSet::from_iter(hidden.filter_map(|program| Some(program.parent()?.to_owned()))).into_iter().collect()
}

/// Paths that do not exist are passed over.
pub fn restrict(policy: &Policy) -> Result<(), RulesetError> {
    let system = SYSTEM.split(' ').chain(CERTIFICATES.split(' ')).map(PathBuf::from).chain(etc());
    let readable = system.chain(policy.readable.iter().cloned());
    let writable = DEVICES.split(' ').map(PathBuf::from).chain(policy.writable.iter().cloned());
    // Python's multiprocessing keeps its locks there. Every command shares it, so none may list it.
    let shared_memory = make_bitflags!(AccessFs::{MakeReg | RemoveFile | ReadFile | WriteFile | Truncate});
    Ruleset::default()
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(LANDLOCK)))?
        .add_rules(path_beneath_rules(writable, AccessFs::from_all(LANDLOCK)))?
        .add_rules(path_beneath_rules(["/dev/shm"], shared_memory))?
        .restrict_self()
        .map(drop)
}

fn etc() -> impl Iterator<Item = PathBuf> {
    let is_needed = |name: &str| {
        ETC.split(' ').any(|needed| needed.strip_suffix('*').map_or(name == needed, |start| name.starts_with(start)))
    };
    let entries = std::fs::read_dir("/etc").into_iter().flatten().flatten();
    entries.filter(move |entry| is_needed(&entry.file_name().to_string_lossy())).map(|entry| entry.path())
}
