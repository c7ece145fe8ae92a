//! What the mouse does. Drawing says what is where, and a click then does what a key would.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Rect;

use super::{input::Effect, keys::Action, state::State};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Click {
    /// A table's row or a flame graph's frame. The first click selects it, and the next opens it.
    Item(usize),
    Does(Action),
}

#[derive(Default)]
pub struct Clickable(Vec<(Rect, Click)>);

impl Clickable {
    pub fn add(&mut self, area: Rect, click: Click) {
        self.0.push((area, click));
    }

    /// What an event asks for, while the item at `selected` is.
    pub fn meaning(&self, event: MouseEvent, selected: usize) -> Option<Click> {
        let is_hit = |(area, _): &&(Rect, Click)| area.contains((event.column, event.row).into());
        Some(match event.kind {
            MouseEventKind::ScrollUp => Click::Does(Action::Up),
            MouseEventKind::ScrollDown => Click::Does(Action::Down),
            MouseEventKind::Down(MouseButton::Right) => Click::Does(Action::Back),
            MouseEventKind::Down(MouseButton::Left) => match self.0.iter().find(is_hit)?.1 {
                Click::Item(index) if index == selected => Click::Does(Action::Drill),
                click => click,
            },
            _ => return None,
        })
    }
}

impl State {
    pub fn on_mouse(&mut self, event: MouseEvent) -> Option<Effect> {
        let click = self.clickable.meaning(event, self.place().index)?;
        self.notice = None;
        match click {
            // It closes the help, answers no, or keeps the filter.
            _ if self.prompt.take().is_some() => None,
            Click::Does(action) => self.act(action),
            Click::Item(index) => {
                self.select(index);
                None
            }
        }
    }
}
