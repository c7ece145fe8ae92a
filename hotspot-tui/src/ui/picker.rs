//! Choosing one of several JVMs.

use anyhow::Result;
use ratatui::{
    layout::{Constraint, Layout},
    text::Line,
};

use super::{
    Input, Screen,
    keys::{self, Action},
    mouse::{Click, Clickable},
    table, theme,
};
use crate::view::Table;

/// The index of the chosen row, or `None` if the user quit.
pub async fn pick(screen: &mut Screen, question: &str, jvms: &Table) -> Result<Option<usize>> {
    let mut selected = 0usize;
    loop {
        let mut clickable = Clickable::default();
        screen.terminal.draw(|frame| {
            let [title, list] =
                Layout::vertical([Constraint::Length(2), Constraint::Fill(1)]).areas(frame.area());
            frame.render_widget(Line::styled(question, theme::STRONG), title);
            let first = (selected + 2).saturating_sub(list.height.into());
            table::draw(
                frame.buffer_mut(),
                list,
                jvms,
                table::Viewport { first, selected: Some(selected), ..Default::default() },
                &mut clickable,
            );
        })?;
        let page = usize::from(screen.terminal.size()?.height.saturating_sub(3));
        let asked = match screen.input().await {
            Input::Stop => return Ok(None),
            Input::Resize => None,
            Input::Suspend(pause) => screen.suspend(pause, None).map(|()| None)?,
            Input::Key(key) => keys::action(key).map(Click::Does),
            Input::Mouse(event) => clickable.meaning(event, selected),
        };
        match asked {
            Some(Click::Does(Action::Quit | Action::Back)) => return Ok(None),
            Some(Click::Does(Action::Drill)) => return Ok(Some(selected)),
            Some(Click::Does(Action::Up)) => selected = selected.saturating_sub(1),
            Some(Click::Does(Action::Down)) => selected += 1,
            Some(Click::Does(Action::PageUp)) => selected = selected.saturating_sub(page),
            Some(Click::Does(Action::PageDown)) => selected += page,
            Some(Click::Does(Action::Top)) => selected = 0,
            Some(Click::Does(Action::Bottom)) => selected = usize::MAX,
            Some(Click::Item(index)) => selected = index,
            _ => {}
        }
        selected = selected.min(jvms.rows.len() - 1);
    }
}
