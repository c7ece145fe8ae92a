//! Figures from hotspot-top's own reports.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::cmd;

use super::Bench;
use crate::terminal::Terminal;

/// A JSON report.
pub struct Report(pub serde_json::Value);

impl Report {
    pub fn figure(&self, pointer: &str) -> Result<f64> {
        self.0.pointer(pointer).and_then(serde_json::Value::as_f64).with_context(|| format!("no {pointer}"))
    }

    pub fn per_second(&self, pointer: &str) -> Result<f64> {
        Ok(self.figure(pointer)? / self.figure("/duration_ns")? * 1e9)
    }

    pub fn cores(&self) -> Result<f64> {
        Ok(self.per_second("/jvm/cpu_ns")? / 1e9)
    }

    pub fn cost(&self) -> Result<f64> {
        Ok(self.figure("/overhead/cost_ns")? / self.figure("/jvm/cpu_ns")?)
    }
}

impl Bench<'_> {
    /// Saves what the dashboard has, into the folder that it runs in.
    pub fn report(&self, dashboard: &mut Terminal, folder: &Path) -> Result<Report> {
        dashboard.press("w");
        dashboard.wait_for("Saved");
        self.report_from(self.shell.read_dir(folder)?.first().context("nothing was saved")?, &[])
    }

    pub fn report_from(&self, saved: &Path, flags: &[&str]) -> Result<Report> {
        let binary = &self.binary;
        let json = cmd!(self.shell, "{binary} report --format json --from {saved} {flags...}").read()?;
        Ok(Report(serde_json::from_str(&json)?))
    }
}
