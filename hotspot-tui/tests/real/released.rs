//! Comparing a report with the one that a release printed. The unit tests use this file too.

use serde_json::Value;

/// Later fields of the report that can be worked out from an older file.
const DERIVED: [&str; 3] = ["too_few_stacks", "failed_check", "at_unix_ns"];

/// Every field of `old` is in `new`, with the same value, and every list is as long.
pub fn assert_contains(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            for (name, old) in fields {
                let new = new.get(name).unwrap_or_else(|| panic!("{path}.{name} is gone"));
                assert_contains(new, old, &format!("{path}.{name}"));
            }
        }
        Value::Array(list) => {
            assert_eq!(new.as_array().map(Vec::len), Some(list.len()), "the length of {path}");
            for (index, old) in list.iter().enumerate() {
                assert_contains(&new[index], old, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

/// What `old` lacks is unknown in `new`, and not 0.
fn assert_nothing_is_made_up(new: &Value, old: &Value) {
    for (name, value) in new.as_object().into_iter().flatten() {
        match old.get(name) {
            Some(old) => assert_nothing_is_made_up(value, old),
            None => assert!(
                value.is_null() || value["mode"] == "unavailable" || DERIVED.contains(&name.as_str()),
                "an old file has no {name}, yet it is {value}"
            ),
        }
    }
    for (index, item) in new.as_array().into_iter().flatten().enumerate() {
        assert_nothing_is_made_up(item, &old[index]);
    }
}

fn take_findings(report: &mut Value) -> Vec<[Value; 3]> {
    let findings = report["findings"].take();
    let identity = |finding: &Value| ["kind", "view", "subject"].map(|field| finding[field].clone());
    findings.as_array().unwrap().iter().map(identity).collect()
}

pub fn assert_same_report(mut report: Value, mut live: Value, name: &str) {
    // A finding's sentence is for people, and later releases look for more kinds.
    let [found, released] = [&mut report, &mut live].map(take_findings);
    assert!(released.iter().all(|finding| found.contains(finding)), "{found:?} lacks one of {released:?}");
    assert_contains(&report, &live, name);
    assert_nothing_is_made_up(&report, &live);
}
