//! Making text fit a number of columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

fn within(characters: impl Iterator<Item = char>, width: usize) -> Vec<char> {
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    // A name can be nothing but marks that take no room.
    characters.take(4 * width).take_while(fits).collect()
}

/// Cuts the end off.
pub fn head(text: &str, width: usize) -> String {
    if text.width() <= width {
        text.to_owned()
    } else {
        within(text.chars(), width.saturating_sub(1)).into_iter().chain((width > 0).then_some('…')).collect()
    }
}

/// Cuts the start off.
pub fn tail(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let kept = within(text.chars().rev(), width.saturating_sub(1));
    (width > 0).then_some('…').into_iter().chain(kept.into_iter().rev()).collect()
}

/// A Java name loses its package's letters first, then its package, and only then its start.
pub fn name(text: &str, width: usize) -> String {
    // Of a run of frames, the last matters most.
    if text.contains('⋯') {
        return tail(text, width);
    }
    // Such as `shop.Main in 3f2a`, or `Cart.total:12 → java.lang.String`.
    if let Some((first, link, last)) =
        [" in ", " → "].iter().find_map(|link| text.split_once(link).map(|(first, last)| (first, link, last)))
        && !first.contains(' ')
        && !last.contains(' ')
        && text.width() > width
    {
        let room = width.saturating_sub(link.width());
        let first = name(first, room.saturating_sub(last.width()).max(room * 3 / 5));
        return head(&format!("{first}{link}{}", name(last, room.saturating_sub(first.width()))), width);
    }
    if text.width() <= width || text.contains(' ') || !text.contains('.') {
        return head(text, width);
    }
    let (qualified, signature) = text.split_at(text.find('(').unwrap_or(text.len()));
    let parts: Vec<&str> = qualified.split('.').collect();
    let packages = parts[..parts.len() - 1]
        .iter()
        .take_while(|part| part.starts_with(char::is_lowercase) && !part.contains(['-', '/']))
        .count()
        .min(16);
    let abbreviated = |count: usize| {
        let initials =
            parts[..count].iter().map(|part| &part[..part.chars().next().map_or(0, char::len_utf8)]);
        initials.chain(parts[count..].iter().copied()).collect::<Vec<_>>().join(".")
    };
    let bare = parts[packages..].join(".");
    let fitting = (0..=packages)
        .map(abbreviated)
        .chain([bare.clone()])
        .find(|short| short.width() + signature.len().min(12) <= width);
    match fitting {
        Some(short) => head(&(short + signature), width),
        None if bare.width() <= width || bare.contains('@') => head(&bare, width),
        None => tail(&bare, width),
    }
}

/// A bar of up to `width` cells, in eighths of a cell.
pub fn bar(fraction: f64, width: usize) -> String {
    let eighths = (fraction.clamp(0.0, 1.0) * width as f64 * 8.0).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_package_goes_before_the_class() {
        let fitted = [40, 30, 20, 14, 8].map(|width| name("java.util.concurrent.Future.get", width));
        assert_eq!(
            fitted,
            [
                "java.util.concurrent.Future.get",
                "j.util.concurrent.Future.get",
                "j.u.c.Future.get",
                "Future.get",
                "…ure.get"
            ]
        );
    }

    #[test]
    fn a_thread_or_a_path_is_no_package() {
        assert_eq!(name("http-nio-127.0.0.1-8080-exec-7", 20), "…7.0.0.1-8080-exec-7");
        assert_eq!(name("var/log/shop/audit.log", 16), "…/shop/audit.log");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_never_overflows(text in "[a-cA-C.($@字😀é]{0,60}", width in 0..40usize) {
            prop_assert!(name(&text, width).width() <= width);
        }
    }
}
