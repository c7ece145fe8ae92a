//! One offset from the kernel's description of its own types. aya parses that too, but keeps members private.

use super::plain::split;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;

/// A name, a word with the kind and the number of items, and a size or a type. A struct's items are each
/// a name, a type and an offset in bits.
type Triple = [u32; 3];

/// The bytes that follow a type, as the kernel's `Documentation/bpf/btf.rst` gives them for each kind.
fn trailing_bytes(kind: u32, items: usize) -> Option<usize> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * items,
        4 | 5 | 15 | 19 => 12 * items,
        _ => return None,
    })
}

fn member_offset(btf: &[u8], owner: &str, member: &str) -> Option<u64> {
    let ([magic, header, types_at, types_bytes, names_at], _) = split::<[u32; 5]>(btf)?;
    let body = btf.get(header as usize..).filter(|_| magic & 0xffff == MAGIC)?;
    let mut types = body.get(types_at as usize..)?.get(..types_bytes as usize)?;
    let names = body.get(names_at as usize..)?;
    let is_named = |at: u32, name: &str| {
        names.get(at as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes())?.first()) == Some(&0)
    };
    loop {
        let ([name, info, _], rest) = split::<Triple>(types)?;
        let kind = info >> 24 & 0x1f;
        let (items, rest) = rest.split_at_checked(trailing_bytes(kind, (info & 0xffff) as usize)?)?;
        if kind == STRUCT && is_named(name, owner) {
            let mut members =
                items.chunks_exact(size_of::<Triple>()).map(bytemuck::pod_read_unaligned::<Triple>);
            // The top byte can hold a bit field's width.
            return members
                .find(|&[name, ..]| is_named(name, member))
                .map(|[.., bits]| u64::from(bits & 0xff_ffff) / 8);
        }
        types = rest;
    }
}

/// Where a `task_struct` has the CPU time that it has used.
pub fn task_runtime_offset() -> Option<u64> {
    let btf = std::fs::read(VMLINUX).ok()?;
    Some(member_offset(&btf, "task_struct", "se")? + member_offset(&btf, "sched_entity", "sum_exec_runtime")?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_member_is_found_and_damage_is_survived(damage in prop::collection::vec((0..96usize, any::<u8>()), 0..3)) {
            let int = [0, 1 << 24, 4, 32];
            let task = [1, STRUCT << 24 | 2, 16, 6, 1, 0, 10, 1, 64];
            let words = [&[MAGIC, 24, 0, 52, 52, 13][..], &int, &task].concat();
            let mut btf = [bytemuck::cast_slice(&words), &b"\0task\0sea\0se\0"[..]].concat();
            prop_assert_eq!((member_offset(&btf, "task", "se"), member_offset(&btf, "tas", "se")), (Some(8), None));
            let length = btf.len();
            damage.into_iter().for_each(|(at, byte)| btf[at % length] = byte);
            prop_assert!(member_offset(&btf, "task", "se").is_none_or(|offset| offset < 1 << 21));
        }
    }
}
