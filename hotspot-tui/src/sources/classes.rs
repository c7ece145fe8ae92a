//! Classes that are loaded and unloaded.

use std::sync::Arc;

use hotspot_common::{config::Program, site::Role};

use super::{
    check::{Check, LEAST_EVENTS, RunningCount},
    context::{Context, Interval, Notice},
    plan::{Family, Plan, Setup, WantedHook, from_counters},
    source::Source,
};
use crate::{
    bpf::{
        event::{Event, EventKind},
        hooks::{HookGroup, entry, group, usdt, with},
    },
    jvm::{JvmProcess, arch::argument, library::Library, loaders::LoaderReader},
    model::{ClassEvent, Classes, Loads, Merge, Mode, Name, View},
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
    let hook =
        WantedHook::new("classes", library, hooks(library), &[metadata.klass_name, metadata.symbol_body]);
    let source = ClassSource {
        process: setup.process.clone(),
        loaded: RunningCount::default(),
        unloaded: RunningCount::default(),
        check: Check::new(LEAST_EVENTS),
    };
    Plan { fallback: from_counters(setup.counters, LOADED[0], Mode::Exact), ..Plan::exact_by(source, hook) }
}

struct ClassSource {
    process: Arc<JvmProcess>,
    loaded: RunningCount,
    unloaded: RunningCount,
    check: Check<Loads>,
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
        if let EventKind::Class(change) = &event.kind {
            record(
                &mut context.figures.classes,
                change.name.clone(),
                change.is_load,
                event.time.saturating_sub(context.attached_at),
            );
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let loaded = context.counters.sum(&LOADED);
        let counted = Loads {
            loaded: self.loaded.growth(loaded),
            unloaded: self.unloaded.growth(context.counters.sum(&UNLOADED)),
        };
        let classes = &mut context.figures.classes;
        if !context.health.has_hook(View::Classes) {
            *classes = Classes { all: counted, ..Classes::default() };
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
            context.notices.push(Notice::ClassesChanged);
        }
    }

    fn begin(&mut self, _: &Interval, is_launched: bool, context: &mut Context) {
        // No bytecode has run yet, but the JVM has loaded its first classes by itself.
        if is_launched {
            for name in LoaderReader::new(&self.process).class_names() {
                record(&mut context.figures.classes, name.into(), true, 0);
            }
        }
    }
}
