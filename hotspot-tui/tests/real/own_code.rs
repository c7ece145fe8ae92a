use std::fs;

use crate::support::*;

const SOURCES: [(&str, &str); 3] = [
    (
        "Json",
        "package net.rare; public class Json { public static volatile long state; public static void parse() { for (;;) state++; } }",
    ),
    (
        "Cart",
        "package com.shop.core; public class Cart { public static void total() {\n net.rare.Json.parse(); } }",
    ),
    (
        "Page",
        "package com.shop.web; public class Page { public static void main(String[] none) { System.out.println(\"ready\"); com.shop.core.Cart.total(); } }",
    ),
];

/// No name gives it away: the library and the application's own module are jars side by side.
#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn time_is_charged_by_where_classes_were_loaded_from_unless_the_option_says_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |line: &str| stdout(command(line).current_dir(&folder));
    SOURCES
        .iter()
        .for_each(|(class, source)| fs::write(folder.path().join(format!("{class}.java")), source).unwrap());
    let programs = jdk(8).join("bin").display().to_string();
    in_folder(&format!(
        "sh -c 'mkdir lib classes && {programs}/javac -d classes *.java && cd classes && \
         {programs}/jar cf ../lib/json.jar net && {programs}/jar cf ../lib/core.jar com/shop/core && rm -r net com/shop/core'"
    ));
    let hottest_line = |arguments: &str| {
        let report = in_folder(&format!("{BINARY} report --view calls {arguments}"));
        let table = report.split_once("OWN METHOD:LINE\n").expect(&report).1;
        table.lines().next().unwrap().rsplit(' ').next().unwrap().to_owned()
    };
    for (version, flags) in jdks().map(|version| (version, "")).chain([(25, "-XX:+UseZGC")]) {
        let line = java_line(&jdk(version), &format!("{flags} -cp classes:lib/* com.shop.web.Page"));
        let workload = Workload::from(command(&line).current_dir(&folder));
        let live = hottest_line(&format!("--duration 0.5 --save saved -p {}", workload.pid));
        assert_eq!([live, hottest_line("--from saved")], ["com.shop.core.Cart.total:2"; 2]);
    }
    assert_eq!(hottest_line("--from saved --own net.rare.*"), "net.rare.Json.parse:1");
    assert_eq!(hottest_line("--from saved --own org.absent"), "JDK]");
}
