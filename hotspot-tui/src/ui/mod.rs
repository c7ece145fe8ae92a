//! The dashboard: the loop between keys, updates and drawing.

mod charts;
mod chrome;
mod fit;
mod flame;
mod input;
mod keys;
mod mouse;
mod overview;
mod pace;
pub mod picker;
mod replay;
mod ruler;
mod screen;
mod state;
mod table;
mod tabs;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;

use anyhow::{Result, bail};
use tokio::task::JoinSet;

use self::{input::Effect, terminal::Input};
pub use self::{
    pace::Pace,
    replay::Replay,
    state::{Origin, State},
    terminal::{Screen, has_terminal, need_terminal},
};
use crate::{
    engine::{Instruction, Watch},
    output::{files, snapshot_file},
};

fn save(state: &State) -> impl FnOnce() -> String + use<> {
    let snapshot = state.shown().clone();
    move || {
        let path = files::fresh_name(snapshot.jvm.pid, snapshot_file::EXTENSION);
        snapshot_file::save(&snapshot, &path, files::Existing::Keep)
            .map_or_else(|error| format!("Not saved: {error:#}"), |()| format!("Saved {}", path.display()))
    }
}

#[derive(PartialEq)]
pub enum Leaving {
    Quit,
    /// For another JVM of the recording.
    ToTheList,
}

/// Runs until the user leaves.
pub async fn run(screen: &mut Screen, mut state: State, mut watch: Option<Watch>) -> Result<Leaving> {
    let mut saving = JoinSet::new();
    let mut is_stale = true;
    let mut is_asking = false;
    let leaving = loop {
        // With keys waiting, only the last of them needs a picture.
        if screen.events.is_empty() && std::mem::take(&mut is_stale) {
            screen.terminal.draw(|frame| screen::draw(frame, &mut state))?;
        }
        tokio::select! {
            input = screen.input() => {
                is_stale = true;
                let effect = match input {
                    Input::Key(key) => state.on_key(key),
                    Input::Mouse(event) => state.on_mouse(event),
                    Input::Resize => None,
                    Input::Suspend(pause) => screen.suspend(pause, watch.as_ref()).map(|()| None)?,
                    Input::Stop => Some(Effect::Quit),
                };
                match effect {
                    Some(Effect::Quit) => break Leaving::Quit,
                    Some(Effect::List) => break Leaving::ToTheList,
                    Some(Effect::Save) if saving.is_empty() => drop(saving.spawn_blocking(save(&state))),
                    Some(Effect::Send(instruction)) => {
                        is_asking |= matches!(instruction, Instruction::Survey { .. });
                        watch.iter().for_each(|watch| _ = watch.instructions.send(instruction.clone()));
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
                    let is_answer = message.answered_surveys != 0;
                    is_stale |= state.apply(message.update, is_answer);
                    if is_answer && (std::mem::take(&mut is_asking) || why_not.is_some()) {
                        state.notice = Some(why_not.unwrap_or_else(|| "The JVM has answered: dead loaders are marked.".to_owned()));
                    }
                }
                None if state.live.has_exited => watch = None,
                None => {
                    watch.take().iter().for_each(|watch| state.fail(watch.failure()));
                    // A panic's message has given the terminal back.
                    screen.take_over_again()?;
                    is_stale = true;
                }
            },
        }
    };
    // A snapshot that is being written is finished first.
    saving.join_all().await;
    if let (Origin::Live, Some(failure)) = (state.origin, state.live.failure) {
        bail!("collection stopped early: {failure}");
    }
    Ok(leaving)
}
