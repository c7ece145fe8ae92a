//! What each key does to the state.

use crossterm::event::{Event, KeyCode, KeyEvent};
use tui_input::backend::crossterm::EventHandler;

use super::{
    keys::{self, Action},
    state::{Prompt, State},
    tabs::{Body, Place},
};
use crate::{
    engine::Instruction,
    filter::Filter,
    model::{CensusStage, Depth, Focus, Name, StackView, View, Window, tree::Grouping},
    sources::{CensusOrder, Urgency, exact_flag},
    view::{Lens, Page, Row, Shape, Subject, calls, heap, overview, tree::id_of_run},
};

/// What the state cannot do by itself.
pub enum Effect {
    Quit,
    List,
    Save,
    Send(Instruction),
}

impl State {
    pub fn on_key(&mut self, key: KeyEvent) -> Option<Effect> {
        let action = keys::action(key);
        let is_interrupt = action == Some(Action::Quit) && key.code != KeyCode::Char('q');
        self.notice = None;
        match self.prompt.take() {
            _ if is_interrupt => Some(Effect::Quit),
            None => self.act(action?),
            Some(Prompt::Help) => (action == Some(Action::Quit)).then_some(Effect::Quit),
            Some(Prompt::AskJvm) => (key.code == KeyCode::Char('y')).then(|| {
                self.notice = Some("Asking the JVM…".to_owned());
                Effect::Send(Instruction::Survey { loaders: Some(Urgency::AskJvm), awaits_census: false })
            }),
            Some(Prompt::Filter { mut input, before }) => {
                input.handle_event(&Event::Key(key));
                self.place_mut().lens.filter =
                    if key.code == KeyCode::Esc { before.clone() } else { Filter::new(input.value()) };
                self.prompt = (!matches!(key.code, KeyCode::Esc | KeyCode::Enter))
                    .then_some(Prompt::Filter { input, before });
                self.rebuild();
                None
            }
        }
    }

    /// Whether an action would do anything here. The footer offers only those that would.
    pub fn allows(&self, action: Action) -> bool {
        let tab = &self.tabs[self.tab];
        let place = self.place();
        let is_flame = place.flame_root.is_some();
        match action {
            Action::NextPage => tab.pages.len() > 1,
            Action::Drill => {
                is_flame
                    || self.selected_row().is_some_and(|row| {
                        row.target.is_some()
                            || row.is_open.is_some()
                            || matches!(row.subject, Subject::Threads(_))
                    })
            }
            Action::Back => {
                !tab.drilled.is_empty() || !place.lens.filter.is_empty() || is_flame || self.focus.is_some()
            }
            Action::Pause | Action::Reset => self.is_live() || self.frozen.is_some(),
            Action::Earlier | Action::Later | Action::Window => {
                let has_only_an_outline = self.live.history.is_empty() && !self.live.outline.is_empty();
                self.replay().is_some() || !self.is_diff() && !has_only_an_outline
            }
            Action::Save => !self.is_diff(),
            Action::ZoomIn | Action::ZoomOut | Action::Time(_) | Action::List => self.replay().is_some(),
            Action::EarlierFinding | Action::LaterFinding => self.replay().is_some(),
            Action::Flame => {
                let has_tree =
                    tab.pages.iter().any(|other| other.is_tree() && other.page.view() == place.page.view());
                !self.is_diff() && (place.is_tree() || has_tree)
            }
            Action::Native => {
                let has_cpu_tree =
                    matches!(place.page.kind.shape, Shape::Tree(StackView::Calls | StackView::Wall));
                !self.is_diff()
                    && (has_cpu_tree && place.page.subject == Subject::All || place.page.is(&calls::METHODS))
            }
            Action::Group => {
                !self.is_diff()
                    && place.is_tree()
                    && !matches!(place.page.subject, Subject::Method(_))
                    && place.page.view() != Some(View::Heap)
            }
            Action::Filter => !place.page.is(&overview::PAGE) || self.is_diff(),
            Action::Sort | Action::SortBy(_) | Action::Invert => {
                matches!(&self.content.body, Body::Table(table) if table.sorted_by.is_some())
            }
            Action::Exact => self.is_live() && place.page.view().and_then(exact_flag).is_some(),
            Action::Ask => self.is_live() && matches!(place.page.view(), Some(View::Loaders | View::Classes)),
            Action::Census | Action::FullSpeed => {
                self.is_live()
                    && place.page.view() == Some(View::Heap)
                    && self.live.scene(Window::All, None).has(View::Heap)
            }
            _ => true,
        }
    }

    pub(super) fn act(&mut self, action: Action) -> Option<Effect> {
        if !self.allows(action) {
            return None;
        }
        let watched = self.watched_thread();
        let view = self.place().page.view();
        match action {
            Action::Quit => return Some(Effect::Quit),
            Action::Save => return Some(Effect::Save),
            Action::List => return Some(Effect::List),
            Action::Earlier | Action::Later | Action::Window if self.replay().is_some() => {
                self.move_in_time(action)
            }
            Action::ZoomIn
            | Action::ZoomOut
            | Action::Time(_)
            | Action::EarlierFinding
            | Action::LaterFinding => self.move_in_time(action),
            // The terminal sees to it, whatever the state.
            Action::Suspend => {}
            Action::Exact => return self.toggle_exact(),
            Action::FullSpeed => return Some(Effect::Send(Instruction::Census(CensusOrder::FullSpeed))),
            Action::Census => {
                let is_off = self.live.censuses.stage == CensusStage::Off;
                self.notice = (!is_off).then(|| "The census is cancelled. c starts it again.".to_owned());
                return Some(Effect::Send(Instruction::Census(if is_off {
                    CensusOrder::Start
                } else {
                    CensusOrder::Cancel
                })));
            }
            Action::Up
            | Action::Down
            | Action::PageUp
            | Action::PageDown
            | Action::Top
            | Action::Bottom
            | Action::Left
            | Action::Right => {
                self.travel(action);
                return None;
            }
            Action::Help => self.prompt = Some(Prompt::Help),
            Action::Ask => self.prompt = Some(Prompt::AskJvm),
            Action::Filter => {
                let before = self.place().lens.filter.clone();
                self.prompt = Some(Prompt::Filter { input: before.text.as_str().into(), before });
            }
            Action::Tab(tab) if tab == self.tab => self.tabs[tab].drilled.clear(),
            Action::Tab(tab) => self.tab = tab,
            Action::NextTab => self.tab = (self.tab + 1) % self.tabs.len(),
            Action::PreviousTab => self.tab = (self.tab + self.tabs.len() - 1) % self.tabs.len(),
            Action::NextPage | Action::Page(_) => {
                let tab = &mut self.tabs[self.tab];
                tab.drilled.clear();
                tab.current =
                    if let Action::Page(page) = action { page } else { tab.current + 1 } % tab.pages.len();
            }
            Action::Native => {
                self.depth = if self.depth == Depth::Java { Depth::Native } else { Depth::Java }
            }
            Action::SortBy(column) => {
                let is_again =
                    matches!(&self.content.body, Body::Table(table) if table.sorted_by == Some(column));
                let place = self.place_mut();
                place.is_inverted = is_again && !place.is_inverted;
                place.sort = Some(column);
            }
            Action::Drill => self.drill(),
            Action::Back => self.back(),
            Action::Flame => self.toggle_flame(),
            Action::Pause => {
                self.frozen = if self.frozen.is_some() { None } else { Some(self.live.clone()) };
                self.leave_the_past();
            }
            Action::Earlier | Action::Later => self.step(action == Action::Earlier),
            Action::Window => {
                self.window = match self.window {
                    Window::All => Window::Seconds(1),
                    Window::Seconds(1) => Window::Seconds(10),
                    Window::Seconds(10) => Window::Seconds(60),
                    Window::Seconds(_) => Window::All,
                }
            }
            Action::Reset => {
                self.live.reset();
                self.frozen = None;
                self.leave_the_past();
            }
            Action::Sort => {
                let Body::Table(table) = &self.content.body else { return None };
                self.place_mut().sort = table.sorted_by.map(|column| (column + 1) % table.columns.len());
            }
            Action::Invert => self.place_mut().is_inverted ^= true,
            Action::Group => {
                let grouping = &mut self.place_mut().lens.grouping;
                *grouping = match grouping {
                    Grouping::Merged => Grouping::Threads,
                    Grouping::Threads => Grouping::Pools,
                    Grouping::Pools => Grouping::Merged,
                };
            }
        }
        self.rebuild();
        if view != Some(View::Loaders) && self.place().page.view() == Some(View::Loaders) {
            return Some(Effect::Send(Instruction::RefreshLoaders));
        }
        if let Some(order) = self.census_order(action, view) {
            return Some(Effect::Send(Instruction::Census(order)));
        }
        (self.watched_thread() != watched)
            .then(|| Effect::Send(Instruction::WatchThread(self.watched_thread())))
    }

    /// For the page that `action` has led to, from one of the view `before`.
    fn census_order(&self, action: Action, before: Option<View>) -> Option<CensusOrder> {
        let page = Some(&self.place().page).filter(|page| page.view() == Some(View::Heap))?;
        let has_no_chain = page.is(&heap::CHAIN) && self.selected_row().is_none() && action == Action::Drill;
        let class = page.subject.label().filter(|_| has_no_chain);
        class.map(CensusOrder::Trace).or((before != Some(View::Heap)).then_some(CensusOrder::Start))
    }

    fn watched_thread(&self) -> Option<u32> {
        if let Subject::Thread(os_id) = self.place().page.subject { Some(os_id) } else { None }
    }

    fn toggle_exact(&mut self) -> Option<Effect> {
        let view = self.place().page.view()?;
        let statuses = &self.live.statuses;
        self.notice = statuses.exact_obstacles.get(&view).map(|why| format!("No exact mode: {why}."));
        self.notice.is_none().then(|| Effect::Send(Instruction::Exact(view, !statuses.exact.contains(&view))))
    }

    fn leave_the_past(&mut self) {
        if self.cursor.take().is_some() && self.window == Window::Seconds(1) {
            self.window = Window::All;
        }
    }

    fn step(&mut self, is_earlier: bool) {
        if self.is_live() && self.frozen.is_none() {
            self.frozen = Some(self.live.clone());
        }
        let Some(last) = self.shown().history.len().checked_sub(1) else { return };
        match (self.cursor, is_earlier) {
            (None, true) => {
                self.cursor = Some(last.saturating_sub(1));
                // All time up to a moment would hide that moment.
                self.window = if self.window == Window::All { Window::Seconds(1) } else { self.window };
            }
            (Some(cursor), true) => self.cursor = Some(cursor.saturating_sub(1)),
            (Some(cursor), false) if cursor < last => self.cursor = Some(cursor + 1),
            (_, false) => self.leave_the_past(),
        }
    }

    fn travel(&mut self, action: Action) {
        let index = self.place().index;
        let page = self.page_rows.max(1);
        if let Body::Flame(tree) = &self.content.body {
            let root = self.place().flame_root.and_then(|id| tree.find(id)).unwrap_or(0);
            return self.select(super::flame::neighbour(tree, root, index, action, page));
        }
        let (is_open, parent) = self.selected_row().map_or((None, None), |row| (row.is_open, row.parent));
        match action {
            Action::Right if self.selected_row().is_some_and(|row| row.is_run) => self.fold(true),
            Action::Left if is_open == Some(true) => self.fold(false),
            Action::Right if is_open == Some(false) => self.fold(true),
            Action::Left => self.select(parent.unwrap_or(index)),
            Action::Right => self.select(index + usize::from(is_open.is_some())),
            Action::Up => self.select(index.saturating_sub(1)),
            Action::Down => self.select(index + 1),
            Action::PageUp => self.select(index.saturating_sub(page)),
            Action::PageDown => self.select(index + page),
            Action::Top => self.select(0),
            _ => self.select(usize::MAX),
        }
    }

    fn fold(&mut self, is_open: bool) {
        if let Some(&Row { id, is_run, .. }) = self.selected_row() {
            let opened = &mut self.place_mut().lens.opened;
            if is_open && is_run {
                opened.insert(id_of_run(id), true);
            } else if is_open || opened.remove(&id_of_run(id)).is_none() {
                opened.insert(id, is_open);
            }
            self.place_mut().selected = Some(id);
            self.rebuild();
        }
    }

    fn drill(&mut self) {
        if self.place().flame_root.is_some() {
            self.place_mut().flame_root = self.place().selected.or(Some(0));
            return;
        }
        let Some(row) = self.selected_row().cloned() else { return };
        let threads = self.threads_of(&row);
        self.focus = threads.clone().map(Focus).or(self.focus.take());
        let Some(page) = row.target.clone() else {
            return self.fold(row.is_open != Some(true) || row.is_run || threads.is_some());
        };
        self.place_mut().selected = Some(row.id);
        if self.place().page.is(&overview::PAGE) || page.subject == Subject::All {
            self.tab = self
                .tabs
                .iter()
                .position(|tab| tab.pages.iter().any(|place| place.page.view() == page.view()))
                .unwrap_or(0);
            let tab = &mut self.tabs[self.tab];
            tab.drilled.clear();
            if let Some(listed) = tab.pages.iter().position(|place| place.page == page) {
                tab.current = listed;
                return;
            }
        }
        let has_narrowed = threads.is_some();
        let crumb = match &page.subject {
            Subject::Thread(_) => threads,
            Subject::Method(method) => Some(method.name.as_str().into()),
            Subject::Lock(_) => row.name().cloned(),
            subject => subject.label().or_else(|| row.name().cloned()),
        };
        self.tabs[self.tab].drilled.push(Place { crumb, has_narrowed, ..Place::new(page, Lens::default()) });
    }

    /// The thread or pool that a row stands for.
    fn threads_of(&self, row: &Row) -> Option<Name> {
        match (&row.subject, &row.target) {
            (Subject::Threads(name), _) => Some(name.clone()),
            (_, &Some(Page { subject: Subject::Thread(os_id), .. })) => {
                let snapshot = self.shown();
                let alive = snapshot.now.threads.iter().map(|thread| &thread.key);
                let mut known = alive.chain(snapshot.total.threads.iter().map(|(thread, _)| thread));
                // The id 0 stands for all the threads of a pool that were not seen one by one.
                known
                    .find(|thread| thread.os_id == os_id && os_id != 0)
                    .map(|thread| &thread.name)
                    .or(row.name().filter(|_| os_id == 0))
                    .cloned()
            }
            _ => None,
        }
    }

    fn back(&mut self) {
        let is_drilled = !self.tabs[self.tab].drilled.is_empty();
        let place = self.place_mut();
        match place.flame_root {
            Some(1..) => place.flame_root = Some(0),
            _ if !place.lens.filter.is_empty() => place.lens.filter = Filter::default(),
            Some(0) if !is_drilled => self.toggle_flame(),
            _ => {
                if self.tabs[self.tab].drilled.pop().is_none_or(|left| left.has_narrowed) {
                    self.focus = None;
                }
            }
        }
    }

    fn toggle_flame(&mut self) {
        let mut wants_flame = self.place().flame_root.is_none();
        if !self.place().is_tree() {
            let view = self.place().page.view();
            let tab = &mut self.tabs[self.tab];
            tab.drilled.clear();
            let is_wanted = |place: &Place| place.is_tree() && place.page.view() == view;
            tab.current = tab.pages.iter().position(is_wanted).unwrap_or(tab.current);
            wants_flame = tab.place().is_tree();
        }
        let place = self.place_mut();
        place.flame_root = wants_flame.then_some(0);
        place.index = 0;
        place.scroll = 0;
    }
}
