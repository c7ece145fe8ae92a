//! How much metaspace a class takes, added up from its parts.

use std::ops::Range;

use super::{Jvm, memory::Memory};

const MAX_METHODS: usize = 1 << 16;

pub struct MetadataSizer<'a, M> {
    pub jvm: &'a Jvm,
    pub memory: &'a M,
    /// The class data sharing archive. What lies in it takes no metaspace.
    pub shared: Range<u64>,
}

impl<M: Memory> MetadataSizer<'_, M> {
    fn number(&self, base: u64, field: &str) -> u64 {
        self.jvm
            .structs
            .offset(field)
            .and_then(|offset| self.memory.field::<u32>(base, offset))
            .map_or(0, u64::from)
    }

    fn pointer(&self, base: u64, field: &str) -> Option<u64> {
        self.memory.pointer(base, self.jvm.structs.offset(field)?)
    }

    fn size(&self, name: &str) -> u64 {
        self.jvm.structs.size(name).map_or(0, u64::from)
    }

    fn block(&self, address: u64, bytes: u64) -> u64 {
        if self.shared.contains(&address) { 0 } else { bytes.next_multiple_of(8) }
    }

    fn part(&self, base: u64, field: &str, bytes: impl FnOnce(u64) -> u64) -> u64 {
        self.pointer(base, field).map_or(0, |part| self.block(part, bytes(part)))
    }

    /// Empty arrays are one instance that all classes share.
    fn array(&self, base: u64, field: &str, width: u64) -> u64 {
        self.part(base, field, |array| match self.number(array, "Array<int>::_length") {
            0 => 0,
            length => length * width + if width < 8 { 4 } else { 8 },
        })
    }

    pub fn class(&self, klass: u64) -> u64 {
        let tables = self.number(klass, "Klass::_vtable_len|InstanceKlass::_vtable_len") * 8;
        if self.jvm.layout.layout_helper(self.memory, klass).is_none_or(|helper| helper.is_array()) {
            return self.block(
                klass,
                self.size("InstanceKlass")
                    + self.number(klass, "Klass::_vtable_len|ArrayKlass::_vtable_len") * 8,
            );
        }
        let maps = self.number(klass, "InstanceKlass::_itable_len")
            + self.number(klass, "InstanceKlass::_nonstatic_oop_map_size");
        let arrays = [
            ("InstanceKlass::_methods", 8),
            ("InstanceKlass::_default_methods", 8),
            ("InstanceKlass::_default_vtable_indices", 4),
            ("InstanceKlass::_local_interfaces", 8),
            ("InstanceKlass::_transitive_interfaces", 8),
            ("InstanceKlass::_inner_classes", 2),
            ("InstanceKlass::_fields", 2),
            ("InstanceKlass::_fieldinfo_stream", 1),
        ];
        self.block(klass, self.size("InstanceKlass") + tables + maps * 8)
            + arrays.iter().map(|&(field, width)| self.array(klass, field, width)).sum::<u64>()
            + self.pointer(klass, "InstanceKlass::_constants").map_or(0, |pool| self.constant_pool(pool))
            + self.methods(klass).unwrap_or(0)
    }

    fn constant_pool(&self, pool: u64) -> u64 {
        let cache = |cache: u64| {
            let entries =
                self.number(cache, "ConstantPoolCache::_length") * self.size("ConstantPoolCacheEntry");
            self.block(cache, self.size("ConstantPoolCache") + entries)
                + self.array(cache, "ConstantPoolCache::_reference_map", 2)
                + self.array(
                    cache,
                    "ConstantPoolCache::_resolved_field_entries",
                    self.size("ResolvedFieldEntry"),
                )
                + self.array(
                    cache,
                    "ConstantPoolCache::_resolved_method_entries",
                    self.size("ResolvedMethodEntry"),
                )
                + self.array(
                    cache,
                    "ConstantPoolCache::_resolved_indy_entries",
                    self.size("ResolvedIndyEntry"),
                )
        };
        self.block(pool, self.size("ConstantPool") + self.number(pool, "ConstantPool::_length") * 8)
            + self.array(pool, "ConstantPool::_tags", 1)
            + self.array(pool, "ConstantPool::_operands", 2)
            + self.array(pool, "ConstantPool::_resolved_klasses", 8)
            + self.pointer(pool, "ConstantPool::_cache").map_or(0, cache)
    }

    fn profile(&self, profile: u64) -> Option<u64> {
        let structs = &self.jvm.structs;
        // JDK 27 no longer publishes the size, which is still right after the method.
        let size = structs
            .offset("MethodData::_size")
            .or_else(|| Some(structs.offset("MethodData::_method")? + 8))?;
        self.memory.field::<u32>(profile, size).map(u64::from)
    }

    fn methods(&self, klass: u64) -> Option<u64> {
        let array = self.pointer(klass, "InstanceKlass::_methods")?;
        let count = self.number(array, "Array<int>::_length") as usize;
        let method = |method: u64| {
            let constant = self.pointer(method, "Method::_constMethod").unwrap_or(0);
            self.block(
                method,
                self.size("Method") + self.number(constant, "ConstMethod::_constMethod_size") * 8,
            ) + self.array(constant, "ConstMethod::_stackmap_data", 1)
                + self.part(method, "Method::_method_data", |profile| self.profile(profile).unwrap_or(0))
                + self.part(method, "Method::_method_counters", |_| self.size("MethodCounters"))
        };
        Some(
            self.memory
                .array::<u64>(array.wrapping_add(8), count, MAX_METHODS)?
                .into_iter()
                .map(method)
                .sum(),
        )
    }
}
