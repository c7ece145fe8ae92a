//! `doctor`: what works here, and how to fix the rest.

use anyhow::{Result, ensure};

use super::{
    arguments::{CollectionArguments, TargetArguments},
    console::print,
};
use crate::{
    bpf::privileges,
    engine,
    format::{mode_name, view_name},
    jvm::launch::Launched,
    model::{Mode, SECOND, Window},
    output::text,
    sources::exact_flag,
    units::printable,
    view,
};

/// A hook is judged only once the JVM has counted what it should have seen.
const CHECKING_SECONDS: u64 = 4;

#[derive(Default)]
struct Checklist {
    has_failed: bool,
}

impl Checklist {
    /// A gap that is not `fatal` takes away only a part of the tool.
    fn note(&mut self, holds: bool, is_fatal: bool, what: &str, fix: &str) -> Result<()> {
        self.has_failed |= !holds && is_fatal;
        let line = match (holds, is_fatal) {
            (true, _) => format!("  ok       {what}"),
            (false, true) => format!("  MISSING  {what}: {fix}"),
            (false, false) => format!("  limited  {what}: {fix}"),
        };
        print(format!("{}\n", printable(&line)))
    }

    fn machine(&mut self) -> Result<()> {
        print("Privileges\n")?;
        for capability in &privileges::CAPABILITIES {
            self.note(
                privileges::has(capability),
                capability.is_essential,
                &format!("{}, for {}", capability.name, capability.purpose),
                &format!("use sudo, or: sudo {} PATH", privileges::SETCAP),
            )?;
        }
        print(format!("Kernel {}\n", rustix::system::uname().release().to_string_lossy()))?;
        self.note(
            privileges::has_uprobes(),
            true,
            "uprobes",
            "use a kernel built with CONFIG_UPROBE_EVENTS, and mount /sys",
        )?;
        self.note(
            privileges::has_btf(),
            false,
            "BTF, for CPU samples",
            "use a kernel built with CONFIG_DEBUG_INFO_BTF",
        )?;
        let loaded = privileges::check().and_then(|()| engine::try_kernel());
        let why_not = loaded.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        self.note(loaded.is_ok(), true, "every eBPF program loads", &why_not)?;
        if let Ok(has_multi_links) = loaded {
            let fix = "probes take about 0.1 s each to detach, in the background, and attaching may need CAP_SYS_ADMIN; Linux 6.10 has them";
            self.note(has_multi_links, false, "uprobe_multi links", fix)?;
        }
        Ok(())
    }

    async fn jvm(&mut self, target: &TargetArguments) -> Result<()> {
        let collecting = CollectionArguments { frequency: 99, max_overhead: 0.02, ask_jvm: false };
        let (mut watch, mut snapshot, launched) = target.find(None, None)?.watch(target, &collecting)?;
        let jvm = text::describe_jvm(&snapshot.jvm);
        print(format!("JVM {jvm}, watched for {CHECKING_SECONDS} s beside its own counts\n"))?;
        launched.iter().for_each(Launched::release);
        while snapshot.total.duration_ns < CHECKING_SECONDS * SECOND
            && let Some(message) = watch.messages.recv().await
        {
            snapshot.apply(message.update);
        }
        let scene = snapshot.scene(Window::All, None);
        for &view in snapshot.statuses.views.keys() {
            let status = view::status(&scene, view);
            let what = format!("{} ({})", view_name(view), mode_name(status.mode));
            let is_whole = status.mode != Mode::Unavailable
                && !status.totals_only
                && !status.has_failed_check
                && !status.reason.starts_with("estimates");
            self.note(
                is_whole,
                false,
                &if is_whole { format!("{what}: {}", status.reason) } else { what },
                &status.reason,
            )?;
            if exact_flag(view).is_some() {
                let obstacle = snapshot.statuses.exact_obstacles.get(&view);
                self.note(
                    obstacle.is_none(),
                    false,
                    &format!("--exact {}", view_name(view)),
                    obstacle.map_or("", String::as_str),
                )?;
            }
        }
        Ok(())
    }
}

pub async fn run(target: &TargetArguments) -> Result<()> {
    let mut checklist = Checklist::default();
    checklist.machine()?;
    ensure!(!checklist.has_failed, "it cannot run here until what is MISSING above is fixed");
    if target.pid.is_some() || target.command.is_some() {
        checklist.jvm(target).await
    } else {
        print("Add -p PID to see where each view's figures would come from.\n")
    }
}
