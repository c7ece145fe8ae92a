//! The signals that ask us to finish, or to pause.

use anyhow::Result;
use nix::{
    sys::signal::{SIGTSTP, SaFlags, SigAction, SigHandler, SigSet, killpg, raise, sigaction},
    unistd::getpgrp,
};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Stop {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`.
    hangup: Option<Signal>,
}

impl Stop {
    /// From here on these signals no longer end the process by themselves.
    pub fn listen() -> Result<Self> {
        let status = crate::jvm::process::status("self");
        let ignores_hangups = status.is_ok_and(|status| status.sigign >> (libc::SIGHUP - 1) & 1 != 0);
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!ignores_hangups).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    pub async fn requested(&mut self) {
        let Self { interrupt, terminate, hangup } = self;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    }
}

/// Ctrl-Z.
pub struct Suspension(Signal);

impl Suspension {
    /// From here on the signal no longer stops the process by itself.
    pub fn listen() -> Result<Self> {
        Ok(Self(signal(SignalKind::from_raw(libc::SIGTSTP))?))
    }

    pub async fn requested(&mut self) {
        self.0.recv().await;
    }
}

/// Unlike SIGSTOP, it does nothing where no shell could resume us.
fn with_default_action(send: impl FnOnce() -> nix::Result<()>) {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code of ours, and the handler that is put back is the one that was there.
    unsafe {
        if let Ok(ours) = sigaction(SIGTSTP, &default) {
            let _ = send();
            let _ = sigaction(SIGTSTP, &ours);
        }
    }
}

/// Returns when we are resumed.
pub fn suspend() {
    with_default_action(|| raise(SIGTSTP));
}

/// What a terminal does on Ctrl-Z, unless it is in raw mode. For the main thread, which then takes the signal.
pub fn suspend_job() {
    with_default_action(|| killpg(getpgrp(), SIGTSTP));
}
