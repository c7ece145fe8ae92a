//! What a part-time hook has missed, so that the totals are still the JVM's own.

use super::context::{Coverage, scaled};
use crate::model::{Cost, RowKey, Tally, sum};

/// What the JVM `counted` beyond what was `seen`. If it keeps no count, the rest of the time is taken to be alike.
pub fn missed(counted: Option<u64>, seen: u64, coverage: Coverage) -> u64 {
    counted.unwrap_or_else(|| scaled(seen, coverage.scale())).saturating_sub(seen)
}

pub fn missed_cost(counted: Option<Cost>, seen: Cost, coverage: Coverage) -> Cost {
    match missed(counted.map(|counted| counted.count), seen.count, coverage) {
        0 => Cost::default(),
        count => Cost { count, amount: missed(counted.map(|counted| counted.amount), seen.amount, coverage) },
    }
}

/// Parts that add up to `whole`, in proportion to the `weights`. `None` if those are all 0.
pub fn apportion(whole: u64, weights: &[u64]) -> Option<Vec<u64>> {
    let all = u128::from(Some(sum(weights.iter().copied())).filter(|&all| all != 0)?);
    let mut weight_so_far = 0;
    let mut given = 0;
    let part = |&weight: &u64| {
        weight_so_far = (weight_so_far + u128::from(weight)).min(all);
        let due = (u128::from(whole) * weight_so_far / all) as u64;
        due - std::mem::replace(&mut given, due)
    };
    Some(weights.iter().map(part).collect())
}

/// Shares out what was `missed` among the rows that it is `like`. If there are none, it goes to `otherwise`.
pub fn spread<K: RowKey>(tally: &mut Tally<K>, missed: Cost, like: impl Fn(&K) -> bool, otherwise: K) {
    if missed.count == 0 {
        return;
    }
    let (keys, costs): (Vec<K>, Vec<Cost>) =
        tally.iter().filter(|(key, _)| like(key)).map(|(key, cost)| (key.clone(), *cost)).unzip();
    let by =
        |whole, weight: fn(&Cost) -> u64| apportion(whole, &costs.iter().map(weight).collect::<Vec<_>>());
    let Some((counts, amounts)) =
        by(missed.count, |cost| cost.count).zip(by(missed.amount, |cost| cost.amount))
    else {
        return tally.add(otherwise, missed);
    };
    keys.into_iter()
        .zip(counts)
        .zip(amounts)
        .for_each(|((key, count), amount)| tally.add(key, Cost { count, amount }));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Name;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_rows_add_up_to_the_jvms_count(rows in prop::collection::vec(("[a-d]", 0..9u64, 0..1u64 << 40), 0..8), count in 1..1u64 << 30, amount in 0..1u64 << 50) {
            let mut tally: Tally<Name> = rows.into_iter().map(|(name, count, amount)| (name.into(), Cost { count, amount })).collect();
            let seen = tally.total();
            let counted = Cost { count: seen.count + count, amount: seen.amount + amount };
            spread(&mut tally, missed_cost(Some(counted), seen, Coverage::Part(0.5)), |name| &**name != "a", "rest".into());
            prop_assert_eq!(tally.total(), counted);
        }
    }

    #[test]
    fn with_no_count_the_rest_of_the_time_is_taken_to_be_alike() {
        assert_eq!(missed(None, 10, Coverage::Part(0.25)), 30);
    }
}
