//! The stacks that stalls without one of their own are given.
//!
//! A site is a system call at one depth of the stack, so it mostly has one stack. Where it has more, its stalls
//! are dealt out among those that were sampled there, in proportion.

use std::{hash::BuildHasher, num::NonZeroUsize};

use hotspot_common::stall::SiteKind;
use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::kinds::Posture;
use crate::{
    bpf::event::Stall,
    jvm::stalls::StallCause,
    model::{Stack, share},
};

const MAX_MIXES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const STACKS_IN_A_MIX: usize = 32;
/// A site with so many stacks in a row that are the same is taken to have only that one.
const ALIKE_IN_A_ROW: u32 = 4;
/// After a second stack has been seen there, it takes this many.
const ALIKE_AFTER_A_CHANGE: u32 = 200;

#[derive(Clone)]
pub struct Place {
    pub stack: Stack,
    pub posture: Posture,
}

impl Place {
    pub fn new(stack: Stack) -> Self {
        Self { posture: Posture::of(&stack), stack }
    }
}

struct Candidate {
    place: Place,
    weight: u64,
    dealt: u64,
}

/// The samples of the latest tick that had any.
#[derive(Default)]
struct Mix {
    tick: u64,
    candidates: Vec<Candidate>,
}

struct History {
    has_been_busy: bool,
    latest: Stack,
    /// How many more like it make the site uniform.
    wanted: u32,
}

pub struct Sites {
    mixes: LruCache<u64, Mix>,
    histories: LruCache<u64, History>,
    pub tick: u64,
}

impl Default for Sites {
    fn default() -> Self {
        Self { mixes: LruCache::sparse(MAX_MIXES), histories: LruCache::sparse(MAX_MIXES), tick: 0 }
    }
}

/// From the closest match to the loosest. Waits of one length are the likeliest to be one query.
fn keys(tid: u32, stall: &Stall) -> [u64; 4] {
    let subject = match &stall.cause {
        StallCause::Socket(subject) | StallCause::File(subject) => &**subject,
        _ => "",
    };
    [
        FxBuildHasher.hash_one((stall.site, subject, tid, stall.asleep_ns.leading_zeros())),
        FxBuildHasher.hash_one((stall.site, subject, tid)),
        FxBuildHasher.hash_one((stall.site, subject)),
        stall.site,
    ]
}

/// However their methods ran.
fn are_alike(one: &Stack, other: &Stack) -> bool {
    let lines = |stack| Stack::frames(stack).map(|frame| (frame.method.hash, frame.line));
    one == other || lines(one).eq(lines(other))
}

impl Sites {
    /// `weight` is how much of other stalls' time the sample stands for.
    pub fn learn(&mut self, tid: u32, stall: &Stall, place: &Place, is_idle: bool, weight: u64) -> SiteKind {
        for key in keys(tid, stall) {
            let mix = self.mixes.get_or_insert_mut(key, Mix::default);
            // A stack that was taken for its own sake, such as the longest wait's, says little about the others.
            if weight == 0 && mix.candidates.iter().any(|known| known.weight > 1) {
                continue;
            }
            if std::mem::replace(&mut mix.tick, self.tick) != self.tick {
                mix.candidates.clear();
            }
            let count = mix.candidates.len();
            match mix.candidates.iter_mut().find(|known| known.place.stack == place.stack) {
                Some(known) => known.weight += weight,
                None if count < STACKS_IN_A_MIX => {
                    mix.candidates.push(Candidate { place: place.clone(), weight: weight.max(1), dealt: 0 })
                }
                None => {}
            }
        }
        let first = || History { has_been_busy: false, latest: place.stack.clone(), wanted: ALIKE_IN_A_ROW };
        let history = self.histories.get_or_insert_mut(stall.site, first);
        history.has_been_busy |= !is_idle;
        let is_alike = are_alike(&std::mem::replace(&mut history.latest, place.stack.clone()), &place.stack);
        history.wanted = if is_alike { history.wanted.saturating_sub(1) } else { ALIKE_AFTER_A_CHANGE };
        match history.wanted {
            _ if !history.has_been_busy => SiteKind::Idle,
            0 => SiteKind::Uniform,
            _ => SiteKind::Mixed,
        }
    }

    pub fn deal(&mut self, tid: u32, stall: &Stall) -> Option<Place> {
        let key = keys(tid, stall).into_iter().find(|key| self.mixes.contains(key))?;
        let fullness = |known: &Candidate| share(known.dealt + stall.weight_ns / 2, known.weight);
        let chosen = self
            .mixes
            .get_mut(&key)?
            .candidates
            .iter_mut()
            .min_by(|a, b| fullness(a).total_cmp(&fullness(b)))?;
        chosen.dealt += stall.weight_ns;
        Some(chosen.place.clone())
    }
}
