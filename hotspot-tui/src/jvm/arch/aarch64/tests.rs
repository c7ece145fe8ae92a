//! The words are LLVM's encodings of the instructions beside them.

use gimli::{CfaRule, CieOrFde, RegisterRule, UnwindSection};
use hotspot_common::site::operand_kind;
use object::{Object, ObjectSection};
use proptest::prelude::*;

use super::{
    operand::parse_operand,
    transitions::{interpreter_entry, interpreter_exit, room_for_arguments},
    unwind::{follow_prologue, pushed_for_call},
    *,
};
use crate::jvm::{
    arch::{
        StackSlot::{Fp, Sp},
        UnwindRule, ValuePlace, WHOLE_FUNCTION,
        flow::{Decoded, follow},
        sites::{is_detour, site_after},
        split_operands, whole_frame,
    },
    memory::Copied,
};

const START: u64 = 4096;
const NOP: u32 = 0xd503201f;
const RET: u32 = 0xd65f03c0;

fn code(words: &[u32]) -> Copied<Vec<u8>> {
    let mut bytes = [&[0; START as usize], bytemuck::cast_slice(words)].concat();
    bytes.resize(3 * START as usize, 0);
    Copied { start: 0, bytes }
}

fn at(index: u64) -> u64 {
    START + 4 * index
}

fn linked(frame_bytes: i64) -> UnwindRule {
    UnwindRule { return_address: None, sender_sp: Sp(frame_bytes), saved_fp: None }
}

#[test]
fn each_instruction_of_a_compiled_method_finds_its_caller_from_either_end() {
    let method = [
        (0xd503233f, linked(0)),       // paciasp
        (0xd14053e9, linked(0)),       // sub x9, sp, #0x14000
        (0xf900013f, linked(0)),       // str xzr, [x9]
        (0xd100c3ff, linked(0)),       // sub sp, sp, #48
        (0xa9027bfd, linked(48)),      // stp x29, x30, [sp, #32]
        (0x94000000, whole_frame(48)), // bl
        (0xa9427bfd, whole_frame(48)), // ldp x29, x30, [sp, #32]
        (0xd50323bf, linked(48)),      // autiasp
        (0x9100c3ff, linked(48)),      // add sp, sp, #48
        (0xeb2863ff, linked(0)),       // cmp sp, x8
        (0x54000048, linked(0)),       // b.hi
        (RET, linked(0)),
    ];
    let memory = code(&method.map(|(word, _)| word));
    for (index, (_, rule)) in (0..).zip(method) {
        assert_eq!(follow::<Machine>(&memory, at(index), WHOLE_FUNCTION), Some(rule), "at {index}");
        // Between the load and the `add`, the stack still holds what the registers do.
        let from_start = if (7..9).contains(&index) { whole_frame(48) } else { rule };
        assert_eq!(follow_prologue(&memory, START, at(index)), Some(from_start), "at {index}");
    }
}

#[test]
fn what_c2_pushes_around_a_call_of_the_vm_is_seen_at_the_return_address() {
    // blr x8; nop; movk xzr, #0; movk xzr, #0; add sp, sp, #16; ldr x0, [sp, #8]; add sp, sp, #16
    let memory = code(&[0xd63f0100, NOP, 0xf280001f, 0xf280001f, 0x910043ff, 0xf94007e0, 0x910043ff]);
    assert_eq!([0, 1, 4, 5].map(|index| pushed_for_call(&memory, at(index))), [0, 16, 16, 0]);
}

#[test]
fn a_frames_size_may_be_in_a_register_or_unknown() {
    // stp x29, x30, [sp, #-16]!; mov x8, #0x2000; sub sp, sp, x8
    assert_eq!(
        follow_prologue(&code(&[0xa9bf7bfd, 0xd2840008, 0xcb2863ff]), START, at(3)),
        Some(whole_frame(0x2010))
    );
    // addvl sp, sp, #-2; mov sp, x29; ldp x29, x30, [sp], #16
    let rule = |words: &[u32]| follow::<Machine>(&code(words), START, WHOLE_FUNCTION);
    assert_eq!(rule(&[0x043f57df, 0x910003bf, 0xa8c17bfd, RET]), Some(UnwindRule::under(Fp(8), Some(Fp(0)))));
    assert_eq!(rule(&[0x043f57df, 0xa8c17bfd, RET]), None);
}

#[test]
fn the_interpreters_entry_and_exit_say_where_the_sender_is() {
    use ValuePlace::{Register, StackSlot};
    // stp x8, x22, [sp, #-96]!; stp xzr, x12, [sp, #48]; stp x29, x30, [sp, #80]; add x29, sp, #80; stp xzr, x19, [sp, #64]
    let entry = code(&[0xa9ba5be8, 0xa90333ff, 0xa9057bfd, 0x910143fd, 0xa9044fff, NOP]);
    let state =
        |index| interpreter_entry(&entry, START, at(index)).map(|state| (state.return_pc, state.sender_sp));
    let (before, after) = (Some((Register(30), Register(19))), Some((StackSlot(Fp(8)), Register(19))));
    assert_eq!([0, 3, 4, 5].map(state), [before, before, after, None]);

    // mov sp, x29; ldp x29, x30, [sp], #16; mov x20, x9; and sp, x20, #-16
    let exit = code(&[0x910003bf, 0xa8c17bfd, 0xaa0903f4, 0x927cee9f, RET]);
    let sender_sp = |index| interpreter_exit(&exit, at(index)).map(|state| state.sender_sp);
    assert_eq!(
        [0, 1, 2, 3, 4].map(sender_sp),
        [None, None, Some(9), Some(20), Some(31)].map(|word| word.map(Register))
    );

    // mov x19, sp; sub sp, sp, #48; nop; br x8
    let adapter = code(&[0x910003f3, 0xd100c3ff, NOP, 0xd61f0100, NOP]);
    assert_eq!(
        [1, 2, 3, 4].map(|index| room_for_arguments(&adapter, at(index))),
        [None, Some(48), Some(48), None]
    );
}

#[test]
fn no_probe_goes_where_it_would_hang_the_thread_or_be_refused() {
    let site =
        |words: &[u32]| site_after(&Instruction::decode(bytemuck::cast_slice(words), 0).collect::<Vec<_>>());
    let (copy, load_literal) = (0xaa0903f4, 0x58000040);
    assert_eq!(site(&[copy, NOP, RET]), Some(8));
    // ldaxr; stlxr; cbnz
    assert_eq!(site(&[copy, load_literal, 0x885ffc01, 0x8802fc01, 0x35ffffc2]), Some(0));
    // retaa
    assert_eq!(site(&[0xd65f0bff]), None);
}

#[test]
fn a_jump_to_a_load_that_the_linker_has_moved_is_no_tail_call() {
    // b .+8; nop; ldr x1, [x0, #8]; and one more jump
    let comes_back = |last: u32| {
        let words = [0x14000002, NOP, 0xf9400401, last];
        let code: Vec<_> = Instruction::decode(bytemuck::cast_slice(&words), START).collect();
        is_detour(&code[0], &code[2..])
    };
    // b .-8; b .+8
    assert_eq!([0x17fffffe, 0x14000002, RET].map(comes_back), [true, false, false]);
}

#[test]
fn operands_of_real_builds_are_understood() {
    let places = split_operands("8@x19 8@[x0, 152]  -4@5 8@[sp] 1@xzr").map(|text| {
        parse_operand(text).map(|operand| (operand.kind, operand.register / 8, operand.value)).unwrap()
    });
    use operand_kind::*;
    let expected = [(REGISTER, 19, 0), (MEMORY, 0, 152), (CONSTANT, 0, 5), (MEMORY, 31, 0), (CONSTANT, 0, 0)];
    assert_eq!(places.collect::<Vec<_>>(), expected);
    for unreadable in ["8@[x0, x1]", "8@x31", "8@v0", "8@[x1, #:lo12:table]", "8@"] {
        assert_eq!(parse_operand(unreadable), None, "{unreadable}");
    }
}

/// GCC's unwind tables are the truth. They name a saved return address even where x30 still has it too.
#[test]
#[ignore = "needs Debian's libstdc++6-arm64-cross: run `cargo xtask test`"]
fn following_the_code_agrees_with_a_real_librarys_unwind_tables() {
    let bytes = std::fs::read("/usr/aarch64-linux-gnu/lib/libstdc++.so.6").unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let [text, tables] = [".text", ".eh_frame"].map(|name| elf.section_by_name(name).unwrap());
    let memory = Copied { start: text.address(), bytes: text.data().unwrap() };
    let mut frames = gimli::EhFrame::new(tables.data().unwrap(), gimli::LittleEndian);
    frames.set_vendor(DWARF_VENDOR);
    let bases = gimli::BaseAddresses::default().set_eh_frame(tables.address());
    let mut entries = frames.entries(&bases);
    let mut agreements = Vec::new();
    while let Some(entry) = entries.next().unwrap() {
        let CieOrFde::Fde(function) = entry else { continue };
        let function = function.parse(gimli::EhFrame::cie_from_offset).unwrap();
        for pc in (function.initial_address()..function.end_address()).filter(|pc| pc.is_multiple_of(4 * 31))
        {
            let mut context = gimli::UnwindContext::new();
            let row = function.unwind_info_for_address(&frames, &bases, &mut context, pc).unwrap();
            let CfaRule::RegisterAndOffset { register: DWARF_SP, offset } = *row.cfa() else { continue };
            let saved = match row.register(DWARF_RETURN_ADDRESS) {
                RegisterRule::Offset(below) => Some(Sp(offset + below)),
                _ => None,
            };
            let agrees = |rule: UnwindRule| {
                rule.sender_sp == Sp(offset) && [saved, None].contains(&rule.return_address)
            };
            agreements.push(follow::<Machine>(&memory, pc, WHOLE_FUNCTION).map(agrees));
        }
    }
    // Code that only throws leads to no return.
    let [right, wrong] =
        [true, false].map(|agrees| agreements.iter().filter(|&&found| found == Some(agrees)).count());
    assert!(
        right > agreements.len() * 8 / 10 && wrong < right / 50,
        "{right}, and {wrong} of {}",
        agreements.len()
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_code_gives_no_frame_below_the_stack_pointer(words in prop::collection::vec(any::<u32>(), 200), index in 0..200u64) {
        let memory = code(&[words, vec![RET]].concat());
        let rule = follow::<Machine>(&memory, at(index), WHOLE_FUNCTION);
        prop_assert!(rule.is_none_or(|rule| !matches!(rule.sender_sp, Sp(..0))));
        let rule = follow_prologue(&memory, START, at(index));
        prop_assert!(rule.is_none_or(|rule| !matches!(rule.return_address, Some(Sp(..0)))));
        prop_assert!(interpreter_exit(&memory, at(index)).is_none_or(|state| !state.entering));
    }
}
