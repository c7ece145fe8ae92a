use crate::support::*;

const ONLY_THE_PROGRAM: &str = "-Xbatch -XX:-TieredCompilation -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Fickle::load \
    -XX:CompileCommand=compileonly,Fickle::pick -XX:CompileCommand=compileonly,Fickle::measure -XX:CompileCommand=compileonly,Fickle$Shape::*";

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn traps_are_those_in_the_jvms_log_and_a_method_that_keeps_trapping_is_a_finding() {
    for version in jdks() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let flags = format!(
            "-XX:+UnlockDiagnosticVMOptions -XX:+LogCompilation -XX:LogFile={}",
            log.path().display()
        );
        let mut workload = Workload::start(version, &format!("{ONLY_THE_PROGRAM} {flags} Fickle"));
        let report = workload.measure("--view jit");
        workload.exit();
        let log = std::fs::read_to_string(log.path()).unwrap();
        let logged =
            log.split("<uncommon_trap thread=").skip(1).map(|event| event.split("</").next().unwrap());
        let traps = logged
            .filter(|event| event.contains("reason='unstable_if'") && event.contains("method='Fickle pick "))
            .count();
        let mut counted: Vec<_> = rows(&report["jit"]["deoptimizations"])
            .map(|row| {
                (
                    row["name"].as_str().unwrap(),
                    row["reason"].as_str().unwrap(),
                    number(&row["count"]) as usize,
                )
            })
            .collect();
        counted.sort_unstable();
        assert!(traps >= 10, "{traps} traps");
        assert_eq!(counted, [("Fickle.measure", "invalidated", 1), ("Fickle.pick", "unstable_if", traps)]);
        assert_eq!(row(&report["findings"], "kind", "deoptimization")["subject"], "Fickle.pick");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_hot_method_is_a_finding_and_another_if_it_is_never_compiled() {
    for (flags, kinds) in
        [("", &["cpu"][..]), ("-XX:CompileCommand=exclude,Burn::stir", &["deoptimization", "cpu"])]
    {
        let report = Workload::start(17, &format!("{flags} Burn 3")).report("--view jit --duration 4");
        assert_eq!(rows(&report["findings"]).map(|finding| &finding["kind"]).collect::<Vec<_>>(), kinds);
        assert!(
            rows(&report["findings"]).all(|finding| finding["subject"] == "Burn.stir"),
            "{}",
            report["findings"]
        );
    }
}
