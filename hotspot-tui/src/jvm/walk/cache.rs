//! What the walker remembers about code and methods, and when it stops trusting that.

use std::{hash::BuildHasher, rc::Rc, sync::Arc};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::blobs::Blobs;
use crate::{
    jvm::{
        Jvm,
        arch::{self, UnwindRule},
        code::{Blob, Bytecode, CodeCache, Nmethod},
        memory::{Memory, Overlay},
        methods::JavaMethod,
    },
    model::{Frame, FrameKind, Method, SECOND},
};

const MAX_METHODS: usize = 50_000;
const MEMORY_NS: u64 = 5_000_000_000;
const MAX_UNLOADED: usize = 100_000;
const MAX_PLACES: usize = 80_000;
/// A method can start to run before its compiler reports that it is done. That takes longer only if the compiler loses its CPU.
const INSTALL_SLACK_NS: u64 = 2_000_000;

/// The Java frames at one compiled address, innermost first.
pub struct FramesAtPc {
    pub frames: Rc<[Frame]>,
    /// Whether HotSpot recorded this very address, as it does for every call of Java code.
    pub is_exact: bool,
    /// The innermost that holds a monitor.
    pub monitor_holder: Option<usize>,
}

/// What the instructions say of a compiled address at which a thread was interrupted.
#[derive(Clone, Copy)]
pub struct Lookahead {
    /// Whose next recorded address names the frames. One that lies behind a jump is other code's.
    pub landing: u64,
    /// If the method is about to return.
    pub epilogue: Option<UnwindRule>,
    /// What lies on the stack below the frame.
    pub pushed_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ScopeKey {
    compilation: u32,
    /// Among its scopes.
    offset: u32,
}

#[derive(PartialEq, Eq, Hash)]
struct CodeAddress {
    /// Tells compiled methods at one address apart, and is 0 for code that never moves.
    code_id: u32,
    pc: u64,
}

/// A class that has the same name at the same address before and after an unloading was not the one that went.
struct MetClass {
    name_hash: u64,
    in_round: u64,
}

/// Each is 0 if it was not heard.
#[derive(Clone, Copy, Default)]
struct Compilation {
    began: u64,
    ended: u64,
}

struct Scope {
    frames: Rc<[Frame]>,
    holders: Box<[u64]>,
    monitor_holder: Option<usize>,
}

/// Code and metadata are freed and their memory is reused. A stack is walked some time after it was
/// copied, so anything that has changed since then must not be used to name its frames.
#[derive(Default)]
pub struct WalkCache {
    pub blobs: Blobs,
    scopes: FxHashMap<ScopeKey, Scope>,
    rules: FxHashMap<CodeAddress, Option<UnwindRule>>,
    lookaheads: FxHashMap<CodeAddress, Lookahead>,
    /// The size of those three at which they are next rid of code that has gone.
    sweep_at: usize,
    methods: FxHashMap<u64, Arc<JavaMethod>>,
    met: FxHashMap<u64, MetClass>,
    /// A method of each class that was met since this was last emptied, with its `Klass*`.
    pub newly_met: Vec<(Method, u64)>,
    /// When the round began.
    round: u64,
    pruned_until: u64,
    class_changes: FxHashMap<u64, u64>,
    /// Their memory still reads as a class, and stale words on a stack can lead there.
    unloaded: FxHashSet<u64>,
    last_class_change: u64,
    last_blind_unload: u64,
    last_unload: u64,
    /// How many loads, unloads, compilations and frees of known code it has heard of.
    pub changes: u64,
    compilations: FxHashMap<u32, Compilation>,
    /// Until this time, `compilations` may lack some.
    pub unheard_compilations_until: u64,
}

impl WalkCache {
    /// Code that needs a check gets one in each round, and it holds only for stacks from before the round.
    pub fn prepare_for(&mut self, time: u64, now: u64) {
        if time <= self.round {
            return;
        }
        self.round = now;
        let horizon = self.horizon();
        if horizon > self.pruned_until + SECOND {
            self.pruned_until = horizon;
            self.class_changes.retain(|_, &mut time| time >= horizon);
            self.compilations.retain(|_, times| times.began.max(times.ended) >= horizon);
            self.blobs.forget_frees_before(horizon);
        }
        if self.places() > self.sweep_at {
            self.sweep();
        }
        if self.methods.len().max(self.met.len()) > MAX_METHODS
            || self.blobs.size() + self.places() > MAX_PLACES
        {
            self.forget_names();
            self.blobs.forget_all();
            self.met.clear();
            self.rules.clear();
            self.lookaheads.clear();
        }
    }

    fn places(&self) -> usize {
        self.scopes.len() + self.rules.len() + self.lookaheads.len()
    }

    /// A JVM that keeps compiling and freeing would fill these with places that no stack has any more.
    fn sweep(&mut self) {
        let known: FxHashSet<u32> = self.blobs.compilations().chain([0]).collect();
        self.scopes.retain(|key, _| known.contains(&key.compilation));
        self.rules.retain(|key, _| known.contains(&key.code_id));
        self.lookaheads.retain(|key, _| known.contains(&key.code_id));
        self.sweep_at = self.places() * 3 / 2 + 2000;
    }

    /// Changes from before this time are forgotten, so a stack that is older cannot be named.
    fn horizon(&self) -> u64 {
        self.round.saturating_sub(MEMORY_NS)
    }

    pub fn forget_names(&mut self) {
        if !self.methods.is_empty() || !self.scopes.is_empty() {
            self.methods = FxHashMap::default();
            self.scopes = FxHashMap::default();
            self.blobs.forget_calls();
        }
    }

    /// The USDT probes do not say which class it was. After an unload, only classes that were met before are then safe.
    pub fn class_changed(&mut self, klass: Option<u64>, is_load: bool, time: u64) {
        self.changes += 1;
        if !is_load {
            self.last_unload = time;
            self.forget_names();
        }
        match klass {
            Some(klass) => {
                self.class_changes.insert(klass, time);
                if self.unloaded.len() >= MAX_UNLOADED {
                    self.unloaded.clear();
                }
                let _ = if is_load { self.unloaded.remove(&klass) } else { self.unloaded.insert(klass) };
            }
            None if is_load => return,
            None => self.last_blind_unload = time,
        }
        self.last_class_change = self.last_class_change.max(time);
    }

    /// For when loads may go unheard, so that a new class could take an unloaded one's place unnoticed.
    pub fn forget_unloaded(&mut self) {
        self.unloaded.clear();
    }

    /// For a walk that ran while the JVM changed: what it read may have been half reused.
    pub fn distrust_since(&mut self, time: u64) {
        if self.last_unload > time {
            self.forget_names();
        }
    }

    pub fn compilation_began(&mut self, id: u32, time: u64) {
        self.changes += 1;
        self.compilations.entry(id).or_default().began = time;
    }

    pub fn compilation_ended(&mut self, id: u32, time: u64) {
        self.changes += 1;
        self.compilations.entry(id).or_default().ended = time;
    }

    pub fn code_freed(&mut self, blob: u64, time: u64) {
        self.changes += u64::from(self.blobs.freed(blob, time));
    }

    /// Any of those may have told of an unloaded class, or of freed code.
    pub fn records_were_lost(&mut self, time: u64) {
        self.class_changed(None, false, time);
        self.blobs.records_were_lost(time);
    }

    fn is_unchanged(&self, klass: u64, since: u64) -> bool {
        let has_outlived = || self.met.get(&klass).is_some_and(|met| met.in_round < since);
        since >= self.horizon()
            && (self.last_class_change <= since
                || (self.last_blind_unload <= since || has_outlived())
                    && self.class_changes.get(&klass).is_none_or(|&changed| changed <= since))
    }

    fn meet(&mut self, method: &JavaMethod) {
        let name_hash = FxBuildHasher.hash_one(method.name.name.rsplit_once('.').map(|(class, _)| class));
        if self.met.get(&method.holder).is_none_or(|met| met.name_hash != name_hash) {
            self.met.insert(method.holder, MetClass { name_hash, in_round: self.round });
            self.newly_met.push((method.name.clone(), method.holder));
        }
    }

    pub fn method<M: Memory>(&mut self, jvm: &Jvm<M>, address: u64, time: u64) -> Option<Arc<JavaMethod>> {
        let method = match self.methods.get(&address) {
            Some(method) => method.clone(),
            None => JavaMethod::read(jvm, address)
                .filter(|method| !self.unloaded.contains(&method.holder))
                .inspect(|method| self.meet(method))?,
        };
        self.is_unchanged(method.holder, time).then_some(())?;
        // A class that has just been unloaded is still readable, and must not be remembered.
        if self.last_blind_unload <= time {
            self.methods.entry(address).or_insert_with(|| method.clone());
        }
        Some(method)
    }

    pub fn blob<M: Memory>(
        &mut self,
        jvm: &Jvm<M>,
        code: &CodeCache,
        pc: u64,
        time: u64,
    ) -> Option<Rc<Blob>> {
        let blob = self.blobs.at(jvm, code, pc, self.round)?;
        let is_newer = |nmethod: &Nmethod| {
            let Compilation { began, ended } =
                self.compilations.get(&nmethod.id).copied().unwrap_or_default();
            let is_in_doubt =
                ended > time.saturating_add(INSTALL_SLACK_NS) || time < self.unheard_compilations_until;
            began > time || is_in_doubt && self.blobs.may_be_newer(blob.extent.start, pc, time)
        };
        (!blob.nmethod.as_ref().is_some_and(is_newer)).then_some(blob)
    }

    pub fn frames_at<M: Memory>(
        &mut self,
        jvm: &Jvm<M>,
        blob: &Blob,
        pc: u64,
        time: u64,
    ) -> Option<FramesAtPc> {
        let nmethod = blob.nmethod.as_ref()?;
        let offset = pc.checked_sub(blob.code)? as u32;
        let found = nmethod.next_desc(offset).filter(|_| pc >= nmethod.prologue.end);
        let key = ScopeKey { compilation: nmethod.id, offset: found.map_or(0, |desc| desc.scope) };
        if !self.scopes.contains_key(&key) {
            let scope = self.read_scope(jvm, nmethod, key.offset, time)?;
            self.scopes.insert(key, scope);
        }
        let scope = self.scopes.get(&key)?;
        // A native method's wrapper records no addresses at all.
        let is_exact = found.is_some_and(|desc| desc.offset == offset)
            || scope.frames.iter().any(|frame| frame.kind == FrameKind::Native);
        let is_current = scope.holders.iter().all(|&holder| self.is_unchanged(holder, time));
        is_current.then(|| FramesAtPc {
            frames: scope.frames.clone(),
            is_exact,
            monitor_holder: scope.monitor_holder,
        })
    }

    /// Scope 0 stands for the compiled method itself, at no line.
    fn read_scope<M: Memory>(
        &mut self,
        jvm: &Jvm<M>,
        nmethod: &Nmethod,
        scope: u32,
        time: u64,
    ) -> Option<Scope> {
        let places = if scope == 0 {
            vec![Bytecode { method: nmethod.method, index: 0, holds_monitor: false }]
        } else {
            nmethod.methods_at(jvm, scope)?
        };
        let frame = |(depth, bytecode): (usize, &Bytecode)| {
            let method = self.method(jvm, bytecode.method, time)?;
            let kind = match nmethod.level {
                _ if method.is_native => FrameKind::Native,
                _ if depth + 1 < places.len() => FrameKind::Inlined,
                _ if nmethod.is_osr => FrameKind::Osr,
                1..=3 => FrameKind::C1,
                _ => FrameKind::C2,
            };
            let line = if scope == 0 { 0 } else { method.line(bytecode.index) };
            Some((Frame { method: method.name.clone(), line, kind }, method.holder))
        };
        let (frames, holders): (Vec<_>, Vec<_>) =
            places.iter().enumerate().map(frame).collect::<Option<_>>()?;
        Some(Scope {
            frames: frames.into(),
            holders: holders.into(),
            monitor_holder: places.iter().position(|place| place.holds_monitor),
        })
    }

    pub fn rule(&mut self, memory: &impl Memory, code_id: u32, pc: u64) -> Option<UnwindRule> {
        *self
            .rules
            .entry(CodeAddress { code_id, pc })
            .or_insert_with(|| arch::follow_to_return(memory, pc, arch::WHOLE_FUNCTION))
    }

    pub fn lookahead(&mut self, memory: &impl Memory, blob: &Blob, code_id: u32, pc: u64) -> Lookahead {
        *self.lookaheads.entry(CodeAddress { code_id, pc }).or_insert_with(|| {
            let code = Overlay::of(memory, pc, arch::LOOKAHEAD_BYTES);
            Lookahead {
                landing: arch::landing(&code, pc, |from| blob.next_recorded(from)),
                epilogue: arch::follow_to_return(&code, pc, arch::EPILOGUE),
                pushed_bytes: arch::pushed_for_call(&code, pc),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_in_code_that_has_gone_do_not_pile_up() {
        let mut cache = WalkCache::default();
        let lookahead = Lookahead { landing: 0, epilogue: None, pushed_bytes: 0 };
        let stub = CodeAddress { code_id: 0, pc: 64 };
        cache.rules.insert(CodeAddress { ..stub }, None);
        for code_id in 1..30_000 {
            cache.lookaheads.insert(CodeAddress { code_id, pc: 4096 }, lookahead);
            cache.rules.insert(CodeAddress { code_id, pc: 4096 }, None);
            cache.prepare_for(code_id.into(), code_id.into());
            assert!(cache.places() < 2100);
        }
        assert!(cache.rules.contains_key(&stub));
    }
}
