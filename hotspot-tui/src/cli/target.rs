//! From `-p`, `-c` or nothing to a JVM that is being watched.

use std::fs::File;

use anyhow::{Result, bail};

use super::arguments::{CollectionArguments, TargetArguments};
use crate::{
    bpf::privileges,
    engine::{self, Watch},
    jvm::{
        discover,
        launch::{Launch, Launched},
        process::Process,
    },
    model::Snapshot,
    sources::exact_flag,
};

pub const NO_JVMS: &str = "no HotSpot JVM is running here: start one, or try `hotspot-top demo`";

/// A JVM, and the program that we started for it if we did. That is held until it is released.
pub struct Found {
    pub process: Process,
    pub launched: Option<Launched>,
}

impl TargetArguments {
    /// `flag` is one more that a launched JVM needs; `output` takes its output.
    pub fn find(&self, flag: Option<&str>, output: Option<File>) -> Result<Found> {
        // A wrong PID is the likelier mistake, and needs no privileges to be told.
        self.pid.filter(|&pid| procfs::process::Process::new(pid).is_err()).map(Process::open).transpose()?;
        privileges::check()?;
        if let Some(words) = &self.command {
            let flags = self.exact.iter().filter_map(|&view| exact_flag(view.into())).chain(flag);
            let (launched, process) = Launch {
                words: words.0.clone(),
                probe_flags: flags.map(|flag| format!("-XX:+{flag}")).collect(),
                output,
            }
            .start()?;
            return Ok(Found { process, launched: Some(launched) });
        }
        let process = match self.pid {
            Some(pid) => discover::resolve(pid)?,
            None => {
                let mut jvms = discover::running(|_| true);
                let pids: Vec<String> = jvms.iter().map(|jvm| jvm.pid.to_string()).collect();
                match (jvms.pop(), jvms.is_empty()) {
                    (Some(only), true) => only,
                    (Some(_), false) => bail!(
                        "several JVMs are running ({}): choose one with -p; `hotspot-top list` describes them",
                        pids.join(", ")
                    ),
                    (None, _) => bail!(NO_JVMS),
                }
            }
        };
        Ok(Found { process, launched: None })
    }
}

impl Found {
    /// A launched program is still held when this returns.
    pub fn watch(
        self,
        target: &TargetArguments,
        collecting: &CollectionArguments,
    ) -> Result<(Watch, Snapshot, Option<Launched>)> {
        self.launched.iter().try_for_each(Launched::advance)?;
        let exact = target.exact.iter().map(|&view| view.into()).collect();
        let options = collecting.sampling.options(exact);
        let (watch, snapshot) = engine::start(self.process, options, self.launched.is_some())?;
        Ok((watch, collecting.own.apply(snapshot), self.launched))
    }
}
