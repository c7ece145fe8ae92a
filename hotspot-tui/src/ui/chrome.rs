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
    keys::{Action, BINDINGS, Hint},
    mouse::{Click, Clickable},
    state::{Origin, Prompt, State},
    theme,
};
use crate::{
    friendly::{main_name, readable},
    local_time::{DAY_AND_TIME, show},
    model::{Window, share, sum, tree::Grouping},
    output::text::describe_jvm,
    units::{duration, percent, printable},
};

const ASK_JVM: &str = "This runs a full collection, which pauses the JVM (seconds on a large heap). y asks; any other key does not.";
const FOCUS_WIDTH: usize = 20;
const INLINING_NOTE: &str = " -XX:+DebugNonSafepoints places samples better within inlined methods. ";

/// The left part gives way to the right.
fn two_ends(buffer: &mut Buffer, area: Rect, left: Line, right: Line) {
    left.render(Rect { width: area.width.saturating_sub(right.width() as u16 + 1), ..area }, buffer);
    right.right_aligned().render(area, buffer);
}

/// Spans side by side from the left of `area`, each of which does something when it is clicked.
fn buttons<'a>(
    area: Rect,
    spans: impl Iterator<Item = (Span<'a>, Action)>,
    clickable: &mut Clickable,
) -> Line<'a> {
    let mut line = Line::default();
    for (span, action) in spans {
        let place =
            Rect { x: area.x.saturating_add(line.width() as u16), width: span.width() as u16, ..area };
        clickable.add(place.intersection(area), Click::Does(action));
        line.push_span(span);
    }
    line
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
        let recent = || {
            let ticks = snapshot.history.iter().rev().take(5).map(|tick| &tick.figures);
            ticks.chain(snapshot.history.is_empty().then_some(&snapshot.total))
        };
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
        Origin::Recording(_) => "RECORDING",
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
    jvm.main_class = jvm.main_class.map(|main| fit::name(&printable(main_name(&main)), spare));
    two_ends(buffer, area, Line::styled(describe_jvm(&jvm), theme::STRONG), right);
}

pub fn tabs(buffer: &mut Buffer, area: Rect, state: &State, clickable: &mut Clickable) {
    let whole_width: usize = state.tabs.iter().map(|tab| " 1 ".len() + tab.title.len()).sum();
    let spare = usize::from(area.width).checked_sub(whole_width);
    let labels = state.tabs.iter().enumerate().map(|(index, tab)| {
        let label =
            format!(" {} {}", (index + 1) % 10, if spare.is_some() { tab.title } else { tab.short_title });
        let label = if spare >= Some(state.tabs.len()) { label + " " } else { label };
        let style = if index == state.tab { theme::accent().reversed().bold() } else { Default::default() };
        (Span::styled(label, style), Action::Tab(index))
    });
    buttons(area, labels, clickable).render(area, buffer);
}

/// The tab's pages or the way back, and on the right what limits the view.
pub fn location(buffer: &mut Buffer, area: Rect, state: &State, clickable: &mut Clickable) {
    let tab = &state.tabs[state.tab];
    let place = state.place();
    let snapshot = state.shown();
    let mut limits = Vec::new();
    limits
        .extend((!place.lens.filter.is_empty()).then(|| format!("/{}", printable(&place.lens.filter.text))));
    limits.extend(state.focus.as_ref().map(|focus| match state.content.is_by_thread {
        true => format!("only {}", fit::tail(&printable(&focus.0), FOCUS_WIDTH)),
        false => "whole JVM".to_owned(),
    }));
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
        _ if let Some(replay) = state.replay().filter(|replay| !replay.is_whole()) => {
            format!("{} from {}", duration(replay.chosen.length()), show(replay.chosen.start, DAY_AND_TIME))
        }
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
            let span = match index == tab.current {
                true => Span::styled(format!("[{title}]"), theme::STRONG),
                false => Span::styled(format!(" {title} "), theme::QUIET),
            };
            (span, Action::Page(index))
        };
        let pages: Vec<_> = tab.pages.iter().enumerate().map(page).collect();
        // The first titles give way, if the current one would be cut off.
        let room = usize::from(area.width).saturating_sub(right.width() + 1);
        let fits = |&first: &usize| {
            pages[first..=tab.current].iter().map(|(span, _)| span.width()).sum::<usize>() <= room
        };
        let first = (0..tab.current).find(fits).unwrap_or(tab.current);
        let whole = pages.into_iter().skip(first).scan(0, |used, (span, action)| {
            *used += span.width();
            (*used <= room).then_some((span, action))
        });
        buttons(area, whole, clickable)
    } else {
        let title = place.page.kind.title;
        let room = usize::from(area.width).saturating_sub(right.width() + title.len() + 7);
        let crumb = fit::name(&readable(place.crumb.as_deref().unwrap_or("this thread")), room);
        let way_back = Span::styled(format!("‹ {title} of {crumb}"), theme::STRONG);
        buttons(area, [(way_back, Action::Back)].into_iter(), clickable)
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

pub fn footer(frame: &mut Frame, area: Rect, state: &State, clickable: &mut Clickable) {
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
        state.allows(action) && (action != Action::Earlier || !state.is_live() || state.frozen.is_some())
    };
    let mut spans = Vec::new();
    let mut used = 0;
    let hints = BINDINGS.iter().filter_map(|binding| Some((binding.hint?, binding.actions.first()?.1)));
    for (Hint { key, word }, action) in hints.filter(|&(_, action)| is_offered(action)) {
        if used + key.len() + word.len() < usize::from(area.width) {
            let hint = [Span::styled(key, theme::accent().bold()), Span::raw(format!(" {word}  "))];
            used += hint.iter().map(Span::width).sum::<usize>();
            spans.extend(hint.map(|span| (span, action)));
        }
    }
    frame.render_widget(buttons(area, spans.into_iter(), clickable), area);
}

pub fn help(buffer: &mut Buffer, screen: Rect, is_recording: bool) {
    let key = |binding: &super::keys::Binding| {
        Line::from(vec![
            Span::styled(format!("{:<24}", binding.keys), theme::accent().bold()),
            Span::raw(binding.help(is_recording)),
        ])
    };
    let lines: Vec<Line> = BINDINGS.iter().filter(|binding| binding.is_for(is_recording)).map(key).collect();
    let above_footer = Rect { height: screen.height.saturating_sub(1), ..screen };
    let area = above_footer.centered(Constraint::Length(80), Constraint::Length(lines.len() as u16 + 2));
    Clear.render(area, buffer);
    Paragraph::new(lines)
        .wrap(Wrap { trim: false })
        .block(Block::bordered().title(" Keys ").title_bottom(Line::styled(INLINING_NOTE, theme::QUIET)))
        .render(area, buffer);
}
