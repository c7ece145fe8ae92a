//! A recording's timelines. Their columns are stretches of time, and under them are the findings and the clock.

use ratatui::{buffer::Buffer, layout::Rect, text::Line, widgets::Widget};

use super::{
    keys::Action,
    mouse::{Click, Clickable},
    replay::Replay,
    theme,
};
use crate::{
    local_time::show,
    model::{HOUR, Merge, Point, Span},
    view::overview::Trend,
};

pub const HEIGHT: u16 = 2;

pub struct Columns<'a> {
    replay: &'a Replay,
    spans: Vec<Span>,
}

impl<'a> Columns<'a> {
    pub fn new(replay: &'a Replay, width: u16) -> Self {
        let sight = replay.in_sight();
        let edge = |column: u16| {
            sight.start + (u128::from(sight.length()) * u128::from(column) / u128::from(width)) as u64
        };
        Self {
            replay,
            spans: (0..width).map(|column| Span { start: edge(column), end: edge(column + 1) }).collect(),
        }
    }

    fn points(&self, span: Span) -> impl Iterator<Item = &Point> {
        let points = &self.replay.points;
        points[points.partition_point(|point| point.at_ns <= span.start)..]
            .iter()
            .take_while(move |point| point.span().start < span.end)
    }

    /// Each column has its highest, so that a spike shows at any zoom.
    pub fn values(&self, trend: &Trend) -> Vec<Option<f64>> {
        let value = |point: &Point| (trend.value)(&point.to_tick(None), None);
        self.spans.iter().map(|&span| self.points(span).filter_map(value).reduce(f64::max)).collect()
    }

    pub fn value_of_chosen(&self, trend: &Trend) -> Option<f64> {
        let mut sum = Point::default();
        self.points(self.replay.chosen).for_each(|point| sum.merge(point));
        (trend.value)(&sum.to_tick(None), None)
    }

    fn each(&self, chart: Rect) -> impl Iterator<Item = (Rect, Span)> {
        self.spans.iter().zip(chart.columns()).map(|(&span, column)| (column, span))
    }

    /// Marks the chosen time, and lets a click choose another.
    pub fn mark(&self, buffer: &mut Buffer, chart: Rect, clickable: &mut Clickable) {
        let chosen = self.replay.chosen;
        for (column, span) in self.each(chart) {
            clickable.add(column, Click::Does(Action::Time(span)));
            let is_chosen = (chosen.start..chosen.end).contains(&span.middle())
                || (span.start..span.end).contains(&chosen.middle());
            if is_chosen && !self.replay.is_whole() {
                buffer.set_style(column, theme::SELECTED);
            }
        }
    }

    /// The three areas are side by side, and `HEIGHT` high.
    pub fn draw_ruler(
        &self,
        buffer: &mut Buffer,
        [label, chart, after]: [Rect; 3],
        is_narrowed: bool,
        clickable: &mut Clickable,
    ) {
        let line = |area: Rect, index: u16| Rect { y: area.y + index, height: 1, ..area }.intersection(area);
        let episodes = &self.replay.episodes;
        let chosen = episodes.iter().filter(|episode| episode.span.reaches_into(self.replay.chosen)).count();
        Line::raw(format!("{:<10} {chosen:>12}", "Findings")).render(line(label, 0), buffer);
        Line::styled(format!(" {} in all", episodes.len()), theme::QUIET).render(line(after, 0), buffer);
        for (column, span) in self.each(line(chart, 0)) {
            let mark = match self.points(span).next() {
                _ if episodes.iter().any(|episode| (span.start..span.end).contains(&episode.span.start)) => {
                    Line::styled("!", theme::alert())
                }
                None => Line::raw(" "),
                _ if episodes.iter().any(|episode| episode.span.intersection(span).length() != 0) => {
                    Line::styled("━", theme::alert())
                }
                _ => Line::styled("─", theme::QUIET),
            };
            mark.render(column, buffer);
        }
        self.mark(buffer, line(chart, 0), clickable);

        let sight = self.replay.in_sight();
        let pattern = if sight.length() > 12 * HOUR { "%m-%d %H:%M" } else { "%H:%M:%S" };
        let time = |time| Line::styled(show(time, pattern), theme::QUIET);
        time(sight.start).render(line(chart, 1), buffer);
        time(sight.end).right_aligned().render(line(chart, 1), buffer);
        if chart.width >= 36 {
            time(sight.middle()).centered().render(line(chart, 1), buffer);
        }
        Line::styled(show(sight.end, " %Z"), theme::QUIET).render(line(after, 1), buffer);
        Line::styled(if is_narrowed { "of the whole JVM" } else { "" }, theme::QUIET)
            .render(line(label, 1), buffer);
    }
}
