//! Figures as people read them.

pub fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

pub fn signed_bytes(change: i64) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, bytes(change.unsigned_abs()))
}

fn three_digits(value: f64) -> String {
    format!("{value:.*}", if value < 9.995 { 2 } else { usize::from(value < 99.95) })
}

pub fn duration(nanoseconds: u64) -> String {
    let value = nanoseconds as f64;
    let seconds = nanoseconds / 1_000_000_000;
    match nanoseconds {
        0..1000 => format!("{nanoseconds} ns"),
        1000..999_500 => format!("{} µs", three_digits(value / 1e3)),
        999_500..999_500_000 => format!("{} ms", three_digits(value / 1e6)),
        _ if seconds < 120 => format!("{} s", three_digits(value / 1e9)),
        _ if seconds < 3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ if seconds < 86_400 => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Whole while that fits a column.
pub fn count(count: u64) -> String {
    match count {
        0..10_000_000 => count.to_string(),
        10_000_000..999_500_000 => format!("{} M", three_digits(count as f64 / 1e6)),
        _ => format!("{} G", three_digits(count as f64 / 1e9)),
    }
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// Control characters and direction marks are spelled out, so a name cannot steer a terminal.
pub fn printable(text: &str) -> std::borrow::Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().collect() } else { String::from(c) })
        .collect::<String>()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_carry_their_units() {
        assert_eq!(
            [999, 1_500, 999_600, 61_000_000_000, 3_700_000_000_000].map(duration),
            ["999 ns", "1.50 µs", "1.00 ms", "61.0 s", "1h 01m"]
        );
        assert_eq!([21_891, 12_345_678].map(count), ["21891", "12.3 M"]);
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}字"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}字");
    }
}
