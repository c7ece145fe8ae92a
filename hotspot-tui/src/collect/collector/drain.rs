//! Between ticks: hands each record and each stack to its reader.

use std::time::Duration;

use hotspot_common::{
    config::Program,
    record::{self, Header, kind},
    site::Role,
};

use super::{Collector, Weighted};
use crate::{
    collect::{
        allocations::Occasion,
        classes,
        duty::Turn,
        locks,
        meter::thread_cpu_ns,
        session::{Event, now, split},
        stacks::{Stacks, Unwound},
    },
    model::{Cost, LockKind, Name, SECOND, StackKey, View},
};

/// Reading may fall behind a storm. It then stops for the tick, and the kernel counts what is lost.
const MAX_RECORDS_PER_DRAIN: usize = 200_000;
const MAX_STACKS_PER_DRAIN: usize = 5000;
const WALK_ATTEMPTS: usize = 5;

impl Collector {
    pub fn drain(&mut self) {
        self.drain_records();
        let lost = self.session.kernel.state().lost_records;
        if std::mem::replace(&mut self.lost_records, lost) != lost {
            self.has_lost_records = true;
            self.allocations.forget_classes();
            self.stacks.iter_mut().for_each(|stacks| stacks.cache().records_were_lost(now()));
        }
        let (mut bytes, began, mut walked) = (Vec::new(), thread_cpu_ns(), [0, 0]);
        for _ in 0..MAX_STACKS_PER_DRAIN {
            let Some(item) = self.session.kernel.stacks.next() else { break };
            let Some((header, (stack, copied))) = split::<Header>(&item)
                .and_then(|(header, rest)| Some((header, split::<record::Stack>(rest)?)))
            else {
                continue;
            };
            copied[..copied.len().min(stack.length as usize)].clone_into(&mut bytes);
            drop(item);
            self.on_stack(&header, &stack, &bytes);
            walked[usize::from(header.kind == kind::CPU_STACK)] += 1;
        }
        self.meter.sampling_ns +=
            ((thread_cpu_ns() - began) * walked[1]).checked_div(walked[0] + walked[1]).unwrap_or(0);
    }

    /// How long the heap may be left alone, if no hook will ring.
    pub fn patience(&self) -> Option<Duration> {
        self.allocations
            .patience_ns()
            .filter(|_| self.equipment.has_hook(View::Alloc))
            .map(Duration::from_nanos)
    }

    pub fn look_at_heap_if_due(&mut self) {
        if self.allocations.is_due() {
            self.look_at_heap(Occasion::Routine);
        }
    }

    pub fn on_allocation_turn(&mut self, turn: Turn) {
        match turn {
            Turn::Begins(duty) => self.look_at_heap(Occasion::TurnBegins(duty)),
            Turn::Ends(_hold) => self.look_at_heap(Occasion::TurnEnds),
        };
    }

    pub(super) fn look_at_heap(&mut self, occasion: Occasion) -> Option<()> {
        self.equipment.has_hook(View::Alloc).then_some(())?;
        let jvm = self.target.jvm.clone();
        let mut look = self.allocations.begin_look(&jvm, occasion)?;
        self.drain_records();
        self.allocations.read_tlabs(&jvm, &self.roster, &mut look);
        self.drain_records();
        self.allocations.finish_look(&jvm, &mut self.roster, look);
        let pace = (self.allocations.wake_bytes, self.allocations.gap_ns());
        if pace != (self.session.config.wake_bytes, self.session.config.wake_gap_ns) {
            self.session.configure(|config| (config.wake_bytes, config.wake_gap_ns) = pace).ok()?;
        }
        Some(())
    }

    fn drain_records(&mut self) {
        for _ in 0..MAX_RECORDS_PER_DRAIN {
            let Some((header, event)) = self.session.next_event() else { break };
            match event {
                Event::Thread(role, thread) => {
                    self.roster.on_record(header.tid, role, header.time, &thread);
                    match role {
                        Role::ThreadStop => self.allocations.on_thread_end(header.tid, &thread.tlab),
                        _ => self.allocations.forget_thread(header.tid),
                    }
                }
                Event::ThreadCpu(cpu_ns) => self.roster.on_final_cpu(header.tid, cpu_ns),
                Event::LastCounts(counts) => {
                    self.roster.on_last_counts(&counts);
                    self.is_shutting_down = true;
                }
                Event::Allocation(allocation) => {
                    self.roster.on_allocated(header.tid, allocation.tlab.allocated);
                    self.allocations.on_allocation(header.tid, &allocation, &mut self.session.texts);
                }
                Event::LockMoved(moved) => self.locks.names.places.on_move(moved.from, moved.to, header.time),
                Event::CallNode(node) => {
                    self.calls.on_node(&header, &node, &mut self.session.texts, &self.roster)
                }
                Event::Collection(collection) => {
                    self.gc.on_collection(&self.target, &collection, &mut self.figures.gc)
                }
                Event::Probe(role, probe) => self.on_probe(&header, role, &probe.arguments),
                Event::Wait(kind, wait) => {
                    if kind == kind::WAIT_ENDED {
                        self.roster.stir(header.tid);
                    }
                    let mut context = locks::Context {
                        target: &self.target,
                        session: &mut self.session,
                        roster: &self.roster,
                        figures: &mut self.figures,
                    };
                    self.locks.on_wait(&mut context, &header, kind, &wait);
                }
            }
        }
    }

    fn on_probe(&mut self, header: &Header, role: Role, arguments: &[u64]) {
        let cache = self.stacks.as_mut().map(Stacks::cache);
        match role {
            Role::ThreadStart | Role::ThreadStop => {
                self.roster.on_probe(
                    header.tid,
                    role,
                    header.time,
                    self.session.texts.or_unknown(arguments[0], header.epoch),
                    arguments,
                );
            }
            Role::CompileBegin | Role::CompileEnd => {
                self.code_use.1 = true;
                if let (Some(id), Some(cache)) = (
                    self.jit.on_probe(&mut self.session, header, role, arguments, &mut self.figures.jit),
                    cache,
                ) {
                    cache.compiling(id, header.time);
                }
            }
            Role::CodeFreed => {
                cache.into_iter().for_each(|cache| cache.code_freed(arguments[0], header.time))
            }
            Role::ClassLoaded | Role::ClassUnloaded => {
                let (name, is_load) =
                    (self.session.texts.class(arguments[0], header.epoch), role == Role::ClassLoaded);
                classes::book(
                    &mut self.figures.classes,
                    name,
                    is_load,
                    header.time.saturating_sub(self.attached_at),
                );
                if !is_load {
                    self.allocations.forget_classes();
                }
                if let Some(cache) = cache {
                    cache.class_changed(
                        self.session.probe_name(header).is_none().then_some(arguments[2]),
                        is_load,
                        header.time,
                    );
                }
            }
            _ => {
                self.gc.on_probe(
                    &self.target,
                    &mut self.session,
                    header,
                    role,
                    arguments,
                    &mut self.figures.gc,
                );
                self.locks.names.places.untraced_move_at = self.gc.untraced_move_at;
            }
        }
    }

    /// The JVM may change while its memory is read, so a walk counts only if no record came meanwhile.
    fn unwind(
        &mut self,
        time: u64,
        record: &record::Stack,
        bytes: &[u8],
        is_sample: bool,
    ) -> Option<Unwound> {
        for _ in 0..WALK_ATTEMPTS {
            let stacks = self.stacks.as_mut()?;
            let (changes, unwound) =
                (stacks.cache().changes, stacks.unwind(&self.target, time, record, bytes, is_sample));
            self.drain_records();
            let cache = self.stacks.as_mut()?.cache();
            if cache.changes == changes {
                return Some(unwound);
            }
            cache.distrust_since(time);
        }
        Some(self.stacks.as_mut()?.unknown())
    }

    fn on_stack(&mut self, header: &Header, record: &record::Stack, bytes: &[u8]) -> Option<()> {
        let (program, subject, weight) = match header.kind {
            kind::ALLOCATION_STACK => {
                (Program::Allocation, self.session.texts.class_of(&record.subject), record.weight)
            }
            kind::LOCK_STACK => {
                let (lock, weight) = self.locks.stack_subject(
                    &mut self.session,
                    header.tid,
                    &record.subject,
                    record.wait_start,
                    record.weight,
                )?;
                (
                    if lock.kind == LockKind::Park { Program::Park } else { Program::Monitor },
                    lock.label(),
                    weight,
                )
            }
            _ => (
                Program::Sample,
                Name::default(),
                record.weight * (SECOND / u64::from(self.options.frequency)),
            ),
        };
        let is_sample = program == Program::Sample;
        let unwound = self.unwind(header.time, record, bytes, is_sample)?;
        if !self.roster.members.contains_key(&header.tid) {
            self.roster.meet(&self.target, header.tid);
        }
        let site = StackKey { thread: self.roster.name(header.tid), subject, stack: unwound.stack };
        if program == Program::Allocation {
            self.allocations.on_stack(site, record.subject, weight);
            return Some(());
        }
        if !is_sample {
            self.weighted.push(Weighted(program, site, weight));
            return Some(());
        }
        self.roster
            .members
            .entry(header.tid)
            .and_modify(|member| member.last_sample = Some(site.stack.clone()));
        let calls = &mut self.figures.sampled_calls;
        calls.samples += 1;
        calls.java_samples += u64::from(unwound.has_java_frames);
        calls.incomplete_samples += u64::from(!unwound.is_complete);
        calls.stacks.add(site, Cost::once(weight));
        Some(())
    }
}
