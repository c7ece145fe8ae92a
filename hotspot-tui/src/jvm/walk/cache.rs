//! What the walker remembers about code and methods, and when it stops trusting that.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    jvm::{
        Jvm,
        code::{Blob, CodeCache},
        memory::{Memory, Paged},
        methods::JavaMethod,
        x86::unwind::{self, Rule},
    },
    model::{Frame, FrameKind},
};

const MAX_METHODS: usize = 50_000;
const MEMORY_NS: u64 = 5_000_000_000;
const MAX_UNLOADED: usize = 100_000;
const MAX_SITES: usize = 50_000;
/// A method can start to run just before its compiler reports that it is done.
const INSTALL_SLACK_NS: u64 = 2_000_000;

/// The Java frames at one compiled address, innermost first.
pub struct Site {
    pub frames: Vec<Frame>,
    /// Whether HotSpot recorded this very address, as it does for every call of Java code.
    pub is_exact: bool,
    holders: Vec<u64>,
}

struct Known {
    blob: Rc<Blob>,
    checked_in_round: u64,
}

/// Code and metadata are freed and their memory is reused. A stack is walked some time after it was
/// copied, so anything that has changed since then must not be used to name its frames.
#[derive(Default)]
pub struct Cache {
    blobs: BTreeMap<u64, Known>,
    sites: FxHashMap<(u32, u64), Rc<Site>>,
    rules: FxHashMap<(u32, u64, usize), Option<Rule>>,
    methods: FxHashMap<u64, Arc<JavaMethod>>,
    /// When the round began.
    round: u64,
    class_changes: FxHashMap<u64, u64>,
    /// Their memory still reads as a class, and stale words on a stack can lead there.
    unloaded: FxHashSet<u64>,
    last_class_change: u64,
    last_blind_unload: u64,
    last_unload: u64,
    /// How many loads, unloads and compilations it has heard of.
    pub changes: u64,
    compilations: FxHashMap<u32, u64>,
}

impl Cache {
    /// Code is checked once in each round, and the check holds only for stacks from before the round.
    pub fn prepare_for(&mut self, time: u64, now: u64) {
        if time <= self.round {
            return;
        }
        self.round = now;
        let horizon = self.horizon();
        self.class_changes.retain(|_, &mut time| time >= horizon);
        self.compilations.retain(|_, &mut time| time >= horizon);
        if self.methods.len() > MAX_METHODS || self.sites.len() + self.rules.len() > MAX_SITES {
            self.forget_names();
            self.blobs.clear();
            self.rules.clear();
        }
    }

    /// Changes from before this time are forgotten, so a stack that is older cannot be named.
    fn horizon(&self) -> u64 {
        self.round.saturating_sub(MEMORY_NS)
    }

    pub fn forget_names(&mut self) {
        if !self.methods.is_empty() {
            (self.methods, self.sites) = Default::default();
        }
    }

    /// The USDT probes do not say which class it was. After an unload, no older stack is then safe.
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

    /// For a walk that ran while the JVM changed: what it read may have been half reused.
    pub fn distrust_since(&mut self, time: u64) {
        if self.last_unload > time {
            self.forget_names();
        }
    }

    /// At a compilation's start and at its end. Its code cannot be in a stack from before either.
    pub fn compiling(&mut self, id: u32, time: u64) {
        self.changes += 1;
        self.compilations.insert(id, time);
    }

    fn is_unchanged(&self, klass: u64, since: u64) -> bool {
        since >= self.horizon()
            && (self.last_class_change <= since
                || self.last_blind_unload <= since
                    && self.class_changes.get(&klass).is_none_or(|&changed| changed <= since))
    }

    pub fn method<M: Memory>(&mut self, jvm: &Jvm<M>, address: u64, time: u64) -> Option<Arc<JavaMethod>> {
        let method = match self.methods.get(&address) {
            Some(method) => method.clone(),
            None => {
                JavaMethod::read(jvm, address).filter(|method| !self.unloaded.contains(&method.holder))?
            }
        };
        // A class that has just been unloaded is still readable, and must not be remembered.
        self.is_unchanged(method.holder, time).then(|| self.methods.entry(address).or_insert(method).clone())
    }

    pub fn blob<M: Memory>(
        &mut self,
        jvm: &Jvm<M>,
        code: &CodeCache,
        pc: u64,
        time: u64,
    ) -> Option<Rc<Blob>> {
        let blob = self.current_blob(jvm, code, pc).or_else(|| {
            let blob = Rc::new(code.blob(jvm, pc)?);
            let overlapping = self
                .blobs
                .range(..blob.extent.end)
                .rev()
                .take_while(|(_, known)| known.blob.extent.end > blob.extent.start);
            for start in overlapping.map(|(&start, _)| start).collect::<Vec<_>>() {
                self.blobs.remove(&start);
            }
            self.blobs.insert(blob.extent.start, Known { blob: blob.clone(), checked_in_round: self.round });
            Some(blob)
        })?;
        let compiled = blob.nmethod.as_ref().and_then(|nmethod| self.compilations.get(&nmethod.id));
        compiled.is_none_or(|&compiled| compiled <= time.saturating_add(INSTALL_SLACK_NS)).then_some(blob)
    }

    fn current_blob<M: Memory>(&mut self, jvm: &Jvm<M>, code: &CodeCache, pc: u64) -> Option<Rc<Blob>> {
        let (_, known) =
            self.blobs.range_mut(..=pc).next_back().filter(|(_, known)| known.blob.extent.contains(&pc))?;
        if known.checked_in_round != self.round {
            if code.has_lost(jvm, &known.blob) {
                return None;
            }
            known.checked_in_round = self.round;
        }
        Some(known.blob.clone())
    }

    pub fn site<M: Memory>(
        &mut self,
        jvm: &Jvm<M>,
        code: &CodeCache,
        blob: &Blob,
        pc: u64,
        time: u64,
    ) -> Option<Rc<Site>> {
        let nmethod = blob.nmethod.as_ref()?;
        if let Some(site) = self.sites.get(&(nmethod.id, pc)) {
            return site.holders.iter().all(|&holder| self.is_unchanged(holder, time)).then(|| site.clone());
        }
        let scope =
            nmethod.scope_at(pc.checked_sub(blob.code)? as u32).filter(|_| pc >= nmethod.prologue.end);
        let scopes = match scope {
            Some((scope, _)) => code.scopes(&Paged::new(&jvm.memory), nmethod, scope)?,
            None => vec![(nmethod.method, 0)],
        };
        let mut site = Site {
            frames: Vec::new(),
            is_exact: scope.is_some_and(|(_, is_exact)| is_exact),
            holders: Vec::new(),
        };
        for (depth, &(address, bytecode)) in scopes.iter().enumerate() {
            let method = self.method(jvm, address, time)?;
            let kind = match nmethod.level {
                _ if method.is_native => FrameKind::Native,
                _ if depth + 1 < scopes.len() => FrameKind::Inlined,
                _ if nmethod.is_osr => FrameKind::Osr,
                1..=3 => FrameKind::C1,
                _ => FrameKind::C2,
            };
            // A native method's wrapper records no addresses at all.
            site.is_exact |= method.is_native;
            site.frames.push(Frame {
                method: method.name.clone(),
                line: scope.map_or(0, |_| method.line(bytecode)),
                kind,
            });
            site.holders.push(method.holder);
        }
        Some(self.sites.entry((nmethod.id, pc)).or_insert(Rc::new(site)).clone())
    }

    /// `code_id` tells compiled methods at one address apart, and is 0 for code that never moves.
    pub fn rule(&mut self, memory: &impl Memory, code_id: u32, pc: u64, budget: usize) -> Option<Rule> {
        *self
            .rules
            .entry((code_id, pc, budget))
            .or_insert_with(|| unwind::follow_to_return(memory, pc, budget))
    }
}
