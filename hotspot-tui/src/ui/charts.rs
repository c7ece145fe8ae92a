//! Draws the panels under a table, and timelines.

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
    text::{Line, Span},
    widgets::{Block, Borders, Paragraph, Sparkline, Widget, Wrap},
};

use super::{fit, table, theme};
use crate::{
    friendly::readable,
    model::{Bucket, Distribution, share},
    units,
    view::Panel,
};

const MIN_PANEL_WIDTH: u16 = 25;

/// The newest value is on the right. `cursor` is an index into `values`, and is kept in sight.
pub fn timeline(buffer: &mut Buffer, area: Rect, values: &[u64], cursor: Option<usize>) {
    let width = usize::from(area.width);
    let end = cursor.map_or(values.len(), |cursor| (cursor + width / 4 + 1).max(width).min(values.len()));
    let shown = &values[end.saturating_sub(width)..end];
    let chart = Rect { x: area.x + (width - shown.len()) as u16, width: shown.len() as u16, ..area };
    // Scaled here, so that any value above zero gets a mark, and the peak stays clear of what is above.
    let top = shown.iter().copied().max().unwrap_or(0);
    let steps = u64::from(area.height) * 8;
    Sparkline::default()
        .data(shown.iter().map(|&value| (share(value, top) * steps.saturating_sub(3) as f64).ceil() as u64))
        .max(steps)
        .style(theme::accent())
        .render(chart, buffer);
    if let Some(column) = cursor.and_then(|cursor| cursor.checked_sub(end - shown.len())) {
        buffer.set_style(
            Rect { x: chart.x.saturating_add(column as u16), width: 1, ..chart }.intersection(area),
            theme::SELECTED,
        );
    }
}

fn histogram(buffer: &mut Buffer, area: Rect, values: &Distribution, unit: fn(u64) -> String) {
    let buckets = values.buckets(area.height.into());
    let top = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(0);
    let label = buckets.iter().map(|bucket| unit(bucket.from).chars().count()).max().unwrap_or(0);
    let digits = buckets.iter().map(|bucket| units::count(bucket.count).len()).max().unwrap_or(0);
    let room = usize::from(area.width).saturating_sub(label + digits + 4);
    let line = |bucket: &Bucket| {
        Line::from(vec![
            Span::raw(format!("≥ {:>label$} {:>digits$} ", unit(bucket.from), units::count(bucket.count))),
            Span::styled(fit::bar(share(bucket.count, top), room), theme::accent()),
        ])
    };
    Paragraph::new(buckets.iter().map(line).collect::<Vec<_>>()).render(area, buffer);
}

pub fn panels(buffer: &mut Buffer, area: Rect, panels: &[Panel]) {
    let panels = &panels[..panels.len().min(usize::from(area.width / MIN_PANEL_WIDTH).max(1))];
    let weight = |panel: &Panel| Constraint::Fill(if matches!(panel, Panel::Histogram(..)) { 3 } else { 4 });
    for (panel, &area) in
        panels.iter().zip(Layout::horizontal(panels.iter().map(weight)).spacing(1).split(area).iter())
    {
        let (Panel::Table(title, _)
        | Panel::Histogram(title, ..)
        | Panel::Timeline(title, _)
        | Panel::Note(title, _)) = panel;
        let block = Block::new()
            .borders(Borders::TOP)
            .border_style(theme::QUIET)
            .title(Span::styled(format!("{title} "), theme::STRONG.not_dim()));
        let inner = block.inner(area);
        block.render(area, buffer);
        match panel {
            Panel::Table(_, rows) if !rows.rows.is_empty() => {
                table::draw(buffer, inner, rows, table::Viewport::default(), &mut Default::default())
            }
            Panel::Histogram(_, values, unit) if values.count() != 0 => {
                histogram(buffer, inner, values, *unit)
            }
            Panel::Timeline(_, values) if values.iter().any(|&value| value != 0) => {
                timeline(buffer, inner, values, None)
            }
            Panel::Note(_, text) => {
                Paragraph::new(readable(text)).wrap(Wrap { trim: true }).render(inner, buffer)
            }
            _ => Line::styled("none recorded", theme::QUIET).render(inner, buffer),
        }
    }
}
