//! Classes that are loaded and unloaded.

use crate::{
    jvm::perf::Counters,
    model::{ClassEvent, Classes, Loads, Merge, Name},
};

pub fn book(classes: &mut Classes, name: Name, is_load: bool, at_ns: u64) {
    let one = Loads { loaded: is_load.into(), unloaded: (!is_load).into() };
    classes.all.merge(&one);
    classes
        .packages
        .add(name.rsplit_once('.').map_or("(default package)", |(package, _)| package).into(), one);
    classes.latest.push(ClassEvent { at_ns, name, is_load });
}

/// All that the JVM has loaded and unloaded, by its perf counters.
pub fn counted(counters: &Counters) -> Option<Loads> {
    Some(Loads {
        loaded: counters.sum(&["java.cls.loadedClasses", "java.cls.sharedLoadedClasses"])?,
        unloaded: counters.sum(&["java.cls.unloadedClasses", "java.cls.sharedUnloadedClasses"])?,
    })
}
