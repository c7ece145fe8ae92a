//! The objects that the search for holders has come to.

use rustc_hash::FxHashMap;

const WORDS: usize = 256;
/// They take 80 MiB, and cover 10 GiB of a heap whose objects have 16 bytes or more.
const MAX_SHEETS: usize = 40 << 10;

/// A bit for each place at which an object can start, in sheets that are made as they are needed.
pub struct Marks {
    granule_bits: u32,
    sheets: FxHashMap<u64, Box<[u64; WORDS]>>,
}

impl Marks {
    pub fn new(least_object_bytes: u64) -> Self {
        Self { granule_bits: least_object_bytes.ilog2(), sheets: FxHashMap::default() }
    }

    /// False if it was marked already. Past the limit a mark is not kept, and objects may be counted twice.
    #[inline]
    pub fn set(&mut self, address: u64) -> bool {
        let granule = address >> self.granule_bits;
        let number = granule / (64 * WORDS as u64);
        if self.sheets.len() >= MAX_SHEETS && !self.sheets.contains_key(&number) {
            return true;
        }
        let sheet = self.sheets.entry(number).or_insert_with(|| Box::new([0; WORDS]));
        let word = &mut sheet[(granule / 64) as usize % WORDS];
        let before = *word;
        *word |= 1 << (granule % 64);
        *word != before
    }

    pub fn clear(&mut self, address: u64) {
        let granule = address >> self.granule_bits;
        if let Some(sheet) = self.sheets.get_mut(&(granule / (64 * WORDS as u64))) {
            sheet[(granule / 64) as usize % WORDS] &= !(1 << (granule % 64));
        }
    }

    /// Goes by whole sheets, each of which is judged by its first address.
    pub fn keep_where(&mut self, is_kept: impl Fn(u64) -> bool) {
        self.sheets.retain(|&number, _| is_kept((number * 64 * WORDS as u64) << self.granule_bits));
    }
}
