//! Which socket of this machine is at the other end of a socket. Sockets go by their inode numbers.

use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};
use procfs::process::Process;
use zerocopy::{Immutable, IntoBytes};

use crate::base::bytes::Fields;
use crate::model::ids::Pid;

/// A `nlmsghdr` and then a `unix_diag_req`, as sock_diag(7) has them.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    sender: u32,
    family: u8,
    protocol: u8,
    padding: u16,
    states: u32,
    inode: u32,
    show: u32,
    cookie: [u32; 2],
}

/// `pid` has the socket open. `None` if the socket is not connected, or its other end is out of sight.
pub fn other_end(pid: Pid, inode: u64) -> Option<u64> {
    other_end_of_unix(inode).or_else(|| other_end_of_tcp(pid, inode)).filter(|&other| other != 0)
}

/// Asks the kernel, since /proc/net/unix does not tell.
fn other_end_of_unix(inode: u64) -> Option<u64> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const UDIAG_SHOW_PEER: u32 = 4;
    const UNIX_DIAG_PEER: u32 = 2;
    /// The attributes follow a `nlmsghdr` and a `unix_diag_msg`. Each starts with its length and its kind.
    const FIRST_ATTRIBUTE: usize = 32;
    let request = Request {
        length: size_of::<Request>() as u32,
        kind: SOCK_DIAG_BY_FAMILY,
        flags: libc::NLM_F_REQUEST as u16,
        family: libc::AF_UNIX as u8,
        states: u32::MAX,
        inode: inode.try_into().ok()?,
        show: UDIAG_SHOW_PEER,
        cookie: [u32::MAX; 2],
        ..Request::default()
    };
    let kernel =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag).ok()?;
    send(kernel.as_raw_fd(), request.as_bytes(), MsgFlags::empty()).ok()?;
    let mut answer = [0; 256];
    let length = recv(kernel.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT).ok()?;
    let answer = answer.get(..length)?;
    let has_peer =
        answer.u32_at(4)? as u16 == SOCK_DIAG_BY_FAMILY && answer.u32_at(FIRST_ATTRIBUTE)? >> 16 == UNIX_DIAG_PEER;
    if has_peer { answer.u32_at(FIRST_ATTRIBUTE + 4).map(u64::from) } else { None }
}

fn other_end_of_tcp(pid: Pid, inode: u64) -> Option<u64> {
    let process = Process::new(pid.0 as i32).ok()?;
    let all: Vec<_> = [process.tcp(), process.tcp6()].into_iter().flatten().flatten().collect();
    // A socket for IPv6 spells the address of an IPv4 peer in its own way.
    let plain = |address: std::net::SocketAddr| (address.ip().to_canonical(), address.port());
    let own = all.iter().find(|each| each.inode == inode)?;
    let ends = (plain(own.remote_address), plain(own.local_address));
    all.iter().find(|each| (plain(each.local_address), plain(each.remote_address)) == ends).map(|each| each.inode)
}
