//! UNSIGNED5, HotSpot's encoding of integers in scopes, line tables and field lists.

use hotspot_common::layout::Peek;

use super::structs::Structs;

pub struct Reader<'a> {
    bytes: std::slice::Iter<'a, u8>,
    excluded: u32,
}

/// The encoding stopped using the zero byte in JDK 20, and no table says so.
pub fn excludes_zero(memory: &impl Peek, structs: &Structs) -> bool {
    structs.global::<i32>(memory, "Abstract_VM_Version::_vm_major_version") >= Some(20)
        // JDK 8 calls itself HotSpot 25.
        && structs.address("CodeCache::_heap").is_none()
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], excludes_zero: bool) -> Self {
        Self { bytes: bytes.iter(), excluded: excludes_zero.into() }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.next().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = u32::from(self.byte()?);
            sum = sum.wrapping_add(byte.checked_sub(self.excluded)? << (6 * position));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_number_is_read_back(number: u32, shift in 0..32u32, excludes_zero: bool) {
            let mut rest = number >> shift;
            let mut bytes = Vec::new();
            let low = 192 - u32::from(excludes_zero);
            while rest >= low && bytes.len() < 4 {
                bytes.push((192 + (rest - low) % 64) as u8);
                rest = (rest - low) / 64;
            }
            bytes.push((rest + u32::from(excludes_zero)) as u8);
            prop_assert_eq!(Reader::new(&bytes, excludes_zero).unsigned(), Some(number >> shift));
        }
    }
}
