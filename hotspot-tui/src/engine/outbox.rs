//! Updates on their way to a reader that may have stalled. Sending never waits: what does not fit is added up.

use tokio::sync::mpsc::{self, error::TrySendError};

use crate::model::{Merge, Update};

const CAPACITY: usize = 64;

pub struct Message {
    pub update: Update,
    pub answered_surveys: u32,
}

pub struct Outbox {
    sender: mpsc::Sender<Message>,
    held: Option<Message>,
}

impl Outbox {
    pub fn new() -> (Self, mpsc::Receiver<Message>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self { sender, held: None }, receiver)
    }

    pub fn send(&mut self, mut message: Message) {
        if let Some(mut earlier) = self.held.take() {
            let tick = &mut message.update.tick;
            earlier.update.tick.figures.merge(&tick.figures);
            tick.figures = earlier.update.tick.figures;
            message.answered_surveys += earlier.answered_surveys;
        }
        if let Err(TrySendError::Full(message)) = self.sender.try_send(message) {
            self.held = Some(message);
        }
    }

    pub async fn close(self) {
        if let Some(message) = self.held {
            let _ = self.sender.send(message).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Figures, Tick};

    #[tokio::test]
    async fn a_reader_that_comes_back_after_an_hour_misses_nothing() {
        let (mut outbox, mut messages) = Outbox::new();
        for second in 1..=3600 {
            let tick =
                Tick { moment: Default::default(), figures: Figures { allocated: 1, ..Figures::default() } };
            let update = Update {
                tick,
                statuses: Default::default(),
                origins: Default::default(),
                loaders: None,
                censuses: Default::default(),
                has_exited: second == 3600,
            };
            outbox.send(Message { update, answered_surveys: (second % 100 == 0).into() });
        }
        tokio::spawn(outbox.close());
        let mut received = Vec::new();
        while messages.recv_many(&mut received, CAPACITY).await != 0 {}
        assert_eq!(received.len(), CAPACITY + 1);
        assert_eq!(received.iter().map(|message| message.update.tick.figures.allocated).sum::<u64>(), 3600);
        assert_eq!(received.iter().map(|message| message.answered_surveys).sum::<u32>(), 36);
        assert!(received[CAPACITY].update.has_exited);
    }
}
