//! Styles. They use the terminal's own palette, so they suit light and dark alike, and no meaning
//! rests on colour alone.

use std::sync::LazyLock;

use ratatui::style::{Color, Style};

use crate::model::WaitKind;

static HAS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));

fn coloured(colour: Color) -> Style {
    if *HAS_COLOUR { Style::new().fg(colour) } else { Style::new() }
}

pub fn accent() -> Style {
    coloured(Color::Cyan)
}

pub fn alert() -> Style {
    coloured(Color::Red).bold()
}

pub fn found() -> Style {
    coloured(Color::Magenta).bold().underlined()
}

/// `None` is running.
pub fn wait(kind: Option<WaitKind>) -> Style {
    match kind {
        None => coloured(Color::Green),
        Some(WaitKind::Socket) => coloured(Color::Cyan),
        Some(WaitKind::File | WaitKind::PageFault) => coloured(Color::Magenta),
        Some(WaitKind::Lock | WaitKind::Cpu) => coloured(Color::Red),
        Some(WaitKind::Condition) => coloured(Color::Blue),
        Some(WaitKind::Safepoint) => coloured(Color::Yellow),
        Some(WaitKind::Sleep | WaitKind::Other) => Style::new(),
        Some(WaitKind::Idle) => QUIET,
    }
}

pub const STRONG: Style = Style::new().bold();
pub const QUIET: Style = Style::new().dim();
pub const SELECTED: Style = Style::new().reversed();

/// Warm for Java methods and grey for the rest, in shades that `hash` picks.
pub fn flame(hash: u64, is_java: bool) -> Style {
    let shades: &[u8] = if is_java { &[215, 216, 221, 222, 209, 223] } else { &[250, 252] };
    if *HAS_COLOUR {
        Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(shades[hash as usize % shades.len()]))
    } else {
        Style::new()
    }
}
