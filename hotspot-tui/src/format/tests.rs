//! Each fixture was saved by a released hotspot-top, beside the report that its live run printed.

use std::{io::Read, path::PathBuf};

use serde_json::Value;

use super::{Selection, file, report};
use crate::{
    model::{Snapshot, View, Window},
    released::{assert_contains, assert_same_report},
};

fn fixtures() -> Vec<PathBuf> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "hstop")).collect()
}

fn open(path: &PathBuf) -> Snapshot {
    file::decode(std::fs::File::open(path).unwrap()).unwrap()
}

#[test]
fn a_fixture_gives_the_report_that_its_live_run_printed() {
    for path in fixtures() {
        let live: Value =
            serde_json::from_slice(&std::fs::read(path.with_extension("json")).unwrap()).unwrap();
        let selection = Selection { views: View::ALL.to_vec(), top: 3, filter: Default::default() };
        let mut report = Vec::new();
        report::write_json(&open(&path).scene(Window::All, None), &selection, &mut report).unwrap();
        assert_same_report(serde_json::from_slice(&report).unwrap(), live, &path.display().to_string());
    }
}

/// The snapshot's line, read with none of our types: stacks are spelled out, and tables are objects.
fn contents(packed: &[u8]) -> Value {
    fn normalise(value: &mut Value, table: &Value) {
        match value {
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| normalise(field, table));
                if let Some(stack) = fields.get_mut("stack").filter(|stack| stack.is_u64()) {
                    let mut frames = Vec::new();
                    let mut number = stack.as_u64().unwrap() as usize;
                    while number != 0 {
                        let frame = &table["stacks"][number - 1];
                        let method = &table["methods"][frame[1].as_u64().unwrap() as usize];
                        frames.push(format!("{method} {} {}", frame[2], frame[3]));
                        number = frame[0].as_u64().unwrap() as usize;
                    }
                    *stack = frames.join(";").into();
                }
            }
            Value::Array(list) => {
                list.iter_mut().for_each(|item| normalise(item, table));
                if !list.is_empty() && list.iter().all(|item| item.is_array() && item[1].is_object()) {
                    *value = list.iter().map(|row| (row[0].to_string(), row[1].clone())).collect();
                }
            }
            _ => {}
        }
    }
    let mut text = String::new();
    flate2::read::GzDecoder::new(packed).read_to_string(&mut text).unwrap();
    let mut lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut snapshot = lines.remove(2);
    normalise(&mut snapshot, &lines[1]);
    snapshot
}

#[test]
fn a_fixture_opens_whole_so_saving_it_again_loses_nothing() {
    for path in fixtures() {
        let saved_again = contents(&file::encode(&open(&path)).unwrap());
        assert_contains(&saved_again, &contents(&std::fs::read(&path).unwrap()), &path.display().to_string());
    }
}

#[test]
fn the_fixtures_cover_every_released_view_exact_mode_and_an_ended_jvm() {
    let snapshots: Vec<Snapshot> = fixtures().iter().map(open).collect();
    let covered = |what: &str, holds: fn(&Snapshot) -> bool| assert!(snapshots.iter().any(holds), "{what}");
    covered("allocations", |saved| !saved.total.allocation_stacks.is_empty());
    covered("calls", |saved| !saved.total.sampled_calls.stacks.is_empty());
    covered("locks", |saved| !saved.total.lock_stacks.is_empty());
    covered("a deadlock", |saved| saved.now.blocked.iter().any(|wait| wait.is_deadlocked));
    covered("GC", |saved| !saved.total.gc.pools.is_empty() && !saved.total.gc.operations.is_empty());
    covered("threads", |saved| saved.now.threads.iter().any(|thread| thread.stack.is_some()));
    covered("JIT", |saved| !saved.total.jit.methods.is_empty());
    covered("classes", |saved| saved.total.classes.all.unloaded != 0);
    covered("loaders", |saved| saved.loaders.as_ref().is_some_and(|all| all.alive_and_dead().is_some()));
    covered("exact allocations", |saved| !saved.total.exact_allocations.classes.is_empty());
    covered("exact calls", |saved| !saved.total.exact_calls.latencies.is_empty());
    covered("exact locks", |saved| saved.total.locks.iter().any(|(_, lock)| lock.notifies != 0));
    covered("a census", |saved| saved.censuses.latest.is_some());
    covered("the RSS", |saved| saved.now.footprint.is_some() && saved.total.memory.stacks.is_some());
    covered("exceptions", |saved| !saved.total.exceptions.stacks.is_empty());
    covered("native frames", |saved| saved.total.sampled_calls.has_native_frames);
    covered("deoptimisations", |saved| {
        saved.total.jit.deoptimizations.as_ref().is_some_and(|all| !all.is_empty())
    });
    covered("a fallback", |saved| saved.statuses.views.values().any(|status| status.totals_only));
    covered("an ended JVM", |saved| saved.has_exited);
}
