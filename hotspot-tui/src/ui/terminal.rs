//! The terminal: taking it over, hearing from it, and giving it back.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use crossterm::{
    event::{
        DisableMouseCapture, EnableMouseCapture, Event, KeyEvent, KeyEventKind, MouseEvent, MouseEventKind,
    },
    terminal::{EnterAlternateScreen, enable_raw_mode},
};
use ratatui::layout::Rect;
use tokio::sync::mpsc;

use super::keys::{self, Action};
use crate::{
    engine::Watch,
    signals::{self, Stop, Suspension},
};

pub enum Input {
    Key(KeyEvent),
    Mouse(MouseEvent),
    Resize,
    /// With the function that does it.
    Suspend(fn()),
    Stop,
}

/// The terminal in full-screen mode. It is restored when this is dropped, and on a panic.
pub struct Screen {
    pub(super) terminal: std::mem::ManuallyDrop<ratatui::DefaultTerminal>,
    pub(super) events: mpsc::UnboundedReceiver<Event>,
    stop: Stop,
    suspension: Suspension,
}

pub fn has_terminal() -> bool {
    std::io::stdout().is_terminal()
        && (std::io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok())
}

pub fn need_terminal(instead: &str) -> Result<()> {
    ensure!(
        has_terminal(),
        "the dashboard needs a terminal: run it in one (ssh -t, docker exec -it), or use `hotspot-top {instead}`"
    );
    Ok(())
}

fn release_mouse() {
    let _ = crossterm::execute!(std::io::stdout(), DisableMouseCapture);
}

/// It would have the screen drawn again for nothing.
fn is_motion(event: &Event) -> bool {
    use MouseEventKind::{Drag, Moved, Up};
    matches!(event, Event::Mouse(MouseEvent { kind: Moved | Drag(_) | Up(_), .. }))
}

impl Screen {
    pub fn open(stop: Stop) -> Result<Self> {
        let terminal = std::mem::ManuallyDrop::new(ratatui::try_init()?);
        let restore_the_rest = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            release_mouse();
            restore_the_rest(panic);
        }));
        crossterm::execute!(std::io::stdout(), EnableMouseCapture)?;
        let (sender, events) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            let mut events =
                std::iter::from_fn(|| crossterm::event::read().ok()).filter(|event| !is_motion(event));
            events.try_for_each(|event| sender.send(event))
        });
        Ok(Self { terminal, events, stop, suspension: Suspension::listen()? })
    }

    pub(super) fn take_over_again(&mut self) -> Result<()> {
        enable_raw_mode()?;
        crossterm::execute!(std::io::stdout(), EnterAlternateScreen, EnableMouseCapture)?;
        let size = self.terminal.size()?;
        Ok(self.terminal.resize(size.into())?)
    }

    // Ratatui's own clean-up prints if it fails, which panics once the terminal has hung up.
    fn give_back(&mut self) {
        release_mouse();
        let _ = self.terminal.show_cursor();
        let _ = ratatui::try_restore();
    }

    /// Returns when we are resumed.
    pub(super) fn suspend(&mut self, pause: fn(), watch: Option<&Watch>) -> Result<()> {
        self.give_back();
        watch.map_or_else(pause, |watch| watch.detached_during(pause));
        self.take_over_again()
    }

    pub(super) async fn input(&mut self) -> Input {
        tokio::select! {
            () = self.stop.requested() => Input::Stop,
            () = self.suspension.requested() => Input::Suspend(signals::suspend),
            event = self.events.recv() => match event {
                Some(Event::Key(key)) if keys::action(key) == Some(Action::Suspend) => Input::Suspend(signals::suspend_job),
                Some(Event::Key(key)) if key.kind != KeyEventKind::Release => Input::Key(key),
                Some(Event::Mouse(event)) => Input::Mouse(event),
                // Ratatui repaints only if the size differs, but shrinking and growing back loses text too.
                Some(Event::Resize(columns, rows)) => {
                    self.terminal.resize(Rect::new(0, 0, columns, rows)).map_or(Input::Stop, |()| Input::Resize)
                }
                Some(_) => Input::Resize,
                None => Input::Stop,
            },
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.give_back();
    }
}
