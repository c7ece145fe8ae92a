//! The signals that ask us to finish.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Stop([Signal; 3]);

impl Stop {
    /// From here on these signals no longer end the process by themselves.
    pub fn listen() -> Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn requested(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }
}
