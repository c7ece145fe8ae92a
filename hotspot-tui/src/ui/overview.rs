//! Draws the Overview: findings, timelines, and the top entry of each tab.

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
    text::Line,
    widgets::{Paragraph, Widget, Wrap},
};
use unicode_width::UnicodeWidthStr;

use super::{
    charts, fit,
    mouse::{Click, Clickable},
    ruler::{self, Columns},
    state::State,
    table, theme,
};
use crate::{
    model::{Mode, Tick},
    view::{
        Table,
        overview::{TRENDS, Trend, findings_and_tops},
    },
};

const LABEL_WIDTH: u16 = 24;
const PEAK_WIDTH: u16 = 18;
const MAX_LINES: usize = 4;

fn label_chart_and_peak(row: Rect) -> [Rect; 3] {
    Layout::horizontal([Constraint::Length(LABEL_WIDTH), Constraint::Fill(1), Constraint::Length(PEAK_WIDTH)])
        .areas(row)
}

fn ruler_height(state: &State) -> u16 {
    state.replay().map_or(0, |_| ruler::HEIGHT)
}

/// One value for each tick, and that of the moment.
fn values_of_ticks(state: &State, trend: &Trend) -> (Vec<Option<f64>>, Option<f64>) {
    let snapshot = state.shown();
    // An outline has nothing by thread.
    let is_known = state.focus.is_none() || !snapshot.history.is_empty();
    let value = |tick: &Tick| (trend.value)(tick, state.focus.as_ref()).filter(|_| is_known);
    let values: Vec<_> = snapshot.course().iter().map(|tick| value(tick)).collect();
    let now = state.cursor.map_or(values.last(), |cursor| values.get(cursor)).copied().flatten();
    (values, now)
}

fn trends(buffer: &mut Buffer, area: Rect, state: &State, clickable: &mut Clickable) {
    let snapshot = state.shown();
    let [area, ruler] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(ruler_height(state))]).areas(area);
    let ruler = label_chart_and_peak(ruler);
    let columns = state.replay().map(|replay| Columns::new(replay, ruler[1].width));
    columns.iter().for_each(|columns| columns.draw_ruler(buffer, ruler, state.focus.is_some(), clickable));
    let count = TRENDS.len() as u16;
    let mut y = area.y;
    for (trend, index) in TRENDS.iter().zip(0..) {
        // On a small screen the first ones get the lines that are left over.
        let height =
            (area.height / count + u16::from(area.height < 2 * count && index < area.height % count)).max(1);
        // A blank line between timelines that are tall enough to run into each other.
        let row = Rect { y, height: height - u16::from(height > 2), ..area }.intersection(area);
        y = y.saturating_add(height);
        let [label, chart, peak] = label_chart_and_peak(row);
        let is_known =
            snapshot.statuses.views.get(&trend.needs).is_some_and(|source| source.mode != Mode::Unavailable);
        let (values, now) = match &columns {
            _ if !is_known => Default::default(),
            Some(columns) => (columns.values(trend), columns.value_of_chosen(trend)),
            None => values_of_ticks(state, trend),
        };
        let shown = |value: Option<f64>| value.map_or("-".to_owned(), trend.show);
        let last_line =
            |area: Rect| Rect { y: area.bottom().saturating_sub(1), height: 1, ..area }.intersection(area);
        Line::raw(format!("{:<10} {:>12}", trend.title, shown(now))).render(last_line(label), buffer);
        Line::styled(
            format!(" peak {}", shown(values.iter().flatten().copied().reduce(f64::max))),
            theme::QUIET,
        )
        .render(last_line(peak), buffer);
        charts::timeline(
            buffer,
            chart,
            &values.iter().map(|value| (value.unwrap_or(0.0) * 1000.0) as u64).collect::<Vec<_>>(),
            state.cursor,
        );
        columns.iter().for_each(|columns| columns.mark(buffer, chart, clickable));
    }
}

/// The selected finding is whole even if a timeline must go. The others are whole while there is room, or else get one line.
fn share_lines(wanted: &[u16], selected: usize, room: u16) -> Vec<u16> {
    let least = |index| if index == selected { wanted[index] } else { 1 };
    let mut spare = room.saturating_sub((0..wanted.len()).map(least).sum());
    let height = |index| {
        let left = spare.checked_sub(wanted[index] - least(index));
        spare = left.unwrap_or(spare);
        left.map_or(least(index), |_| wanted[index])
    };
    (0..wanted.len()).map(height).collect()
}

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State, rows: &Table, clickable: &mut Clickable) {
    let (findings, tops) = findings_and_tops(rows);
    let sentences: Vec<String> =
        findings.iter().filter_map(|row| Some(format!("! {}", row.cells.last()?.show()))).collect();
    let tops = Table::ordered(&rows.columns, tops.iter().cloned());
    let room = area
        .height
        .saturating_sub(tops.rows.len() as u16 + 1 + TRENDS.len() as u16 + ruler_height(state))
        .max(1);
    let lines_for = |text: &String| super::screen::lines_for(text.width() + 12, area, MAX_LINES);
    let wanted: Vec<u16> = sentences.iter().map(lines_for).collect();
    let all_clear = &state.content.why_empty;
    let least = if sentences.is_empty() { lines_for(all_clear).min(room) } else { 1 };
    let selected = state.place().index;
    let heights = share_lines(&wanted, selected, room);
    let constraints = [
        Constraint::Length(heights.iter().sum::<u16>().max(least)),
        Constraint::Fill(1),
        Constraint::Length(tops.rows.len() as u16 + 1),
    ];
    let [mut findings, timelines, top] =
        Layout::vertical(constraints).spacing(u16::from(area.height > 26)).areas(area);

    if sentences.is_empty() {
        Paragraph::new(all_clear.as_str())
            .style(theme::QUIET)
            .wrap(Wrap { trim: true })
            .render(findings, buffer);
    }
    for (index, (text, height)) in sentences.iter().zip(heights).enumerate() {
        let style = if index == selected { theme::SELECTED.bold() } else { theme::alert() };
        clickable.add(Rect { height, ..findings }.intersection(findings), Click::Item(index));
        Paragraph::new(if height == 1 { fit::head(text, area.width.into()) } else { text.clone() })
            .style(style)
            .wrap(Wrap { trim: true })
            .render(Rect { height, ..findings }.intersection(findings), buffer);
        findings = Rect { y: findings.y + height, ..findings }.intersection(findings);
    }
    trends(buffer, timelines, state, clickable);
    table::draw(
        buffer,
        top,
        &tops,
        table::Viewport {
            selected: selected.checked_sub(sentences.len()),
            items_before: sentences.len(),
            ..Default::default()
        },
        clickable,
    );
}
