//! Finding the instructions to probe, going by what this `libjvm.so` really has. Each source picks its own.

use hotspot_common::{
    config::Program,
    site::{MAX_OPERANDS, Operand, ProbeSite, Role},
};

use crate::{
    jvm::{
        arch::{self, argument},
        library::Library,
        usdt::Probe,
    },
    model::Name,
};

#[derive(Clone)]
pub struct Hook {
    pub address: u64,
    pub role: Role,
    /// The USDT probe's name, if it is one.
    pub probe: Option<Name>,
    /// Its hits become `EventKind::Probe`, whatever its role.
    pub is_verbatim: bool,
    pub site: ProbeSite,
}

/// Hooks that work only together.
pub struct HookGroup {
    pub program: Program,
    pub hooks: Vec<Hook>,
}

impl HookGroup {
    pub fn uses_probes(&self) -> bool {
        self.hooks.iter().any(|hook| hook.probe.is_some())
    }
}

pub fn group(program: Program, parts: impl IntoIterator<Item = Vec<Hook>>) -> Option<HookGroup> {
    let parts: Vec<_> = parts.into_iter().collect();
    parts.iter().all(|part| !part.is_empty()).then(|| HookGroup { program, hooks: parts.concat() })
}

pub fn hook(address: u64, role: Role, operands: &[Operand]) -> Hook {
    let mut site = ProbeSite {
        role: role as u32,
        operand_count: operands.len() as u32,
        texts: 0,
        texts_are_fleeting: 0,
        takes_klass: 0,
        hook: 0,
        on_since: 0,
        hit_ns: 0,
        operands: [Operand::NONE; MAX_OPERANDS],
    };
    site.operands.iter_mut().zip(operands).for_each(|(into, operand)| *into = *operand);
    Hook { address, role, probe: None, is_verbatim: false, site }
}

pub fn with(mut hooks: Vec<Hook>, change: impl Fn(&mut ProbeSite)) -> Vec<Hook> {
    hooks.iter_mut().for_each(|hook| change(&mut hook.site));
    hooks
}

pub fn entry(library: &Library, function: &str, role: Role, operands: &[Operand]) -> Vec<Hook> {
    let address = library
        .image
        .function(function)
        .and_then(|function| arch::entry_site(&library.image, function.address));
    address.map(|address| hook(address, role, operands)).into_iter().collect()
}

pub fn exits(library: &Library, function: &str, role: Role) -> Vec<Hook> {
    arch::exit_sites(&library.image, function).into_iter().map(|address| hook(address, role, &[])).collect()
}

/// A wait that lasts as long as `function`, whose first argument is what is waited for.
pub fn wait(library: &Library, function: &str, callers: &[&str]) -> Vec<Hook> {
    let Some(callee) = library.image.function(function) else { return Vec::new() };
    let calls = callers.iter().flat_map(|caller| arch::around_calls(&library.image, caller, callee));
    let (begins, mut ends): (Vec<u64>, Vec<u64>) = calls.map(|call| (call.start, call.end)).unzip();
    ends.sort_unstable();
    ends.dedup();
    let begins = begins.into_iter().map(|call| hook(call, Role::WaitBegin, &[argument(0)]));
    begins.chain(ends.into_iter().map(|after| hook(after, Role::WaitEnd, &[]))).collect()
}

/// Which of a probe's arguments point to text.
fn text_arguments(probe: &str) -> &'static [usize] {
    match probe {
        "method__entry" | "method__return" => &[1, 3, 5],
        "method__compile__begin" | "method__compile__end" => &[0, 2, 4, 6],
        "compiled__method__load" | "compiled__method__unload" => &[0, 2, 4],
        "mem__pool__gc__begin" | "mem__pool__gc__end" => &[0, 2],
        "object__alloc" => &[1],
        "thread__start" | "thread__stop" => &[0],
        _ if probe.starts_with("monitor__") => &[2],
        _ if probe.starts_with("class__") || probe.starts_with("vmops__") => &[0],
        _ => &[],
    }
}

pub fn of_probe(probe: &Probe, role: Role) -> Hook {
    let operands: Vec<Operand> = probe
        .operands
        .iter()
        .filter(|_| !probe.is_jni)
        .map(|operand| operand.unwrap_or(Operand::NONE))
        .collect();
    let mut hook = Hook { probe: Some(probe.name.as_str().into()), ..hook(probe.address, role, &operands) };
    hook.site.set_texts(text_arguments(&probe.name));
    hook.site.texts_are_fleeting = (probe.name.starts_with("thread__")
        || matches!(role, Role::ClassLoaded | Role::ClassUnloaded))
    .into();
    hook
}

pub fn usdt(library: &Library, name: &str, role: Role) -> Vec<Hook> {
    let probes: Vec<&Probe> = library.probes_named(name).collect();
    // Without one of its sites a probe would miss events, and give wrong counts.
    let is_readable = probes.iter().all(|probe| probe.operands.iter().all(Option::is_some));
    probes.into_iter().filter(|_| is_readable).map(|probe| of_probe(probe, role)).collect()
}
