//! Events that are passed on with their arguments: class loading, and all that a trace shows.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    layout::Span,
    record::{ProbeRecord, kind},
    site::{MAX_OPERANDS, ProbeSite, Role},
};

use super::{
    emit::{send, send_text, send_text_once},
    hit::{Hit, timed},
    memory::User,
    threads,
};

/// No probe has text in a later argument.
const TEXT_ARGUMENTS: usize = 7;

pub type ProbeArguments = [u64; MAX_OPERANDS];

#[inline(always)]
pub fn arguments(hit: &Hit, site: &ProbeSite) -> ProbeArguments {
    // An operand that is not used is the constant 0.
    core::array::from_fn(|index| hit.argument(site, index))
}

#[inline(never)]
fn send_argument_text(hit: &Hit, site: &ProbeSite, index: usize, address: u64, length: u64) {
    if !site.has_text_at(index) {
    } else if site.texts_are_fleeting != 0 {
        send_text(hit, address, length);
    } else {
        send_text_once(hit, Span { address, length });
    }
}

/// Sends the texts among `arguments`, and then the arguments.
#[inline(always)]
pub fn pass_on(hit: &Hit, site: &ProbeSite, arguments: &ProbeArguments) {
    if site.texts != 0 {
        for index in 0..TEXT_ARGUMENTS {
            send_argument_text(hit, site, index, arguments[index], arguments[index + 1]);
        }
    }
    let lost = hit.state().lost_records;
    send(hit, kind::PROBE, false, |record| *record = ProbeRecord { arguments: *arguments, lost });
}

#[uprobe]
pub fn probe(context: ProbeContext) -> u32 {
    timed(&context, |hit, site| {
        let state = hit.state();
        if site.is(Role::ClassUnloaded) {
            state.unloaded_in_epoch = 1;
        } else if site.is(Role::ClassLoaded) && state.unloaded_in_epoch != 0 {
            state.unloaded_in_epoch = 0;
            state.epoch += 1;
        }
        if site.is(Role::ThreadStop) {
            threads::await_end(hit);
        }
        let mut arguments = arguments(hit, site);
        if site.takes_klass != 0 {
            let [klass, ..] = arguments;
            let name = hit.config.layout.metadata.klass_name(&User, klass)?;
            arguments = [name.address, name.length, klass, 0, 0, 0, 0, 0, 0];
        }
        pass_on(hit, site, &arguments);
        Some(())
    })
}
