//! Counting a heap that is in use.
//!
//! Old zones are read block by block, through any number of collections. The count then ends between two collections:
//! blocks that have changed are read again, and so is what was promoted meanwhile, and then the young zones.

use std::{collections::BTreeMap, ops::Range};

use super::{
    classes::{ClassId, ClassTable},
    reader::{CensusReader, Pace, Stop, next_picture},
    scan::{Block, Scanner, object_at},
};
use crate::{
    jvm::heap::{
        objects::HEADER_BYTES,
        zones::{Age, Picture, Zone},
    },
    jvm::memory::Memory,
    model::{Cost, Merge, share},
};

const BLOCK_BYTES: u64 = 4 << 20;
/// A larger heap has larger blocks.
const MAX_BLOCKS: u64 = 4096;
/// How often the young zones are begun, and how many times over the heap is read, before the rest is left out.
const MAX_ENDINGS: u32 = 12;
const MAX_READINGS: u64 = 3;
const MAX_IDLE_ROUNDS: u32 = 200;
const WINDOWS: u64 = 512;
const WINDOW_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub survivors: Cost,
    pub new: Cost,
}

#[derive(Clone, Default)]
pub struct Count {
    /// By `ClassId`.
    pub classes: Vec<Counts>,
    pub used_bytes: u64,
    pub read_bytes: u64,
}

impl Count {
    fn add(&mut self, block: &Block, age: Age, scale: f64) {
        self.read_bytes += (block.range.end - block.range.start).saturating_sub(block.unread_bytes);
        for &(class, Cost { count, amount }) in &block.tally {
            self.classes.resize(self.classes.len().max(class as usize + 1), Counts::default());
            let counts = &mut self.classes[class as usize];
            let [count, amount] = [count, amount].map(|figure| (figure as f64 * scale) as u64);
            if age == Age::New { &mut counts.new } else { &mut counts.survivors }
                .merge(&Cost { count, amount });
        }
    }

    pub fn objects_of(&self, class: ClassId) -> u64 {
        self.classes.get(class as usize).map_or(0, |counts| counts.survivors.count + counts.new.count)
    }
}

/// From windows all over the heap. Each object is counted whole if it starts in one, so all have the same chance.
/// `None` if the heap is so small that counting it is as quick.
pub fn estimate(heap: &impl CensusReader, scanner: &mut Scanner, picture: &Picture) -> Option<Count> {
    let used_bytes = picture.used();
    let stride = Some((used_bytes / WINDOWS) & !7).filter(|&stride| stride >= 8 * WINDOW_BYTES)?;
    let mut blocks = Vec::new();
    let mut passed = 0;
    for Zone { range, age } in &picture.zones {
        let bytes = range.end - range.start;
        for stretch in passed / stride..(passed + bytes).div_ceil(stride) {
            let first =
                stretch * stride + fastrand::Rng::with_seed(stretch).u64(..stride - WINDOW_BYTES) / 8 * 8;
            let window = first.max(passed) - passed..(first + WINDOW_BYTES).saturating_sub(passed).min(bytes);
            if !window.is_empty() {
                let wanted = range.start + window.start..range.start + window.end;
                // Most collections leave old objects where they are, and the count will put the rest right.
                let epoch = if *age == Age::Old { heap.epoch()? } else { picture.epoch };
                blocks.push((scanner.scan(heap, epoch, wanted, range.end, window.start == 0), *age));
            }
        }
        passed += bytes;
    }
    let mut count = Count { used_bytes, ..Count::default() };
    blocks.iter().for_each(|(block, age)| count.add(block, *age, share(stride, WINDOW_BYTES)));
    Some(Count { read_bytes: (WINDOWS * WINDOW_BYTES).min(count.read_bytes), ..count })
}

/// The blocks of old zones that have been read, by their starts.
#[derive(Default)]
struct OldBlocks(BTreeMap<u64, Block>);

impl OldBlocks {
    fn drop_those_outside(&mut self, picture: &Picture) {
        self.0.retain(|&start, block| {
            picture
                .zone_at(start)
                .is_some_and(|zone| zone.age == Age::Old && block.range.end <= zone.range.end)
        });
    }

    fn drop_those_that_moved(&mut self, heap: &impl CensusReader, classes: &ClassTable) {
        self.0.retain(|_, block| {
            block.landmarks.into_iter().flatten().all(|landmark| {
                let length = HEADER_BYTES.min(landmark.bytes);
                let header =
                    heap.memory().gather(std::slice::from_ref(&(landmark.start..landmark.start + length)));
                let mut headers = header.iter().flatten();
                headers.any(|header| {
                    object_at(heap, classes, header, landmark.start, u64::MAX) == Some(landmark)
                })
            })
        });
    }

    /// The stretches of old zones that no block has. Each ends where an object does.
    fn gaps(&self, picture: &Picture) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        for zone in picture.zones.iter().filter(|zone| zone.age == Age::Old) {
            let mut from = zone.range.start;
            for (&start, block) in self.0.range(zone.range.clone()) {
                gaps.push(from..start);
                from = block.range.end;
            }
            gaps.push(from..zone.range.end);
        }
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

struct Counter<'a, H, P> {
    heap: &'a H,
    pace: &'a mut P,
    scanner: &'a mut Scanner,
    scanned_bytes: u64,
}

impl<H: CensusReader, P: Pace> Counter<'_, H, P> {
    /// Hands on the stretch's blocks. False if a collection has cut it short.
    fn read(
        &mut self,
        picture: &Picture,
        mut stretch: Range<u64>,
        mut keep: impl FnMut(Block) -> u64,
        used_bytes: u64,
    ) -> Result<bool, Stop> {
        let block_bytes = BLOCK_BYTES.max(used_bytes / MAX_BLOCKS) & !7;
        while !stretch.is_empty() {
            let wanted = stretch.start..stretch.end.min(stretch.start.saturating_add(block_bytes));
            let block = self.scanner.scan(self.heap, picture.epoch, wanted, stretch.end, true);
            if block.range.is_empty() {
                return Ok(false);
            }
            self.scanned_bytes += block.range.end - block.range.start;
            stretch.start = block.range.end;
            self.pace.report(share(keep(block), used_bytes).min(1.0));
            self.pace.breathe()?;
        }
        Ok(true)
    }

    fn read_gaps(&mut self, picture: &Picture, old: &mut OldBlocks) -> Result<bool, Stop> {
        let mut done: u64 = old.0.values().map(|block| block.range.end - block.range.start).sum();
        let used_bytes = picture.used();
        for gap in old.gaps(picture) {
            let keep = |block: Block| {
                done += block.range.end - block.range.start;
                old.0.insert(block.range.start, block);
                done
            };
            if !self.read(picture, gap, keep, used_bytes)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Survivors come first, since they say most.
    fn read_young(&mut self, picture: &Picture, count: &mut Count) -> Result<bool, Stop> {
        let used_bytes = count.used_bytes;
        for age in [Age::Unsettled, Age::New] {
            for zone in picture.zones.iter().filter(|zone| zone.age == age) {
                let keep = |block| {
                    count.add(&block, age, 1.0);
                    count.read_bytes
                };
                if !self.read(picture, zone.range.clone(), keep, used_bytes)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

pub fn count(heap: &impl CensusReader, pace: &mut impl Pace, scanner: &mut Scanner) -> Result<Count, Stop> {
    let mut counter = Counter { heap, pace, scanner, scanned_bytes: 0 };
    let mut old = OldBlocks::default();
    let mut best: Option<Count> = None;
    let mut endings = 0;
    let mut idle_rounds = 0;
    let mut most_used = 0;
    let mut full_collections = None;
    while endings < MAX_ENDINGS && idle_rounds < MAX_IDLE_ROUNDS {
        let picture = next_picture(heap, counter.pace)?;
        most_used = picture.used().max(most_used);
        old.drop_those_outside(&picture);
        let is_out_of_time = counter.scanned_bytes > MAX_READINGS * most_used;
        let is_ending = is_out_of_time
            || old.gaps(&picture).iter().map(|gap| gap.end - gap.start).sum::<u64>()
                <= most_used / 16 + BLOCK_BYTES;
        let was_compacted =
            full_collections.replace(picture.full_collections) != Some(picture.full_collections);
        if is_ending || was_compacted {
            old.drop_those_that_moved(heap, &counter.scanner.classes);
        }
        counter.pace.hold_breath();
        let scanned_before = counter.scanned_bytes;
        let has_old = is_out_of_time || counter.read_gaps(&picture, &mut old)?;
        idle_rounds = if counter.scanned_bytes == scanned_before { idle_rounds + 1 } else { 0 };
        if has_old && is_ending {
            let mut count = Count { used_bytes: picture.used(), ..Count::default() };
            old.0.values().for_each(|block| count.add(block, Age::Old, 1.0));
            if counter.read_young(&picture, &mut count)? {
                return Ok(count);
            }
            endings += 1;
            best = best
                .into_iter()
                .chain([count])
                .min_by_key(|count| count.used_bytes.saturating_sub(count.read_bytes));
        }
    }
    best.ok_or(Stop::Thwarted)
}
