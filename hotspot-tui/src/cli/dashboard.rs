//! The dashboard on a running JVM, and on the demo.

use std::{fs::File, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use super::{
    arguments::{CollectionArguments, TargetArguments, Words},
    console::say,
    list,
};
use crate::{
    bpf::privileges,
    engine::Instruction,
    invoker::Invoker,
    jvm::{discover, launch::Launched},
    output::files,
    signals::Stop,
    sources::Urgency,
    ui::{self, Origin, Pace, Screen, State},
};

const DEMO: &str = include_str!("../../assets/Demo.java");
const INSTEAD: &str = "report -p PID";

async fn show(
    screen: Option<Screen>,
    target: &TargetArguments,
    collecting: &CollectionArguments,
    output: Option<File>,
    notice: Option<String>,
) -> Result<()> {
    let found = target.find(None, output)?;
    ui::need_terminal(INSTEAD)?;
    let stop = Stop::listen()?;
    let (watch, snapshot, launched) = found.watch(target, collecting)?;
    launched.iter().for_each(Launched::release);
    if collecting.ask_jvm {
        watch
            .instructions
            .send(Instruction::Survey { loaders: Some(Urgency::AskJvm), awaits_census: false })?;
    }
    let mut state = State::new(snapshot, Origin::Live, &target.filter());
    state.notice = notice;
    state.pace = Pace::within(collecting.sampling.max_overhead);
    // Declared last, so the terminal is restored before a launched program is waited for.
    let mut screen = screen.map_or_else(|| Screen::open(stop), Ok)?;
    ui::run(&mut screen, state, Some(watch)).await.map(drop)
}

pub async fn live(target: &TargetArguments, collecting: &CollectionArguments) -> Result<()> {
    if target.pid.is_some() {
        return show(None, target, collecting, None, None).await;
    }
    privileges::check()?;
    ui::need_terminal(INSTEAD)?;
    if target.command.is_some() {
        let path = files::fresh_name(std::process::id() as i32, "log");
        let notice = format!("The program's output goes to {}", path.display());
        let outcome = show(None, target, collecting, Some(files::create(&path)?), Some(notice.clone())).await;
        say(&notice.replace("goes to", "is in"));
        return outcome;
    }
    let jvms = discover::list();
    if jvms.len() < 2 {
        return show(None, target, collecting, None, None).await;
    }
    let mut screen = Screen::open(Stop::listen()?)?;
    let Some(chosen) =
        ui::picker::pick(&mut screen, "Which JVM? Enter watches it, q quits.", &list::table(&jvms)).await?
    else {
        return Ok(());
    };
    let target = TargetArguments {
        pid: Some(jvms[chosen].pid),
        command: None,
        exact: target.exact.clone(),
        filter: target.filter.clone(),
    };
    show(Some(screen), &target, collecting, None, None).await
}

pub async fn demo(collecting: &CollectionArguments) -> Result<()> {
    privileges::check()?;
    ui::need_terminal(INSTEAD)?;
    let in_java_home = std::env::var_os("JAVA_HOME")
        .map(|home| PathBuf::from(home).join("bin/javac"))
        .filter(|javac| javac.is_file());
    let javac = in_java_home
        .or_else(|| which::which("javac").ok())
        .context("the demo needs a JDK: install one (such as openjdk-17-jdk-headless), or set JAVA_HOME")?;
    let javac = javac.canonicalize()?;

    let folder = tempfile::Builder::new().prefix("hotspot-top-demo-").tempdir()?;
    let invoker = Invoker::current();
    let source = folder.path().join("Demo.java");
    files::write_whole(&source, DEMO.as_bytes(), files::Existing::Keep)?;
    invoker.give(&File::open(folder.path())?)?;
    let mut compile = Command::new(&javac);
    invoker.run_as(compile.arg(&source));
    let compiled = compile.output().with_context(|| format!("cannot run {}", javac.display()))?;
    ensure!(
        compiled.status.success(),
        "javac could not compile the demo: {}",
        String::from_utf8_lossy(&compiled.stderr)
    );

    let words = vec![
        javac.with_file_name("java").into(),
        "-Xmx256m".into(),
        "-cp".into(),
        folder.path().into(),
        "Demo".into(),
    ];
    show(
        None,
        &TargetArguments { command: Some(Words(words)), ..TargetArguments::default() },
        collecting,
        Some(File::create("/dev/null")?),
        None,
    )
    .await
}
