//! Findings as the recorder has seen them come and go.

use super::{Name, SECOND, Span};

/// A finding that comes back within this time has not been away.
const LONGEST_BREAK_NS: u64 = 30 * SECOND;

#[derive(Clone, Debug, PartialEq)]
pub struct Episode {
    pub span: Span,
    /// As JSON has it.
    pub kind: Name,
    pub subject: Option<Name>,
    /// As it stood at first.
    pub text: String,
}

/// In the order of their starts, with those joined that are one finding going on.
pub fn join_episodes(episodes: impl IntoIterator<Item = Episode>) -> Vec<Episode> {
    let mut episodes: Vec<_> = episodes.into_iter().collect();
    episodes.sort_by_key(|episode| episode.span.start);
    let mut joined = Vec::<Episode>::new();
    let mut latest = rustc_hash::FxHashMap::<_, usize>::default();
    for episode in episodes {
        let index = latest.entry((episode.kind.clone(), episode.subject.clone())).or_insert(joined.len());
        match joined.get_mut(*index) {
            Some(earlier) if episode.span.start <= earlier.span.end.saturating_add(LONGEST_BREAK_NS) => {
                earlier.span = earlier.span.union(episode.span)
            }
            _ => {
                *index = joined.len();
                joined.push(episode);
            }
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_is_one_episode_until_it_has_been_away_for_a_while() {
        let episode = |kind: &str, start, end| Episode {
            span: Span { start: start * SECOND, end: end * SECOND },
            kind: kind.into(),
            subject: None,
            text: format!("at {start}"),
        };
        let seen =
            [episode("lock", 100, 105), episode("lock", 0, 5), episode("gc", 5, 10), episode("lock", 30, 35)];
        assert_eq!(
            join_episodes(seen),
            [episode("lock", 0, 35), episode("gc", 5, 10), episode("lock", 100, 105)]
        );
    }
}
