//! Cost by stack.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{Cost, Frame, FrameKind, Merge, Name, OTHER, RowKey, Stack, Tally};

/// The one frame of a subject for which no stack was taken.
pub const NO_STACK: &str = "[no stack]";

/// Where something happened.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackKey {
    pub thread: Name,
    /// The class that was allocated, or the label of the lock that was waited for.
    pub subject: Name,
    pub stack: Stack,
}

impl RowKey for StackKey {
    const LIMIT: usize = 32_768;
    const WITHOUT_DETAIL: Option<fn(Self) -> Self> =
        Some(|site| Self { stack: site.stack.without_native().clone(), ..site });

    fn other() -> Self {
        static SHARED: LazyLock<StackKey> = LazyLock::new(|| StackKey {
            thread: Name::other(),
            subject: Name::other(),
            stack: Stack::default().with(Frame::label(OTHER)),
        });
        SHARED.clone()
    }

    /// Only the callers, the line, native frames and the thread are given up, so self time and each class's sites stay right.
    fn coarser(&self) -> Self {
        let Self { thread, mut stack, .. } = Self::other();
        let frames = || self.stack.without_native().frames();
        let depth = frames().position(|frame| frame.kind.is_java()).unwrap_or(0);
        let innermost: Vec<&Frame> = frames().take(depth + 1).collect();
        for frame in innermost.into_iter().rev().filter(|frame| frame.method.name != OTHER) {
            let kind = if frame.kind == FrameKind::Label { FrameKind::Label } else { FrameKind::Java };
            stack = stack.with(Frame { method: frame.method.clone(), line: 0, kind });
        }
        Self { thread, subject: self.subject.clone(), stack }
    }
}

pub type Profile = Tally<StackKey>;

/// Shares out each subject's total among its stacks, so that they add up to it.
pub fn weigh(stacks: &Profile, totals: &Tally<Name>) -> Profile {
    /// What a subject has yet to hand out, and the weight of its stacks that are yet to get theirs.
    struct Left {
        amount: u64,
        weight: u64,
    }
    let mut left = FxHashMap::<&Name, Left>::default();
    for (site, cost) in stacks.iter() {
        let amount = totals.get(&site.subject).map_or(0, |total| total.amount);
        left.entry(&site.subject).or_insert(Left { amount, weight: 0 }).weight.merge(&cost.amount);
    }
    let mut weighed = Profile::default();
    weighed.raise_limit(StackKey::LIMIT + Name::LIMIT);
    let unseen = Stack::default().with(Frame::label(NO_STACK));
    for (subject, cost) in
        totals.iter().filter(|(subject, _)| left.get(subject).is_none_or(|left| left.weight == 0))
    {
        let site =
            StackKey { thread: super::UNKNOWN.into(), subject: subject.clone(), stack: unseen.clone() };
        weighed.add(site, Cost { count: 0, amount: cost.amount });
    }
    // In a fixed order, so that rounding comes out the same in a saved snapshot.
    for (site, cost) in stacks.ranked() {
        let Some(Left { amount, weight }) = left.get_mut(&site.subject) else { continue };
        let part = (u128::from(*amount) * u128::from(cost.amount.min(*weight))).checked_div((*weight).into());
        if let Some(part @ 1..) = part.map(|part| part as u64) {
            weighed.add(site.clone(), Cost { count: cost.count, amount: part });
            *amount -= part;
        }
        *weight = weight.saturating_sub(cost.amount);
    }
    weighed
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn native_frames_are_given_up_before_callers_are() {
        let java = Stack::default().with(Frame::label("caller")).with(Frame::label("[VM]"));
        let site = |function: u32| StackKey {
            thread: "main".into(),
            subject: Name::default(),
            stack: java.with(Frame { kind: FrameKind::Foreign, ..Frame::label(&function.to_string()) }),
        };
        let mut stacks: Profile = (0..100).map(|function| (site(function), Cost::once(1))).collect();
        stacks.trim(10);
        assert!(
            stacks.iter().count() <= 10
                && stacks.iter().all(|(site, _)| *site.stack.without_native() == java)
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_classs_stacks_add_up_to_it(
            classes in prop::collection::vec(("[A-D]", 1..1u64 << 50), 0..6),
            stacks in prop::collection::vec(("[A-E]", "[a-z]", 0..1u64 << 50), 0..20),
        ) {
            let classes: Tally<Name> = classes.into_iter().map(|(class, bytes)| (class.into(), Cost::once(bytes))).collect();
            let site = |class: String, method: &str| StackKey { thread: "main".into(), subject: class.into(), stack: Stack::default().with(Frame::label(method)) };
            let stacks = stacks.into_iter().map(|(class, method, weight)| (site(class, &method), Cost::once(weight))).collect();
            let by_class: Tally<Name> = weigh(&stacks, &classes).iter().map(|(site, cost)| (site.subject.clone(), *cost)).collect();
            let amounts = |tally: &Tally<Name>| tally.ranked().into_iter().map(|(class, cost)| (class.clone(), cost.amount)).collect::<Vec<_>>();
            prop_assert_eq!(amounts(&by_class), amounts(&classes));
        }
    }
}
