//! Whether memory outside the heap keeps growing, and from which line.

use rustc_hash::FxHashMap;

use super::{
    Finding, FindingKind,
    memory::{PARTS, TOUCHES, container_used, limit},
};
use crate::{
    friendly::shorten,
    model::own_code::is_of_jdk,
    model::{Merge, Part, Parts, SECOND, Scene, Stack, Tick, per_second, share, sum},
    units::{bytes, duration},
};

/// The parts that only the program's own doing makes grow for long.
const UNMANAGED: [Part; 3] = [Part::Stacks, Part::DirectBuffers, Part::Other];
/// Growth is judged over the last minutes, and again over less, for a leak that has only just begun.
const JUDGED_SECONDS: [u64; 3] = [300, 60, 12];
const LEAST_SPAN_NS: u64 = 8 * SECOND;
const STEPS: usize = 4;
const LEAST_GROWTH: u64 = 4 << 20;
/// Of the growth, for stacks in Java code to explain. The JVM's own memory grows too while it warms up.
const LEAST_EXPLAINED: f64 = 0.3;
/// Growth that they do not explain, such as a library's own threads make, must be this large.
const UNEXPLAINED_GROWTH: u64 = 32 << 20;
/// And this long, or the shorter of these while the compilers rest and the heap is not being filled.
const UNEXPLAINED_SPANS_NS: [u64; 2] = [240 * SECOND, 30 * SECOND];
const RESTING_COMPILERS: f64 = 0.02;
/// A line with less of the growth is not named.
const LEAST_NAMED: f64 = 0.03;
/// A JVM that loads more classes than this in a second is taken to be starting up.
const CLASSES_OF_A_START: f64 = 20.0;
/// What the JDK counts as direct buffers is made here, and zeroed at once.
const MAKERS_OF_BUFFERS: [&str; 2] = ["java.nio.DirectByteBuffer.<init>", "jdk.internal.foreign."];

/// Of the unmanaged parts together.
#[derive(Clone, Copy)]
struct Growth {
    bytes: u64,
    is_mostly_buffers: bool,
}

impl Growth {
    fn of(parts: &Parts<i64>) -> Self {
        let bytes = UNMANAGED.map(|part| parts[part]).into_iter().fold(0, i64::saturating_add).max(0);
        Self { bytes: bytes as u64, is_mostly_buffers: parts[Part::DirectBuffers] > bytes / 2 }
    }

    /// malloc gives buffers the pages that other code has touched and freed, so that code only seems to keep them.
    fn may_come_from(self, stack: &Stack) -> bool {
        let makes_buffers = |name: &str| MAKERS_OF_BUFFERS.iter().any(|maker| name.starts_with(maker));
        !self.is_mostly_buffers || stack.frames().any(|frame| makes_buffers(&frame.method.name))
    }
}

fn latest_ticks<'a>(scene: &'a Scene, seconds: u64) -> Vec<&'a Tick> {
    scene
        .past()
        .filter(|tick| tick.moment.at_ns.saturating_add(seconds * SECOND) > scene.moment.at_ns)
        .collect()
}

fn loads_many_classes(ticks: &[&Tick]) -> bool {
    let loaded = sum(ticks.iter().map(|tick| tick.figures.classes.all.loaded));
    per_second(loaded, sum(ticks.iter().map(|tick| tick.figures.duration_ns))) > CLASSES_OF_A_START
}

/// Everything grows then.
pub fn is_starting_up(scene: &Scene) -> bool {
    loads_many_classes(&latest_ticks(scene, JUDGED_SECONDS[2]))
}

/// Of the unmanaged parts. In this order, the least is one that was measured at its time if any was.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Size {
    /// A large RSS is not measured at each tick.
    is_repeated: bool,
    bytes: u64,
    at_ns: u64,
}

struct Rise<'a> {
    ticks: Vec<&'a Tick>,
    span_ns: u64,
    bytes: u64,
    per_second: f64,
}

/// The least that the unmanaged parts took must rise through each quarter of the time, and at much the same rate.
fn steady_rise<'a>(scene: &'a Scene, seconds: u64) -> Option<Rise<'a>> {
    let ticks = latest_ticks(scene, seconds);
    let unmanaged = |tick: &&Tick| {
        let parts = &tick.moment.footprint.as_ref()?.parts;
        let is_repeated = UNMANAGED.iter().all(|&part| tick.figures.memory.parts[part] == 0);
        Some(Size { is_repeated, bytes: sum(UNMANAGED.map(|part| parts[part])), at_ns: tick.moment.at_ns })
    };
    let sizes: Vec<_> = ticks.iter().filter_map(unmanaged).collect();
    let span_ns = sizes.last()?.at_ns.saturating_sub(sizes.first()?.at_ns);
    let step = Some(sizes.len() / STEPS).filter(|&step| step > 0 && span_ns >= LEAST_SPAN_NS)?;
    let floors: Vec<_> = sizes.rchunks_exact(step).rev().filter_map(|part| part.iter().min()).collect();
    let (first, last) = (floors.first()?, floors.last()?);
    let bytes = last.bytes.checked_sub(first.bytes).filter(|&grown| grown >= LEAST_GROWTH)?;
    let least_step = bytes / (3 * floors.len() as u64);
    let is_steady =
        floors.array_windows().all(|[before, after]| after.bytes.saturating_sub(before.bytes) >= least_step);
    let per_second = per_second(bytes, last.at_ns.saturating_sub(first.at_ns));
    is_steady.then_some(Rise { ticks, span_ns, bytes, per_second })
}

impl Rise<'_> {
    fn growth(&self) -> Growth {
        let mut parts = Parts::default();
        self.ticks.iter().for_each(|tick| parts.merge(&tick.figures.memory.parts));
        Growth::of(&parts)
    }

    /// Each line's share of the growth. They are estimates, and may add up to more than all of it.
    fn lines(&self, scene: &Scene, growth: Growth) -> Vec<(String, f64)> {
        let mut by_line = FxHashMap::<String, u64>::default();
        let profiles = self.ticks.iter().flat_map(|tick| &tick.figures.memory.stacks);
        let sites = profiles.flat_map(|stacks| stacks.iter());
        for (site, cost) in sites.filter(|(site, _)| growth.may_come_from(&site.stack)) {
            if let Some(frame) = site.stack.innermost_java().and(scene.own_frame(&site.stack)) {
                by_line.entry(frame.method_and_line()).or_default().merge(&cost.amount);
            }
        }
        let whole = self.per_second * share(self.span_ns, SECOND);
        by_line.into_iter().map(|(line, bytes)| (line, bytes as f64 / whole)).collect()
    }

    fn outlasts_warm_up(&self) -> bool {
        let figures = || self.ticks.iter().map(|tick| &tick.figures);
        let compiling_ns = sum(figures().map(|figures| figures.jit.times.total));
        let heap_growth = sum(figures().map(|figures| figures.memory.parts[Part::Heap].max(0) as u64));
        let is_warm = share(compiling_ns, self.span_ns) < RESTING_COMPILERS && heap_growth < 4 * self.bytes;
        self.bytes >= UNEXPLAINED_GROWTH && self.span_ns >= UNEXPLAINED_SPANS_NS[usize::from(is_warm)]
    }

    fn finding(&self, scene: &Scene) -> Option<Finding> {
        let growth = self.growth();
        let lines = self.lines(scene, growth);
        // Only the program makes buffers, and a single stack shows that its line is one that does.
        let least_named = if growth.is_mostly_buffers { 0.0 } else { LEAST_NAMED };
        let is_explained =
            growth.is_mostly_buffers || lines.iter().map(|(_, share)| share).sum::<f64>() >= LEAST_EXPLAINED;
        (!loads_many_classes(&self.ticks) && (is_explained || self.outlasts_warm_up())).then_some(())?;
        // A new thread touches its own stack, in the JDK's code. The line that starts it says more.
        let culprit = lines.into_iter().filter(|&(_, share)| share >= least_named).max_by(|a, b| {
            is_of_jdk(&b.0).cmp(&is_of_jdk(&a.0)).then(a.1.total_cmp(&b.1)).then(a.0.cmp(&b.0))
        });
        let origin = culprit.as_ref().map(|(line, share)| {
            format!(", {}from {}", if *share < LEAST_EXPLAINED { "in part " } else { "" }, shorten(line))
        });

        let rss = scene.moment.footprint.as_ref()?.parts.total();
        // The cgroup's figure has the page cache in it, and the RSS has an old ZGC's heap three times.
        let used = container_used(scene).map_or(rss, |used| used.min(rss));
        let outlook = limit(scene).map(|limit| {
            let left_ns = (limit.saturating_sub(used) as f64 / self.per_second * SECOND as f64) as u64;
            format!("; at this rate the limit of {} is reached in {}", bytes(limit), duration(left_ns))
        });
        let text = format!(
            "RSS grows outside the heap by {} a minute{}{}{}.",
            bytes((60.0 * self.per_second).round() as u64),
            if growth.is_mostly_buffers { ", mostly in direct buffers" } else { "" },
            origin.unwrap_or_default(),
            outlook.unwrap_or_default()
        );
        let page = if culprit.is_some() { &TOUCHES } else { &PARTS };
        let subject = culprit.map(|(line, _)| line.into());
        Some(Finding { kind: FindingKind::GrowingRss, text, page: page.whole(), subject })
    }
}

pub fn finding(scene: &Scene) -> Option<Finding> {
    JUDGED_SECONDS.into_iter().find_map(|seconds| steady_rise(scene, seconds)?.finding(scene))
}

/// For a window whose stacks explain so little that the heaviest of them may well be innocent.
pub fn shortfall(scene: &Scene) -> Option<String> {
    let memory = &scene.figures.memory;
    let growth = Growth::of(&memory.parts);
    let suspects = memory.stacks.as_ref()?.iter().filter(|(site, _)| growth.may_come_from(&site.stack));
    let seen = sum(suspects.map(|(_, cost)| cost.amount));
    (growth.bytes >= UNEXPLAINED_GROWTH && share(seen, growth.bytes) < LEAST_EXPLAINED).then(|| {
        format!(
            "{} have {} of a growth of {}. They come 2 s late, count a huge page as a small one, and miss pages that malloc hands out again.",
            if growth.is_mostly_buffers { "Direct buffers grow, but the stacks that make them" } else { "These stacks" },
            bytes(seen),
            bytes(growth.bytes)
        )
    })
}

/// False while it is too early to tell, or a rise may yet turn out to be a leak.
pub fn is_ruled_out(scene: &Scene) -> bool {
    let mut ticks = latest_ticks(scene, JUDGED_SECONDS[0]);
    ticks.retain(|tick| tick.moment.footprint.is_some());
    ticks.len() >= STEPS
        && scene.moment.at_ns.saturating_sub(ticks[0].moment.at_ns) >= LEAST_SPAN_NS
        && JUDGED_SECONDS.into_iter().all(|seconds| steady_rise(scene, seconds).is_none())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{
        Cost, Figures, Footprint, Frame, FrameKind, Mode, Moment, Snapshot, StackKey, Status, View, Window,
    };

    /// Stacks, each with its root first, and the KiB that it touches in a second.
    type Touches<'a> = &'a [(&'a [&'a str], u64)];

    const TIDY: &[&str] = &["shop.Mail.compress", "java.util.zip.Deflater.deflate"];
    const BUFFER: &[&str] = &["shop.Upload.read", "java.nio.DirectByteBuffer.<init>"];

    fn add_touches(figures: &mut Figures, touches: Touches) {
        for (names, kibibytes) in touches {
            let frames = names.iter().map(|name| Frame { kind: FrameKind::C2, ..Frame::label(name) });
            let stack = frames.fold(Stack::default(), |stack, frame| stack.with(frame));
            let site = StackKey { thread: "t".into(), subject: "".into(), stack };
            figures.memory.stacks.get_or_insert_default().add(site, Cost::once(kibibytes << 10));
        }
    }

    /// No stack explains any of it.
    fn finding_after(seconds: u64, part: Part, mebibytes_at: impl Fn(u64) -> u64) -> Option<String> {
        finding_with(&[], seconds, part, mebibytes_at)
    }

    fn finding_with(
        touches: Touches,
        seconds: u64,
        part: Part,
        mebibytes_at: impl Fn(u64) -> u64,
    ) -> Option<String> {
        let snapshot = growing(touches, seconds, part, mebibytes_at);
        finding(&snapshot.scene(Window::All, None)).map(|finding| finding.text)
    }

    fn growing(touches: Touches, seconds: u64, part: Part, mebibytes_at: impl Fn(u64) -> u64) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for second in 0..seconds {
            let mut footprint = Footprint::default();
            footprint.parts[part] = mebibytes_at(second) << 20;
            let mut figures = Figures { duration_ns: SECOND, ..Figures::default() };
            add_touches(&mut figures, touches);
            let before = snapshot.now.footprint.as_ref().unwrap_or(&footprint);
            figures.memory.parts = footprint.parts.growth_since(&before.parts);
            snapshot.now = Moment { at_ns: second * SECOND, footprint: Some(footprint), ..Moment::default() };
            snapshot.total.merge(&figures);
            snapshot.history.push_back(Arc::new(Tick { moment: snapshot.now.clone(), figures }));
        }
        snapshot
    }

    #[test]
    fn the_findings_page_starts_on_the_method_that_it_names() {
        let mut snapshot = growing(&[(TIDY, 900), (BUFFER, 4)], 20, Part::DirectBuffers, |second| second);
        snapshot.statuses.views.insert(View::Memory, Status::new(Mode::Sampled, ""));
        let scene = snapshot.scene(Window::All, None);
        let table = finding(&scene).unwrap().page.table(&scene, &Default::default());
        assert_eq!(table.rows[table.first_choice].name().map(|name| &**name), Some("shop.Upload.read"));
    }

    #[test]
    fn growth_that_no_stack_explains_must_be_long_and_steady_and_outside_the_heap() {
        let text = finding_after(280, Part::Other, |second| second);
        assert_eq!(text.unwrap(), "RSS grows outside the heap by 60.0 MiB a minute.");
        assert_eq!(finding_after(25, Part::Other, |second| 3 * second), None, "too short");
        assert_eq!(finding_after(280, Part::Other, |second| second / 10), None, "too little");
        assert_eq!(finding_after(280, Part::Other, |second| second.min(120)), None, "it has levelled off");
        assert_eq!(finding_after(280, Part::Other, |second| second % 20), None, "it is given back");
        assert_eq!(finding_after(280, Part::Heap, |second| second), None, "a heap's first fill");
    }

    #[test]
    fn only_a_line_that_makes_direct_buffers_is_named_for_their_growth() {
        let text = |part, touches| {
            let text = finding_with(touches, 20, part, |second| second).unwrap();
            text.strip_prefix("RSS grows outside the heap by 60.0 MiB a minute, ").unwrap().to_owned()
        };
        let of_buffers = |touches| text(Part::DirectBuffers, touches);
        assert_eq!(of_buffers(&[(TIDY, 900)]), "mostly in direct buffers.");
        assert_eq!(
            of_buffers(&[(TIDY, 900), (BUFFER, 4)]),
            "mostly in direct buffers, in part from Upload.read."
        );
        assert_eq!(of_buffers(&[(TIDY, 600), (BUFFER, 400)]), "mostly in direct buffers, from Upload.read.");
        assert_eq!(text(Part::Other, &[(TIDY, 900), (BUFFER, 4)]), "from Mail.compress.");
    }

    #[test]
    fn stacks_that_explain_little_of_a_large_growth_say_so() {
        let text = |buffers: i64, other: i64, stack, seen: u64| {
            let mut figures = Figures::default();
            figures.memory.parts[Part::DirectBuffers] = buffers << 20;
            figures.memory.parts[Part::Other] = other << 20;
            add_touches(&mut figures, &[(stack, seen << 10)]);
            shortfall(&Snapshot { total: figures, ..Snapshot::default() }.scene(Window::All, None))
        };
        assert!(
            text(0, 74, TIDY, 3).unwrap().starts_with("These stacks have 3.0 MiB of a growth of 74.0 MiB.")
        );
        assert!(text(74, 0, TIDY, 40).unwrap().contains("that make them have 0 B of a growth of 74.0 MiB."));
        assert_eq!([text(74, 0, BUFFER, 40), text(0, 74, TIDY, 40)], [None, None]);
        assert_eq!([text(5, 0, TIDY, 0), text(74, -70, TIDY, 0)], [None, None]);
    }

    #[test]
    fn the_rate_is_right_however_seldom_the_rss_is_measured() {
        for (seconds, gap) in [(280, 17), (281, 25), (299, 40)] {
            let text = finding_after(seconds, Part::Other, |second| second / gap * gap);
            assert_eq!(text.unwrap(), "RSS grows outside the heap by 60.0 MiB a minute.");
        }
    }
}
