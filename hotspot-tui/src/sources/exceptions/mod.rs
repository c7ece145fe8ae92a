//! Exceptions: each is counted as its stack trace is filled in, and some get a stack.

mod density;

use hotspot_common::{
    config::{HookKind, Program},
    site::Role,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::density::Densities;
use super::{
    context::{Context, Interval, scaled},
    missed::apportion,
    plan::{Family, PartTime, Plan, Setup, WantedHook},
    source::{Occasion, Progress, Schedule, Source, WalkedStack},
};
use crate::{
    bpf::{
        event::{Event, EventKind, HookState, StackCause},
        hooks::{entry, group},
    },
    jvm::arch::argument,
    model::{Cost, Merge, Mode, Name, Profile, Stack, StackKey, Status, Tally, tree::pool_of, weigh},
};

const FUNCTION: &str = "JVM_FillInStackTrace";
const CYCLE_NS: u64 = 400_000_000;

pub static FAMILY: Family = Family { symbols: &[FUNCTION], exact_flag: None, plan };

fn plan(setup: &mut Setup) -> Plan {
    let library = &setup.process.library;
    let metadata = &setup.process.jvm.layout.metadata;
    let hooks = group(Program::Exception, [entry(library, FUNCTION, Role::Exception, &[argument(1)])]);
    let hook = WantedHook {
        part_time: PartTime {
            portions: 2.0,
            follows_turns: true,
            makes_up_for_blind_ticks: false,
            ..PartTime::DEFAULT
        },
        ..WantedHook::new(HookKind::Exceptions, library, hooks, &[metadata.klass_name, metadata.symbol_body])
    };
    let status = Status::new(Mode::Exact, "each one that gets a stack trace is counted; stacks are sampled");
    Plan { hooks: vec![hook], ..Plan::new(ExceptionSource::default(), Ok(status)) }
}

/// From the line that made it, as its own stack trace is.
fn without_constructors<'a>(stack: &'a Stack, class: &str) -> &'a Stack {
    let mut callers = stack;
    while let Some((leaf, outer)) = callers.split() {
        match leaf.method.name.rsplit_once('.') {
            Some((holder, "<init>")) if holder == class => {
                // One of its constructors may have called another.
                return without_own_constructors(outer, &leaf.method.name);
            }
            Some((_, "<init>" | "fillInStackTrace")) => callers = outer,
            _ => break,
        }
    }
    callers
}

fn without_own_constructors<'a>(mut stack: &'a Stack, constructor: &str) -> &'a Stack {
    while let Some((_, outer)) = stack.split().filter(|(leaf, _)| leaf.method.name == constructor) {
        stack = outer;
    }
    stack
}

fn counted(count: u64) -> Cost {
    Cost { count, amount: count }
}

#[derive(Default)]
struct ExceptionSource {
    /// Classes by thread, in the tick under way.
    seen: FxHashMap<u32, Tally<Name>>,
    stacks: Profile,
    last_stacks: Profile,
    densities: Densities,
    /// Classes by pool, from the last tick in which it was seen to make any.
    mixes: FxHashMap<String, Tally<Name>>,
}

impl Source for ExceptionSource {
    fn on_event(&mut self, event: &Event, _: &mut Context) {
        match &event.kind {
            EventKind::Exception { class, allocated } => {
                self.seen.entry(event.tid).or_default().add(class.clone(), counted(1));
                allocated.iter().for_each(|&bytes| self.densities.on_exception(event.tid, bytes));
            }
            EventKind::Switched(HookKind::Exceptions, state) => {
                self.densities.is_part_time = *state != HookState::On
            }
            _ => {}
        }
    }

    fn on_stack(&mut self, walked: &WalkedStack, _: &mut Context) {
        if let StackCause::Exception { class, count } = &walked.cause {
            let stack = without_constructors(&walked.stack, class).clone();
            self.stacks.add(StackKey { stack, ..walked.key(class.clone()) }, Cost::once(*count));
        }
    }

    fn work(&mut self, occasion: Occasion, context: &mut Context) -> Progress {
        match occasion {
            Occasion::TurnBegins(HookKind::Exceptions, _) => self.densities.begin_turn(context.threads),
            Occasion::TurnEnds(HookKind::Exceptions) => self.densities.end_turn(context.threads),
            _ => {}
        }
        Progress::Done
    }

    fn schedule(&mut self, duty: f64) -> Schedule {
        Schedule { duty, cycle_ns: CYCLE_NS }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let mut seen = FxHashMap::<String, Tally<Name>>::default();
        for (tid, classes) in self.seen.drain() {
            seen.entry(pool_of(&context.threads.name(tid))).or_default().merge(&classes);
        }
        let coverage = interval.coverage(HookKind::Exceptions);
        let counts = seen.iter().map(|(pool, classes)| (pool.as_str(), classes.total().count)).collect();
        let by_bytes = self.densities.tick(context.threads, &counts);
        self.mixes.retain(|pool, _| self.densities.follows(pool));
        self.mixes.extend(seen.iter().map(|(pool, classes)| (pool.clone(), classes.clone())));

        let exceptions = &mut context.figures.exceptions;
        exceptions.is_estimated = coverage.is_part();
        for (pool, mix) in &self.mixes {
            let seen = counts.get(pool.as_str()).copied().unwrap_or(0);
            let total =
                by_bytes.get(pool).map_or(scaled(seen, coverage.scale()), |&estimate| estimate.max(seen));
            let (classes, weights): (Vec<_>, Vec<_>) =
                mix.iter().map(|(class, cost)| (class, cost.count)).unzip();
            let counts = classes.into_iter().zip(apportion(total, &weights).unwrap_or_default());
            counts
                .filter(|&(_, count)| count != 0)
                .for_each(|(class, count)| exceptions.classes.add(class.clone(), counted(count)));
        }
        // The sample may miss a rare class, and a tick may have no turn. The class's last stacks then stand in.
        let sampled: FxHashSet<Name> = self.stacks.iter().map(|(site, _)| site.subject.clone()).collect();
        for (site, cost) in self.last_stacks.iter().filter(|(site, _)| !sampled.contains(&site.subject)) {
            if coverage.is_part() || exceptions.classes.get(&site.subject).is_some() {
                self.stacks.add(site.clone(), Cost { count: 0, ..*cost });
            }
        }
        self.last_stacks = std::mem::take(&mut self.stacks);
        exceptions.stacks = weigh(&self.last_stacks, &exceptions.classes);
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::fake::{Fake, second, stormy_second},
        *,
    };
    use crate::model::{Frame, View, stack::Interner};

    /// Each takes 700 bytes, and the hook sees only the first so many.
    fn throw(fake: &mut Fake, times: u64, seen: u64) {
        let mut before = 0;
        fake.threads.run(1, 1, |thread| before = thread.allocated.unwrap());
        for made in 1..=seen {
            fake.send(
                0,
                1,
                EventKind::Exception { class: "Oops".into(), allocated: Some(before + 700 * made) },
            );
        }
        fake.threads.run(1, 1, |thread| thread.allocated = Some(before + 700 * times));
    }

    #[test]
    fn a_stack_begins_at_the_line_that_made_the_exception_even_in_a_constructor() {
        let frames = [
            "Throwable.fillInStackTrace",
            "Throwable.<init>",
            "Oops.<init>",
            "Oops.<init>",
            "Order.<init>",
            "Shop.buy",
        ];
        let stack = Interner::default().intern(&frames.map(Frame::label));
        assert_eq!(without_constructors(&stack, "Oops").frames().next().unwrap().method.name, "Order.<init>");
    }

    #[test]
    fn a_class_that_the_sample_misses_keeps_its_stacks_until_it_pauses() {
        let mut fake = Fake::new(View::Exceptions, ExceptionSource::default());
        fake.threads.add(1, "main");
        let sample = |fake: &mut Fake, class: &str, method: &str| {
            let cause = StackCause::Exception { class: class.into(), count: 1 };
            fake.walk(1, cause, Stack::default().with(Frame::label(method)), true);
        };
        let makers = |fake: &mut Fake, end| -> Vec<String> {
            throw(fake, 9, 9);
            let stacks = fake.tick(&second(end)).figures.exceptions.stacks;
            let leaves = stacks.iter().flat_map(|(site, _)| site.stack.frames());
            leaves.map(|frame| frame.method.name.to_string()).collect()
        };
        sample(&mut fake, "Oops", "Shop.buy");
        assert_eq!(makers(&mut fake, 1), ["Shop.buy"]);
        sample(&mut fake, "Other", "Shop.parse");
        assert_eq!(makers(&mut fake, 2), ["Shop.buy"]);
        sample(&mut fake, "Oops", "Shop.sell");
        assert_eq!(makers(&mut fake, 3), ["Shop.sell"]);
        fake.tick(&second(4));
        assert_eq!(makers(&mut fake, 5), ["[no stack]"]);
    }

    #[test]
    fn a_storm_is_scaled_by_what_its_thread_allocates_and_not_by_time() {
        let mut fake = Fake::new(View::Exceptions, ExceptionSource::default());
        fake.threads.add(1, "parser-1");
        fake.tick(&second(1));
        let count = |fake: &mut Fake, interval| {
            let exceptions = fake.tick(&interval).figures.exceptions;
            assert_eq!(exceptions.classes.total().amount, exceptions.stacks.total().amount);
            exceptions.classes.total().count
        };
        let stormy = |end, share| stormy_second(end, HookKind::Exceptions, share);
        throw(&mut fake, 7, 7);
        assert_eq!(count(&mut fake, second(2)), 7);

        throw(&mut fake, 9000, 2000);
        fake.send(0, 0, EventKind::Switched(HookKind::Exceptions, HookState::Off));
        assert_eq!(count(&mut fake, stormy(3, 0.99)), 9000, "the hook is cut");
        throw(&mut fake, 500, 0);
        assert_eq!(count(&mut fake, stormy(4, 0.0)), 500, "it has no turn");

        fake.each(|source, context| {
            _ = source.work(Occasion::TurnBegins(HookKind::Exceptions, 0.01), context)
        });
        throw(&mut fake, 200, 100);
        fake.each(|source, context| _ = source.work(Occasion::TurnEnds(HookKind::Exceptions), context));
        throw(&mut fake, 59_800, 0);
        assert_eq!(count(&mut fake, stormy(5, 0.01)), 30_000, "half of the bytes are now other objects");

        fake.each(|source, context| {
            _ = source.work(Occasion::TurnBegins(HookKind::Exceptions, 0.01), context)
        });
        throw(&mut fake, 4, 2);
        fake.each(|source, context| _ = source.work(Occasion::TurnEnds(HookKind::Exceptions), context));
        throw(&mut fake, 59_996, 0);
        assert_eq!(count(&mut fake, stormy(6, 0.01)), 30_000, "it hardly ran in the turn");
    }
}
