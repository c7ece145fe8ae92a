//! Classes that are loaded and unloaded.

use std::sync::Arc;

use hotspot_common::{
    config::{HookKind, Program},
    layout::Peek,
    site::Role,
};

use super::{
    check::{Check, LEAST_EVENTS, RunningCount},
    context::{Context, Coverage, Interval, Notice},
    missed::{apportion, missed},
    plan::{Family, PartTime, Plan, Setup, WantedHook, from_counters},
    source::Source,
};
use crate::{
    bpf::{
        event::{Event, EventKind, HookState},
        hooks::{HookGroup, entry, group, usdt, with},
    },
    jvm::{JvmProcess, arch::argument, library::Library, loaders::LoaderReader},
    model::{ClassEvent, Classes, Loads, Merge, Mode, NOT_SEEN, Name, View},
};

const LOADED: [&str; 2] = ["java.cls.loadedClasses", "java.cls.sharedLoadedClasses"];
const UNLOADED: [&str; 2] = ["java.cls.unloadedClasses", "java.cls.sharedUnloadedClasses"];

pub static FAMILY: Family = Family { symbols: &["_ZN19ClassLoadingService"], exact_flag: None, plan };

pub fn hooks(library: &Library) -> Option<HookGroup> {
    let by_klass = |function, role| {
        with(entry(library, function, role, &[argument(0)]), |site| {
            site.takes_klass = 1;
            site.set_texts(&[0]);
            site.texts_are_fleeting = 1;
        })
    };
    let loaded = by_klass("_ZN19ClassLoadingService19notify_class_loadedE", Role::ClassLoaded);
    let unloaded = by_klass("_ZN19ClassLoadingService21notify_class_unloadedE", Role::ClassUnloaded);
    group(Program::Probe, [loaded, unloaded]).or_else(|| {
        group(
            Program::Probe,
            [
                usdt(library, "class__loaded", Role::ClassLoaded),
                usdt(library, "class__unloaded", Role::ClassUnloaded),
            ],
        )
    })
}

fn plan(setup: &mut Setup) -> Plan {
    let library = &setup.process.library;
    let metadata = &setup.process.jvm.layout.metadata;
    let hook = WantedHook {
        // Their keys hold the addresses of classes.
        part_time: PartTime {
            needed_by_exact: &[View::Alloc, View::Calls, View::Locks],
            ..PartTime::DEFAULT
        },
        ..WantedHook::new(
            HookKind::Classes,
            library,
            hooks(library),
            &[metadata.klass_name, metadata.symbol_body],
        )
    };
    let source = ClassSource::new(Reader {
        process: setup.process.clone(),
        unloaded: setup.counters.address(UNLOADED[0]),
    });
    Plan { fallback: from_counters(setup.counters, LOADED[0], Mode::Exact), ..Plan::exact_by(source, hook) }
}

/// What the source reads from the JVM.
trait ClassReader {
    fn class_names(&self) -> Vec<String>;
    /// A number that changes when classes may have been unloaded, as it is now.
    fn unloadings(&self) -> Option<u64>;
}

struct Reader {
    process: Arc<JvmProcess>,
    /// The counter's address.
    unloaded: Option<u64>,
}

impl ClassReader for Reader {
    fn class_names(&self) -> Vec<String> {
        LoaderReader::new(&self.process).class_names().into_iter().collect()
    }

    fn unloadings(&self) -> Option<u64> {
        let jvm = &self.process.jvm;
        self.unloaded.map_or_else(|| jvm.collections().map(u64::from), |counter| jvm.memory.peek(counter))
    }
}

struct ClassSource {
    jvm: Box<dyn ClassReader>,
    loaded: RunningCount,
    unloaded: RunningCount,
    check: Check<Loads>,
    hook: HookState,
    /// Whether the hook has been off since `unloadings` was read.
    was_off: bool,
    unloadings: Option<u64>,
}

impl ClassSource {
    fn new(jvm: impl ClassReader + 'static) -> Self {
        Self {
            unloadings: jvm.unloadings(),
            jvm: Box::new(jvm),
            loaded: RunningCount::default(),
            unloaded: RunningCount::default(),
            check: Check::new(LEAST_EVENTS),
            hook: HookState::On,
            was_off: false,
        }
    }
}

/// Brings one of the two figures up to the JVM's count, in the total and in the packages.
fn add_missed(
    classes: &mut Classes,
    counted: Option<u64>,
    coverage: Coverage,
    figure: fn(&mut Loads) -> &mut u64,
) {
    let count @ 1.. = missed(counted, *figure(&mut classes.all), coverage) else { return };
    figure(&mut classes.all).merge(&count);
    let seen: Vec<u64> = classes.packages.values_mut().map(|loads| *figure(loads)).collect();
    match apportion(count, &seen) {
        Some(parts) => {
            classes.packages.values_mut().zip(parts).for_each(|(loads, part)| figure(loads).merge(&part))
        }
        None => figure(classes.packages.row(NOT_SEEN.into())).merge(&count),
    }
}

fn record(classes: &mut Classes, name: Name, is_load: bool, at_ns: u64) {
    let one = Loads { loaded: is_load.into(), unloaded: (!is_load).into() };
    classes.all.merge(&one);
    classes
        .packages
        .add(name.rsplit_once('.').map_or("(default package)", |(package, _)| package).into(), one);
    classes.latest.push(ClassEvent { at_ns, name, is_load });
}

impl Source for ClassSource {
    fn on_event(&mut self, event: &Event, context: &mut Context) {
        match &event.kind {
            EventKind::Class(change) => {
                let at_ns = event.time.saturating_sub(context.attached_at);
                record(&mut context.figures.classes, change.name.clone(), change.is_load, at_ns);
            }
            EventKind::Switched(HookKind::Classes, state) => {
                self.hook = *state;
                self.was_off = true;
            }
            _ => {}
        }
    }

    fn before_stacks(&mut self, context: &mut Context) {
        let unloadings = self.jvm.unloadings();
        let has_changed = std::mem::replace(&mut self.unloadings, unloadings) != unloadings;
        if std::mem::replace(&mut self.was_off, self.hook != HookState::On) && has_changed {
            context.notices.push(Notice::ClassesMayBeGone);
            context.maps.configure(&|config| config.unheard_epochs = config.unheard_epochs.wrapping_add(1));
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let loaded = context.counters.sum(&LOADED);
        let counted = Loads {
            loaded: self.loaded.growth(loaded),
            unloaded: self.unloaded.growth(context.counters.sum(&UNLOADED)),
        };
        let coverage = interval.coverage(HookKind::Classes);
        let classes = &mut context.figures.classes;
        if !context.health.has_hook(View::Classes) {
            *classes = Classes { all: counted, ..Classes::default() };
        } else if coverage.is_part() {
            self.check.reset();
            context.figures.estimated.classes = true;
            add_missed(classes, loaded.map(|_| counted.loaded), coverage, |loads| &mut loads.loaded);
            add_missed(classes, loaded.map(|_| counted.unloaded), coverage, |loads| &mut loads.unloaded);
        } else if let Some(shortfall) =
            self.check.compare(interval, counted.loaded, classes.all.loaded, &counted)
        {
            context.health.fall_back(View::Classes, None, &shortfall.of("class loads"));
            classes.all.merge(&shortfall.missed);
        }
        let is_hooked = context.health.has_hook(View::Classes);
        let is_blind = !is_hooked && loaded.is_none();
        if is_blind || !is_hooked && classes.all.unloaded != 0 {
            context.notices.push(Notice::ClassesMayBeGone);
        }
        if is_blind || classes.all.loaded != 0 || classes.all.unloaded != 0 {
            context.notices.push(Notice::ClassesChanged { loaded: classes.all.loaded });
        }
    }

    fn begin(&mut self, _: &Interval, is_launched: bool, context: &mut Context) {
        // No bytecode has run yet, but the JVM has loaded its first classes by itself.
        if is_launched {
            for name in self.jvm.class_names() {
                record(&mut context.figures.classes, name.into(), true, 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, rc::Rc};

    use super::{
        super::fake::{Fake, second, stormy_second},
        *,
    };
    use crate::{bpf::event::ClassChange, jvm::perf::PerfCounters};

    impl ClassReader for Rc<Cell<u64>> {
        fn class_names(&self) -> Vec<String> {
            Vec::new()
        }

        fn unloadings(&self) -> Option<u64> {
            Some(self.get())
        }
    }

    #[test]
    fn in_a_storm_the_packages_add_up_to_the_jvms_counts() {
        let mut fake = Fake::new(View::Classes, ClassSource::new(Rc::new(Cell::new(0))));
        fake.counters = PerfCounters::made_up(&[(LOADED[0], 500), (UNLOADED[0], 0)]);
        fake.tick(&second(1));
        for name in ["a.A", "a.B", "a.C", "b.A"] {
            fake.send(0, 1, EventKind::Class(ClassChange { name: name.into(), klass: None, is_load: true }));
        }
        fake.counters = PerfCounters::made_up(&[(LOADED[0], 1500), (UNLOADED[0], 70)]);
        let figures = fake.tick(&stormy_second(2, HookKind::Classes, 0.01)).figures;
        let rows = figures
            .classes
            .packages
            .ranked()
            .into_iter()
            .map(|(name, loads)| (&**name, loads.loaded, loads.unloaded));
        assert_eq!(rows.collect::<Vec<_>>(), [("a", 750, 0), ("b", 250, 0), (NOT_SEEN, 0, 70)]);
        assert!(
            figures.estimated.classes
                && figures.classes.all.loaded == 1000
                && !fake.status().has_failed_check
        );
    }

    #[test]
    fn unloading_that_the_hook_may_have_missed_is_told_before_any_stack_is_named() {
        let unloadings = Rc::new(Cell::new(0));
        let mut fake = Fake::new(View::Classes, ClassSource::new(unloadings.clone()));
        let mut is_told = |switch: Option<HookState>, unloaded| {
            switch
                .into_iter()
                .for_each(|state| fake.send(0, 0, EventKind::Switched(HookKind::Classes, state)));
            unloadings.set(unloadings.get() + unloaded);
            fake.each(|source, context| source.before_stacks(context));
            fake.notices.pop() == Some(Notice::ClassesMayBeGone)
        };
        let steps = [(None, 1), (Some(HookState::Off), 0), (None, 1), (Some(HookState::On), 1), (None, 1)];
        assert_eq!(
            steps.map(|(switch, unloaded)| is_told(switch, unloaded)),
            [false, false, true, true, false]
        );
    }
}
