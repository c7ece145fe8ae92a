//! One tick in a snapshot: each family's figures, and how things stood.

use super::{
    allocations::StoredAllocations,
    calls::StoredCalls,
    classes::StoredClasses,
    exceptions::StoredExceptions,
    gc::{StoredGc, StoredPool},
    jit::{StoredCodeCache, StoredJit},
    locks::{StoredBlocked, StoredLock, StoredLockId},
    memory::{StoredFootprint, StoredMemoryGrowth},
    stored::{Rows, StoredProfile, stored},
    threads::{StoredThread, StoredThreadKey, StoredUsage, StoredVirtualThreads},
    waits::{StoredContainer, StoredWaits},
};
use crate::model::{Estimated, Figures, Losses, Moment, Tick};

stored! {
    StoredTick for Tick {
        moment => moment: StoredMoment,
        figures => figures: StoredFigures,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredFigures for Figures {
        duration_ns => duration_ns: u64,
        gap_ns => gap_ns: Option<u64>,
        cpu_ns => cpu_ns: u64,
        cost_ns => cost_ns: u64,
        probe_hits => probe_hits: u64,
        probe_run_ns => probe_run_ns: u64,
        lost => lost: StoredLosses,
        estimated => estimated: StoredEstimated,
        threads => threads: Rows<StoredThreadKey, StoredUsage>,
        allocated => allocated: u64,
        sampled_allocations => sampled_allocations: StoredAllocations,
        exact_allocations => exact_allocations: StoredAllocations,
        allocation_stacks => allocation_stacks: StoredProfile,
        sampled_calls => sampled_calls: StoredCalls,
        exact_calls => exact_calls: StoredCalls,
        locks => locks: Rows<StoredLockId, StoredLock>,
        lock_stacks => lock_stacks: StoredProfile,
        gc => gc: StoredGc,
        jit => jit: StoredJit,
        classes => classes: StoredClasses,
        waits => waits: StoredWaits,
        memory => memory: StoredMemoryGrowth,
        exceptions => exceptions: StoredExceptions,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredLosses for Losses {
        records => records: u64,
        stacks => stacks: u64,
        failed_reads => failed_reads: u64,
        overflows => overflows: u64,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredEstimated for Estimated {
        allocations => allocations: bool,
        locks => locks: bool,
        gc => gc: bool,
        threads => threads: bool,
        jit => jit: bool,
        classes => classes: bool,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredMoment for Moment {
        at_ns => at_ns: u64,
        heap_used => heap_used: Option<u64>,
        heap_after_gc => heap_after_gc: Option<u64>,
        pools => pools: Vec<StoredPool>,
        #[serde(flatten)]
        code_cache => code_cache: StoredCodeCache,
        thread_count => thread_count: usize,
        threads => threads: Vec<StoredThread>,
        virtual_threads => virtual_threads: Option<Box<StoredVirtualThreads>>,
        blocked => blocked: Vec<StoredBlocked>,
        container => container: Option<StoredContainer>,
        footprint => footprint: Option<StoredFootprint>,
    }
}
