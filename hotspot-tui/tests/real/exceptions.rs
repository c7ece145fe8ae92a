use crate::support::*;

const NOT_A_NUMBER: &str = "java.lang.NumberFormatException";

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn caught_ones_are_counted_by_class_with_the_line_that_made_them() {
    let others = [(17, "-XX:+UseZGC"), (21, "-XX:+UseShenandoahGC -Xcomp -XX:TieredStopAtLevel=1")];
    let others = further(others).chain([(25, "-XX:+UseZGC -XX:+UseCompactObjectHeaders")]);
    for (version, flags) in jdks().map(|version| (version, "")).chain(others) {
        let report = Workload::start(version, &format!("{flags} Throwing few")).measure("--view exceptions");
        let exceptions = &report["exceptions"];
        for (class, count, maker) in [
            (NOT_A_NUMBER, 300.0, "java.lang.NumberFormatException.forInputString"),
            ("Throwing$Declined", 100.0, "Throwing.pay"),
            ("java.lang.NullPointerException", 100.0, "Throwing.few"),
        ] {
            assert_eq!(row(&exceptions["classes"], "name", class)["count"], count, "{class}");
            let stacks = || rows(&exceptions["stacks"]).filter(|stack| stack["class"] == class);
            assert_eq!(total(stacks(), "count"), count);
            let made =
                stacks().filter(|stack| stack["thread"] == "main" && frames(stack).last() == Some(&maker));
            assert!(total(made, "count") >= 0.9 * count, "{class}: {}", exceptions["stacks"]);
        }
        assert_eq!(total(rows(&exceptions["classes"]), "count"), number(&exceptions["total"]));
        assert!(rows(&exceptions["classes"]).all(|class| class["name"] != "Throwing$Traceless"));
        assert_eq!(report["sources"]["exceptions"]["mode"], "exact");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_storm_is_cut_and_still_within_five_percent_and_is_a_finding() {
    let pooled = [(17, "Throwing pool 8", "parsed", "Throwing.parse:")];
    for (version, program, fact, line) in
        jdks().map(|version| (version, "Storm exceptions 2.5", "rounds", "Storm.parse:")).chain(pooled)
    {
        let mut workload = Workload::start(version, &format!("-Xmx256m {program}"));
        let watcher = workload.watch("report --format json --view exceptions");
        workload.go();
        let report = last_json(&watcher.stop());
        let truth = workload.facts[fact];
        assert_near(
            "count",
            number(&row(&report["exceptions"]["classes"], "name", NOT_A_NUMBER)["count"]),
            truth,
            0.05 * truth,
        );
        assert!(
            number(&report["overhead"]["probe_hits"]) < truth / 2.0,
            "{} for {truth}",
            report["overhead"]
        );
        assert_eq!(report["sources"]["exceptions"]["mode"], "sampled");
        let finding = row(&report["findings"], "kind", "exceptions")["text"].as_str().unwrap();
        assert!(finding.contains(&format!("of them NumberFormatException, from {line}")), "{finding}");
    }
}
