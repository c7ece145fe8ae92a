//! The dashboard: the terminal, and the loop between keys, updates and drawing.

mod charts;
mod chrome;
mod fit;
mod flame;
mod input;
mod keys;
mod overview;
mod pace;
pub mod picker;
mod screen;
mod state;
mod table;
mod tabs;
#[cfg(test)]
mod tests;
mod theme;

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use crossterm::event::{Event, KeyEvent, KeyEventKind};
use ratatui::layout::Rect;
use tokio::{sync::mpsc, task::JoinSet};

use self::input::Effect;
pub use self::{
    pace::Pace,
    state::{Origin, State},
};
use crate::{
    engine::{Instruction, Watch},
    output::{files, snapshot_file},
    signals::Stop,
};

pub enum Input {
    Key(KeyEvent),
    Resize,
    Stop,
}

/// The terminal in full-screen mode. It is restored when this is dropped, and on a panic.
pub struct Screen {
    terminal: std::mem::ManuallyDrop<ratatui::DefaultTerminal>,
    events: mpsc::UnboundedReceiver<Event>,
    stop: Stop,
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

impl Screen {
    pub fn open(stop: Stop) -> Result<Self> {
        let terminal = std::mem::ManuallyDrop::new(ratatui::try_init()?);
        let (sender, events) = mpsc::unbounded_channel();
        std::thread::spawn(
            move || while crossterm::event::read().is_ok_and(|event| sender.send(event).is_ok()) {},
        );
        Ok(Self { terminal, events, stop })
    }

    async fn input(&mut self) -> Input {
        tokio::select! {
            () = self.stop.requested() => Input::Stop,
            event = self.events.recv() => match event {
                Some(Event::Key(key)) if key.kind != KeyEventKind::Release => Input::Key(key),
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
    // Ratatui's own clean-up prints if it fails, which panics once the terminal has hung up.
    fn drop(&mut self) {
        let _ = self.terminal.show_cursor();
        let _ = ratatui::try_restore();
    }
}

fn save(state: &State) -> impl FnOnce() -> String + use<> {
    let snapshot = state.shown().clone();
    move || {
        let path = files::fresh_name(snapshot.jvm.pid, snapshot_file::EXTENSION);
        snapshot_file::save(&snapshot, &path, files::Existing::Keep)
            .map_or_else(|error| format!("Not saved: {error:#}"), |()| format!("Saved {}", path.display()))
    }
}

/// Runs until the user quits.
pub async fn run(screen: &mut Screen, mut state: State, mut watch: Option<Watch>) -> Result<()> {
    let mut saving = JoinSet::new();
    let mut is_stale = true;
    let mut is_asking = false;
    loop {
        // With keys waiting, only the last of them needs a picture.
        if screen.events.is_empty() && std::mem::take(&mut is_stale) {
            screen.terminal.draw(|frame| screen::draw(frame, &mut state))?;
        }
        tokio::select! {
            input = screen.input() => {
                is_stale = true;
                let effect = match input {
                    Input::Key(key) => state.on_key(key),
                    Input::Resize => None,
                    Input::Stop => Some(Effect::Quit),
                };
                match effect {
                    Some(Effect::Quit) => break,
                    Some(Effect::Save) if saving.is_empty() => drop(saving.spawn_blocking(save(&state))),
                    Some(Effect::Send(instruction)) => {
                        is_asking |= matches!(instruction, Instruction::Survey { .. });
                        watch.iter().for_each(|watch| _ = watch.instructions.send(instruction));
                    }
                    _ => {}
                }
            }
            Some(outcome) = saving.join_next() => {
                state.notice = Some(outcome?);
                is_stale = true;
            }
            message = async { watch.as_mut()?.messages.recv().await }, if watch.is_some() => match message {
                Some(message) => {
                    let why_not = message.update.loaders.as_ref().and_then(|loaders| loaders.unknown_because.clone());
                    is_stale |= state.apply(message.update, message.answers_survey);
                    if message.answers_survey && (std::mem::take(&mut is_asking) || why_not.is_some()) {
                        state.notice = Some(why_not.unwrap_or_else(|| "The JVM has answered: dead loaders are marked.".to_owned()));
                    }
                }
                None if state.live.has_exited => watch = None,
                None => bail!("the collector stopped; --log FILE records why"),
            },
        }
    }
    // A snapshot that is being written is finished first.
    saving.join_all().await;
    Ok(())
}
