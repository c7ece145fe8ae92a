//! `--filter` and `/`: a part of a name, where `*` stands for anything.

use wildmatch::WildMatchPattern;

use crate::friendly::friendly;

/// No name holds a zero, so that stands in for the one-character wildcard, which is not wanted.
type Pattern = WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub text: String,
    pattern: Option<Pattern>,
}

impl Filter {
    /// `java/util/HashMap` is taken as `java.util.HashMap`, since the DTrace scripts spelled it so.
    pub fn new(text: &str) -> Self {
        let text = text.trim().to_owned();
        Self {
            pattern: (!text.is_empty()).then(|| Pattern::new(&format!("*{}*", text.replace('/', ".")))),
            text,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pattern.is_none()
    }

    pub fn accepts(&self, name: &str) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| {
            pattern.matches(name)
                || matches!(friendly(name), std::borrow::Cow::Owned(shown) if pattern.matches(&shown))
                || name.contains('/') && pattern.matches(&name.replace('/', "."))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_matches_a_part_of_the_name() {
        for (filter, matches) in [
            ("", true),
            ("HashMap.put", true),
            ("java.*.put", true),
            (" java/util/Hash ", true),
            ("Hash?ap", false),
            ("TreeMap", false),
        ] {
            assert_eq!(Filter::new(filter).accepts("java.util.HashMap.putVal"), matches, "{filter:?}");
        }
    }
}
