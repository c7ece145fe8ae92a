//! Where threads' time goes while they do not run.

use strum::VariantArray;

use super::{
    Cost, Distribution, Merge, Name, Profile, RowKey, Stack, StackKey, Tally, ThreadKey, Weighed, sum,
    tally::additive, tree::pool_of,
};

/// The subject of the time in which a thread is runnable and not running.
pub const RUNNABLE: &str = "[runnable]";
const LONGEST_KEPT: usize = 100;
/// So that a loop that sleeps does not crowd out one slow query.
const LONGEST_OF_A_SUBJECT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, VariantArray)]
pub enum WaitKind {
    Socket,
    File,
    Lock,
    Condition,
    Sleep,
    Safepoint,
    PageFault,
    Cpu,
    Other,
    Idle,
}

impl WaitKind {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Released words: JSON and the subjects of stacks have them.
    pub fn name(self) -> &'static str {
        match self {
            Self::Socket => "socket",
            Self::File => "file",
            Self::Lock => "lock",
            Self::Condition => "condition",
            Self::Sleep => "sleep",
            Self::Safepoint => "safepoint",
            Self::PageFault => "page_fault",
            Self::Cpu => "cpu",
            Self::Other => "other",
            Self::Idle => "idle",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitKey {
    pub kind: WaitKind,
    /// A peer, a path or a class. Empty for a kind that has none.
    pub subject: Name,
}

impl WaitKey {
    pub fn new(kind: WaitKind, subject: impl Into<Name>) -> Self {
        Self { kind, subject: subject.into() }
    }

    /// As the keys of stacks have it.
    pub fn label(&self) -> Name {
        match &*self.subject {
            "" => self.kind.name().into(),
            subject => format!("{} {subject}", self.kind.name()).into(),
        }
    }

    pub fn from_label(label: &str) -> Self {
        let (word, subject) = label.split_once(' ').unwrap_or((label, ""));
        let kind = WaitKind::ALL.iter().find(|kind| kind.name() == word);
        kind.map_or_else(|| Self::new(WaitKind::Other, label), |&kind| Self::new(kind, subject))
    }
}

impl RowKey for WaitKey {
    const LIMIT: usize = 2048;

    fn other() -> Self {
        Self::new(WaitKind::Other, Name::other())
    }

    fn coarser(&self) -> Self {
        Self::new(self.kind, Name::other())
    }
}

additive! {
    pub struct Waited {
        /// Waits that go on are included.
        pub cost: Cost,
        /// Of those that have ended. Its longest may be one that goes on.
        pub lengths: Distribution,
    }

    pub struct Waits {
        pub rows: Tally<WaitKey, Waited>,
        pub threads: Tally<ThreadKey, ThreadTime>,
        pub stacks: Profile,
        pub idle_stacks: Profile,
        pub longest: LongestWaits,
        /// As the kernel counts it, over all CPUs. `None` if the cgroup could not be read.
        pub throttled_ns: Option<u64>,
        /// The whole length of the periods in which it was.
        pub throttled_periods_ns: u64,
        /// Short waits were too many to report each.
        pub is_sampled: bool,
        /// The hook ran only part of the time.
        pub is_estimated: bool,
        /// There was no hook, so waits were not counted.
        pub is_from_looks: bool,
    }
}

impl Weighed for Waited {
    fn weight(&self) -> u64 {
        self.cost.weight()
    }
}

impl Waits {
    /// Heaviest first.
    pub fn not_idle(&self) -> impl Iterator<Item = (&WaitKey, &Waited)> {
        self.rows.ranked().into_iter().filter(|(key, _)| key.kind != WaitKind::Idle)
    }

    pub fn total_ns(&self) -> u64 {
        sum(self.rows.iter().filter(|(key, _)| key.kind != WaitKind::Idle).map(|(_, row)| row.cost.amount))
    }

    pub fn count(&self, row: &Waited) -> Option<u64> {
        Some(row.cost.count).filter(|&count| count != 0 && !self.is_from_looks)
    }

    /// Findings go by pool, so a large one must not end up under "other".
    pub fn trim_threads(&mut self, keep: usize) {
        self.threads.fold_all_but(keep, ThreadKey::of_its_pool);
        self.threads.trim(keep * 5 / 4);
    }

    pub fn condense(&mut self) {
        self.rows.trim(40);
        self.trim_threads(200);
        self.stacks.fold_all_but(300, |site| StackKey { thread: pool_of(&site.thread).into(), ..site });
        self.stacks.trim(400);
        self.idle_stacks.trim(40);
        self.longest.keep(2 * LONGEST_OF_A_SUBJECT);
        self.longest.0.shrink_to_fit();
    }
}

/// Its parts add up to the wall clock.
#[derive(Clone, Debug, Default)]
pub struct ThreadTime {
    pub running_ns: u64,
    /// In the order of `WaitKind`.
    pub waited_ns: [u64; WaitKind::VARIANTS.len()],
}

impl ThreadTime {
    pub fn of(&self, kind: WaitKind) -> u64 {
        self.waited_ns[kind as usize]
    }

    pub fn add(&mut self, kind: WaitKind, nanoseconds: u64) {
        self.waited_ns[kind as usize].merge(&nanoseconds);
    }

    /// Idle time is left out.
    pub fn waiting_ns(&self) -> u64 {
        sum(self.waited_ns).saturating_sub(self.of(WaitKind::Idle))
    }

    pub fn wall_ns(&self) -> u64 {
        sum(self.waited_ns).saturating_add(self.running_ns)
    }
}

impl Merge for ThreadTime {
    fn merge(&mut self, other: &Self) {
        self.running_ns.merge(&other.running_ns);
        self.waited_ns.iter_mut().zip(&other.waited_ns).for_each(|(time, more)| time.merge(more));
    }
}

impl Weighed for ThreadTime {
    fn weight(&self) -> u64 {
        self.waiting_ns().saturating_add(self.running_ns)
    }
}

#[derive(Clone, Debug)]
pub struct LongWait {
    /// When it began, since the attach. 0 for one that began before.
    pub at_ns: u64,
    pub duration_ns: u64,
    pub thread: ThreadKey,
    pub key: WaitKey,
    /// `None` if its own was not taken.
    pub stack: Option<Stack>,
    /// If not, it went on when last seen, or began unseen.
    pub is_whole: bool,
}

/// Longest first. A wait that goes on is there once, as it was last seen.
#[derive(Clone, Debug, Default)]
pub struct LongestWaits(Vec<LongWait>);

impl LongestWaits {
    /// So many that are whole, and a quarter as many others. Those only grow, and would crowd out every slow request.
    fn keep(&mut self, whole: usize) {
        let mut room = [whole / 4, whole];
        self.0.retain(|wait| {
            let room = &mut room[usize::from(wait.is_whole)];
            std::mem::replace(room, room.saturating_sub(1)) != 0
        });
    }

    pub fn move_times(&mut self, moved: impl Fn(u64) -> u64) {
        self.0.iter_mut().filter(|wait| wait.at_ns != 0).for_each(|wait| wait.at_ns = moved(wait.at_ns));
    }

    pub fn iter(&self) -> impl Iterator<Item = &LongWait> {
        self.0.iter()
    }
}

/// Of two entries for one wait, the later is kept.
impl FromIterator<LongWait> for LongestWaits {
    fn from_iter<I: IntoIterator<Item = LongWait>>(waits: I) -> Self {
        let distinct: rustc_hash::FxHashMap<_, _> =
            waits.into_iter().map(|wait| ((wait.at_ns, wait.thread.os_id), wait)).collect();
        let mut waits: Vec<_> = distinct.into_values().collect();
        waits.sort_unstable_by_key(|wait| {
            (std::cmp::Reverse(wait.duration_ns), wait.at_ns, wait.thread.os_id)
        });
        let mut counts = rustc_hash::FxHashMap::<(WaitKey, bool), usize>::default();
        waits.retain(|wait| {
            let count = counts.entry((wait.key.clone(), wait.is_whole)).or_default();
            *count += 1;
            *count <= LONGEST_OF_A_SUBJECT
        });
        let mut longest = Self(waits);
        longest.keep(LONGEST_KEPT);
        longest
    }
}

impl Merge for LongestWaits {
    fn merge(&mut self, other: &Self) {
        *self = self.0.drain(..).chain(other.0.iter().cloned()).collect();
    }
}

/// The limits of the JVM's cgroup or of a parent, whichever are lowest.
#[derive(Clone, Debug, Default)]
pub struct Container {
    pub id: Option<Name>,
    /// In CPUs.
    pub cpu_limit: Option<f64>,
    pub memory_limit: Option<u64>,
    /// By the group that has the limit, with its page cache.
    pub memory_used: Option<u64>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn wait(os_id: u32, at_ns: u64, duration_ns: u64, kind: WaitKind) -> LongWait {
        let thread = ThreadKey { name: "worker".into(), os_id };
        LongWait { at_ns, duration_ns, thread, key: WaitKey::new(kind, ""), stack: None, is_whole: true }
    }

    #[test]
    fn one_slow_query_outlasts_any_number_of_longer_sleeps_and_a_wait_is_there_once() {
        let mut longest: LongestWaits = [wait(1, 5, 300, WaitKind::Socket)].into_iter().collect();
        longest.merge(&[wait(1, 5, 400, WaitKind::Socket)].into_iter().collect());
        (0..500).for_each(|at| longest.merge(&[wait(2, at, 1000, WaitKind::Sleep)].into_iter().collect()));
        let queries = longest.iter().filter(|wait| wait.key.kind == WaitKind::Socket);
        assert_eq!(queries.map(|wait| wait.duration_ns).collect::<Vec<_>>(), [400]);
    }

    #[test]
    fn a_slow_request_outlasts_any_number_of_waits_that_go_on() {
        let listening = |os_id: u32| LongWait {
            key: WaitKey::new(WaitKind::Socket, os_id.to_string()),
            is_whole: false,
            ..wait(os_id, 0, 9000, WaitKind::Socket)
        };
        let longest = (1..500).map(listening).chain([wait(0, 5, 300, WaitKind::Socket)]).collect();
        let mut waits = Waits { longest, ..Waits::default() };
        waits.condense();
        assert_eq!(waits.longest.iter().filter(|wait| wait.is_whole).count(), 1);
    }

    #[test]
    fn a_pool_too_large_for_the_history_keeps_its_name() {
        let mut waits = Waits::default();
        for os_id in 1..=1000 {
            let thread = ThreadKey { name: format!("http-8080-exec-{os_id}").into(), os_id };
            let site =
                StackKey { thread: thread.name.clone(), subject: "socket".into(), stack: Stack::default() };
            waits.stacks.add(site, Cost::once(1));
            waits.threads.add(thread, ThreadTime { running_ns: 1, ..ThreadTime::default() });
        }
        waits.condense();
        let mut names = waits
            .threads
            .iter()
            .map(|(key, _)| &key.name)
            .chain(waits.stacks.iter().map(|(key, _)| &key.thread));
        assert!(names.all(|name| pool_of(name) == "http-8080-exec-*") && waits.stacks.total().amount == 1000);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_label_gives_back_its_key(kind in prop::sample::select(WaitKind::ALL), subject: String) {
            let key = WaitKey::new(kind, subject);
            prop_assert_eq!(WaitKey::from_label(&key.label()), key);
        }
    }
}
