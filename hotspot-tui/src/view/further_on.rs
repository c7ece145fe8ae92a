//! What those who have got past a lock or a pool do next, while others wait for it.
//!
//! Nothing says who holds a pool's connection, or where a lock's owner is. But a holder came through the same method as the
//! waiters, and is now at the same line of it or a later one.

use rustc_hash::FxHashMap;

use super::own_code::heaviest;
use crate::{
    friendly::shorten,
    model::{Cost, Frame, Method, Scene, Stack, StackKey, WaitKey, WaitKind, own_code::Rank, share},
};

/// Fewer, on average, cannot be what holds the others up.
const LEAST_THREADS: f64 = 0.4;

/// Of the user's own frames in each waiter's stack, the one that has `skipped` inside it, with its first line that waits.
fn gates<'a>(scene: &Scene, waiters: &[&'a Stack], skipped: usize) -> FxHashMap<&'a Method, u32> {
    let mut gates = FxHashMap::default();
    for stack in waiters {
        let mut own = stack.frames().filter(|frame| scene.snapshot.own_code.rank(frame) >= Rank::PerhapsOwn);
        if let Some(frame) = own.nth(skipped).filter(|frame| frame.line != 0) {
            gates.entry(&frame.method).and_modify(|line| *line = frame.line.min(*line)).or_insert(frame.line);
        }
    }
    gates
}

fn past<'a>(
    scene: &'a Scene,
    gates: &FxHashMap<&Method, u32>,
    is_waiter: &impl Fn(&StackKey) -> bool,
) -> Option<String> {
    let mut known = FxHashMap::default();
    let innermost = |outer, Frame { method, line, .. }: &'a Frame| {
        gates.get(method).filter(|&gate| line >= gate).map(|_| (method, *line)).or(outer)
    };
    let waiting = scene.figures.waits.stacks.iter().filter(|(site, _)| !is_waiter(site));
    let running = scene.figures.sampled_calls.stacks.iter();
    let sites = waiting.map(|row| (row, true)).chain(running.map(|row| (row, false)));
    let places = sites.filter_map(|((site, &Cost { amount, .. }), waits)| {
        let place = site.stack.fold(&mut known, None, innermost)?;
        Some(((place, waits.then_some(&site.subject)), amount))
    });
    let (((method, line), label), time_ns) = heaviest(places)?;
    let threads =
        Some(share(time_ns, scene.figures.duration_ns)).filter(|&threads| threads >= LEAST_THREADS)?;
    let doing = match label.map(|label| WaitKey::from_label(label)) {
        None => "run".to_owned(),
        Some(WaitKey { kind: WaitKind::Sleep, .. }) => "sleep".to_owned(),
        Some(WaitKey { kind: WaitKind::Socket | WaitKind::File, subject }) => format!("wait for {subject}"),
        Some(key) => format!("wait ({})", key.kind.name()),
    };
    Some(format!(" Further on, at {}, {threads:.1} threads {doing}.", shorten(&method.at_line(line))))
}

/// A sentence to follow a finding. `is_waiter` picks, among the waits, those for the lock or the pool itself.
pub fn sentence(scene: &Scene, waiters: &[&Stack], is_waiter: impl Fn(&StackKey) -> bool) -> Option<String> {
    // The innermost method may only fetch the thing, and return it.
    (0..2).find_map(|skipped| past(scene, &gates(scene, waiters, skipped), &is_waiter))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FrameKind, SECOND, Snapshot, Window};

    /// Root first, as in `shop.A.b:3 shop.C.d:4`.
    fn stack(frames: &str) -> Stack {
        frames.split(' ').filter_map(|frame| frame.split_once(':')).fold(
            Stack::default(),
            |stack, (name, line)| {
                stack.with(Frame { line: line.parse().unwrap(), kind: FrameKind::C2, ..Frame::label(name) })
            },
        )
    }

    fn beside_waiters(others: &[(&str, &str, f64)]) -> Option<String> {
        let waiter = "shop.Web.route:5 shop.Till.pay:23 shop.Db.open:22 org.apache.Pool.borrow:9";
        let mut snapshot = Snapshot::default();
        snapshot.total.duration_ns = SECOND;
        for &(frames, subject, threads) in others.iter().chain([&(waiter, "condition Pool", 50.0)]) {
            let site = StackKey { thread: "worker".into(), subject: subject.into(), stack: stack(frames) };
            snapshot.total.waits.stacks.add(site, Cost::once((threads * 1e9) as u64));
        }
        sentence(&snapshot.scene(Window::All, None), &[&stack(waiter)], |site| {
            &*site.subject == "condition Pool"
        })
    }

    #[test]
    fn only_those_that_came_the_waiters_way_are_further_on() {
        let holder = ("shop.Web.route:5 shop.Till.pay:24 shop.Bank.call:26", "socket 10.0.0.1:80", 3.6);
        let earlier = ("shop.Web.route:5 shop.Till.pay:20", "socket 10.0.0.2:80", 9.0);
        let elsewhere = ("shop.Web.route:7 shop.Mail.send:3", "socket 10.0.0.3:25", 9.0);
        let said = " Further on, at Till.pay:24, 3.6 threads wait for 10.0.0.1:80.";
        assert_eq!(beside_waiters(&[holder, earlier, elsewhere]).as_deref(), Some(said));
        assert_eq!(beside_waiters(&[(holder.0, holder.1, 0.1), earlier, elsewhere]), None);
    }
}
