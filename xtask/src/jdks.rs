//! The JDKs that the tests run on, and where each comes from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, suite::Suite, tools};

/// JDK 8 before 8u262, whose allocation hooks differ. The tests know it by this number.
pub const EARLY_8: u32 = 8192;
/// What every run of the tests covers: the long-term versions, the newest, and the last before 25.
pub const USUAL: [u32; 7] = [8, 11, 17, 21, 24, 25, 27];
/// Those of them that were built with USDT probes.
pub const PROBED: &str = "8,17";
pub const ALL: [u32; 14] = [EARLY_8, 8, 9, 10, 11, 17, 20, 21, 22, 23, 24, 25, 26, 27];

/// What a JDK from Debian unstable needs, in newer versions than a stable system has.
const UNSTABLE_PACKAGES: [&str; 4] = ["libc6", "libstdc++6", "libgcc-s1", "zlib1g"];
const UNSTABLE_LIBRARIES: [&str; 4] = ["libm.so.6", "libstdc++.so.6", "libgcc_s.so.1", "libz.so.1"];

/// Installs a JDK if need be. Debian's builds and conda-forge's latest 8 have USDT probes; the others have none.
pub fn home(shell: &Shell, version: u32) -> Result<PathBuf> {
    let (release, home) = match version {
        17 => {
            tools::apt(shell, &["openjdk-17-jdk-headless"])?;
            return Ok("/usr/lib/jvm/java-17-openjdk-amd64".into());
        }
        26 | 27 => return from_unstable(shell, version),
        EARLY_8 => ("8.0.192".to_owned(), "."),
        8..=10 => (version.to_string(), "."),
        _ => (version.to_string(), "lib/jvm"),
    };
    let folder = format!("jdk{release}");
    let package = format!("openjdk={release}");
    Ok(tools::conda(shell, &folder, &package, &format!("{home}/bin/javac"))?.join(home))
}

/// Unpacks the packages into the cache, so that nothing of another suite is installed on the machine.
fn from_unstable(shell: &Shell, version: u32) -> Result<PathBuf> {
    let root = tools::cache()?.join(format!("jdk{version}"));
    let home = root.join(format!("usr/lib/jvm/java-{version}-openjdk-amd64"));
    let finished = root.join("finished");
    if !finished.exists() {
        eprintln!("Unpacking JDK {version} from Debian unstable into {}", root.display());
        tools::apt(shell, &["patchelf"])?;
        shell.remove_path(&root)?;
        shell.create_dir(&root)?;
        let jdk = ["jre", "jdk"].map(|part| format!("openjdk-{version}-{part}-headless"));
        let packages = jdk.iter().map(String::as_str).chain(UNSTABLE_PACKAGES);
        Suite::open(shell, "sid", Cpu::X86_64)?.unpack(packages, &root)?;
        relocate(shell, &root, &home)?;
        shell.write_file(finished, "")?;
    }
    Ok(home)
}

/// Makes the launchers use the C library beside them, and links into `/etc` lead to the unpacked one.
fn relocate(shell: &Shell, root: &Path, home: &Path) -> Result<()> {
    let libraries = root.join("usr/lib/x86_64-linux-gnu");
    let loader = libraries.join("ld-linux-x86-64.so.2");
    let search_path = format!("{}:{}", home.join("lib").display(), libraries.display());
    for program in shell.read_dir(home.join("bin"))?.into_iter().chain([home.join("lib/jspawnhelper")]) {
        // The launcher loads them all, since libjvm.so would look for them where the machine has its own.
        let needed = UNSTABLE_LIBRARIES.iter().flat_map(|&library| ["--add-needed", library]);
        cmd!(shell, "patchelf {needed...} {program}").quiet().run()?;
        cmd!(shell, "patchelf --set-interpreter {loader} --set-rpath {search_path} {program}")
            .quiet()
            .run()?;
    }
    for link in cmd!(shell, "find {home} -type l -lname '/etc/*'").quiet().read()?.lines() {
        let target = root.join(std::fs::read_link(link)?.strip_prefix("/")?);
        cmd!(shell, "ln -sfn {target} {link}").quiet().run()?;
    }
    Ok(())
}
