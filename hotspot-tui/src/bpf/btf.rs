//! Offsets from the kernel's description of its own types. aya parses that too, but keeps members private.

use super::plain::split;

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const QUALIFIERS: [u32; 2] = [9, 10];
const MAX_NESTING: u32 = 8;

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

struct Type<'a> {
    id: u32,
    name: u32,
    kind: u32,
    /// A struct's size, or what a qualifier refers to.
    size_or_type: u32,
    items: &'a [u8],
}

pub struct Btf<'a> {
    /// Only the kinds that are asked for, in the order of their ids.
    types: Vec<Type<'a>>,
    names: &'a [u8],
}

impl<'a> Btf<'a> {
    pub fn parse(btf: &'a [u8]) -> Option<Self> {
        let ([magic, header, types_at, types_bytes, names_at], _) = split::<[u32; 5]>(btf)?;
        let body = btf.get(header as usize..).filter(|_| magic & 0xffff == MAGIC)?;
        let mut rest = body.get(types_at as usize..)?.get(..types_bytes as usize)?;
        let mut types = Vec::new();
        for id in 1.. {
            let Some(([name, info, size_or_type], after)) = split::<Triple>(rest) else { break };
            let kind = info >> 24 & 0x1f;
            let (items, after) = after.split_at_checked(trailing_bytes(kind, (info & 0xffff) as usize)?)?;
            if [STRUCT, UNION, TYPEDEF].contains(&kind) || QUALIFIERS.contains(&kind) {
                types.push(Type { id, name, kind, size_or_type, items });
            }
            rest = after;
        }
        Some(Self { types, names: body.get(names_at as usize..)? })
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        self.names.get(at as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes())?.first()) == Some(&0)
    }

    fn find(&self, kind: u32, name: &str) -> Option<&Type<'a>> {
        self.types.iter().find(|found| found.kind == kind && self.is_named(found.name, name))
    }

    fn by_id(&self, id: u32) -> Option<&Type<'a>> {
        self.types.get(self.types.binary_search_by_key(&id, |found| found.id).ok()?)
    }

    /// It may lie in a struct or union that has no name of its own.
    fn offset_in(&self, owner: &Type, member: &str, nesting: u32) -> Option<u32> {
        let within =
            |id| self.offset_in(self.by_id(id).filter(|_| nesting < MAX_NESTING)?, member, nesting + 1);
        if QUALIFIERS.contains(&owner.kind) {
            return within(owner.size_or_type);
        }
        let mut members =
            owner.items.chunks_exact(size_of::<Triple>()).map(bytemuck::pod_read_unaligned::<Triple>);
        members.find_map(|[name, id, bits]| {
            // The top byte can hold a bit field's width.
            let offset = (bits & 0xff_ffff) / 8;
            if name == 0 { Some(offset + within(id)?) } else { self.is_named(name, member).then_some(offset) }
        })
    }

    pub fn offset(&self, owner: &str, member: &str) -> Option<u32> {
        self.offset_in(self.find(STRUCT, owner)?, member, 0)
    }

    pub fn size(&self, owner: &str) -> Option<u32> {
        self.find(STRUCT, owner).map(|found| found.size_or_type)
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.find(TYPEDEF, &format!("btf_trace_{name}")).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_member_is_found_and_damage_is_survived(damage in prop::collection::vec((0..200usize, any::<u8>()), 0..3)) {
            let int = [0, 1 << 24, 4, 32];
            let unnamed = [0, UNION << 24 | 1, 8, 10, 1, 32];
            let task = [1, STRUCT << 24 | 2, 16, 6, 1, 0, 0, 2, 64];
            let words = [&[MAGIC, 24, 0, 76, 76, 13][..], &int, &unnamed, &task].concat();
            let mut btf = [bytemuck::cast_slice(&words), &b"\0task\0sea\0se\0"[..]].concat();
            let offset = |btf: &[u8], owner| Btf::parse(btf)?.offset(owner, "se");
            prop_assert_eq!((offset(&btf, "task"), offset(&btf, "tas")), (Some(12), None));
            let length = btf.len();
            damage.into_iter().for_each(|(at, byte)| btf[at % length] = byte);
            prop_assert!(offset(&btf, "task").is_none_or(|offset| offset < 1 << 25));
        }
    }
}
