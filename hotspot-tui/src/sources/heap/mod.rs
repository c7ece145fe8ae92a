//! The census of the heap. It has no hooks, and costs nothing until it is asked for.

mod classes;
mod count;
#[cfg(test)]
mod fake;
mod holders;
mod orders;
mod reader;
mod scan;
#[cfg(test)]
mod tests;
mod trends;
mod worker;

use std::sync::{Arc, Mutex, mpsc};

use self::{
    orders::{Errand, Orders},
    reader::LiveHeap,
    worker::Worker,
};
use crate::{
    bpf::event::Event,
    model::{Censuses, Mode, Status, share},
    priority,
    sources::{
        context::{Context, Interval},
        plan::{Family, Plan, Setup},
        source::{Present, Request, Source},
    },
    sync::lock,
};

pub static FAMILY: Family = Family { symbols: &[], exact_flag: None, plan };

fn plan(setup: &mut Setup) -> Plan {
    let (heap, status) = match LiveHeap::new(setup.process.clone()) {
        Ok(heap) => (
            Some(heap),
            Ok(Status::new(
                Mode::Sampled,
                "read with no pause; garbage is included, and holders are sampled",
            )),
        ),
        Err(why) => (None, Err(why)),
    };
    Plan::new(
        HeapSource { heap, max_overhead: setup.max_overhead, errands: None, shown: Arc::default() },
        status,
    )
}

struct HeapSource {
    /// Until the first errand, which starts the worker.
    heap: Option<LiveHeap>,
    max_overhead: f64,
    errands: Option<mpsc::Sender<Errand>>,
    shown: Arc<Mutex<Censuses>>,
}

impl HeapSource {
    fn send(&mut self, errand: Errand, attached_at: u64) {
        if let Some(heap) = self.heap.take() {
            let (errands, received) = mpsc::channel();
            let worker =
                Worker::new(heap, Orders::new(received, self.shown.clone(), self.max_overhead), attached_at);
            std::thread::spawn(move || {
                priority::lower();
                worker.run()
            });
            self.errands = Some(errands);
        }
        let _ = self.errands.as_ref().map(|errands| errands.send(errand));
    }
}

impl Source for HeapSource {
    fn on_event(&mut self, _: &Event, _: &mut Context) {}

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let cores = share(context.figures.cpu_ns, interval.duration_ns());
        let _ = self.errands.as_ref().map(|errands| errands.send(Errand::Cores(cores)));
    }

    fn describe(&mut self, _: &Interval, _: &mut Context, present: &mut Present) {
        present.censuses = lock(&self.shown).clone();
    }

    fn on_request(&mut self, request: &Request, context: &mut Context) {
        match request {
            Request::Census(order) => self.send(Errand::Order(order.clone()), context.attached_at),
            Request::AwaitCensus(pending) => self.send(Errand::Await(pending.clone()), context.attached_at),
            _ => {}
        }
    }
}
