//! From the kernel's records and rows to events.

use hotspot_common::{
    config::TargetConfig,
    record::{
        AllocationRecord, CallNodeRecord, CollectionRecord, ExceptionRecord, Header, LastCounts, MoveRecord,
        ProbeRecord, StackRecord, ThreadRecord, kind,
    },
    site::{MAX_OPERANDS, Role},
    stall::StallRecord,
    totals::{Key, OpenWait, Totals, allocation_tag, lock_tag},
};
use rustc_hash::FxHashMap;

use super::{event::*, hooks::Hook, plain::split, stalls, texts::Texts};
use crate::{
    jvm::{arch::Registers, chunks::Chunk, memory::Copied, text},
    model::{Cost, LockKind, Name, Pool},
};

/// HotSpot's highest tier, which is C2's.
const FULL_OPTIMIZATION: u64 = 4;

pub struct Decoder {
    pub texts: Texts,
    /// By the site's index.
    pub hooks: FxHashMap<u16, Hook>,
    /// These two are by thread, with their time, until the record that they belong to.
    pub stall_paths: FxHashMap<u32, (u64, Name)>,
    pub stack_parts: FxHashMap<u32, (u64, StackParts)>,
    pub config: TargetConfig,
}

pub fn cost(totals: Totals) -> Cost {
    Cost { count: totals.count, amount: totals.amount }
}

fn thread_event(role: Role, facts: ThreadFacts) -> EventKind {
    EventKind::Thread(if role == Role::ThreadStart {
        ThreadEvent::Started(facts)
    } else {
        ThreadEvent::Stopped(facts)
    })
}

fn thread_facts(record: &ThreadRecord) -> ThreadFacts {
    let name = &record.name[..record.name.len().min(record.name_bytes as usize)];
    let java_id = Some(record.java_id).filter(|&id| id != 0);
    ThreadFacts {
        name: (java_id.is_some() && !name.is_empty())
            .then(|| text::java_string(name, record.name_is_utf16 != 0).into()),
        is_name_cut: name.len() == record.name.len(),
        java_id,
        daemon: record.daemon != 0,
        vm: Some(VmThread {
            address: record.address,
            stack: record.stack_base.saturating_sub(record.stack_size)..record.stack_base,
            tlab: record.tlab,
        }),
    }
}

fn collection(record: &CollectionRecord) -> GcEvent {
    let pools = record.before.iter().zip(&record.after).take(record.pools as usize);
    let pools = pools.map(|(before, after)| PoolFigures {
        used_before: before.used,
        used_after: after.used,
        committed: after.committed,
    });
    GcEvent::ManagerEnded { manager: record.manager, end: record.end, pools: pools.collect() }
}

fn deoptimization_cause(key: &Key) -> DeoptimizationCause {
    match key.tag {
        0 => DeoptimizationCause::Invalidated,
        _ => DeoptimizationCause::UncommonTrap { request: key.id as i32 },
    }
}

/// False if the record is a stack's own, and no part.
fn add_part(parts: &mut StackParts, kind: u16, record: &StackRecord, bytes: &[u8]) -> bool {
    let copied = || Copied { start: record.start, bytes: bytes.to_vec() };
    match kind {
        kind::CHUNK => parts.chunks.push(Chunk { frames: copied(), bottom: record.base }),
        kind::NATIVE_STACK => parts.native.user = Some(copied()),
        kind::KERNEL_STACK => parts.native.kernel = bytemuck::pod_collect_to_vec(bytes),
        _ => return false,
    }
    true
}

impl Decoder {
    /// `None` for a record that is no event, such as a text.
    pub fn event(&mut self, header: &Header, body: &[u8]) -> Option<Event> {
        let mut lost_before = 0;
        let mut wait = |phase| Some(EventKind::Lock(LockEvent::Wait(phase, self.wait(&split(body)?.0))));
        let kind = match header.kind {
            kind::WAIT_BEGUN => wait(WaitPhase::Began)?,
            kind::OWNER_WANTED => wait(WaitPhase::OwnerWanted)?,
            kind::WAIT_ENDED => wait(WaitPhase::Ended)?,
            kind::WAIT_UNTIMED => wait(WaitPhase::Unmounted)?,
            kind::WAIT_REMOUNTED => wait(WaitPhase::Remounted)?,
            kind::TEXT => {
                self.texts.learn(header.epoch, &split(body)?.0, &self.config.layout.metadata);
                return None;
            }
            kind::PROBE => {
                let record: ProbeRecord = split(body)?.0;
                lost_before = record.lost;
                self.probe(header, record.arguments)?
            }
            kind::THREAD => thread_event(self.hooks.get(&header.site)?.role, thread_facts(&split(body)?.0)),
            kind::THREAD_CPU => EventKind::Thread(ThreadEvent::CpuUsed(split(body)?.0)),
            kind::LAST_COUNTS => {
                EventKind::Thread(ThreadEvent::JvmExits(split::<LastCounts>(body)?.0.to_vec()))
            }
            kind::COLLECTION => EventKind::Gc(collection(&split(body)?.0)),
            kind::CALL_NODE => {
                let CallNodeRecord { node, parent, method, texts } = split(body)?.0;
                EventKind::Call(CallEvent::NewPath {
                    path: node,
                    parent: Some(parent).filter(|&parent| parent != u64::from(header.tid)),
                    method_id: method,
                    method: self.texts.method(method, texts, header.epoch),
                })
            }
            kind::ALLOCATION => {
                let AllocationRecord { tlab, subject, object: address, weight } = split(body)?.0;
                EventKind::Allocation(AllocationEvent::Hooked(HookedAllocation {
                    tlab,
                    object: self.object(&subject),
                    address,
                    weight,
                }))
            }
            kind::STALL_PATH => {
                self.stall_paths.insert(header.tid, (header.time, stalls::path(&split(body)?.0)?));
                return None;
            }
            kind::STALL => EventKind::Stall(self.stall(header, &split(body)?.0)),
            kind::EXCEPTION => {
                let ExceptionRecord { class, allocated } = split(body)?.0;
                EventKind::Exception {
                    class: self.texts.class(class.name, class.epoch),
                    allocated: Some(allocated).filter(|&bytes| bytes != 0),
                }
            }
            kind::DEOPTIMIZATION => EventKind::Deoptimization(deoptimization_cause(&split(body)?.0)),
            kind::LOCK_MOVED => {
                let MoveRecord { from, to } = split(body)?.0;
                EventKind::Lock(LockEvent::Moved { from, to })
            }
            _ => return None,
        };
        Some(Event { time: header.time, tid: header.tid, cpu: header.cpu, lost_before, kind })
    }

    /// The stack's bytes go into `bytes`.
    pub fn stack(&mut self, header: &Header, body: &[u8], bytes: &mut Vec<u8>) -> Option<StackCopy> {
        let (record, copied) = split::<StackRecord>(body)?;
        let parts = self.stack_parts.remove(&header.tid).filter(|&(time, _)| time == header.time);
        let mut parts = parts.map(|(_, parts)| parts).unwrap_or_default();
        if add_part(&mut parts, header.kind, &record, copied) {
            self.stack_parts.insert(header.tid, (header.time, parts));
            return None;
        }
        copied.clone_into(bytes);
        let cause = match header.kind {
            kind::ALLOCATION_STACK => {
                StackCause::Allocation { object: self.object(&record.subject)?, bytes: record.weight }
            }
            kind::LOCK_STACK => StackCause::Wait {
                lock: self.lock(&record.subject),
                start: record.wait_start,
                nanoseconds: record.weight,
            },
            kind::STALL_STACK => StackCause::Stall { start: record.wait_start, nanoseconds: record.weight },
            kind::FAULT_STACK => StackCause::Fault { address: record.subject.id, faults: record.weight },
            kind::EXCEPTION_STACK => StackCause::Exception {
                class: self.texts.class(record.subject.name, record.subject.epoch),
                count: record.weight,
            },
            kind::DEOPTIMIZATION_STACK => StackCause::Deoptimization {
                cause: deoptimization_cause(&record.subject),
                count: record.weight,
            },
            _ => StackCause::Cpu { samples: record.weight, in_kernel: record.in_kernel != 0 },
        };
        Some(StackCopy {
            time: header.time,
            tid: header.tid,
            cause,
            registers: Registers(record.registers),
            anchor: record.anchor,
            start: record.start,
            base: record.base,
            chunks: parts.chunks,
            native: parts.native,
        })
    }

    fn stall(&mut self, header: &Header, record: &StallRecord) -> Stall {
        let path = self.stall_paths.remove(&header.tid).filter(|&(time, _)| time == header.time);
        let class = (record.class != 0).then(|| self.texts.class(record.class, header.epoch));
        Stall {
            start: record.start,
            began_unseen: record.began_unseen != 0,
            asleep_ns: record.asleep_ns,
            weight_ns: record.weight_ns,
            site: record.site,
            cause: stalls::cause(record, path.map(|(_, path)| path), class),
        }
    }

    fn object(&mut self, key: &Key) -> Option<HookedObject> {
        let reason = match key.tag {
            allocation_tag::REFILL => HookReason::Refill,
            allocation_tag::FIRST => HookReason::FirstInTlab,
            allocation_tag::OUTSIDE => HookReason::OutsideTlab,
            _ => return None,
        };
        let class = if key.name == 0 { Name::default() } else { self.texts.class_of(key) };
        Some(HookedObject { class, bytes: key.id, reason })
    }

    fn lock(&mut self, key: &Key) -> LockKey {
        LockKey {
            kind: if key.tag == lock_tag::PARK { LockKind::Park } else { LockKind::Monitor },
            class: (key.name != 0).then(|| LockClass { name: self.texts.class_of(key), symbol: key.name }),
            place: key.id,
        }
    }

    pub fn wait(&mut self, open: &OpenWait) -> Wait {
        Wait {
            start: open.start,
            lock: self.lock(&open.lock),
            subject: open.subject,
            owner: open.owner,
            place_at_end: Some(open.id_at_end).filter(|&place| place != 0),
            stack_bytes: open.stack_bytes,
        }
    }

    pub fn lock_count(&mut self, key: &Key, totals: Totals) -> LockEvent {
        let count = match key.tag {
            lock_tag::OBJECT_WAIT => LockCount::ObjectWaits(cost(totals)),
            lock_tag::NOTIFY => LockCount::Notifies(totals.count),
            lock_tag::NOTIFY_ALL => LockCount::NotifyAlls(totals.count),
            _ => LockCount::ShortWaits { cost: cost(totals), untimed: totals.extra },
        };
        LockEvent::Counted(self.lock(key), count)
    }

    fn gc_cause(&mut self, epoch: u32) -> Option<Name> {
        self.texts.get(self.config.gc_cause, epoch).filter(|cause| !cause.is_empty() && &**cause != "No GC")
    }

    /// A text is two arguments: its address and its length.
    fn probe(&mut self, header: &Header, arguments: [u64; MAX_OPERANDS]) -> Option<EventKind> {
        let epoch = header.epoch;
        let hook = self.hooks.get(&header.site)?;
        let texts = &mut self.texts;
        if hook.is_verbatim {
            let shown = (0..hook.site.operand_count as usize)
                .filter(|&index| index == 0 || !hook.site.has_text_at(index - 1));
            let argument = |index| match hook.site.has_text_at(index) {
                true => Argument::Text(texts.or_unknown(arguments[index], epoch)),
                false => Argument::Number(arguments[index]),
            };
            return Some(EventKind::Probe {
                name: hook.probe.clone()?,
                arguments: shown.map(argument).collect(),
            });
        }
        let role = hook.role;
        let is_usdt = hook.probe.is_some();
        let [first, ..] = arguments;
        Some(match role {
            Role::Plain => {
                let (function, edge) = hook.probe.as_ref()?.rsplit_once("__")?;
                EventKind::Call(CallEvent::Traced {
                    class: "JNI".into(),
                    method: function.into(),
                    is_entry: edge == "entry",
                })
            }
            Role::MethodEntry | Role::MethodReturn => {
                let [_thread, class, _, method, ..] = arguments;
                EventKind::Call(CallEvent::Traced {
                    class: texts.class(class, epoch),
                    method: texts.or_unknown(method, epoch),
                    is_entry: role == Role::MethodEntry,
                })
            }
            Role::ThreadStart | Role::ThreadStop => {
                let [name, _, java_id, _os_id, daemon, ..] = arguments;
                let name = Some(texts.or_unknown(name, epoch));
                thread_event(
                    role,
                    ThreadFacts {
                        name,
                        java_id: Some(java_id),
                        daemon: daemon != 0,
                        ..ThreadFacts::default()
                    },
                )
            }
            Role::CompileBegin => EventKind::Jit(JitEvent::Began { id: (!is_usdt).then_some(first as u32) }),
            Role::CompileEnd => {
                // The probe has the compiler's name where the hook on the function has the id and the tier.
                let [id, tier, class, _, name, _, signature, _, succeeded] = arguments;
                let compiler = match is_usdt {
                    true => texts.or_unknown(first, epoch),
                    false => if tier < FULL_OPTIMIZATION { "C1" } else { "C2" }.into(),
                };
                EventKind::Jit(JitEvent::Ended {
                    id: (!is_usdt).then_some(id as u32),
                    compiler,
                    method: texts.spell_method([class, name, signature], epoch),
                    failed: succeeded == 0,
                })
            }
            Role::CodeFreed => EventKind::Jit(JitEvent::CodeFreed { blob: first }),
            Role::ClassLoaded | Role::ClassUnloaded => {
                let [name, _, klass, ..] = arguments;
                EventKind::Class(ClassChange {
                    name: texts.class(name, epoch),
                    is_load: role == Role::ClassLoaded,
                    klass: (!is_usdt).then_some(klass),
                })
            }
            Role::SafepointBegin => EventKind::Gc(GcEvent::SafepointBegan),
            Role::SafepointEnd => EventKind::Gc(GcEvent::SafepointEnded),
            Role::OperationBegin => EventKind::Gc(GcEvent::OperationBegan {
                id: first,
                name: is_usdt.then(|| texts.or_unknown(first, epoch)),
            }),
            Role::OperationEnd => EventKind::Gc(GcEvent::OperationEnded),
            Role::ManagerBegin => {
                EventKind::Gc(GcEvent::ManagerBegan { manager: first, cause: self.gc_cause(epoch) })
            }
            Role::PoolBegin | Role::PoolEnd => {
                let [manager, _, pool, _, _initial, used, committed, ..] = arguments;
                let manager = texts.or_unknown(manager, epoch);
                let pool = Pool { name: texts.or_unknown(pool, epoch), used, committed };
                EventKind::Gc(match role {
                    Role::PoolBegin => GcEvent::PoolBegan { manager, pool, cause: self.gc_cause(epoch) },
                    _ => GcEvent::PoolEnded { manager, pool },
                })
            }
            // Their programs send records of other kinds, or none.
            Role::NewTlab
            | Role::OutsideTlab
            | Role::TlabFill
            | Role::Object
            | Role::WaitBegin
            | Role::WaitEnd
            | Role::Unmount
            | Role::Remount
            | Role::MonitorRetried
            | Role::ObjectWait
            | Role::ObjectWaited
            | Role::Notify
            | Role::NotifyAll
            | Role::ManagerEnding
            | Role::ManagerEnd
            | Role::UncommonTrap
            | Role::Invalidated
            | Role::Exception
            | Role::Shutdown => return None,
        })
    }
}
