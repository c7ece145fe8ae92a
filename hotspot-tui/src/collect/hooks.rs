//! Which instructions to probe for each view, going by what this `libjvm.so` really has.

use hotspot_common::{
    config::Program,
    layout::Peek,
    site::{MAX_OPERANDS, Operand, Role, Site},
};

use crate::jvm::{
    Target,
    arch::{self, argument, narrow_argument, pointee},
    library::Library,
    usdt::Probe,
};

#[derive(Clone)]
pub struct Hook {
    pub address: u64,
    pub role: Role,
    /// The USDT probe's name, if it is one.
    pub probe: Option<String>,
    pub site: Site,
}

/// Hooks that work only together.
pub struct Group {
    pub program: Program,
    pub hooks: Vec<Hook>,
}

impl Group {
    pub fn uses_probes(&self) -> bool {
        self.hooks.iter().any(|hook| hook.probe.is_some())
    }
}

fn group(program: Program, parts: impl IntoIterator<Item = Vec<Hook>>) -> Option<Group> {
    let parts: Vec<_> = parts.into_iter().collect();
    parts.iter().all(|part| !part.is_empty()).then(|| Group { program, hooks: parts.concat() })
}

fn hook(address: u64, role: Role, operands: &[Operand]) -> Hook {
    let mut site = Site {
        role: role as u32,
        operand_count: operands.len() as u32,
        texts: 0,
        texts_are_fleeting: 0,
        takes_klass: 0,
        is_off: 0,
        operands: [Operand::NONE; MAX_OPERANDS],
    };
    site.operands.iter_mut().zip(operands).for_each(|(into, operand)| *into = *operand);
    Hook { address, role, probe: None, site }
}

fn with(mut hooks: Vec<Hook>, change: impl Fn(&mut Site)) -> Vec<Hook> {
    hooks.iter_mut().for_each(|hook| change(&mut hook.site));
    hooks
}

fn entry(library: &Library, function: &str, role: Role, operands: &[Operand]) -> Vec<Hook> {
    let address = library
        .image
        .function(function)
        .and_then(|function| arch::entry_site(&library.image, function.address));
    address.map(|address| hook(address, role, operands)).into_iter().collect()
}

fn exits(library: &Library, function: &str, role: Role) -> Vec<Hook> {
    arch::exit_sites(&library.image, function).into_iter().map(|address| hook(address, role, &[])).collect()
}

/// A wait that lasts as long as `function`, whose first argument is what is waited for.
fn wait(library: &Library, function: &str, callers: &[&str]) -> Vec<Hook> {
    let Some(callee) = library.image.function(function) else { return Vec::new() };
    let calls = callers.iter().flat_map(|caller| arch::around_calls(&library.image, caller, callee));
    let (begins, mut ends): (Vec<u64>, Vec<u64>) = calls.map(|call| (call.start, call.end)).unzip();
    ends.sort_unstable();
    ends.dedup();
    let begins = begins.into_iter().map(|call| hook(call, Role::WaitBegin, &[argument(0)]));
    begins.chain(ends.into_iter().map(|after| hook(after, Role::WaitEnd, &[]))).collect()
}

/// Which of a probe's arguments point to text, as bits.
pub fn text_arguments(probe: &str) -> u16 {
    match probe {
        "method__entry" | "method__return" => 0b10_1010,
        "method__compile__begin" | "method__compile__end" => 0b101_0101,
        "compiled__method__load" | "compiled__method__unload" => 0b1_0101,
        "mem__pool__gc__begin" | "mem__pool__gc__end" => 0b101,
        "object__alloc" => 0b10,
        "thread__start" | "thread__stop" => 1,
        _ if probe.starts_with("monitor__") => 0b100,
        _ if probe.starts_with("class__") || probe.starts_with("vmops__") => 1,
        _ => 0,
    }
}

pub fn of_probe(probe: &Probe, role: Role) -> Hook {
    let operands: Vec<Operand> = probe
        .operands
        .iter()
        .filter(|_| !probe.is_jni)
        .map(|operand| operand.unwrap_or(Operand::NONE))
        .collect();
    let mut hook = Hook { probe: Some(probe.name.clone()), ..hook(probe.address, role, &operands) };
    hook.site.texts = text_arguments(&probe.name);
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

fn monitor_probe(library: &Library, name: &str, role: Role) -> Vec<Hook> {
    with(usdt(library, name, role), |site| site.operands[0] = site.operands[1])
}

pub fn allocations(library: &Library) -> Option<Group> {
    let find = |name: &str| {
        let prefixes = [name.to_owned(), format!("{name}_event")]
            .map(|name| format!("_ZN11AllocTracer{}{name}E", name.len()));
        prefixes.into_iter().find(|prefix| library.image.function(prefix).is_some())
    };
    let (new_tlab, outside) = (find("send_allocation_in_new_tlab")?, find("send_allocation_outside_tlab")?);
    let hooks = |function: &str, role, places: &[usize]| {
        entry(library, function, role, &places.iter().map(|&index| argument(index)).collect::<Vec<_>>())
    };
    // Before 8u262, and on 9, they are given neither the object nor the thread.
    if library.image.symbols(&new_tlab).any(|(name, _)| name.ends_with("KlassHandlemm")) {
        let fill = hooks("_ZN22ThreadLocalAllocBuffer4fillE", Role::TlabFill, &[1, 2, 3]);
        return group(
            Program::Allocation,
            [hooks(&new_tlab, Role::NewTlab, &[0, 2, 1]), hooks(&outside, Role::OutsideTlab, &[0, 1]), fill],
        );
    }
    group(
        Program::Allocation,
        [
            hooks(&new_tlab, Role::NewTlab, &[0, 3, 2, 4, 1]),
            hooks(&outside, Role::OutsideTlab, &[0, 2, 2, 3, 1]),
        ],
    )
}

/// The probe passes no object and often a wrong size, so the functions around it are hooked instead.
pub fn exact_allocations(library: &Library) -> Option<Group> {
    let functions = library.image.symbols("_ZN13SharedRuntime").filter(|(name, _)| !name.contains('.'));
    let fires = |function: &crate::jvm::image::Symbol| {
        library
            .probes_named("object__alloc")
            .any(|probe| probe.address.wrapping_sub(function.address) < function.size)
    };
    let hooks = functions.filter(|(_, function)| fires(function)).filter_map(|(name, function)| {
        let object = usize::from(name.contains("Thread"));
        let size = if name.ends_with("oopDesc") { Operand::NONE } else { narrow_argument(object + 1, 32) };
        Some(hook(
            arch::entry_site(&library.image, function.address)?,
            Role::Object,
            &[argument(object), size],
        ))
    });
    group(Program::ExactAllocation, [hooks.collect()])
}

pub fn calls(library: &Library, program: Program) -> Option<Group> {
    group(
        program,
        [
            usdt(library, "method__entry", Role::MethodEntry),
            usdt(library, "method__return", Role::MethodReturn),
        ],
    )
}

pub fn monitors(target: &Target) -> Option<Group> {
    let library = &target.library;
    let callers = [
        "_ZN13ObjectMonitor5enterE",
        "_ZN23LightweightSynchronizer17inflate_and_enter",
        "_ZN18ObjectSynchronizer17inflate_and_enter",
    ];
    let slow_path = |function| group(Program::Monitor, [wait(library, function, &callers)]);
    slow_path("_ZN13ObjectMonitor6EnterIE")
        .or_else(|| slow_path("_ZN13ObjectMonitor26enter_with_contention_mark"))
        .or_else(|| {
            let probes = [
                ("monitor__contended__enter", Role::WaitBegin),
                ("monitor__contended__entered", Role::WaitEnd),
            ];
            group(Program::Monitor, probes.map(|(name, role)| monitor_probe(library, name, role)))
                .filter(|_| target.jvm.flags.is_on("DTraceMonitorProbes"))
        })
}

pub fn exact_monitors(library: &Library) -> Option<Group> {
    let probes = [
        ("monitor__wait", Role::ObjectWait),
        ("monitor__waited", Role::ObjectWaited),
        ("monitor__notify", Role::Notify),
        ("monitor__notifyAll", Role::NotifyAll),
    ];
    group(Program::ExactMonitor, probes.map(|(name, role)| monitor_probe(library, name, role)))
}

pub fn parks(target: &Target) -> Option<Group> {
    let library = &target.library;
    let mut parks = group(
        Program::Park,
        [
            usdt(library, "thread__park__begin", Role::WaitBegin),
            usdt(library, "thread__park__end", Role::WaitEnd),
        ],
    )
    .or_else(|| group(Program::Park, [wait(library, "_ZN6Parker4parkE", &["Unsafe_Park"])]))?;
    // There is one function for each collector that freezes a virtual thread, and this is the one in use.
    let freeze = library.address("_ZL12freeze_entry").and_then(|entry| target.jvm.memory.pointer(entry, 0));
    let freeze =
        freeze.and_then(|address| arch::entry_site(&library.image, address.wrapping_sub(library.bias)));
    parks.hooks.extend(freeze.map(|address| hook(address, Role::Unmount, &[])));
    Some(parks)
}

pub fn gc(library: &Library) -> Option<Group> {
    let probes = [
        ("safepoint__begin", Role::SafepointBegin),
        ("safepoint__end", Role::SafepointEnd),
        ("vmops__begin", Role::OperationBegin),
        ("vmops__end", Role::OperationEnd),
        ("mem__pool__gc__begin", Role::PoolBegin),
        ("mem__pool__gc__end", Role::PoolEnd),
    ];
    group(Program::Gc, probes.map(|(name, role)| usdt(library, name, role))).or_else(|| {
        let (evaluate, gc_end) = ("_ZN12VM_Operation8evaluateEv", "_ZN15GCMemoryManager6gc_endE");
        let hooks = [
            entry(library, "_ZN20SafepointSynchronize5beginEv", Role::SafepointBegin, &[]),
            entry(library, "_ZN20SafepointSynchronize3endEv", Role::SafepointEnd, &[]),
            entry(library, evaluate, Role::OperationBegin, &[pointee(0)]),
            exits(library, evaluate, Role::OperationEnd),
            entry(library, "_ZN15GCMemoryManager8gc_beginE", Role::ManagerBegin, &[argument(0)]),
            entry(
                library,
                gc_end,
                Role::ManagerEnding,
                &[argument(0), narrow_argument(1, 8), narrow_argument(4, 8)],
            ),
            exits(library, gc_end, Role::ManagerEnd),
        ];
        group(Program::Gc, hooks)
    })
}

pub fn jit(target: &Target) -> Option<Group> {
    let (library, compile) = (&target.library, "_ZN13CompileBroker25invoke_compiler_on_methodE");
    let ends = with(exits(library, compile, Role::CompileEnd), |site| site.texts = 0b101_0100);
    let by_symbols = group(Program::Jit, [entry(library, compile, Role::CompileBegin, &[argument(0)]), ends]);
    by_symbols.filter(|_| target.jvm.layout.compiler.task_method != 0).or_else(|| {
        group(
            Program::Probe,
            [
                usdt(library, "method__compile__begin", Role::CompileBegin),
                usdt(library, "method__compile__end", Role::CompileEnd),
            ],
        )
    })
}

pub fn freed_code(library: &Library) -> Option<Group> {
    group(Program::Probe, [entry(library, "_ZN9CodeCache4freeEP8CodeBlob", Role::CodeFreed, &[argument(0)])])
}

pub fn classes(library: &Library) -> Option<Group> {
    let by_klass = |function, role| {
        with(entry(library, function, role, &[argument(0)]), |site| {
            (site.takes_klass, site.texts, site.texts_are_fleeting) = (1, 1, 1)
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

pub fn threads(library: &Library) -> Option<Group> {
    let start = entry(library, "_ZN10JavaThread3runEv", Role::ThreadStart, &[argument(0)]);
    // GCC can make a copy for the arguments that an ordinary thread ends with.
    let copies = library
        .image
        .symbols("_ZN10JavaThread4exitE")
        .filter(|(name, _)| !name.contains(".cold") && !name.contains(".part"));
    let stop = copies
        .filter_map(|(_, copy)| {
            Some(hook(arch::entry_site(&library.image, copy.address)?, Role::ThreadStop, &[argument(0)]))
        })
        .collect();
    group(Program::Thread, [start, stop, entry(library, "_Z11before_exit", Role::Shutdown, &[])]).or_else(
        || {
            group(
                Program::Probe,
                [
                    usdt(library, "thread__start", Role::ThreadStart),
                    usdt(library, "thread__stop", Role::ThreadStop),
                ],
            )
        },
    )
}
