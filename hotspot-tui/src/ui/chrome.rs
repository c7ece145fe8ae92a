//! Draws what is around every page: the header, the tabs, the footer and the help.

use ratatui::{
    Frame,
    buffer::Buffer,
    layout::{Constraint, Rect},
    text::{Line, Span},
    widgets::{Block, Clear, Paragraph, Widget, Wrap},
};
use unicode_width::UnicodeWidthStr;

use super::{
    fit,
    keys::{BINDINGS, Hint},
    state::{Origin, Prompt, State},
    theme,
};
use crate::{
    model::{Window, share, sum, tree::Grouping},
    output::text::describe_jvm,
    units::{duration, percent, printable},
};

const ASK_JVM: &str = "This runs a full collection, which pauses the JVM (seconds on a large heap). y asks; any other key does not.";
const INLINING_NOTE: &str = "-XX:+DebugNonSafepoints places samples better within inlined methods.";

/// The left part gives way to the right.
fn two_ends(buffer: &mut Buffer, area: Rect, left: Line, right: Line) {
    left.render(Rect { width: area.width.saturating_sub(right.width() as u16 + 1), ..area }, buffer);
    right.right_aligned().render(area, buffer);
}

pub fn header(buffer: &mut Buffer, area: Rect, state: &State) {
    let snapshot = state.shown();
    let mut right = Vec::new();
    if let Origin::Diff(before) = &state.origin {
        right.push(Span::raw(format!(
            "against {} ({} and {})",
            before.jvm.pid,
            duration(before.total.duration_ns),
            duration(snapshot.total.duration_ns)
        )));
    } else {
        let uptime = snapshot
            .jvm
            .uptime_at_attach_ns
            .map(|uptime| duration(uptime.saturating_add(snapshot.now.at_ns)));
        right.extend(uptime.map(|uptime| Span::raw(format!("up {uptime}  "))));
        let recent = || snapshot.history.iter().rev().take(5).map(|tick| &tick.figures);
        let cost_ns = sum(recent().map(|figures| figures.cost_ns));
        let base_ns = sum(recent().map(|figures| figures.cpu_ns.max(figures.duration_ns)));
        right.push(Span::raw(format!("cost {}", percent(share(cost_ns, base_ns)))));
        let gap = snapshot.total.gap_ns.filter(|&gap_ns| gap_ns != 0);
        right.extend(gap.map(|gap_ns| Span::styled(format!("  gap {}", duration(gap_ns)), theme::alert())));
        right.extend(
            Some(snapshot.total.lost.events())
                .filter(|&lost| lost != 0)
                .map(|lost| Span::styled(format!("  lost {lost}"), theme::alert())),
        );
    }
    let status = match state.origin {
        Origin::Diff(_) => "DIFF",
        Origin::File => "FILE",
        Origin::Live if state.frozen.is_some() => "PAUSED",
        Origin::Live if snapshot.has_exited => "EXITED",
        Origin::Live if snapshot.failure.is_some() => "FAILED",
        Origin::Live => "",
    };
    right.extend(
        [Span::raw(" "), Span::styled(format!(" {status} "), theme::SELECTED.bold())]
            .into_iter()
            .filter(|_| !status.is_empty()),
    );
    let right = Line::from(right);
    let mut jvm = snapshot.jvm.clone();
    let spare = usize::from(area.width).saturating_sub(
        right.width() + 1 + describe_jvm(&crate::model::JvmFacts { main_class: None, ..jvm.clone() }).width(),
    );
    jvm.main_class =
        jvm.main_class.map(|main| fit::name(&printable(main.rsplit('/').next().unwrap_or_default()), spare));
    two_ends(buffer, area, Line::styled(describe_jvm(&jvm), theme::STRONG), right);
}

pub fn tabs(buffer: &mut Buffer, area: Rect, state: &State) {
    let whole_width: usize = state.tabs.iter().map(|tab| " 1 ".len() + tab.title.len()).sum();
    let spare = usize::from(area.width).checked_sub(whole_width);
    let labels = state.tabs.iter().enumerate().map(|(index, tab)| {
        let label =
            format!(" {} {}", (index + 1) % 10, if spare.is_some() { tab.title } else { tab.short_title });
        let label = if spare >= Some(state.tabs.len()) { label + " " } else { label };
        Span::styled(
            label,
            if index == state.tab { theme::accent().reversed().bold() } else { Default::default() },
        )
    });
    Line::from_iter(labels).render(area, buffer);
}

/// The tab's pages or the way back, and on the right what limits the view.
pub fn location(buffer: &mut Buffer, area: Rect, state: &State) {
    let tab = &state.tabs[state.tab];
    let place = state.place();
    let snapshot = state.shown();
    let mut limits = Vec::new();
    limits
        .extend((!place.lens.filter.is_empty()).then(|| format!("/{}", printable(&place.lens.filter.text))));
    match place.lens.grouping {
        Grouping::Merged => {}
        Grouping::Threads => limits.push("by thread".to_owned()),
        Grouping::Pools => limits.push("by pool".to_owned()),
    }
    let ago = state
        .cursor
        .and_then(|cursor| snapshot.history.get(cursor))
        .map(|tick| duration(snapshot.now.at_ns.saturating_sub(tick.moment.at_ns)));
    limits.push(match (state.window, ago) {
        _ if state.is_diff() => "per second".to_owned(),
        (Window::All, None) => format!("all {}", duration(snapshot.total.duration_ns)),
        (Window::Seconds(seconds), None) => format!("last {seconds} s"),
        (Window::All, Some(ago)) => format!("up to {ago} ago"),
        (Window::Seconds(seconds), Some(ago)) => format!("{seconds} s, {ago} ago"),
    });
    limits.extend(state.slow_pace().map(|seconds| format!("every {seconds} s")));
    let right = Line::from(Span::styled(limits.join("  "), theme::accent()));
    let left = if tab.drilled.is_empty() {
        let page = |(index, place): (usize, &super::tabs::Place)| {
            let title =
                if state.is_diff() && tab.pages.len() == 1 { "Changes" } else { place.page.kind.title };
            if index == tab.current {
                Span::styled(format!("[{title}]"), theme::STRONG)
            } else {
                Span::styled(format!(" {title} "), theme::QUIET)
            }
        };
        Line::from_iter(tab.pages.iter().enumerate().map(page))
    } else {
        let title = place.page.kind.title;
        let room = usize::from(area.width).saturating_sub(right.width() + title.len() + 7);
        Line::styled(
            format!(
                "‹ {title} of {}",
                fit::name(&printable(place.crumb.as_deref().unwrap_or("this thread")), room)
            ),
            theme::STRONG,
        )
    };
    two_ends(buffer, area, left, right);
}

/// A message that takes the footer's place, and may need more than its one line.
pub fn message(state: &State) -> Option<String> {
    match state.prompt {
        Some(Prompt::AskJvm) => Some(ASK_JVM.to_owned()),
        _ => state.notice.as_deref().map(|notice| printable(notice).into_owned()),
    }
}

pub fn footer(frame: &mut Frame, area: Rect, state: &State) {
    if let Some(Prompt::Filter { input, .. }) = &state.prompt {
        frame.set_cursor_position((
            (input.visual_cursor() as u16).saturating_add(1).min(area.width.saturating_sub(1)),
            area.y,
        ));
        return frame.render_widget(Line::raw(format!("/{}", printable(input.value()))), area);
    }
    if let Some(message) = message(state) {
        return frame
            .render_widget(Paragraph::new(message).style(theme::STRONG).wrap(Wrap { trim: true }), area);
    }
    let is_offered = |action| {
        state.allows(action)
            && (action != super::keys::Action::Earlier || !state.is_live() || state.frozen.is_some())
    };
    let mut line = Line::default();
    for Hint { key, word } in BINDINGS
        .iter()
        .filter(|binding| binding.actions.first().is_some_and(|&(_, action)| is_offered(action)))
        .filter_map(|binding| binding.hint)
    {
        if line.width() + key.len() + word.len() < usize::from(area.width) {
            line.extend([Span::styled(key, theme::accent().bold()), Span::raw(format!(" {word}  "))]);
        }
    }
    frame.render_widget(line, area);
}

pub fn help(buffer: &mut Buffer, screen: Rect) {
    let key = |binding: &super::keys::Binding| {
        Line::from(vec![
            Span::styled(format!("{:<24}", binding.keys), theme::accent().bold()),
            Span::raw(binding.help),
        ])
    };
    let lines: Vec<Line> =
        BINDINGS.iter().map(key).chain([Line::styled(INLINING_NOTE, theme::QUIET)]).collect();
    let area = screen.centered(Constraint::Length(80), Constraint::Length(lines.len() as u16 + 2));
    Clear.render(area, buffer);
    Paragraph::new(lines)
        .wrap(Wrap { trim: false })
        .block(Block::bordered().title(" Keys "))
        .render(area, buffer);
}
