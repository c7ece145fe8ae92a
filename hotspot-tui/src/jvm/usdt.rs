//! The static probes that `.note.stapsdt` lists.

use hotspot_common::site::{MAX_OPERANDS, MAX_SITES, Operand};
use object::{LittleEndian, elf::FileHeader64, read::elf::NoteIterator};

use super::arch;

const NT_STAPSDT: u32 = 3;

#[derive(Clone, Debug)]
pub struct Probe {
    pub is_jni: bool,
    pub name: String,
    pub address: u64,
    /// An operand that cannot be read is `None`.
    pub operands: Vec<Option<Operand>>,
}

/// HotSpot's own probes. `base` is where `.stapsdt.base` is now, in case the file was relinked.
pub fn parse_notes(section: &[u8], base: Option<u64>) -> Vec<Probe> {
    let notes =
        NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, section).into_iter().flatten();
    let stapsdt = notes
        .map_while(Result::ok)
        .filter(|note| note.name() == b"stapsdt" && note.n_type(LittleEndian) == NT_STAPSDT);
    stapsdt.filter_map(|note| parse_probe(note.desc(), base)).take(MAX_SITES as usize).collect()
}

fn parse_probe(payload: &[u8], base: Option<u64>) -> Option<Probe> {
    let (addresses, texts) = payload.split_at_checked(24)?;
    let [address, linked_base, _semaphore]: [u64; 3] = bytemuck::pod_read_unaligned(addresses);
    let mut texts = std::str::from_utf8(texts).ok()?.split('\0');
    let provider = texts.next()?;
    let name = texts.next()?;
    let operands = texts.next()?;
    matches!(provider, "hotspot" | "hs_private" | "hotspot_jni").then(|| Probe {
        is_jni: provider == "hotspot_jni",
        name: name.to_owned(),
        address: address.wrapping_add(base.unwrap_or(linked_base).wrapping_sub(linked_base)),
        operands: arch::split_operands(operands).take(MAX_OPERANDS).map(arch::parse_operand).collect(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_note_with_any_operands_gives_one_bounded_probe(operands in r"[-0-9@%$(),a-z #\[\]]{0,80}", cut in 0..200usize) {
            let mut payload = bytemuck::bytes_of(&[0x1000u64, 0x10, 0]).to_vec();
            payload.extend(format!("hotspot\0name\0{operands}\0").bytes());
            let mut note = bytemuck::bytes_of(&[8, payload.len() as u32, NT_STAPSDT]).to_vec();
            note.extend(b"stapsdt\0".iter().chain(&payload));
            let probes = parse_notes(&note, Some(0x30));
            prop_assert_eq!(probes[0].address, 0x1020);
            prop_assert!(probes[0].operands.len() <= MAX_OPERANDS);
            prop_assert!(parse_notes(&note[..cut.min(note.len() - 1)], None).is_empty());
        }
    }
}
