//! Choosing one of several JVMs.

use anyhow::Result;
use ratatui::{
    layout::{Constraint, Layout},
    text::Line,
};

use super::{
    Input, Screen,
    keys::{self, Action},
    table, theme,
};
use crate::view::Table;

/// The index of the chosen row, or `None` if the user quit.
pub async fn pick(screen: &mut Screen, jvms: &Table) -> Result<Option<usize>> {
    let mut selected = 0usize;
    loop {
        screen.terminal.draw(|frame| {
            let [title, list] =
                Layout::vertical([Constraint::Length(2), Constraint::Fill(1)]).areas(frame.area());
            frame.render_widget(Line::styled("Which JVM? Enter watches it, q quits.", theme::STRONG), title);
            let first = (selected + 2).saturating_sub(list.height.into());
            table::draw(
                frame.buffer_mut(),
                list,
                jvms,
                table::Viewport { first, selected: Some(selected), is_inverted: false },
            );
        })?;
        match screen.input().await {
            Input::Stop => return Ok(None),
            Input::Resize => {}
            Input::Suspend(pause) => screen.suspend(pause, None)?,
            Input::Key(key) => match keys::action(key) {
                Some(Action::Quit | Action::Back) => return Ok(None),
                Some(Action::Drill) => return Ok(Some(selected)),
                Some(Action::Up) => selected = selected.saturating_sub(1),
                Some(Action::Down) => selected = (selected + 1).min(jvms.rows.len() - 1),
                _ => {}
            },
        }
    }
}
