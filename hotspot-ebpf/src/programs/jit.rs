//! Compilations, for a JVM whose symbols are known. The argument is the `CompileTask*`.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    config::Program,
    layout::{Compiler, Peek},
    site::Role,
};

use super::{hit::timed, maps::PENDING, memory::User, probes::pass_on};

/// Other compilers may have put this many OSR methods of the class ahead of ours meanwhile.
const OSR_SEARCH: u32 = 4;
const NOT_OSR: i32 = -1;

/// HotSpot does not publish where a task keeps its outcome, so this looks for the code.
#[inline(always)]
fn is_installed(compiler: &Compiler, method: u64, holder: u64, id: u32, is_osr: bool) -> Option<()> {
    let mut code = if is_osr {
        User.pointer(holder, compiler.osr_head)
    } else {
        User.pointer(method, compiler.method_code)
    }?;
    for _ in 0..OSR_SEARCH {
        if User.field::<u32>(code, compiler.nmethod_id)? == id {
            return Some(());
        }
        code = User.pointer(code, compiler.osr_link)?;
    }
    None
}

/// Reports id, level, then class, method and signature with their lengths, and success.
#[uprobe]
pub fn jit(context: ProbeContext) -> u32 {
    timed(&context, |hit, site| {
        let layout = &hit.config.layout;
        let slot = hit.thread_entry(Program::Jit as u32);
        let compiler = &layout.compiler;
        if site.is(Role::CompileBegin) {
            let task = hit.argument(site, 0);
            pass_on(
                hit,
                site,
                &[u64::from(User.field::<u32>(task, compiler.task_id)?), 0, 0, 0, 0, 0, 0, 0, 0],
            );
            return PENDING.insert(slot, [task, hit.time, 0], 0).ok();
        }
        // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
        let Some(&[task, began, _]) = (unsafe { PENDING.get(slot) }) else { return Some(()) };
        let _ = PENDING.remove(slot);
        if began < site.on_since {
            return Some(());
        }
        let method = User.pointer(task, compiler.task_method)?;
        let id = User.field::<u32>(task, compiler.task_id)?;
        let level = User.field::<u32>(task, compiler.task_level)?;
        let is_osr = User.field::<i32>(task, compiler.task_osr_bci)? != NOT_OSR;
        let (holder, [class, name, signature]) = layout.metadata.method(&User, method)?;
        let arguments = [
            u64::from(id),
            u64::from(level),
            class.address,
            class.length,
            name.address,
            name.length,
            signature.address,
            signature.length,
            u64::from(is_installed(compiler, method, holder, id, is_osr).is_some()),
        ];
        pass_on(hit, site, &arguments);
        Some(())
    })
}
