//! Noticing JVMs as they start. Reading a process's mappings is slow, so that is done only for one that has gained threads.

use std::os::unix::fs::MetadataExt;

use rustc_hash::FxHashMap;

/// In scans. A process is looked at in each one while it is young, since a script is about to become the JVM.
const YOUTH: u64 = 10;
const PACE_OF_OLD: u64 = 5;
/// In scans, for a process whose threads come and go, and that keeps being no JVM.
const LONGEST_REST: u64 = 60;

struct Known {
    first_scan: u64,
    last_scan: u64,
    /// When it was last suspected.
    threads: u64,
    rest: u64,
    rests_until: u64,
}

#[derive(Default)]
pub struct Newcomers {
    known: FxHashMap<i32, Known>,
    scan: u64,
}

fn all_pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Each thread is a folder, and so a link to its parent.
fn count_threads(pid: i32) -> u64 {
    std::fs::metadata(format!("/proc/{pid}/task")).map_or(0, |folder| folder.nlink().saturating_sub(2))
}

impl Newcomers {
    /// The processes that may have become JVMs since the last scan.
    pub fn suspects(&mut self) -> Vec<i32> {
        self.suspects_among(all_pids(), count_threads)
    }

    fn suspects_among(
        &mut self,
        pids: impl Iterator<Item = i32>,
        count_threads: impl Fn(i32) -> u64,
    ) -> Vec<i32> {
        self.scan += 1;
        let scan = self.scan;
        let is_suspect = |&pid: &i32| {
            let new = Known { first_scan: scan, last_scan: scan, threads: 0, rest: 1, rests_until: 0 };
            let known = self.known.entry(pid).or_insert(new);
            known.last_scan = scan;
            // Those of the first scan were there before us.
            let is_young =
                scan == known.first_scan || known.first_scan > 1 && scan - known.first_scan < YOUTH;
            if scan < known.rests_until || !is_young && !(scan + pid as u64).is_multiple_of(PACE_OF_OLD) {
                return false;
            }
            let threads = count_threads(pid);
            if std::mem::replace(&mut known.threads, threads) == threads || threads < 2 {
                return false;
            }
            known.rests_until = scan + known.rest;
            known.rest = LONGEST_REST.min(2 * known.rest);
            true
        };
        let suspects = pids.filter(is_suspect).collect();
        self.known.retain(|_, known| known.last_scan == scan);
        suspects
    }

    /// It is new at the next scan, whatever has its PID by then.
    pub fn forget(&mut self, pid: i32) {
        self.known.remove(&pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The scans in which a process is suspected.
    fn suspicions(born: u64, threads: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut newcomers = Newcomers::default();
        let is_suspected = |&scan: &u64| {
            !newcomers.suspects_among((scan >= born).then_some(77).into_iter(), |_| threads(scan)).is_empty()
        };
        (1..=1000).filter(is_suspected).collect()
    }

    #[test]
    fn a_script_is_suspected_once_it_has_become_a_program_with_threads() {
        assert_eq!(suspicions(1, |_| 20), [1]);
        assert_eq!(suspicions(5, |scan| if scan < 9 { 1 } else { 20 }), [9]);
        let late = suspicions(5, |scan| if scan < 500 { 1 } else { 20 });
        assert!(matches!(late[..], [500..505]), "{late:?}");
    }

    #[test]
    fn a_process_whose_threads_keep_changing_is_suspected_ever_less_often() {
        assert!((15..30).contains(&suspicions(5, |scan| scan).len()));
    }
}
