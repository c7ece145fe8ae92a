//! The attach socket, which `--ask-jvm` uses. This is the only code that signals or commands a JVM that we did not
//! start.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::{
        fs::{FileTypeExt, MetadataExt},
        net::UnixStream,
    },
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::{
    fs::{AtFlags, Mode, OFlags},
    process::{Gid, Signal, Uid},
};

use super::{
    Jvm,
    process::{Process, descriptor_path, open_under},
    strings::InternedStrings,
};

const START_PATIENCE: Duration = Duration::from_secs(5);
const REPLY_PATIENCE: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 1 << 20;
const SIGQUIT_BIT: u64 = 1 << (libc::SIGQUIT - 1);

/// Runs a `jcmd` command and returns what it printed.
pub fn command(process: &Process, jvm: &Jvm, line: &str) -> Result<String> {
    ensure!(
        !jvm.flags.is_on("DisableAttachMechanism"),
        "the JVM was started with -XX:+DisableAttachMechanism"
    );
    let status = super::process::status(process.pid)?;
    ensure!(!status.state.starts_with(['T', 't']), "the JVM is stopped");
    let tmp =
        open_under(&process.path("root"), Path::new("/tmp"), OFlags::PATH | OFlags::DIRECTORY, Mode::empty())
            .context("cannot open the JVM's /tmp")?;
    // Read now, as the thread that takes the JVM's credentials may not read its memory.
    let [has_dispatcher, has_listener] =
        ["Signal Dispatcher", "Attach Listener"].map(|name| jvm.has_thread_named(name));
    // Credentials belong to a thread. This one takes the JVM's, which the JVM insists on, and so
    // can do nothing in that /tmp that the JVM's user could not.
    let as_jvm_user = || {
        // Only a user who is the JVM's already may not change groups.
        let _ = rustix::thread::set_thread_groups(&Vec::from_iter(
            status.groups.iter().map(|&group| Gid::from_raw(group)),
        ));
        rustix::thread::set_thread_res_gid(None, Gid::from_raw(status.egid), None)
            .and_then(|()| rustix::thread::set_thread_res_uid(None, Uid::from_raw(status.euid), None))
            .context("cannot act as the JVM's user (CAP_SETUID, CAP_SETGID)")?;
        let socket = match connect(process, &tmp, status.euid) {
            Ok(socket) => socket,
            Err(_) => {
                let handles_quit = status.sigcgt & !status.sigign & SIGQUIT_BIT != 0
                    && !jvm.flags.is_on("ReduceSignalUsage");
                ensure!(
                    handles_quit && has_dispatcher,
                    "the JVM does not handle SIGQUIT (-Xrs, or still starting), so it was not sent"
                );
                ensure!(
                    !has_listener,
                    "the JVM's attach socket was removed from /tmp, and a signal could make it print its threads"
                );
                start_listener(process, &tmp, status.euid)?
            }
        };
        exchange(socket, line)
    };
    std::thread::scope(|scope| scope.spawn(as_jvm_user).join()).map_err(|_| anyhow!("the attach failed"))?
}

fn connect(process: &Process, tmp: &File, uid: u32) -> Result<UnixStream> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let place =
        File::from(rustix::fs::openat(tmp, format!(".java_pid{}", process.inner_pid), flags, Mode::empty())?);
    let found = place.metadata()?;
    ensure!(found.file_type().is_socket() && found.uid() == uid, "the attach socket is not the JVM's");
    let socket = UnixStream::from(rustix::net::socket(
        rustix::net::AddressFamily::UNIX,
        rustix::net::SocketType::STREAM,
        None,
    )?);
    // This also bounds the wait for a listener whose queue is full.
    socket.set_write_timeout(Some(START_PATIENCE))?;
    rustix::net::connect(&socket, &rustix::net::SocketAddrUnix::new(descriptor_path(&place))?)?;
    let peer = rustix::net::sockopt::socket_peercred(&socket)?;
    ensure!(peer.pid.as_raw_nonzero().get() == process.pid, "another process listens on the attach socket");
    Ok(socket)
}

/// SIGQUIT makes a JVM print its threads, unless it finds the trigger file and has no listener yet.
fn start_listener(process: &Process, tmp: &File, uid: u32) -> Result<UnixStream> {
    let trigger = format!(".attach_pid{}", process.inner_pid);
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
    let is_left_over = |found: rustix::fs::Stat| {
        found.st_uid == uid && rustix::fs::FileType::from_raw_mode(found.st_mode).is_file()
    };
    if !rustix::fs::statat(tmp, &trigger, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(is_left_over) {
        rustix::fs::openat(tmp, &trigger, flags, Mode::RUSR | Mode::WUSR)
            .with_context(|| format!("cannot create /tmp/{trigger} for the JVM"))?;
    }
    let connected = process.signal(Signal::QUIT).and_then(|()| {
        let began = Instant::now();
        loop {
            match connect(process, tmp, uid) {
                Err(_) if began.elapsed() < START_PATIENCE && !process.has_exited() => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                outcome => return outcome.context("the JVM did not open its attach socket"),
            }
        }
    });
    // A JVM that has not got round to the signal yet must still find the file.
    if connected.is_ok() || process.has_exited() {
        let _ = rustix::fs::unlinkat(tmp, &trigger, AtFlags::empty());
    }
    connected
}

fn exchange(mut socket: UnixStream, line: &str) -> Result<String> {
    // Protocol version, operation, and always three arguments.
    socket.write_all(format!("1\0jcmd\0{line}\0\0\0").as_bytes())?;
    let began = Instant::now();
    let mut reply = Vec::new();
    let mut block = [0; 4096];
    while (reply.len() as u64) < MAX_REPLY_BYTES {
        socket.set_read_timeout(Some(
            REPLY_PATIENCE.checked_sub(began.elapsed()).context("the JVM did not answer")?,
        ))?;
        match socket.read(&mut block).context("the JVM did not answer")? {
            0 => break,
            length => reply.extend_from_slice(&block[..length]),
        }
    }
    parse_reply(&reply)
}

fn parse_reply(reply: &[u8]) -> Result<String> {
    match String::from_utf8_lossy(reply).split_once('\n') {
        Some(("0", output)) => Ok(output.to_owned()),
        Some((_, reason)) => bail!("the JVM refused: {:?}", reason.lines().next().unwrap_or_default()),
        None => bail!("the JVM closed its attach socket without an answer"),
    }
}

/// Count and bytes from `VM.stringtable`'s line `Number of literals : 20 = 1280 bytes, avg 64`.
pub fn string_literals(output: &str) -> Option<InternedStrings> {
    let (_, figures) = output.lines().find(|line| line.starts_with("Number of literals"))?.split_once(':')?;
    let (count, bytes) = figures.split_once('=')?;
    Some(InternedStrings {
        count: count.trim().parse().ok()?,
        bytes: Some(bytes.split_whitespace().next()?.parse().ok()?),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_figures_are_found_among_any_other_bytes(count: u64, bytes: u64, noise: Vec<u8>) {
            let line = format!("\nNumber of literals      : {count:>9} = {bytes:>9} bytes, avg  64.000\n");
            let output = parse_reply(&[b"0\n", &noise[..], line.as_bytes()].concat()).unwrap();
            prop_assert_eq!(string_literals(&output), Some(InternedStrings { count, bytes: Some(bytes) }));
            prop_assert!(parse_reply(&[b"1", &noise[..]].concat()).is_err());
        }
    }
}
