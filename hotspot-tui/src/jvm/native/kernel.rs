//! The kernel's functions by address.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
    sync::{LazyLock, Once},
};

/// Without `CAP_SYSLOG`, or with `kptr_restrict` at 2, that is all of it. Its addresses are never shown.
pub const UNNAMED: &str = "[unnamed kernel code]";
/// The list has no sizes. An address further from a function's start is in code that came later, such as a module's.
const MAX_FUNCTION_BYTES: u64 = 1 << 16;

static SYMBOLS: LazyLock<KernelSymbols> = LazyLock::new(|| {
    File::open("/proc/kallsyms").map(|list| KernelSymbols::parse(BufReader::new(list))).unwrap_or_default()
});

#[derive(Default)]
struct KernelSymbols {
    /// In order of address, each with its place in `names`.
    functions: Vec<(u64, Range<u32>)>,
    names: String,
}

impl KernelSymbols {
    fn add(&mut self, line: &str) -> Option<()> {
        let mut words = line.split_ascii_whitespace();
        let (address, kind, symbol) = (words.next()?, words.next()?, words.next()?);
        // `__pfx_` marks the padding before each function.
        (matches!(kind, "t" | "T" | "w" | "W") && !symbol.starts_with("__pfx_")).then_some(())?;
        let address = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
        let start = self.names.len() as u32;
        self.names += symbol.split('.').next()?;
        self.functions.push((address, start..self.names.len() as u32));
        Some(())
    }

    fn parse(mut list: impl BufRead) -> Self {
        let mut symbols = Self::default();
        let mut line = String::new();
        while list.read_line(&mut line).is_ok_and(|length| length != 0) {
            symbols.add(&line);
            line.clear();
        }
        symbols.functions.sort_by_key(|&(address, _)| address);
        symbols.functions.shrink_to_fit();
        symbols.names.shrink_to_fit();
        symbols
    }

    fn function(&self, address: u64) -> (u64, &str) {
        let before = &self.functions[..self.functions.partition_point(|&(start, _)| start <= address)];
        let found = before.last().filter(|(start, _)| address - start < MAX_FUNCTION_BYTES);
        found.map_or((0, UNNAMED), |(start, name)| {
            (*start, &self.names[name.start as usize..name.end as usize])
        })
    }
}

/// The kernel takes some 50 ms to list them.
pub fn load_in_background() {
    static LOADING: Once = Once::new();
    LOADING.call_once(|| _ = std::thread::spawn(|| _ = LazyLock::force(&SYMBOLS)));
}

/// Where it starts, and its name.
pub fn function(address: u64) -> (u64, &'static str) {
    SYMBOLS.function(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_named_only_by_a_function_just_before_it() {
        let list = "ffff2000 t ext4_write.cold\t[ext4]\nffff1000 T vfs_write\nffff1ff0 t __pfx_ext4_write\nffff1800 D table\nodd\n";
        let symbols = KernelSymbols::parse(list.as_bytes());
        let names =
            [0xffff_0fff, 0xffff_1ff8, 0xffff_2000, 0x1_0001_0000].map(|address| symbols.function(address).1);
        assert_eq!(names, [UNNAMED, "vfs_write", "ext4_write", UNNAMED]);
        assert_eq!(KernelSymbols::parse(&b"0000000000000000 T vfs_write\n"[..]).function(8).1, UNNAMED);
    }
}
