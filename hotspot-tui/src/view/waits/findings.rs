//! Waits that hold a service up. Most waits are healthy: a thread that sleeps, listens, or has a quick query answered.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    cpus,
    subjects::{PLACES, by_place},
    throttled_share,
    times::{Group, POOLS, grouped},
};
use crate::{
    friendly::shorten,
    model::{
        Cost, Name, OTHER, Scene, Stack, StackKey, WaitKey, WaitKind, Waited, share, sum, tree::pool_of,
    },
    units::duration,
    view::{Finding, FindingKind, Subject, further_on, judged_duration},
};

const MILLISECOND: u64 = 1_000_000;
/// How many threads must wait, on average, for a subject to be looked into.
const LEAST_THREADS: f64 = 0.25;
/// Reads that take longer on average are more like heartbeats.
const LONGEST_ANSWER_NS: u64 = 5000 * MILLISECOND;
const THROTTLED_SHARE: f64 = 0.1;
/// The frames that say what a wait is for are among the innermost.
const FRAMES_SEARCHED: usize = 16;

/// How the names end of the methods that wait for a pool, with what they wait for.
const POOLS_OF_RESOURCES: &[(&str, &str)] = &[
    ("hikari.util.ConcurrentBag.borrow", "a connection from HikariPool"),
    ("jdbc.pool.ConnectionPool.borrowConnection", "a connection from Tomcat's JDBC pool"),
    ("GenericObjectPool.borrowObject", "a connection or other object from GenericObjectPool"),
    ("GenericKeyedObjectPool.borrowObject", "a connection or other object from GenericKeyedObjectPool"),
    ("BasicResourcePool.awaitAvailable", "a connection from c3p0"),
    ("DruidDataSource.takeLast", "a connection from DruidDataSource"),
    ("DruidDataSource.pollLast", "a connection from DruidDataSource"),
    ("agroal.pool.ConnectionPool.handlerFromSharedCache", "a connection from Agroal"),
    ("AbstractConnPool.getPoolEntryBlocking", "a connection from HttpClient's pool"),
    ("InternalExecRuntime.acquireEndpoint", "a connection from HttpClient's pool"),
    ("mongodb.internal.connection.ConcurrentPool.get", "a connection from MongoDB's pool"),
];
/// Loops that read whatever a peer may send next.
const LISTENERS: &[&str] = &[
    "TCPTransport.handleMessages",
    "Http2Reader.nextFrame",
    "TcpTransport.readCommand",
    "SocketFrameHandler.readFrame",
    "JedisPubSub.process",
    "JedisPubSubBase.process",
];
/// A task can be a loop that waits for work of its own.
const TAKERS: &[&str] = &["Queue.take", "Queue.poll", "Deque.take", "Deque.poll"];
const TASK_RUNNERS: &[&str] = &[
    "ThreadPoolExecutor.runWorker",
    "ForkJoinTask.doExec",
    "QueuedThreadPool.runJob",
    "EnhancedQueueExecutor$Task.run",
];

fn resource(stack: &Stack) -> Option<&'static str> {
    let of_frame =
        |name: &str| POOLS_OF_RESOURCES.iter().find(|(end, _)| name.ends_with(end)).map(|&(_, what)| what);
    stack.frames().take(FRAMES_SEARCHED).find_map(|frame| of_frame(&frame.method.name))
}

/// Whether one of the innermost `depth` frames has a name with such an end.
fn has_frame(stack: &Stack, depth: usize, ends: &[&str]) -> bool {
    stack.frames().take(depth).any(|frame| ends.iter().any(|end| frame.method.name.ends_with(end)))
}

fn is_in_a_task(stack: &Stack) -> bool {
    has_frame(stack, usize::MAX, TASK_RUNNERS)
}

/// One pool's waits for one subject.
struct Crowd<'a> {
    key: &'a WaitKey,
    row: &'a Waited,
    pool: Name,
    waited_ns: u64,
    /// The heaviest place's.
    stack: &'a Stack,
    /// On average.
    waiting: f64,
    size: f64,
    /// Of the pool's time that is not idle.
    share_of_work: f64,
}

/// Largest first.
fn crowds<'a>(scene: &'a Scene, kinds: &[WaitKind], accepts: impl Fn(&Stack) -> bool) -> Vec<Crowd<'a>> {
    let Some(duration_ns) = judged_duration(scene) else { return Vec::new() };
    let waits = &scene.figures.waits;
    let is_heavy = |(key, row): &(&WaitKey, &Waited)| {
        kinds.contains(&key.kind)
            && &*key.subject != OTHER
            && share(row.cost.amount, duration_ns) >= LEAST_THREADS
    };
    let heavy: FxHashMap<Name, _> =
        waits.rows.iter().filter(is_heavy).map(|entry| (entry.0.label(), entry)).collect();
    let mut accepted = FxHashMap::default();
    let mut pools = FxHashMap::<&Name, Name>::default();
    let mut sites = FxHashMap::<(&Name, Name), Vec<(&StackKey, &Cost)>>::default();
    for (site, cost) in waits.stacks.iter().filter(|(site, _)| heavy.contains_key(&site.subject)) {
        if *accepted.entry(site.stack.id()).or_insert_with(|| accepts(&site.stack)) {
            let pool = pools.entry(&site.thread).or_insert_with(|| pool_of(&site.thread).into());
            sites.entry((&site.subject, pool.clone())).or_default().push((site, cost));
        }
    }
    if sites.is_empty() {
        return Vec::new();
    }
    let waiting_pools: FxHashSet<&str> = pools.values().map(|pool| &**pool).collect();
    let times = grouped(scene, |thread| Some(Name::from(*waiting_pools.get(&*pool_of(&thread.name))?)));
    let crowd = |((label, pool), sites): ((&Name, Name), Vec<(&'a StackKey, &'a Cost)>)| {
        let waited_ns = sum(sites.iter().map(|(_, cost)| cost.amount));
        let (_, (_, stack)) = by_place(scene, sites.into_iter())
            .into_iter()
            .max_by_key(|((place, _), (amount, _))| (*amount, place.clone()))?;
        let Group { time, os_ids } = times.get(&pool)?;
        let waiting = share(waited_ns, duration_ns);
        let &(key, row) = heavy.get(label)?;
        // Waits that have just begun are not yet in the wall clock. Far less than that, and threads come and go.
        let present = share(time.wall_ns(), duration_ns).max(waiting);
        let size =
            if present >= 0.8 * os_ids.len() as f64 { present.max(os_ids.len() as f64) } else { present };
        let share_of_work = share(waited_ns, time.waiting_ns().saturating_add(time.running_ns));
        Some(Crowd { key, row, pool, waited_ns, stack, waiting, size, share_of_work })
    };
    let mut crowds: Vec<_> = sites.into_iter().filter_map(crowd).collect();
    crowds.sort_unstable_by_key(|crowd| (std::cmp::Reverse(crowd.waited_ns), crowd.key));
    crowds
}

impl Crowd<'_> {
    fn mean_ns(&self) -> u64 {
        self.row.cost.amount / self.row.cost.count.max(1)
    }

    /// A few threads that wait and wait are listening, unless they have tasks to do.
    fn is_held_up(&self) -> bool {
        let has_ends = self.row.lengths.count() >= 2;
        let is_slow = self.mean_ns() >= 100 * MILLISECOND && self.share_of_work >= 0.05
            || self.mean_ns() >= 10 * MILLISECOND && self.waiting >= self.size / 2.0;
        match self.key.kind {
            WaitKind::Socket if is_in_a_task(self.stack) => {
                is_slow && self.waiting >= if has_ends { 0.5 } else { 1.5 }
            }
            WaitKind::Socket => {
                let is_answered = has_ends && self.mean_ns() < LONGEST_ANSWER_NS;
                is_slow && self.waiting >= if is_answered { 1.5 } else { 4.0 }
            }
            WaitKind::File => {
                self.key.subject.starts_with('/')
                    && !self.key.subject.starts_with("/dev/")
                    && self.waiting >= LEAST_THREADS
            }
            WaitKind::PageFault => self.waiting >= LEAST_THREADS,
            _ => {
                is_slow && self.waiting >= 1.5 && self.waiting >= self.size / 2.0 && is_in_a_task(self.stack)
            }
        }
    }

    fn finding(&self, scene: &Scene, kind: FindingKind, awaited: &str) -> Finding {
        let who = match (self.pool.contains('*'), self.waiting) {
            (true, waiting) if waiting >= 1.5 => {
                format!("{waiting:.0} of {:.0} {} threads wait", self.size, self.pool)
            }
            (true, waiting) => {
                format!("{waiting:.1} of {:.0} {} threads wait", self.size.max(1.0), self.pool)
            }
            (false, waiting) if self.size >= 1.5 => {
                format!("{waiting:.0} of {:.0} threads named {} wait", self.size, self.pool)
            }
            (false, waiting) => {
                format!("{} waits {:.0}% of the time", self.pool, 100.0 * waiting / self.size)
            }
        };
        let place =
            scene.own_frame(self.stack).map(|frame| format!(", in {}", shorten(&frame.method_and_line())));
        let each = scene
            .figures
            .waits
            .count(self.row)
            .filter(|_| self.row.lengths.count() != 0 && self.key.kind != WaitKind::Condition);
        let each = each.map(|_| format!(" A wait lasts {} on average.", duration(self.mean_ns())));
        Finding {
            kind,
            text: format!("{who} for {awaited}{}.{}", place.unwrap_or_default(), each.unwrap_or_default()),
            page: PLACES.of(Subject::Wait(self.key.clone())),
            subject: Some(self.key.subject.clone()),
        }
    }
}

pub fn empty_pool(scene: &Scene) -> Option<Finding> {
    let crowds = crowds(scene, &[WaitKind::Condition, WaitKind::Lock], |stack| resource(stack).is_some());
    let crowd = crowds.iter().find(|crowd| crowd.waiting >= 0.5 && crowd.share_of_work >= 0.2)?;
    let mut finding = crowd.finding(scene, FindingKind::EmptyPool, resource(crowd.stack)?);
    let label = crowd.key.label();
    let is_waiter = |site: &StackKey| site.subject == label && resource(&site.stack).is_some();
    let sites = scene.figures.waits.stacks.iter().filter(|(site, _)| is_waiter(site));
    let waiters: Vec<_> = sites.map(|(site, _)| &site.stack).collect();
    finding.text.extend(further_on::sentence(scene, &waiters, is_waiter));
    Some(finding)
}

fn held_up(scene: &Scene, kinds: &[WaitKind], accepts: impl Fn(&Stack) -> bool) -> Option<Finding> {
    let crowd = crowds(scene, kinds, accepts).into_iter().find(Crowd::is_held_up)?;
    let awaited =
        if crowd.key.kind == WaitKind::PageFault { "pages from the disk" } else { &crowd.key.subject };
    Some(crowd.finding(scene, FindingKind::SlowSubject, awaited))
}

pub fn slow_peer(scene: &Scene) -> Option<Finding> {
    held_up(scene, &[WaitKind::Socket], |stack| !has_frame(stack, FRAMES_SEARCHED, LISTENERS))
}

pub fn slow_disk(scene: &Scene) -> Option<Finding> {
    held_up(scene, &[WaitKind::File, WaitKind::PageFault], |_| true)
}

pub fn slow_condition(scene: &Scene) -> Option<Finding> {
    held_up(scene, &[WaitKind::Condition], |stack| {
        resource(stack).is_none() && !has_frame(stack, FRAMES_SEARCHED, TAKERS)
    })
}

pub fn throttled(scene: &Scene) -> Option<Finding> {
    judged_duration(scene)?;
    let part = throttled_share(scene).filter(|&part| part >= THROTTLED_SHARE)?;
    let limit = scene.moment.container.as_ref()?.cpu_limit?;
    let text =
        format!("The JVM is throttled {:.0}% of the time by a limit of {}.", 100.0 * part, cpus(limit));
    Some(Finding { kind: FindingKind::Throttled, text, page: POOLS.whole(), subject: None })
}
