//! The parts in `docs/architecture.md` import only those that come before them, so there is no circle.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::path::{Path, PathBuf};

const PARTS: [&str; 11] =
    ["model", "jvm", "bpf", "sources", "engine", "view", "format", "output", "recording", "ui", "cli"];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The first word of each path that begins at the crate's root.
fn imported_modules(source: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let mut depth = 0;
        paths.push(rest);
        for (index, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match depth {
                0 => break,
                1 if matches!(character, '{' | ',') => paths.push(rest[index + 1..].trim_start()),
                _ => {}
            }
        }
    }
    let words =
        paths.into_iter().filter_map(|path| path.split(|letter: char| !letter.is_alphanumeric()).next());
    words.filter(|word| !word.is_empty()).collect()
}

#[test]
fn nested_imports_are_read() {
    assert_eq!(imported_modules("use crate::{a::{b, c}, d};\nlet e = crate::f::g(h, i);"), ["a", "d", "f"]);
}

#[test]
fn no_part_imports_a_later_one() {
    for (index, part) in PARTS.iter().enumerate() {
        for file in rust_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part)) {
            let source = std::fs::read_to_string(&file).unwrap();
            let later =
                imported_modules(&source).into_iter().find(|module| PARTS[index + 1..].contains(module));
            assert_eq!(later, None, "{} imports a later part", file.display());
        }
    }
}
