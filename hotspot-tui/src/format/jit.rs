//! Compilations.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::{Deserialize, Serialize};

use super::{
    rows::{BucketRow, Reporter, Times, histogram},
    stack_table::{StackNumbering, StoredMethod},
    stored::{Rows, Stored, StoredDistribution, stored, stored_pair},
};
use crate::model::{
    CodeCacheUse, Compilation, CompiledMethod, Deoptimization, Extremes, Jit, Merge, Name, Stack, View,
};

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredJit for Jit {
        times => times: StoredDistribution,
        failures => failures: u64,
        compilers => compilers: Rows<Name>,
        methods => methods: Rows<(StoredMethod, Name)>,
        extremes => extremes: Vec<StoredCompilation>,
        deoptimizations => deoptimizations: Option<Rows<StoredDeoptimization>>,
        are_deoptimizations_estimated => are_deoptimizations_estimated: bool,
    }

    StoredDeoptimization for Deoptimization {
        method => method: StoredMethod,
        line => line: u32,
        compiled => compiled: StoredMethod,
        reason => reason: Name,
    }

    StoredCompilation for Compilation {
        method => method: StoredMethod,
        compiler => compiler: Name,
        duration_ns => duration_ns: u64,
        failed => failed: bool,
    }
}

stored_pair!(CompiledMethod { method: StoredMethod, compiler: Name });

impl Stored<Extremes> for Vec<StoredCompilation> {
    fn store(extremes: &Extremes, stacks: &mut StackNumbering) -> Self {
        Stored::store(&extremes.0, stacks)
    }

    fn restore(self, stacks: &[Stack]) -> Option<Extremes> {
        self.restore(stacks).map(Extremes)
    }
}

/// Two fields of a moment.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredCodeCache {
    /// Used and reserved.
    code_cache: Option<(u64, u64)>,
    code_cache_is_full: bool,
}

impl Stored<Option<CodeCacheUse>> for StoredCodeCache {
    fn store(cache: &Option<CodeCacheUse>, _: &mut StackNumbering) -> Self {
        Self {
            code_cache: cache.map(|cache| (cache.used, cache.reserved)),
            code_cache_is_full: cache.is_some_and(|cache| cache.is_full),
        }
    }

    fn restore(self, _: &[Stack]) -> Option<Option<CodeCacheUse>> {
        Some(self.code_cache.map(|(used, reserved)| CodeCacheUse {
            used,
            reserved,
            is_full: self.code_cache_is_full,
        }))
    }
}

#[derive(Serialize)]
pub struct JitReport {
    compilations: u64,
    failures: u64,
    total_ns: u64,
    code_cache: Option<CodeCacheRow>,
    compilers: Option<Vec<CompilerRow>>,
    histogram: Option<Vec<BucketRow>>,
    methods: Option<Vec<CompiledRow>>,
    longest: Option<Vec<CompilationRow>>,
    shortest: Option<Vec<CompilationRow>>,
    deoptimizations: Option<Vec<DeoptimizationRow>>,
    deoptimizations_estimated: Option<bool>,
}

#[derive(Serialize)]
struct DeoptimizationRow {
    name: String,
    reason: Name,
    count: u64,
}

#[derive(Serialize)]
struct CodeCacheRow {
    used: u64,
    reserved: u64,
}

#[derive(Serialize)]
struct CompilerRow {
    name: Name,
    #[serde(flatten)]
    times: Times,
}

#[derive(Serialize)]
struct CompiledRow {
    name: String,
    signature: String,
    compiler: Name,
    #[serde(flatten)]
    times: Times,
}

#[derive(Serialize)]
struct CompilationRow {
    name: String,
    signature: String,
    compiler: Name,
    duration_ns: u64,
    failed: bool,
}

fn compilations<'a>(
    reporter: &Reporter,
    ranked: impl Iterator<Item = &'a Compilation>,
) -> Vec<CompilationRow> {
    reporter.top(ranked.filter(|done| reporter.wants(&done.method.name)), |done| CompilationRow {
        name: done.method.name.clone(),
        signature: done.method.signature.clone(),
        compiler: done.compiler.clone(),
        duration_ns: done.duration_ns,
        failed: done.failed,
    })
}

fn deoptimizations(reporter: &Reporter) -> Option<Vec<DeoptimizationRow>> {
    let mut counts = BTreeMap::<_, u64>::new();
    for (place, cost) in reporter.scene.figures.jit.deoptimizations.as_ref()?.iter() {
        counts.entry((&place.method.name, &place.reason)).or_default().merge(&cost.amount);
    }
    let mut counts: Vec<_> = counts.into_iter().filter(|((name, _), _)| reporter.wants(name)).collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    Some(reporter.top(counts, |((name, reason), count)| DeoptimizationRow {
        name: name.clone(),
        reason: reason.clone(),
        count,
    }))
}

pub fn report(reporter: &Reporter) -> JitReport {
    let jit = &reporter.scene.figures.jit;
    let compilers = reporter
        .top(jit.compilers.ranked(), |(name, cost)| CompilerRow { name: name.clone(), times: cost.into() });
    let methods = jit.methods.ranked().into_iter().filter(|(key, _)| reporter.wants(&key.method.name));
    let methods = reporter.top(methods, |(key, cost)| CompiledRow {
        name: key.method.name.clone(),
        signature: key.method.signature.clone(),
        compiler: key.compiler.clone(),
        times: cost.into(),
    });
    JitReport {
        compilations: jit.times.count(),
        failures: jit.failures,
        total_ns: jit.times.total,
        code_cache: reporter
            .scene
            .moment
            .code_cache
            .map(|cache| CodeCacheRow { used: cache.used, reserved: cache.reserved }),
        compilers: reporter.detail(View::Jit, compilers),
        histogram: reporter.detail(View::Jit, histogram(&jit.times)),
        methods: reporter.detail(View::Jit, methods),
        longest: reporter.detail(View::Jit, compilations(reporter, jit.extremes.longest())),
        shortest: reporter.detail(View::Jit, compilations(reporter, jit.extremes.shortest())),
        deoptimizations: deoptimizations(reporter),
        deoptimizations_estimated: jit.deoptimizations.as_ref().map(|_| jit.are_deoptimizations_estimated),
    }
}
