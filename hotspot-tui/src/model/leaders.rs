//! Cost by innermost method, and by line of the user's code. The first screen needs it each second, so a live snapshot keeps a running
//! total and need not go through all its stacks.

use super::{
    Charge, Charger, Figures, FrameKind, Merge, Method, Name, OwnCode, Profile, RowKey, StackView, Tally,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AllocationSite {
    pub method: Method,
    pub class: Name,
}

impl RowKey for AllocationSite {
    const LIMIT: usize = Method::LIMIT;

    fn other() -> Self {
        Self { method: Method::other(), class: Name::other() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Leaders {
    pub sampled_methods: Tally<Method>,
    pub exact_methods: Tally<Method>,
    pub allocation_sites: Tally<AllocationSite>,
    pub interpreted_methods: Tally<Method>,
    /// In the order of `CHARGED`.
    pub charges: [Tally<Charge>; CHARGED.len()],
}

pub const CHARGED: [StackView; 5] =
    [StackView::Calls, StackView::Alloc, StackView::Locks, StackView::Waits, StackView::Exceptions];

/// As they were sampled: allocation's are not yet weighed by their classes, and exact calls have no lines.
pub fn charged_profiles(figures: &Figures) -> [&Profile; CHARGED.len()] {
    [
        &figures.sampled_calls.stacks,
        &figures.allocation_stacks,
        &figures.lock_stacks,
        &figures.waits.stacks,
        &figures.exceptions.stacks,
    ]
}

/// Time in the interpreter itself, and not in the native code that it calls.
pub fn interpreted(calls: &Profile) -> Tally<Method> {
    let leaves = calls.iter().filter_map(|(site, cost)| Some((site.stack.frames().next()?, *cost)));
    leaves
        .filter(|(leaf, _)| leaf.kind == FrameKind::Interpreted)
        .map(|(leaf, cost)| (leaf.method.clone(), cost))
        .collect()
}

pub fn methods(calls: &Profile) -> Tally<Method> {
    calls.iter().filter_map(|(site, cost)| Some((site.stack.leaf()?.method.clone(), *cost))).collect()
}

pub fn sites(allocations: &Profile) -> Tally<AllocationSite> {
    let key = |site: &super::StackKey| {
        Some(AllocationSite {
            method: site.stack.innermost_java()?.method.clone(),
            class: site.subject.clone(),
        })
    };
    allocations.iter().map(|(site, cost)| (key(site).unwrap_or_else(RowKey::other), *cost)).collect()
}

impl Leaders {
    pub fn add(&mut self, figures: &Figures, own_code: &OwnCode) {
        let mut charger = Charger::new(own_code);
        for (charges, profile) in self.charges.iter_mut().zip(charged_profiles(figures)) {
            charges.merge(&charger.charges(profile));
        }
        self.interpreted_methods.merge(&interpreted(&figures.sampled_calls.stacks));
        self.sampled_methods.merge(&methods(&figures.sampled_calls.stacks));
        self.exact_methods.merge(&methods(&figures.exact_calls.stacks));
        self.allocation_sites.merge(&sites(&figures.allocation_stacks));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{
        Cost, Frame, Moment, SECOND, Snapshot, StackKey, Tick, Update, Window, stack::Interner,
    };

    /// Names in lower case are Java methods.
    fn site(interner: &mut Interner, leaf_first: &[String], class: &str) -> StackKey {
        let frame = |name: &String| Frame {
            kind: if name.starts_with(char::is_lowercase) { FrameKind::C2 } else { FrameKind::Label },
            ..Frame::label(name)
        };
        let stack = interner.intern(&leaf_first.iter().map(frame).collect::<Vec<_>>());
        StackKey { thread: "main".into(), subject: class.into(), stack }
    }

    fn apply(snapshot: &mut Snapshot, stacks: Profile) {
        let mut figures = Figures { allocation_stacks: stacks.clone(), ..Figures::default() };
        figures.sampled_calls.stacks = stacks;
        let moment = Moment { at_ns: snapshot.now.at_ns + SECOND, ..Moment::default() };
        let tick = Tick { moment, figures };
        snapshot.apply(Update {
            tick,
            statuses: Default::default(),
            origins: Default::default(),
            loaders: None,
            censuses: Default::default(),
            has_exited: false,
        });
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_running_total_is_that_of_the_stacks(
            ticks in prop::collection::vec((prop::collection::vec((prop::collection::vec("[a-cXY]", 1..5), "[PQ]", 1..100u64), 0..9), prop::bool::weighted(0.1)), 0..9)
        ) {
            let mut interner = Interner::default();
            let mut snapshot = Snapshot::new(Default::default(), Default::default());
            for (stacks, resets) in ticks {
                apply(&mut snapshot, stacks.iter().map(|(names, class, amount)| (site(&mut interner, names, class), Cost::once(*amount))).collect());
                if resets {
                    snapshot.reset();
                }
            }
            let running = snapshot.scene(Window::All, None);
            let summed = snapshot.scene(Window::Seconds(60), None);
            prop_assert!(running.leaders.is_some() && summed.leaders.is_none());
            prop_assert_eq!(running.charges(StackView::Calls).ranked(), summed.charges(StackView::Calls).ranked());
            let [kept, counted] = [(running.busy_methods(), running.allocation_sites()), (summed.busy_methods(), summed.allocation_sites())];
            prop_assert_eq!((kept.0.ranked(), kept.1.ranked()), (counted.0.ranked(), counted.1.ranked()));
        }
    }

    #[test]
    fn past_the_limit_on_stacks_each_method_and_class_keeps_its_cost() {
        let mut interner = Interner::default();
        let mut stacks = Profile::default();
        let all = 3 * StackKey::LIMIT as u64;
        for path in 0..all {
            let names = ["VM".to_owned(), format!("leaf{}", path % 4), format!("caller{path}")];
            stacks.add(site(&mut interner, &names, ["P", "Q"][path as usize % 2]), Cost::once(5));
        }
        assert!(stacks.iter().count() <= StackKey::LIMIT);
        let each = Cost { count: all / 4, amount: 5 * all / 4 };
        assert_eq!(methods(&stacks).iter().map(|(_, cost)| *cost).collect::<Vec<_>>(), [each; 4]);
        assert_eq!(
            sites(&stacks).get(&AllocationSite { method: Method::label("leaf3"), class: "Q".into() }),
            Some(&each)
        );
        assert!(stacks.iter().all(|(site, _)| site.stack.frames().next().unwrap().method.name == "VM"));
    }
}
