//! One library's functions by address. Their names stay in the file until one is needed.

use std::{ffi::CStr, fmt::Write, fs::File, os::unix::fs::FileExt, path::Path};

use object::{Object, ObjectSection, elf::STT_FUNC, read::elf::Sym};

use crate::jvm::elf::{self, Elf, Symbols, with_elf};

/// Collection waits meanwhile.
const MAX_CHECKED_BYTES: u64 = 32 << 20;
const MAX_MANGLED_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 300;

#[derive(Clone, Copy)]
pub struct Function {
    pub address: u64,
    size: u32,
    name_offset: u32,
}

#[derive(Default)]
pub struct SymbolIndex {
    /// In order of address.
    functions: Vec<Function>,
    /// With where its string table starts.
    names: Option<(File, u64)>,
}

/// A short mangled name can stand for an enormous one.
struct BoundedName(String);

impl Write for BoundedName {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// Without parameters, a version, or the mark of a part that the compiler split off, as in `.cold`.
fn demangle(symbol: &str) -> String {
    let mut name = BoundedName(String::new());
    let bare = symbol.split(['.', '@']).next().unwrap_or(symbol);
    // Rust's older form is C++'s with a hash at the end.
    let rust = rustc_demangle::try_demangle(symbol)
        .ok()
        .filter(|_| symbol.starts_with("_R") || symbol.contains("17h"));
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = || bare.starts_with("_Z").then(|| cpp_demangle::Symbol::new(bare).ok())?;
    let _ = match rust {
        Some(rust) => write!(name, "{rust:#}"),
        None => cpp().map_or(Ok(()), |cpp| cpp.structured_demangle(&mut name, &options)),
    };
    if name.0.is_empty() { bare.to_owned() } else { name.0 }
}

impl SymbolIndex {
    fn of_table(
        file: &File,
        room: usize,
        table: for<'a, 'b> fn(&'b Elf<'a>) -> &'b Symbols<'a>,
    ) -> Option<Self> {
        let read = |elf: &Elf| {
            let (table, endian) = (table(elf), elf.endian());
            let (names_at, _) = elf.section_by_index(table.string_section()).ok()?.file_range()?;
            let defined =
                table.iter().filter(|symbol| symbol.st_type() == STT_FUNC && symbol.st_size(endian) != 0);
            // Of two names for one function the last is found, and an exported one is the better known.
            let mut symbols: Vec<_> = defined.filter(|symbol| !symbol.is_undefined(endian)).collect();
            symbols.sort_unstable_by_key(|symbol| {
                (symbol.st_value(endian), symbol.st_bind(), symbol.st_name(endian))
            });
            let functions = symbols.iter().map(|symbol| Function {
                address: symbol.st_value(endian),
                size: symbol.st_size(endian) as u32,
                name_offset: symbol.st_name(endian),
            });
            (1..=room / size_of::<Function>()).contains(&symbols.len()).then_some(())?;
            Some(Self { functions: functions.collect(), names: Some((file.try_clone().ok()?, names_at)) })
        };
        with_elf(file, read).ok()?
    }

    /// The file's whole table, or that of its debug symbols, or else only what it exports.
    pub fn read(file: &File, path: &Path, root: &Path, room: usize) -> Self {
        let whole = |file: &File| Self::of_table(file, room, |elf| elf.elf_symbol_table());
        whole(file)
            .or_else(|| elf::debug_files(file, path, root, MAX_CHECKED_BYTES).find_map(|file| whole(&file)))
            .or_else(|| Self::of_table(file, room, |elf| elf.elf_dynamic_symbol_table()))
            .unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.functions[..])
    }

    pub fn find(&self, address: u64) -> Option<Function> {
        let before =
            &self.functions[..self.functions.partition_point(|function| function.address <= address)];
        before.last().filter(|function| address - function.address < function.size.into()).copied()
    }

    pub fn name(&self, function: Function) -> Option<String> {
        let (file, names_at) = self.names.as_ref()?;
        // The last byte stays 0, and ends a name that is longer.
        let mut bytes = [0; MAX_MANGLED_BYTES + 1];
        file.read_at(&mut bytes[..MAX_MANGLED_BYTES], names_at.checked_add(function.name_offset.into())?)
            .ok()?;
        Some(demangle(&CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy()))
            .filter(|name| !name.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_their_source_spells_them() {
        for (symbol, name) in [
            (
                "_ZN13CompileBroker25invoke_compiler_on_methodEP11CompileTask.cold",
                "CompileBroker::invoke_compiler_on_method",
            ),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("deflate_slow.part.0", "deflate_slow"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("f", "f"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
