//! Packages of any Debian suite and CPU. They are unpacked, and nothing is installed.

use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, tools};

pub struct Suite<'a> {
    shell: &'a Shell,
    /// They give apt a state of its own, in that folder.
    options: Vec<String>,
    _state: TempDir,
}

impl<'a> Suite<'a> {
    pub fn open(shell: &'a Shell, name: &str, cpu: Cpu) -> Result<Self> {
        tools::apt(shell, &["debian-archive-keyring"])?;
        let format = "$(REPO_URI)";
        let mirrors =
            cmd!(shell, "apt-get indextargets --no-release-info --format {format}").quiet().read()?;
        let mirror = mirrors
            .lines()
            .find(|mirror| mirror.trim_end_matches('/').ends_with("/debian"))
            .context("some packages come from Debian's mirror, and apt's sources name none")?;
        let folder = tempfile::tempdir()?;
        let state = folder.path().display();
        shell.create_dir(folder.path().join("lists/partial"))?;
        let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let source = format!("deb [signed-by={keys} target=Packages] {mirror} {name} main\n");
        shell.write_file(folder.path().join("sources.list"), source)?;
        let options = vec![
            format!("-oDir::Etc::sourcelist={state}/sources.list"),
            format!("-oDir::State::lists={state}/lists"),
            format!("-oDir::Cache={state}"),
            format!("-oAPT::Architecture={}", cpu.debian_name()),
            format!("-oAPT::Architectures={}", cpu.debian_name()),
            "-oDir::Etc::sourceparts=/dev/null".to_owned(),
            "-oDir::State::status=/dev/null".to_owned(),
            "-oAPT::Sandbox::User=root".to_owned(),
        ];
        shell.cmd("apt-get").args(&options).args(["-qq", "update"]).quiet().run()?;
        Ok(Self { shell, options, _state: folder })
    }

    /// Of the packages whose names match, and differ only by a number.
    pub fn newest(&self, pattern: &str) -> Result<String> {
        let options = &self.options;
        let listed = cmd!(self.shell, "apt-cache {options...} search --names-only {pattern}").read()?;
        let names = listed.lines().filter_map(|line| line.split(' ').next());
        let newest = names.max_by_key(|name| (name.len(), *name));
        Ok(newest.with_context(|| format!("Debian's mirror has no package like {pattern}"))?.to_owned())
    }

    pub fn unpack<'b>(&self, packages: impl IntoIterator<Item = &'b str>, root: &Path) -> Result<()> {
        let Self { shell, options, .. } = self;
        let folder = tempfile::tempdir()?;
        let _inside = shell.push_dir(folder.path());
        cmd!(shell, "apt-get {options...} -qq download {packages...}").quiet().run()?;
        for package in shell.read_dir(".")? {
            cmd!(shell, "dpkg-deb -x {package} {root}").quiet().run()?;
        }
        Ok(())
    }
}
