//! From the records of a stall to what it waited for.

use std::net::{IpAddr, SocketAddr};

use hotspot_common::stall::{PathRecord, StallRecord, call};

use crate::{
    jvm::stalls::{StallCause, TCP_LISTEN},
    model::{Name, UNKNOWN},
};

pub fn path(record: &PathRecord) -> Option<Name> {
    let bytes = record.bytes.get(..record.length as usize)?.strip_suffix(&[0])?;
    let mut names: Vec<_> = bytes.split(|&byte| byte == 0).map(String::from_utf8_lossy).collect();
    if record.is_verbatim == 0 && names.last().is_some_and(|outermost| !outermost.is_empty()) {
        names.push("…".into());
    }
    names.reverse();
    Some(names.join("/").into()).filter(|path: &Name| !path.is_empty())
}

fn peer(record: &StallRecord) -> Option<SocketAddr> {
    let address = match i32::from(record.family) {
        libc::AF_INET => IpAddr::from(*record.peer.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(record.peer),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be(record.peer_port)))
}

/// `path` is that of the record before, and `class` the name that this one refers to.
pub fn cause(record: &StallRecord, path: Option<Name>, class: Option<Name>) -> StallCause {
    let file = |path: Option<Name>| StallCause::File(path.unwrap_or_else(|| UNKNOWN.into()));
    match (record.call, libc::mode_t::from(record.mode)) {
        (call::FUTEX, _) => StallCause::futex(record.java_wait, class),
        (call::PATH_FIRST | call::PATH_SECOND, _) => file(path),
        (call::DESCRIPTOR | call::POLL, libc::S_IFSOCK) if record.socket_state == TCP_LISTEN => {
            StallCause::Acceptor
        }
        (call::DESCRIPTOR | call::POLL, libc::S_IFSOCK) => match path {
            Some(path) => StallCause::Socket(path),
            None => StallCause::socket(peer(record)),
        },
        (call::DESCRIPTOR | call::POLL, libc::S_IFIFO) => StallCause::pipe(),
        // An eventfd, inotify and the like have no type, or lie in no folder.
        (call::POLL, _) if !path.as_ref().is_some_and(|path| path.starts_with('/')) => StallCause::Selector,
        (call::DESCRIPTOR | call::POLL, _) => file(path),
        (call, _) => StallCause::without_subject(call),
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_path_is_turned_round_and_says_if_its_start_is_missing() {
        let spelt = |bytes: &[u8], is_verbatim| {
            let mut record = PathRecord { length: bytes.len() as u32, is_verbatim, ..PathRecord::zeroed() };
            record.bytes[..bytes.len()].copy_from_slice(bytes);
            path(&record).map(|path| path.to_string())
        };
        assert_eq!(spelt(b"app.log\0log\0var\0\0", 0).unwrap(), "/var/log/app.log");
        assert_eq!(spelt(b"app.log\0log\0", 0).unwrap(), "…/log/app.log");
        assert_eq!(spelt(b"../app.log\0", 1).unwrap(), "../app.log");
        assert_eq!([spelt(b"\0", 1), spelt(b"", 0)], [None, None]);
        assert_eq!(path(&PathRecord { length: -14i32 as u32, ..PathRecord::zeroed() }), None);
    }
}
