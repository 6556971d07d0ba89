//! An outside agent's one way out. When it asks the kernel for a TCP socket, the worker gives it one that is connected to
//! its proxy already. Landlock's own network rules would not do, since they name a port and allow it on any host.

#![allow(unsafe_code, reason = "no crate wraps seccomp's notifications without a C library")]

use std::{
    io,
    net::{SocketAddr, TcpStream},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    time::Duration,
};

use nix::{errno::Errno, libc};
use seccompiler::SeccompAction;

use super::syscalls::compile;

/// Has this thread's calls to `socket`, and those of all that it starts, wait for an answer on the descriptor that it returns.
pub fn intercept_sockets() -> io::Result<OwnedFd> {
    // seccompiler has no name for the action, so another stands in for it.
    let mut steps = compile(vec![(libc::SYS_socket, vec![])], SeccompAction::Log)?;
    for step in steps.iter_mut().filter(|step| step.k == libc::SECCOMP_RET_LOG) {
        step.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr().cast() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: `program` points to `steps`, which have the kernel's layout and outlive the call.
    let descriptor =
        Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })?;
    // SAFETY: the call has just made it, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as libc::c_int) })
}

/// Answers one request. It fails if the caller has ended or been interrupted meanwhile.
pub fn answer(requests: &OwnedFd, proxy: SocketAddr) -> io::Result<()> {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut request = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: the argument is of the type that the request names.
    Errno::result(unsafe { libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) })?;
    if give_connection(requests, &request, proxy).is_ok() {
        return Ok(());
    }
    let mut refusal = libc::seccomp_notif_resp { id: request.id, val: 0, error: -libc::EACCES, flags: 0 };
    // SAFETY: as above.
    Errno::result(unsafe { libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut refusal) })?;
    Ok(())
}

fn give_connection(requests: &OwnedFd, request: &libc::seccomp_notif, proxy: SocketAddr) -> io::Result<()> {
    let kind = request.data.args[1] as libc::c_int;
    let connection = TcpStream::connect_timeout(&proxy, Duration::from_secs(1))?;
    connection.set_nonblocking(kind & libc::SOCK_NONBLOCK != 0)?;
    let given = libc::seccomp_notif_addfd {
        id: request.id,
        flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
        srcfd: connection.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags: (kind & libc::SOCK_CLOEXEC) as u32,
    };
    // SAFETY: the argument is of the type that the request names, and `connection` is open throughout.
    Errno::result(unsafe { libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &given) })?;
    Ok(())
}
