//! Works out the offsets that the kernel and the front end share. A field that is missing is 0.

use hotspot_common::layout::{Compiler, Layout, Locks, Metadata, Objects, Threads};

use super::{
    classes::field_offset,
    flags::Flags,
    memory::{Memory, Paged},
    structs::Structs,
};

pub fn read(memory: &impl Memory, structs: &Structs, flags: &Flags) -> Layout {
    let memory = &Paged::new(memory);
    let offset = |names: &str| structs.offset(names).unwrap_or(0);
    let metadata = Metadata {
        klass_name: offset("Klass::_name"),
        layout_helper: offset("Klass::_layout_helper"),
        symbol_length: offset("Symbol::_length"),
        symbol_body: offset("Symbol::_body"),
        const_method: offset("Method::_constMethod"),
        constants: offset("ConstMethod::_constants"),
        name_index: offset("ConstMethod::_name_index"),
        signature_index: offset("ConstMethod::_signature_index"),
        pool_holder: offset("ConstantPool::_pool_holder"),
        pool_size: structs.size("ConstantPool").unwrap_or(0),
    };
    let java_field = |class: &str, name: &str| {
        field_offset(memory, structs, &metadata, structs.well_known_klass(memory, class)?, name)
    };
    let thread_field =
        |name| java_field("Thread", name).or_else(|| java_field("Thread_FieldHolder", name)).unwrap_or(0);
    let in_tlab = |field| {
        structs.offset("Thread::_tlab").zip(structs.offset(field)).map_or(0, |(tlab, field)| tlab + field)
    };
    let narrow = |kind: &str, owner: &str, part: &str| {
        format!("{owner}::_{part}|{owner}::_narrow_{kind}._{part}|Universe::_narrow_{kind}._{part}")
    };

    let compact = flags.is_on("UseCompactObjectHeaders");
    let compressed_klasses = flags.switch("UseCompressedClassPointers") != Some(false);
    let compressed_oops = flags.is_on("UseCompressedOops");
    let header_bytes: u32 = if compact {
        8
    } else if compressed_klasses {
        12
    } else {
        16
    };
    let next = offset("JavaThread::_next");
    // The flag goes once the table is the only way.
    let has_monitor_table =
        flags.switch("UseObjectMonitorTable").unwrap_or(structs.offset("ObjectMonitor::_header").is_none());
    let has_coloured_pointers = structs.offset("ZGlobalsForVMStructs::_ZPointerLoadShift").is_some();
    Layout {
        metadata,
        chunks: bytemuck::Zeroable::zeroed(),
        objects: Objects {
            oop_base: structs.global(memory, &narrow("oop", "CompressedOops", "base")).unwrap_or(0),
            oop_shift: structs.global(memory, &narrow("oop", "CompressedOops", "shift")).unwrap_or(0),
            klass_base: structs
                .global(memory, &narrow("klass", "CompressedKlassPointers", "base"))
                .unwrap_or(0),
            klass_shift: structs
                .global(memory, &narrow("klass", "CompressedKlassPointers", "shift"))
                .unwrap_or(0),
            string_klass: structs.well_known_klass(memory, "String").unwrap_or(0),
            heap_epoch: 0,
            compressed_oops: compressed_oops.into(),
            compressed_klasses: compressed_klasses.into(),
            mark_klass_shift: structs.constant("markWord::klass_shift").filter(|_| compact).unwrap_or(0)
                as u32,
            coloured: (flags.is_on("UseZGC")
                && has_coloured_pointers
                && flags.switch("ZGenerational") != Some(false))
            .into(),
            array_length: header_bytes,
            alignment: flags.number("ObjectAlignmentInBytes").unwrap_or(8) as u32,
            string_value: java_field("String", "value").unwrap_or(0),
            string_coder: java_field("String", "coder").unwrap_or(0),
        },
        compiler: Compiler {
            task_method: offset("CompileTask::_method"),
            task_id: offset("CompileTask::_compile_id"),
            task_level: offset("CompileTask::_comp_level"),
            task_osr_bci: offset("CompileTask::_osr_bci"),
            method_code: offset("Method::_code"),
            nmethod_id: offset("nmethod::_compile_id"),
            osr_head: offset("InstanceKlass::_osr_nmethods_head"),
            osr_link: offset("nmethod::_osr_link"),
        },
        threads: Threads {
            list: structs
                .address("ThreadsSMRSupport::_java_thread_list")
                .filter(|_| next == 0)
                .or(structs.address("Threads::_thread_list"))
                .unwrap_or(0),
            next,
            list_length: offset("ThreadsList::_length"),
            list_threads: offset("ThreadsList::_threads"),
            tlab_end: in_tlab("ThreadLocalAllocBuffer::_end"),
            anchor: offset("JavaThread::_anchor"),
            state: offset("JavaThread::_thread_state"),
            state_in_java: structs.constant("_thread_in_Java").unwrap_or(0) as u32,
            state_in_native: structs.constant("_thread_in_native").unwrap_or(0) as u32,
            pending_monitor: offset("JavaThread::_current_pending_monitor|Thread::_current_pending_monitor"),
            waiting_monitor: offset("JavaThread::_current_waiting_monitor|Thread::_current_waiting_monitor"),
            stack_base: offset("JavaThread::_stack_base|Thread::_stack_base"),
            stack_size: offset("JavaThread::_stack_size|Thread::_stack_size"),
            allocated_bytes: offset("Thread::_allocated_bytes"),
            tlab_start: in_tlab("ThreadLocalAllocBuffer::_start"),
            // Without TLABs JDK 8 never initialises these, so the top is taken to be the start.
            tlab_top: in_tlab(if flags.switch("UseTLAB") == Some(false) {
                "ThreadLocalAllocBuffer::_start"
            } else {
                "ThreadLocalAllocBuffer::_top"
            }),
            tlab_refills: in_tlab(
                "ThreadLocalAllocBuffer::_number_of_refills|ThreadLocalAllocBuffer::_num_refills",
            ),
            object: offset("JavaThread::_threadObj"),
            object_is_handle: structs.is_handle("JavaThread::_threadObj").into(),
            current_object: offset("JavaThread::_vthread"),
            monitor_owner_id: offset("JavaThread::_monitor_owner_id"),
            name: thread_field("name"),
            java_id: thread_field("tid"),
            park_blocker: thread_field("parkBlocker"),
            holder: thread_field("holder"),
            daemon: thread_field("daemon"),
            status: thread_field("threadStatus"),
        },
        locks: Locks {
            monitor_object: offset("ObjectMonitor::_object"),
            // The table gives this field no type. It is a weak handle wherever thread objects are handles.
            monitor_object_is_handle: structs.is_handle("JavaThread::_threadObj").into(),
            monitor_owner: offset("ObjectMonitor::_owner"),
            monitor_hash: offset("ObjectMonitor::_metadata"),
            mark_hash_shift: structs
                .constant("markWord::hash_shift")
                .filter(|_| has_monitor_table)
                .unwrap_or(0) as u32,
            handle_area: 0,
            handles_top: 0,
            // The class may not be loaded yet, but this is its only instance field.
            exclusive_owner: header_bytes.next_multiple_of(if compressed_oops { 4 } else { 8 }),
        },
    }
}
