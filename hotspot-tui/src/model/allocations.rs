//! Allocation by class, and how far its estimates can be trusted.

use super::{Distribution, Name, Tally, Weighed, share, tally::additive};

/// The row for bytes whose objects were not seen.
pub const UNATTRIBUTED: &str = "[unattributed]";
pub const WHY_UNATTRIBUTED: &str =
    "collected, or gone with the JVM, before any of their thread's new objects could be read";
/// Variances are kept in this many square bytes.
pub const VARIANCE_UNIT: f64 = 65_536.0;
/// Shares that may be off by more than this rest on too few samples.
const GOOD_MARGIN: f64 = 0.02;
/// A class's sites rest on too few stacks below this many.
const ENOUGH_STACKS: u64 = 10;

additive! {
    pub struct ClassEvidence {
        pub samples: u64,
        /// Of the class's bytes.
        pub variance: u64,
    }

    pub struct Allocations {
        /// For how long this mode was on.
        pub duration_ns: u64,
        pub samples: u64,
        /// Objects and bytes.
        pub classes: Tally<Name>,
        pub sizes: Distribution,
        /// False for exact mode, and in older snapshots, whose classes and stacks are both the hook's samples.
        pub is_from_heap: bool,
        pub evidence: Tally<Name, ClassEvidence>,
        /// The variance that a class would have if every sample were of it.
        pub variance: u64,
    }
}

impl Weighed for ClassEvidence {
    fn weight(&self) -> u64 {
        self.variance.max(self.samples)
    }
}

/// How well a class's share is known.
#[derive(Clone, Copy)]
pub struct Uncertainty {
    pub samples: u64,
    /// About how far the share may be off, 19 times in 20.
    pub margin: f64,
    /// The class's bytes may be off by half or more.
    pub is_too_few: bool,
}

impl Allocations {
    /// About how far any class's share may be off, 19 times in 20.
    pub fn margin(&self) -> Option<f64> {
        let total = Some(self.classes.total().amount).filter(|&total| self.is_from_heap && total != 0)?;
        // A class that none of n samples has met can still have a share of 3/n.
        let unmet = (3.0 * self.variance as f64 * VARIANCE_UNIT / (total as f64).powi(2)).min(1.0);
        let margins =
            self.classes.iter().filter_map(|(class, _)| Some(self.uncertainty(class, total)?.margin));
        Some(margins.fold(unmet.max(self.unattributed_share(total)), f64::max))
    }

    /// All of it may belong to any one class.
    fn unattributed_share(&self, total: u64) -> f64 {
        self.classes.get(&UNATTRIBUTED.into()).map_or(0.0, |cost| share(cost.amount, total))
    }

    pub fn has_too_few_samples(&self) -> bool {
        self.margin().is_some_and(|margin| margin > GOOD_MARGIN)
    }

    /// `total` is that of all classes.
    pub fn uncertainty(&self, class: &Name, total: u64) -> Option<Uncertainty> {
        let evidence = self.evidence.get(class)?;
        let bytes = self.classes.get(class)?.amount;
        let own = evidence.variance as f64 * VARIANCE_UNIT;
        let all = self.variance as f64 * VARIANCE_UNIT;
        let part = share(bytes, total);
        let variance = (1.0 - part).powi(2) * own + part.powi(2) * (all - own).max(0.0);
        Some(Uncertainty {
            samples: evidence.samples,
            margin: (2.0 * variance.sqrt() / total.max(1) as f64)
                .max(self.unattributed_share(total))
                .min(1.0),
            is_too_few: 2.0 * own.sqrt() > bytes as f64 / 2.0,
        })
    }
}

/// A stack counts only if its object was drawn by size. A thread's first object after a collection is not.
pub fn are_too_few_stacks(drawn: u64) -> bool {
    drawn < ENOUGH_STACKS
}
