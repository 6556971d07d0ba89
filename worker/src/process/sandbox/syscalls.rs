//! What a command may not ask of the kernel, with seccomp: sockets, and the other ways out that Landlock does not see.

use std::io;

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

/// A system call, with the cases of it that are meant. No case means all.
pub type Calls = Vec<(libc::c_long, Vec<SeccompRule>)>;

/// The rest of a socket's type is flags.
const SOCKET_KIND: SeccompCmpOp = SeccompCmpOp::MaskedEq(0xf);

const ALWAYS_REFUSED: [libc::c_long; 15] = [
    libc::SYS_bind,
    libc::SYS_listen,
    // It makes sockets without a system call.
    libc::SYS_io_uring_setup,
    // These reach what the worker's user keeps in the kernel.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
];

pub fn restrict(has_proxy: bool) -> io::Result<()> {
    let refused = compile(refused_calls(has_proxy)?, SeccompAction::Errno(libc::EACCES as u32))?;
    // Every socket that a command has is connected already. So this succeeds, and does nothing.
    let connect = compile(vec![(libc::SYS_connect, vec![])], SeccompAction::Errno(0))?;
    for program in [refused, connect, refuse_x32()] {
        seccompiler::apply_filter(&program).map_err(|error| io::Error::other(format!("it lacks seccomp ({error})")))?;
    }
    Ok(())
}

fn refused_calls(has_proxy: bool) -> io::Result<Calls> {
    let other_than_tcp = [libc::SOCK_DGRAM, libc::SOCK_RAW, libc::SOCK_RDM, libc::SOCK_SEQPACKET]
        .map(|kind| case(1, SOCKET_KIND, kind))
        .into_iter()
        .chain([case(0, SeccompCmpOp::Ne, libc::AF_INET)]);
    // A pair of datagram sockets can still send to any address.
    let open_pairs = [
        case(0, SeccompCmpOp::Ne, libc::AF_UNIX)?,
        case(1, SOCKET_KIND, libc::SOCK_DGRAM)?,
        case(1, SOCKET_KIND, libc::SOCK_RAW)?,
    ];
    // This flag connects as it sends.
    let fast_open = |flags| case(flags, SeccompCmpOp::MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN);
    let mut calls = vec![
        (libc::SYS_socket, if has_proxy { other_than_tcp.collect::<io::Result<_>>()? } else { vec![] }),
        (libc::SYS_socketpair, open_pairs.into()),
        (libc::SYS_sendto, vec![fast_open(3)?]),
        (libc::SYS_sendmsg, vec![fast_open(2)?]),
        (libc::SYS_sendmmsg, vec![fast_open(3)?]),
        // It could lower the worker's own limits.
        (libc::SYS_prlimit64, vec![case(0, SeccompCmpOp::Ne, 0)?]),
    ];
    calls.extend(ALWAYS_REFUSED.map(|call| (call, vec![])));
    Ok(calls)
}

/// The case in which the argument at `position` compares so with `value`.
fn case(position: u8, comparison: SeccompCmpOp, value: libc::c_int) -> io::Result<SeccompRule> {
    SeccompCondition::new(position, SeccompCmpArgLen::Dword, comparison, value as u64)
        .and_then(|condition| SeccompRule::new(vec![condition]))
        .map_err(io::Error::other)
}

/// A filter that takes `action` on `calls`, and allows the rest.
pub fn compile(calls: Calls, action: SeccompAction) -> io::Result<BpfProgram> {
    let compiled = || {
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(calls.into_iter().collect(), SeccompAction::Allow, action, architecture)?.try_into()
    };
    compiled().map_err(io::Error::other)
}

/// x86-64 can take each call under a second number, which the other filters would not know.
fn refuse_x32() -> BpfProgram {
    const X32_NUMBERS: u32 = 0x4000_0000;
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_NUMBERS, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ]
}
