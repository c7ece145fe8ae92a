//! A window of time in a snapshot, and the questions that every view asks of it.

use std::{borrow::Cow, cell::OnceCell, sync::LazyLock};

use super::{
    AllocationSite, Allocations, Calls, Census, Charge, Charger, Figures, Focus, Frame, Merge, Method, Mode,
    Moment, Profile, SECOND, Snapshot, Span, Stack, StackView, Status, Tally, Tick, View,
    leaders::{CHARGED, Leaders, charged_profiles, interpreted, methods, sites},
    weigh,
};

static NO_STACKS: LazyLock<Profile> = LazyLock::new(Profile::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Seconds(u64),
    All,
}

impl Snapshot {
    /// A window of time that ends with the tick at `cursor`, or else now.
    pub fn scene(&self, window: Window, cursor: Option<usize>) -> Scene<'_> {
        let end = cursor.map_or(self.history.len(), |cursor| (cursor + 1).min(self.history.len()));
        let moment =
            cursor.and_then(|cursor| self.history.get(cursor)).map_or(&self.now, |tick| &tick.moment);
        let figures = match (window, cursor) {
            (Window::All, None) => Cow::Borrowed(&self.total),
            _ => {
                let reach = if let Window::Seconds(seconds) = window {
                    seconds * SECOND - SECOND / 2
                } else {
                    u64::MAX
                };
                let mut figures = Figures::default();
                let ticks = self
                    .history
                    .range(..end)
                    .filter(|tick| moment.at_ns.saturating_sub(tick.moment.at_ns) < reach);
                ticks.for_each(|tick| figures.merge(&tick.figures));
                Cow::Owned(figures)
            }
        };
        let leaders = self.leaders.as_ref().filter(|_| matches!(figures, Cow::Borrowed(_)));
        Scene {
            snapshot: self,
            figures,
            moment,
            leaders,
            end,
            focus: None,
            charges: Default::default(),
            allocation_stacks: OnceCell::new(),
            wall_stacks: OnceCell::new(),
            holders: OnceCell::new(),
        }
    }
}

/// The part of a snapshot that is being looked at.
pub struct Scene<'a> {
    pub snapshot: &'a Snapshot,
    pub figures: Cow<'a, Figures>,
    pub moment: &'a Moment,
    pub(super) leaders: Option<&'a Leaders>,
    end: usize,
    /// The thread or pool that `figures` are narrowed to.
    pub focus: Option<&'a Focus>,
    charges: [OnceCell<Tally<Charge>>; CHARGED.len()],
    allocation_stacks: OnceCell<Profile>,
    wall_stacks: OnceCell<Profile>,
    holders: OnceCell<Profile>,
}

static NO_CHARGES: LazyLock<Tally<Charge>> = LazyLock::new(Tally::default);

impl<'a> Scene<'a> {
    pub fn narrowed(self, focus: Option<&'a Focus>) -> Self {
        let Some(narrowed) = focus.map(|focus| focus.narrow(&self)) else { return self };
        let (allocation_stacks, wall_stacks, charges) = Default::default();
        Self {
            figures: Cow::Owned(narrowed),
            focus,
            leaders: None,
            allocation_stacks,
            wall_stacks,
            charges,
            ..self
        }
    }
}

impl Scene<'_> {
    pub fn includes(&self, thread: &str) -> bool {
        self.focus.is_none_or(|focus| focus.includes(thread))
    }

    /// The innermost frame of the user's own; failing that, of a library; failing that, any.
    pub fn own_frame<'s>(&self, stack: &'s Stack) -> Option<&'s Frame> {
        self.snapshot.own_code.first_frame(stack)
    }

    /// Those of allocation say only how each class divides among the lines.
    pub fn charges(&self, view: StackView) -> &Tally<Charge> {
        let Some(index) = CHARGED.iter().position(|&charged| charged == view) else { return &NO_CHARGES };
        let count = || Charger::new(&self.snapshot.own_code).charges(charged_profiles(&self.figures)[index]);
        self.leaders.map_or_else(|| self.charges[index].get_or_init(count), |leaders| &leaders.charges[index])
    }

    pub fn interpreted_methods(&self) -> Cow<'_, Tally<Method>> {
        self.leaders.map_or_else(
            || Cow::Owned(interpreted(&self.figures.sampled_calls.stacks)),
            |leaders| Cow::Borrowed(&leaders.interpreted_methods),
        )
    }

    /// The time that the figures are of, gaps included.
    pub fn span(&self) -> Span {
        let end = self.snapshot.jvm.attached_at_unix_ns.saturating_add(self.moment.at_ns);
        Span::ending(end, self.figures.duration_ns.saturating_add(self.figures.gap_ns.unwrap_or(0)))
    }

    /// The history up to the moment, oldest first.
    pub fn past(&self) -> impl DoubleEndedIterator<Item = &Tick> {
        let outline = self.snapshot.outline.iter().filter(|_| self.snapshot.history.is_empty());
        self.snapshot.history.range(..self.end).chain(outline).map(|tick| &**tick)
    }

    /// A figure for each tick of the past. For one that is longer than a second, it is that of its mean second.
    pub fn each_second(&self, figure: fn(&Figures) -> u64) -> Vec<u64> {
        let seconds = |tick: &Tick| (tick.figures.duration_ns.saturating_add(SECOND / 2) / SECOND).max(1);
        self.past().map(|tick| figure(&tick.figures).div_ceil(seconds(tick))).collect()
    }

    /// The latest, whatever the window.
    pub fn census(&self) -> Option<&Census> {
        self.snapshot.censuses.latest.as_deref()
    }

    pub fn is_exact(&self, view: View) -> bool {
        self.snapshot.statuses.exact.contains(&view)
    }

    pub fn allocations(&self) -> &Allocations {
        if self.is_exact(View::Alloc) {
            &self.figures.exact_allocations
        } else {
            &self.figures.sampled_allocations
        }
    }

    /// The threads' own counters are exact, so they give the total unless every object was seen.
    pub fn allocated_bytes(&self) -> u64 {
        if self.is_exact(View::Alloc) || self.figures.allocated == 0 {
            self.allocations().classes.total().amount
        } else {
            self.figures.allocated
        }
    }

    pub fn calls(&self) -> &Calls {
        if self.is_exact(View::Calls) { &self.figures.exact_calls } else { &self.figures.sampled_calls }
    }

    pub fn profile(&self, view: StackView) -> &Profile {
        match view {
            StackView::Alloc if self.figures.sampled_allocations.is_from_heap => self
                .allocation_stacks
                .get_or_init(|| weigh(&self.figures.allocation_stacks, &self.allocations().classes)),
            StackView::Alloc => &self.figures.allocation_stacks,
            StackView::Locks => &self.figures.lock_stacks,
            StackView::Calls => &self.calls().stacks,
            StackView::Waits => &self.figures.waits.stacks,
            StackView::Exceptions => &self.figures.exceptions.stacks,
            StackView::Idle => &self.figures.waits.idle_stacks,
            StackView::Memory => self.figures.memory.stacks.as_ref().unwrap_or(&NO_STACKS),
            StackView::Heap => {
                self.holders.get_or_init(|| self.census().map(Census::by_holder).unwrap_or_default())
            }
            StackView::Wall => self.wall_stacks.get_or_init(|| {
                let both = self.figures.sampled_calls.stacks.iter().chain(self.figures.waits.stacks.iter());
                Profile::with_rows(both.map(|(site, cost)| (site.clone(), *cost)))
            }),
        }
    }

    /// Self time, with the VM's and the kernel's counted for the Java method that called them.
    pub fn busy_methods(&self) -> Cow<'_, Tally<Method>> {
        match self.leaders {
            Some(leaders) if self.is_exact(View::Calls) => Cow::Borrowed(&leaders.exact_methods),
            Some(leaders) => Cow::Borrowed(&leaders.sampled_methods),
            None => Cow::Owned(methods(&self.calls().stacks)),
        }
    }

    pub fn allocation_sites(&self) -> Cow<'_, Tally<AllocationSite>> {
        self.leaders.map_or_else(
            || Cow::Owned(sites(&self.figures.allocation_stacks)),
            |leaders| Cow::Borrowed(&leaders.allocation_sites),
        )
    }

    pub fn has(&self, view: View) -> bool {
        self.snapshot.statuses.views.get(&view).is_some_and(|source| source.mode != Mode::Unavailable)
    }

    pub fn has_details(&self, view: View) -> bool {
        self.snapshot.statuses.views.get(&view).is_some_and(Status::has_details)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Statuses, Update};

    #[test]
    fn windows_end_at_the_cursor_and_five_minutes_are_kept() {
        let mut snapshot = Snapshot::default();
        for second in 1..=1000 {
            let figures = Figures { duration_ns: SECOND, cpu_ns: second, ..Figures::default() };
            let tick = Tick { moment: Moment { at_ns: second * SECOND, ..Moment::default() }, figures };
            snapshot.apply(Update {
                tick,
                statuses: Statuses::default(),
                origins: Default::default(),
                loaders: None,
                censuses: Default::default(),
                has_exited: false,
            });
        }
        let cpu = |window, cursor| snapshot.scene(window, cursor).figures.cpu_ns;
        assert_eq!(cpu(Window::All, None), 500_500);
        assert_eq!(cpu(Window::Seconds(10), None), (991..=1000).sum::<u64>());
        assert_eq!(cpu(Window::Seconds(1), Some(snapshot.history.len() - 301)), 700);
        assert!(snapshot.history.len() < 320);
    }
}
