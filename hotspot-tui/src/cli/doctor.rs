//! `doctor`: what works here, and how to fix the rest.

use anyhow::{Context, Result, ensure};

use super::{
    arguments::{CollectionArguments, SamplingArguments, TargetArguments},
    console::print,
};
use crate::{
    bpf::{kernel, privileges, refusals::NO_UPROBES},
    engine,
    format::{mode_name, view_name},
    jvm::{launch::Launched, permission},
    model::{Mode, SECOND, Window},
    output::text,
    sources::{ARE_MISSED, exact_flag},
    units::printable,
    view,
};

/// A hook is judged only once the JVM has counted what it should have seen.
const CHECKING_SECONDS: u64 = 4;

#[derive(Default)]
struct Checklist {
    has_failed: bool,
    has_refused_program: bool,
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
        let yama = permission::yama_obstacle();
        self.note(yama.is_none(), true, "permission to read a JVM's memory", &yama.unwrap_or_default())?;
        self.kernel()
    }

    fn note_outcome(&mut self, outcome: &Result<()>, is_fatal: bool, what: &str) -> Result<()> {
        let why_not = outcome.as_ref().err().map(|error| format!("{error:#}"));
        self.note(outcome.is_ok(), is_fatal, what, &why_not.unwrap_or_default())
    }

    fn kernel(&mut self) -> Result<()> {
        const PROGRAMS: &str = "every eBPF program loads";
        print(format!("Kernel {}\n", printable(&kernel::release())))?;
        self.note(kernel::uprobe_event_type().is_some(), true, "uprobes", NO_UPROBES)?;
        self.note(
            kernel::has_btf(),
            false,
            "BTF, for CPU samples and timed waits",
            "use a kernel built with CONFIG_DEBUG_INFO_BTF",
        )?;
        let trial = match privileges::check().and_then(|()| engine::try_kernel()) {
            Ok(trial) => trial,
            Err(why) => return self.note_outcome(&Err(why), true, PROGRAMS),
        };
        self.note_outcome(&trial.programs, false, PROGRAMS)?;
        self.has_refused_program = trial.programs.is_err();
        if trial.programs.is_ok() {
            self.note_outcome(&trial.clock, false, "CPU samples")?;
            self.note_outcome(&trial.faults, false, "samples of page faults, for growth outside the heap")?;
            let fix = "each probe is a perf event, which may need CAP_SYS_ADMIN and takes about 0.1 s to detach; Linux 6.10 has them";
            self.note(trial.has_multi_links, false, "uprobe_multi links", fix)?;
        }
        Ok(())
    }

    async fn jvm(&mut self, target: &TargetArguments) -> Result<()> {
        let collecting = CollectionArguments {
            sampling: SamplingArguments { frequency: 99, max_overhead: 0.02 },
            ask_jvm: false,
            own: Default::default(),
        };
        let (mut watch, mut snapshot, launched) = target.find(None, None)?.watch(target, &collecting)?;
        let jvm = text::describe_jvm(&snapshot.jvm);
        print(format!("JVM {jvm}, watched for {CHECKING_SECONDS} s beside its own counts\n"))?;
        launched.iter().for_each(Launched::release);
        while snapshot.total.duration_ns < CHECKING_SECONDS * SECOND && !snapshot.has_exited {
            let message = watch
                .messages
                .recv()
                .await
                .with_context(|| format!("collection stopped early: {}", watch.failure()))?;
            snapshot.apply(message.update);
        }
        let scene = snapshot.scene(Window::All, None);
        for &view in snapshot.statuses.views.keys() {
            let status = view::status(&scene, view);
            let what = format!("{} ({})", view_name(view), mode_name(status.mode));
            let is_whole = status.mode != Mode::Unavailable
                && !status.totals_only
                && !status.has_failed_check
                && !status.reason.starts_with("estimates")
                && !status.reason.contains(ARE_MISSED);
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
        checklist.jvm(target).await?;
    } else {
        print("Add -p PID to see where each view's figures would come from.\n")?;
    }
    ensure!(
        !checklist.has_refused_program,
        "the kernel refuses a program, so the views that need it fall back"
    );
    Ok(())
}
