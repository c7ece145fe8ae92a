//! Fewer stacks for the same flame graph. Over a minute most stacks are rare, and yet together they are most of it.

use super::{Cost, Merge, Profile, StackKey, Weighed, stack::mix, sum, tree::pool_of};

/// Leaves about `keep` rows. Light ones that are alike are bundled, and one of each bundle, drawn by weight, stands for it.
/// So each subject's and each pool's total stays exact, and every other sum stays right on average.
pub fn thin(profile: &mut Profile, keep: usize) {
    if profile.iter().nth(keep).is_none() {
        return;
    }
    let mut pools = rustc_hash::FxHashMap::default();
    profile
        .iter()
        .for_each(|(site, _)| _ = pools.entry(&site.thread).or_insert_with(|| pool_of(&site.thread)));
    let mut rows: Vec<_> =
        profile.iter().map(|(site, cost)| ((&site.subject, &pools[&site.thread]), site, cost)).collect();
    rows.sort_by_cached_key(|&(group, site, _)| {
        let mut innermost = site.stack.without_native().frames().map(|frame| frame.method.hash);
        (group, std::array::from_fn::<_, 4, _>(|_| innermost.next()), site.stack.id(), &site.thread)
    });
    let threshold = sum(rows.iter().map(|(_, _, cost)| cost.weight())) / keep as u64;
    let mut thinned = Vec::<(StackKey, Cost)>::new();
    for group in rows.chunk_by(|a, b| a.0 == b.0) {
        let mut bundle: Option<(&StackKey, Cost)> = None;
        for &(_, site, cost) in group {
            if cost.weight() >= threshold {
                thinned.push((site.clone(), *cost));
                continue;
            }
            let (drawn, total) = bundle.get_or_insert((site, Cost::default()));
            total.merge(cost);
            let chance = mix(mix(site.stack.id(), total.weight()), threshold);
            if chance.checked_rem(total.weight()).is_some_and(|chance| chance < cost.weight()) {
                *drawn = site;
            }
            thinned.extend(
                bundle
                    .take_if(|(_, total)| total.weight() >= threshold)
                    .map(|(site, total)| (site.clone(), total)),
            );
        }
        thinned.extend(bundle.map(|(site, total)| (site.clone(), total)));
    }
    *profile = Profile::with_rows(thinned);
    // Each subject has kept a row in each pool, and those can be many.
    profile.trim(2 * keep);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Frame, Stack};

    fn site(thread: u64, subject: u64, root: &str, leaf: u64) -> StackKey {
        let stack = Stack::default().with(Frame::label(root)).with(Frame::label(&format!("leaf{leaf}")));
        StackKey {
            thread: format!("worker-{thread}").into(),
            subject: format!("class{subject}").into(),
            stack,
        }
    }

    fn total(profile: &Profile, is_wanted: impl Fn(&StackKey) -> bool) -> u64 {
        sum(profile.iter().filter(|(site, _)| is_wanted(site)).map(|(_, cost)| cost.amount))
    }

    #[test]
    fn rare_stacks_keep_their_callers_share() {
        let row =
            |leaf| (site(leaf % 7, 0, if leaf % 4 == 0 { "rare" } else { "usual" }, leaf), Cost::once(10));
        let mut profile: Profile = (0..20_000).map(row).collect();
        thin(&mut profile, 2000);
        let rare = total(&profile, |site| site.stack.frames().any(|frame| frame.method.name == "rare"));
        assert!(profile.iter().count() <= 2001 && rare.abs_diff(50_000) < 4000, "{rare}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_subject_keeps_its_total(rows in prop::collection::vec((0..5u64, 0..3u64, 0..200u64, 1..1000u64), 0..400)) {
            let whole: Profile = rows.iter().map(|&(thread, subject, leaf, amount)| (site(thread, subject, "root", leaf), Cost::once(amount))).collect();
            let mut thinned = whole.clone();
            thin(&mut thinned, 20);
            prop_assert!(thinned.iter().count() <= 24);
            prop_assert_eq!(thinned.total(), whole.total());
            for subject in ["class0", "class1", "class2"] {
                prop_assert_eq!(total(&thinned, |site| &*site.subject == subject), total(&whole, |site| &*site.subject == subject));
            }
        }
    }
}
