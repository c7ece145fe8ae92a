//! The four profiles that Go serves, and so that scrapers ask for. Stores subtract one scrape from the next,
//! so a stack's values here only ever grow.

use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::{
    model::{
        Cost, Figures, Frame, Merge, NO_STACK, Name, Profile, RowKey, Span, Stack, StackKey, Tally, View,
        WaitKey, share, tree::pool_of, weigh,
    },
    output::pprof::{Builder, Meaning},
    sync::lock,
};

/// Past this many, a new stack has only its innermost method. Past a quarter more, it has none.
const MAX_STACKS: usize = 8192;
pub const MAX_WINDOWS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum ProfileKind {
    Cpu,
    Allocations,
    Locks,
    Waits,
}

impl ProfileKind {
    const ALL: [Self; 4] = [Self::Cpu, Self::Allocations, Self::Locks, Self::Waits];

    pub fn of_route(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .zip(["profile", "allocs", "mutex", "block"])
            .find_map(|(kind, route)| (route == name).then_some(kind))
    }

    pub fn view(self) -> View {
        match self {
            Self::Cpu => View::Calls,
            Self::Allocations => View::Alloc,
            Self::Locks => View::Locks,
            Self::Waits => View::Waits,
        }
    }

    fn meaning(self) -> Meaning {
        match self {
            Self::Cpu => Meaning::CPU,
            Self::Allocations => Meaning {
                values: &[["alloc_objects", "count"], ["alloc_space", "bytes"]],
                period_type: ["space", "bytes"],
            },
            Self::Locks | Self::Waits => Meaning {
                values: &[["contentions", "count"], ["delay", "nanoseconds"]],
                period_type: ["contentions", "count"],
            },
        }
    }
}

#[derive(Clone)]
struct Row {
    stack: Stack,
    /// The kind of a wait. A store makes a series of each label's value, so there is none for threads, classes or peers.
    label: &'static str,
    count: f64,
    amount: u64,
}

#[derive(Clone)]
pub struct Accumulated {
    kind: ProfileKind,
    pub span: Span,
    rows: FxHashMap<(u64, &'static str), Row>,
}

impl Accumulated {
    fn new(kind: ProfileKind, start_ns: u64) -> Self {
        Self { kind, span: Span::ending(start_ns, 0), rows: FxHashMap::default() }
    }

    fn add_row(&mut self, row: &Row) {
        let mut site = StackKey { stack: row.stack.clone(), ..StackKey::other() };
        let has_room = |site: &StackKey, most| {
            self.rows.len() < most || self.rows.contains_key(&(site.stack.hash_of_lines(), row.label))
        };
        if !has_room(&site, MAX_STACKS) {
            site = Some(site.coarser())
                .filter(|coarse| has_room(coarse, MAX_STACKS * 5 / 4))
                .unwrap_or_else(StackKey::other);
        }
        let key = (site.stack.hash_of_lines(), row.label);
        let sum = self.rows.entry(key).or_insert(Row {
            stack: site.stack,
            label: row.label,
            count: 0.0,
            amount: 0,
        });
        sum.count += row.count;
        sum.amount.merge(&row.amount);
    }

    fn add(&mut self, rows: &[Row], duration_ns: u64) {
        self.span.end += duration_ns;
        rows.iter().for_each(|row| self.add_row(row));
    }

    pub fn encode(&self, sample_period_ns: u64) -> Result<Vec<u8>> {
        let period = if self.kind == ProfileKind::Cpu { sample_period_ns } else { 1 };
        let mut builder = Builder::new(self.kind.meaning(), self.span, period);
        for Row { stack, label, count, amount } in self.rows.values() {
            builder.add(stack, &[["wait", label]], Cost { count: count.ceil() as u64, amount: *amount });
        }
        builder.finish()
    }
}

pub struct Profiles {
    /// Of every kind but the CPU's.
    since_attach: Vec<Accumulated>,
    windows: Vec<(ProfileKind, Weak<Mutex<Accumulated>>)>,
    /// A tick has stacks for only some of its classes, locks and peers. The others go where they last were.
    last_stacks: [FxHashMap<Name, Stack>; ProfileKind::ALL.len()],
    until_ns: u64,
    pub has_ended: bool,
}

/// The VM's own threads have no Java frames to tell them apart.
fn rooted(site: &StackKey) -> Stack {
    if site.stack.innermost_java().is_some() {
        return site.stack.clone();
    }
    let root = Stack::default().with(Frame::label(&pool_of(&site.thread)));
    site.stack.root_first().into_iter().fold(root, |stack, frame| stack.with(frame.clone()))
}

impl Profiles {
    pub fn new(attached_at_ns: u64) -> Self {
        let since_attach =
            ProfileKind::ALL[1..].iter().map(|&kind| Accumulated::new(kind, attached_at_ns)).collect();
        Self {
            since_attach,
            windows: Vec::new(),
            last_stacks: Default::default(),
            until_ns: attached_at_ns,
            has_ended: false,
        }
    }

    /// Each subject's amount and count, shared out among its stacks.
    fn weighed(&mut self, kind: ProfileKind, stacks: &Profile, totals: &Tally<Name>) -> Vec<Row> {
        let last_stacks = &mut self.last_stacks[kind as usize];
        if last_stacks.len() > Name::LIMIT {
            last_stacks.clear();
        }
        let row = |(site, cost): (&StackKey, &Cost)| {
            let stack = match site.stack.split() {
                Some((leaf, _)) if leaf.method.name == NO_STACK => {
                    last_stacks.get(&site.subject).unwrap_or(&site.stack).clone()
                }
                _ => last_stacks.entry(site.subject.clone()).insert_entry(rooted(site)).get().clone(),
            };
            let count = totals
                .get(&site.subject)
                .map_or(0.0, |all| all.count as f64 * share(cost.amount, all.amount));
            let label =
                if kind == ProfileKind::Waits { WaitKey::from_label(&site.subject).kind.name() } else { "" };
            Row { stack, label, count, amount: cost.amount }
        };
        weigh(stacks, totals).iter().filter(|(_, cost)| cost.amount != 0).map(row).collect()
    }

    fn rows(&mut self, kind: ProfileKind, figures: &Figures) -> Vec<Row> {
        let (stacks, totals) = match kind {
            ProfileKind::Cpu => {
                let row = |(site, cost): (&StackKey, &Cost)| Row {
                    stack: rooted(site),
                    label: "",
                    count: cost.count as f64,
                    amount: cost.amount,
                };
                return figures.sampled_calls.stacks.iter().map(row).collect();
            }
            ProfileKind::Allocations => {
                (&figures.allocation_stacks, figures.sampled_allocations.classes.clone())
            }
            ProfileKind::Locks => (
                &figures.lock_stacks,
                figures.locks.iter().map(|(id, lock)| (id.label(), lock.waited)).collect(),
            ),
            ProfileKind::Waits => (
                &figures.waits.stacks,
                figures.waits.not_idle().map(|(key, row)| (key.label(), row.cost)).collect(),
            ),
        };
        self.weighed(kind, stacks, &totals)
    }

    pub fn add(&mut self, figures: &Figures) {
        self.until_ns += figures.duration_ns + figures.gap_ns.unwrap_or(0);
        self.windows.retain(|(_, window)| window.strong_count() != 0);
        for kind in ProfileKind::ALL {
            let windows: Vec<_> = self
                .windows
                .iter()
                .filter(|(of, _)| *of == kind)
                .filter_map(|(_, window)| window.upgrade())
                .collect();
            if kind != ProfileKind::Cpu || !windows.is_empty() {
                let rows = self.rows(kind, figures);
                self.since_attach
                    .iter_mut()
                    .filter(|all| all.kind == kind)
                    .for_each(|all| all.add(&rows, figures.duration_ns));
                windows.iter().for_each(|window| lock(window).add(&rows, figures.duration_ns));
            }
        }
    }

    pub fn since_attach(&self, kind: ProfileKind) -> Option<Accumulated> {
        self.since_attach.iter().find(|all| all.kind == kind).cloned()
    }

    /// It gets every tick from the next one on, until it is dropped. `None` if too many are open.
    pub fn open_window(&mut self, kind: ProfileKind) -> Option<Arc<Mutex<Accumulated>>> {
        self.windows.retain(|(_, window)| window.strong_count() != 0);
        let window = (self.windows.len() < MAX_WINDOWS)
            .then(|| Arc::new(Accumulated::new(kind, self.until_ns).into()))?;
        self.windows.push((kind, Arc::downgrade(&window)));
        Some(window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FrameKind, Method};

    #[test]
    fn no_stack_ever_shrinks_and_the_total_holds_past_the_limit() {
        let mut all = Accumulated::new(ProfileKind::Locks, 0);
        let frame = |name: String| Frame { method: Method::label(&name), line: 1, kind: FrameKind::C2 };
        for tick in 0..30u64 {
            let row = |index: u64| {
                let stack = Stack::default()
                    .with(frame(format!("A.caller{tick}")))
                    .with(frame(format!("A.leaf{}", tick * 500 + index)));
                Row { stack, label: "", count: 1.0, amount: 1 + index }
            };
            let before = all.rows.clone();
            all.add(&(0..1000).map(row).collect::<Vec<_>>(), 1);
            assert!(before.iter().all(|(key, row)| all.rows[key].amount >= row.amount));
        }
        assert_eq!(all.rows.len(), MAX_STACKS * 5 / 4 + 1);
        assert_eq!(all.rows.values().map(|row| row.amount).sum::<u64>(), 30 * 500_500);
    }
}
