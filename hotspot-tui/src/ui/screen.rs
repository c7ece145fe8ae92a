//! Lays out a whole screen.

use ratatui::{
    Frame,
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
    text::{Line, Span},
    widgets::{Paragraph, Widget, Wrap},
};
use unicode_width::UnicodeWidthStr;

use super::{
    charts, chrome, flame,
    mouse::Clickable,
    overview,
    state::{Prompt, State},
    table,
    tabs::Body,
    theme,
};
use crate::{format::mode_name, model::Mode, units::printable, view};

const MAX_LINES: usize = 3;

pub fn lines_for(text_width: usize, area: Rect, most: usize) -> u16 {
    text_width.div_ceil(usize::from(area.width).max(1)).clamp(1, most) as u16
}

pub fn draw(frame: &mut Frame, state: &mut State) {
    let screen = frame.area();
    let footer_height =
        chrome::message(state).map_or(1, |message| lines_for(message.width() + 4, screen, MAX_LINES));
    let [header, tabs, location, page, footer] = Layout::vertical(
        [1, 1, 1]
            .map(Constraint::Length)
            .into_iter()
            .chain([Constraint::Fill(1), Constraint::Length(footer_height)]),
    )
    .areas(screen);
    let buffer = frame.buffer_mut();
    let mut clickable = Clickable::default();
    chrome::header(buffer, header, state);
    chrome::tabs(buffer, tabs, state, &mut clickable);
    chrome::location(buffer, location, state, &mut clickable);
    match &state.content.body {
        Body::Table(rows) if state.place().page.is(&view::overview::PAGE) && !state.is_diff() => {
            overview::draw(buffer, page, state, rows, &mut clickable)
        }
        _ => draw_page(buffer, page, state, &mut clickable),
    }
    if matches!(state.prompt, Some(Prompt::Help)) {
        chrome::help(buffer, screen, state.replay().is_some());
    }
    chrome::footer(frame, footer, state, &mut clickable);
    state.clickable = clickable;
}

fn draw_page(buffer: &mut Buffer, area: Rect, state: &mut State, clickable: &mut Clickable) {
    let content = &state.content;
    let status = content.status.as_ref().map(|status| {
        let style = if status.mode == Mode::Unavailable || status.has_failed_check {
            theme::alert()
        } else {
            theme::accent()
        };
        Line::from(vec![
            Span::styled(mode_name(status.mode), style),
            Span::styled(format!(": {}", printable(&status.reason)), theme::QUIET),
        ])
    });
    let heights = status.as_ref().map_or([0, 0], |status| {
        [content.summary.width(), status.width()].map(|width| lines_for(width, area, MAX_LINES))
    });
    let panel_height =
        if content.panels.is_empty() || area.height < 16 { 0 } else { (area.height / 3).clamp(7, 14) };
    let [summary, mode, body, panels] = Layout::vertical([
        Constraint::Length(heights[0]),
        Constraint::Length(heights[1]),
        Constraint::Fill(1),
        Constraint::Length(panel_height),
    ])
    .areas(area);
    let wrapped = |line: Line<'static>| Paragraph::new(line).wrap(Wrap { trim: true });
    wrapped(Line::raw(content.summary.clone())).render(summary, buffer);
    wrapped(status.unwrap_or_default()).render(mode, buffer);
    charts::panels(buffer, panels, &content.panels);

    state.page_rows = usize::from(body.height).saturating_sub(1);
    let place = state.tabs[state.tab].place_mut();
    match &content.body {
        Body::Flame(tree) if tree.nodes[0].total != 0 => flame::draw(buffer, body, tree, place, clickable),
        Body::Table(rows) if !rows.rows.is_empty() => {
            let last_first = rows.rows.len().saturating_sub(state.page_rows);
            place.scroll = place
                .scroll
                .min(last_first)
                .max((place.index + 1).saturating_sub(state.page_rows))
                .min(place.index);
            table::draw(
                buffer,
                body,
                rows,
                table::Viewport {
                    first: place.scroll,
                    selected: Some(place.index),
                    is_inverted: place.is_inverted,
                    items_before: 0,
                },
                clickable,
            );
        }
        _ => wrapped(Line::raw(printable(&content.why_empty).into_owned()))
            .centered()
            .render(Rect { y: body.y + body.height / 3, ..body }.intersection(body), buffer),
    }
}
