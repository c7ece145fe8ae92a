//! A day of Tomcat, made of three real minutes over and over. It reads and writes the format as the manual describes it.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::Value;

use super::{Bench, accounted::WARM_UP_SECONDS};
use crate::{
    programs::{Tomcat, cpu_seconds, pause, within},
    terminal::Terminal,
};

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const REAL_NS: u64 = 3 * MINUTE;
const HEAD_BYTES: usize = 16;

#[derive(Clone)]
struct Record {
    summary: Value,
    /// The three lines of a snapshot.
    details: Vec<Value>,
}

fn read_records(folder: &Path) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let bytes = std::fs::read(entry?.path())?;
        let mut rest = bytes.splitn(2, |&byte| byte == b'\n').nth(1).context("no first line")?;
        while let Some((head, body)) = rest.split_first_chunk::<HEAD_BYTES>() {
            let [_, summary_bytes, details_bytes, _] =
                [0, 1, 2, 3].map(|word| u32::from_le_bytes(head.as_chunks().0[word]) as usize);
            let mut lines = String::new();
            GzDecoder::new(&body[summary_bytes..][..details_bytes]).read_to_string(&mut lines)?;
            let details = lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
            records.push(Record { summary: serde_json::from_slice(&body[..summary_bytes])?, details });
            rest = &body[summary_bytes + details_bytes..];
        }
    }
    Ok(records)
}

/// A number is a time if it lies in `times`.
fn move_times(value: &mut Value, times: &std::ops::Range<u64>, earlier_by: u64) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| move_times(item, times, earlier_by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_times(field, times, earlier_by)),
        _ => value
            .as_u64()
            .filter(|number| times.contains(number))
            .into_iter()
            .for_each(|time| *value = (time - earlier_by).into()),
    }
}

impl Record {
    fn time(&self, end: usize) -> u64 {
        self.summary["span"][end].as_u64().unwrap_or(0)
    }

    fn encode(&self, effort: u32) -> Result<Vec<u8>> {
        let body = format!("{}\n{}\n", self.details[1], self.details[2]);
        let mut header = self.details[0].clone();
        header["bytes"] = body.len().into();
        let mut packed = GzEncoder::new(Vec::new(), Compression::new(effort));
        packed.write_all(format!("{header}\n{body}").as_bytes())?;
        let (summary, details) = (self.summary.to_string().into_bytes(), packed.finish()?);
        let lengths = [summary.len(), details.len()].map(|length| (length as u32).to_le_bytes()).concat();
        let checksum = crc32fast::hash(&[&lengths[..], &summary].concat()).to_le_bytes();
        Ok([b"\xffREC", &lengths[..], &checksum, &summary, &details].concat())
    }
}

/// As much as the recorder keeps by the second and by the minute. It makes the coarser records itself.
fn make_up(real: &[Record], into: &Path) -> Result<()> {
    let end =
        real.iter().map(|record| record.time(1)).max().context("nothing was recorded")? / MINUTE * MINUTE;
    let times = end - 10 * MINUTE..end + 10 * MINUTE;
    let mut files = BTreeMap::<String, Vec<u8>>::new();
    let mut drift_ns = 0;
    for (resolution, minutes, file_seconds, effort) in [("1m", 1440, 3600, 6), ("1s", 66, 300, 2)] {
        let is_wanted =
            |record: &&Record| (end - REAL_NS..end).contains(&record.time(0).midpoint(record.time(1)));
        let mut wanted: Vec<_> = real
            .iter()
            .filter(|record| record.summary["resolution"] == resolution)
            .filter(is_wanted)
            .collect();
        wanted.sort_by_key(|record| record.time(0));
        // The real minutes are a few milliseconds longer or shorter, and their copies must not overlap.
        drift_ns = drift_ns.max(
            wanted
                .last()
                .zip(wanted.first())
                .map_or(0, |(last, first)| last.time(1) - first.time(0))
                .saturating_sub(REAL_NS),
        );
        for (copy, record) in
            (0..minutes / 3).rev().flat_map(|copy| wanted.iter().map(move |&record| (copy, record)))
        {
            let mut moved = record.clone();
            for part in [&mut moved.summary, &mut moved.details[2]] {
                move_times(part, &times, copy * (REAL_NS + drift_ns));
            }
            let until = SystemTime::UNIX_EPOCH
                + Duration::from_secs((moved.time(1) / SECOND).next_multiple_of(file_seconds));
            let until = humantime::format_rfc3339_seconds(until).to_string().replace(['-', ':'], "");
            let first_line = || b"{\"format\":\"hotspot-top recording\",\"format_version\":1}\n".to_vec();
            files
                .entry(format!("hotspot-top-{resolution}-until-{until}-1.hsrec"))
                .or_insert_with(first_line)
                .extend(moved.encode(effort)?);
        }
    }
    files.iter().try_for_each(|(name, bytes)| Ok(std::fs::write(into.join(name), bytes)?))
}

fn megabytes(folder: &Path, part_of_name: &str) -> Result<f64> {
    let files = std::fs::read_dir(folder)?
        .flatten()
        .filter(|file| file.file_name().to_string_lossy().contains(part_of_name));
    Ok(files.flat_map(|file| file.metadata()).map(|found| found.len() as f64 / 1e6).sum())
}

impl Bench<'_> {
    fn record_tomcat(&self) -> Result<Vec<Record>> {
        let folder = tempfile::tempdir()?;
        let tomcat = Tomcat::start(self.shell)?;
        pause(WARM_UP_SECONDS);
        let mut recorder = self.record(folder.path(), &["-p", &tomcat.process.0.id().to_string()])?;
        let into_the_minute = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64() % 60.0;
        pause(2.0 + (117.0 - into_the_minute) % 60.0 + 3.0 + REAL_NS as f64 / 1e9);
        recorder.process.interrupt()?;
        read_records(folder.path())
    }

    /// Returns the CPU time that it took.
    fn roll_up(&self, folder: &Path) -> Result<f64> {
        let idle = self.workloads.start(self.shell, 17, "Idle 1")?;
        let recorder = self.record(folder, &["-p", &idle.pid().to_string()])?;
        let pid = recorder.process.0.id();
        ensure!(
            within(600.0, || super::accounted::load(pid, 2.0).is_ok_and(|load| load < 0.05)),
            "it does not come to rest"
        );
        cpu_seconds(pid)
    }

    pub fn day(&self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let day = folder.path();
        let real = self.record_tomcat()?;
        make_up(&real, day)?;
        let rolling_up = self.roll_up(day)?;
        let pid = real[0].summary["jvm"]["facts"]["pid"].to_string();
        let hours = self.report_from(day, &["-p", &pid])?.figure("/duration_ns")? / 3600e9;
        let parts = ["-1s-", "-1m-", "-10m-", "-1h-"]
            .map(|part| Ok(format!("{:.0} of {}", megabytes(day, part)?, part.trim_matches('-'))));
        let parts = parts.into_iter().collect::<Result<Vec<_>>>()?.join(", ");
        println!(
            "{hours:.1} hours of Tomcat: {:.0} MB ({parts}); adding them up took {rolling_up:.0} s of CPU",
            megabytes(day, "")?
        );

        let began = Instant::now();
        let words = [self.binary.to_str().context("an odd path")?, "open", ".", "-p", &pid];
        let mut dashboard = Terminal::run(&words, day);
        dashboard.wait_for("TOP OF");
        let opened = began.elapsed().as_secs_f64();
        let mut slowest = 0.0f64;
        for key in "+[+[+[+[+[+[+[+[t3".chars() {
            let (began, shown) = (Instant::now(), dashboard.picture());
            dashboard.press(&key.to_string());
            ensure!(within(10.0, || dashboard.picture() != shown), "{key} does nothing");
            slowest = slowest.max(began.elapsed().as_secs_f64());
            pause(0.2);
        }
        println!(
            "it opens in {opened:.2} s; the slowest key takes {slowest:.2} s; peak {:.0} MiB",
            crate::programs::memory(dashboard.pid())?.peak
        );
        Ok(())
    }
}
