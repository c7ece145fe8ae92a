//! What the dashboard shows. Nothing here touches a terminal, so tests drive it directly.

use super::{
    Pace,
    mouse::Clickable,
    tabs::{Body, Place, Tab},
};
use crate::{
    clock::thread_cpu_ns,
    filter::Filter,
    model::{Depth, Focus, Frame, Scene, Snapshot, Update, Window},
    units::duration,
    view::{self, Lens, PageKind, Panel, Row, Shape, changes, overview, own_code},
};

pub enum Origin {
    Live,
    File,
    /// With the snapshot from before.
    Diff(Box<Snapshot>),
    /// The snapshot is of its chosen time.
    Recording(Box<super::Replay>),
}

pub enum Prompt {
    Help,
    Filter { input: tui_input::Input, before: Filter },
    AskJvm,
}

/// What was worked out from the snapshot for the current page. It is kept until either changes.
pub struct Content {
    pub body: Body,
    pub summary: String,
    pub status: Option<crate::model::Status>,
    pub why_empty: String,
    /// Whether this page can be narrowed to a thread.
    pub is_by_thread: bool,
    pub panels: Vec<Panel>,
}

pub struct State {
    pub live: Snapshot,
    pub frozen: Option<Snapshot>,
    pub origin: Origin,
    pub tabs: Vec<Tab>,
    pub tab: usize,
    pub window: Window,
    /// An index into the history.
    pub cursor: Option<usize>,
    pub focus: Option<Focus>,
    pub depth: Depth,
    pub prompt: Option<Prompt>,
    pub notice: Option<String>,
    pub content: Content,
    pub pace: Pace,
    /// How many rows the table had room for when it was last drawn.
    pub page_rows: usize,
    pub clickable: Clickable,
}

impl State {
    pub fn new(live: Snapshot, origin: Origin, filter: &Filter) -> Self {
        let tab = |title, short_title, kinds: &[&'static PageKind]| {
            let mut kinds = kinds.to_vec();
            if matches!(origin, Origin::Diff(_)) {
                let mut seen = std::collections::BTreeSet::new();
                kinds.retain(|&kind| seen.insert(kind.view) || kind.whole().is(&own_code::PAGE));
            }
            let place = |kind: &'static PageKind| {
                Place::new(kind.whole(), Lens { filter: filter.clone(), ..Lens::default() })
            };
            Tab {
                title,
                short_title,
                pages: kinds.into_iter().map(place).collect(),
                current: 0,
                drilled: Vec::new(),
            }
        };
        let content = Content {
            body: Body::Table(Default::default()),
            summary: String::new(),
            status: None,
            why_empty: String::new(),
            is_by_thread: false,
            panels: Vec::new(),
        };
        let mut tabs = vec![tab("Overview", "Ovr", &[&overview::PAGE])];
        tabs.extend(view::tabs().map(|(_, listed)| tab(listed.title, listed.short_title, listed.pages)));
        let mut state = Self {
            live,
            frozen: None,
            origin,
            tabs,
            tab: 0,
            window: Window::All,
            cursor: None,
            focus: None,
            depth: Depth::Java,
            prompt: None,
            notice: None,
            content,
            pace: Pace::default(),
            page_rows: 10,
            clickable: Clickable::default(),
        };
        state.rebuild();
        state
    }

    pub fn shown(&self) -> &Snapshot {
        self.frozen.as_ref().unwrap_or(&self.live)
    }

    pub fn is_live(&self) -> bool {
        matches!(self.origin, Origin::Live) && !self.live.has_exited && self.live.failure.is_none()
    }

    pub fn is_diff(&self) -> bool {
        matches!(self.origin, Origin::Diff(_))
    }

    pub fn place(&self) -> &Place {
        self.tabs[self.tab].place()
    }

    pub fn place_mut(&mut self) -> &mut Place {
        self.tabs[self.tab].place_mut()
    }

    pub fn selected_row(&self) -> Option<&Row> {
        if let Body::Table(table) = &self.content.body { table.rows.get(self.place().index) } else { None }
    }

    /// The seconds between updates of a page that is too costly to update each second.
    pub fn slow_pace(&self) -> Option<u64> {
        self.pace
            .pause()
            .filter(|_| self.is_live() && self.frozen.is_none() && self.live.statuses.exact.is_empty())
    }

    /// True if the screen has changed.
    pub fn apply(&mut self, update: Update, was_asked_for: bool) -> bool {
        let has_exited = update.has_exited;
        if let Some(gap_ns @ 1..) = update.tick.figures.gap_ns {
            self.notice = Some(format!("Attached again. A gap of {} is in no figure.", duration(gap_ns)));
        }
        let is_due = self.pace.is_due_after(&update.tick.figures)
            || was_asked_for
            || has_exited
            || !update.statuses.exact.is_empty()
            || !self.live.statuses.exact.is_empty();
        self.live.apply(update);
        if self.frozen.is_none() && is_due {
            self.rebuild();
        }
        if has_exited {
            self.notice = Some("The JVM has exited. This is its last state: w saves it, q quits.".to_owned());
        }
        self.frozen.is_none() || has_exited || was_asked_for
    }

    pub fn fail(&mut self, why: String) {
        self.notice = Some(format!("Collection stopped early: {why}. w saves what was gathered, q quits."));
        self.frozen.iter_mut().for_each(|frozen| frozen.failure = Some(why.clone()));
        self.live.failure = Some(why);
    }

    fn is_by_thread(&self, scene: &Scene) -> bool {
        self.place().page.view().is_none_or(|view| Focus::narrows(scene, view))
    }

    fn scene(&self) -> Scene<'_> {
        let whole = self.shown().scene(self.window, self.cursor);
        let focus = self.focus.as_ref().filter(|_| self.is_by_thread(&whole));
        whole.narrowed(focus)
    }

    fn body(&self, scene: &Scene) -> Body {
        let place = self.place();
        if let Origin::Diff(before) = &self.origin {
            let before = &before.scene(Window::All, None);
            let changed = match place.page.is(&own_code::PAGE) {
                true => changes::of_own_code(before, scene),
                false => changes::between(before, scene, place.page.view()),
            };
            return Body::Table(changes::table(&changed).filtered(&place.lens.filter));
        }
        if let Shape::Tree(stacks) = place.page.kind.shape
            && place.flame_root.is_some()
        {
            let tree = view::stacks::flame(scene, stacks, &place.page.subject, &place.lens);
            // Zooming and searching show every frame.
            let is_folded = place.flame_root == Some(0) && place.lens.filter.is_empty();
            let is_framework = |frame: &Frame| is_folded && scene.snapshot.own_code.is_framework(frame);
            return Body::Flame(tree.without_go_betweens(is_framework));
        }
        let mut table = place.page.table(scene, &place.lens);
        if let Some(column) = place.sort.filter(|_| table.sorted_by.is_some()) {
            table = table.sorted_on(column);
        }
        if place.is_inverted && table.sorted_by.is_some() {
            table.rows.reverse();
        }
        Body::Table(table)
    }

    pub fn rebuild(&mut self) {
        let began = thread_cpu_ns();
        self.place_mut().lens.depth = self.depth;
        let scene = self.scene();
        let place = self.place();
        let body = self.body(&scene);
        let (index, row) = match &body {
            Body::Table(table) => {
                let found = place.selected.and_then(|id| table.rows.iter().position(|row| row.id == id));
                let otherwise = if place.selected.is_some() { place.index } else { table.first_choice };
                let index = found.unwrap_or(otherwise.min(table.rows.len().saturating_sub(1)));
                (index, table.rows.get(index))
            }
            Body::Flame(tree) => (place.selected.and_then(|id| tree.find(id)).unwrap_or(0), None),
        };
        let has_panels = matches!(body, Body::Table(_)) && !self.is_diff();
        let panels = if has_panels { place.page.panels(&scene, &place.lens, row) } else { Vec::new() };
        let view = place.page.view().filter(|_| !self.is_diff());
        let why_empty = if self.is_diff() {
            "Nothing to compare: neither snapshot has rows here, or one lacks this view.".to_owned()
        } else {
            view::why_empty(&place.page, &scene, &place.lens)
        };
        let summary = view.map(|view| view::summary(&scene, view)).unwrap_or_default();
        let status = view.map(|view| view::status(&scene, view));
        let is_by_thread = self.is_by_thread(&scene);
        self.content = Content { body, summary, status, why_empty, is_by_thread, panels };
        self.place_mut().index = index;
        self.pace.built(thread_cpu_ns().saturating_sub(began));
    }

    /// Only the panels depend on the selection, so the table is kept.
    pub fn select(&mut self, index: usize) {
        let (index, id) = match &self.content.body {
            Body::Table(table) => {
                let index = index.min(table.rows.len().saturating_sub(1));
                (index, table.rows.get(index).map(|row| row.id))
            }
            Body::Flame(tree) => (index, tree.nodes.get(index).map(|node| node.id)),
        };
        self.place_mut().index = index;
        self.place_mut().selected = id;
        if self.selected_row().is_some() && !self.is_diff() {
            self.content.panels =
                self.place().page.panels(&self.scene(), &self.place().lens, self.selected_row());
        }
    }
}
