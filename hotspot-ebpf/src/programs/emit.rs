//! Sending single records to the front end.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    helpers::generated::bpf_get_smp_processor_id,
    maps::RingBuf,
};
use hotspot_common::{
    layout::Span,
    record::{Header, TextRecord, kind},
};

use super::{
    hit::Hit,
    maps::{RECORDS, SENT_TEXTS},
    memory::{User, add, opaque},
};

/// What the kernel itself puts before each record.
const RECORD_HEADER_BYTES: u64 = 8;

#[repr(C)]
pub struct Record<T> {
    pub header: Header,
    pub body: T,
}

#[inline(always)]
pub fn header(hit: &Hit, kind: u16) -> Header {
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    Header {
        time: hit.time,
        tid: hit.tid,
        epoch: hit.epoch(),
        kind,
        site: hit.site,
        cpu: cpu as u16,
        target: hit.target,
    }
}

/// The reader comes by on a timer, so it is woken only by a record that fills the ring past a
/// quarter, or past one of the later quarters: a wake-up costs the JVM an interrupt.
#[inline(always)]
pub fn wakeup(ring: &RingBuf, record_bytes: usize, urgent: bool) -> u64 {
    let filled = ring.query(u64::from(BPF_RB_AVAIL_DATA));
    let quarter = ring.query(u64::from(BPF_RB_RING_SIZE)) / 4;
    // The bits above a quarter differ between the ring with this record and without it.
    let crossed = (filled ^ filled.wrapping_sub(record_bytes as u64 + RECORD_HEADER_BYTES)) >= quarter;
    u64::from(if urgent || crossed { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP })
}

/// Sends a record whose body `fill` writes in place. False if the ring was full.
#[inline(always)]
pub fn send<T: bytemuck::Pod>(hit: &Hit, kind: u16, urgent: bool, fill: impl FnOnce(&mut T)) -> bool {
    let Some(mut entry) = RECORDS.reserve::<Record<T>>(0) else {
        add(&mut hit.state().lost_records, 1);
        return false;
    };
    // SAFETY: the ring's memory is initialised, and any bytes make a valid record.
    let record = unsafe { &mut *entry.as_mut_ptr() };
    record.header = header(hit, kind);
    fill(&mut record.body);
    entry.submit(wakeup(&RECORDS, size_of::<Record<T>>(), urgent));
    true
}

/// Copies a text out now: by the time the front end looks, it or the whole JVM may be gone.
#[inline(never)]
fn send_text_as(hit: &Hit, name: u64, address: u64, length: u64) -> bool {
    send(hit, kind::TEXT, false, |text: &mut TextRecord| {
        text.name = name;
        text.address = address;
        text.length = length;
        text.copied = User::copy(&mut text.bytes, address, length).unwrap_or(0).into();
    })
}

#[inline(always)]
pub fn send_text(hit: &Hit, address: u64, length: u64) {
    send_text_as(hit, address, address, length);
}

/// The same for a text that stays where it is until classes are unloaded.
#[inline(always)]
pub fn send_text_once(hit: &Hit, text: Span) {
    send_text_once_as(hit, text.address, text);
}

/// Returns the address of the class's name, or 0 if that cannot be read.
#[inline(never)]
pub fn send_class_name(hit: &Hit, klass: u64) -> u64 {
    let name = hit.config.layout.metadata.klass_name(&User, klass);
    opaque(&name.inspect(|&name| send_text_once(hit, name)).map_or(0, |name| name.address))
}

/// For a text that keys will refer to by `name` instead of its address. False if the ring was full.
#[inline(always)]
pub fn send_text_once_as(hit: &Hit, name: u64, text: Span) -> bool {
    let key = [hit.address_key(name), u64::from(hit.epoch())];
    if SENT_TEXTS.get_ptr(key).is_some() {
        return true;
    }
    let is_sent = send_text_as(hit, name, text.address, text.length);
    if is_sent {
        let _ = SENT_TEXTS.insert(key, 1, 0);
    }
    is_sent
}
