//! What fills the heap, and who holds it.

use std::sync::Arc;

use super::{Cost, Frame, Merge, Name, OTHER, Profile, Stack, StackKey, share, sum};

const NOT_TRACED: &str = "[garbage, or not traced]";

/// The commonest chain of fields from a root to the objects of a class.
#[derive(Clone, Debug, Default)]
pub struct Holder {
    /// Empty if none was found.
    pub links: Vec<Name>,
    /// An estimate of how much of the class's bytes, new ones included, are held in this way.
    pub share: f64,
    /// That of the census in which it was found.
    pub at_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct ClassCount {
    pub name: Name,
    /// The objects that have been through a collection, and their bytes.
    pub survivors: Cost,
    pub new: Cost,
    /// Of the survivors' bytes, since the census before.
    pub growth: Option<i64>,
    /// In bytes a minute, if what its root holds of it has grown through the last few censuses.
    pub steady_growth: Option<u64>,
    /// `None` if it was not looked for.
    pub holder: Option<Holder>,
}

impl ClassCount {
    pub fn all_bytes(&self) -> u64 {
        sum([self.survivors.amount, self.new.amount])
    }
}

#[derive(Clone, Debug, Default)]
pub struct Census {
    /// When the count ended, since the attach.
    pub at_ns: u64,
    /// From the census before.
    pub since_last_ns: Option<u64>,
    /// Scaled up from a sample, while the first count goes on.
    pub is_estimate: bool,
    /// Whether there have been enough censuses to tell a steady growth.
    pub has_trends: bool,
    pub used_bytes: u64,
    pub read_bytes: u64,
    /// Heaviest first.
    pub classes: Vec<ClassCount>,
}

impl Census {
    pub fn coverage(&self) -> f64 {
        share(self.read_bytes, self.used_bytes)
    }

    /// Gives all its times another origin.
    pub fn move_times(&mut self, moved: impl Fn(u64) -> u64) {
        self.at_ns = moved(self.at_ns);
        self.classes
            .iter_mut()
            .flat_map(|class| &mut class.holder)
            .for_each(|holder| holder.at_ns = moved(holder.at_ns));
    }

    /// Only the heaviest classes keep a row.
    pub fn abridged(&self, keep: usize) -> Self {
        let (kept, light) = self.classes.split_at(keep.min(self.classes.len()));
        let mut other = ClassCount { name: OTHER.into(), ..ClassCount::default() };
        for class in light {
            other.survivors.merge(&class.survivors);
            other.new.merge(&class.new);
        }
        Self { classes: kept.iter().cloned().chain((!light.is_empty()).then_some(other)).collect(), ..*self }
    }

    pub fn class(&self, name: &str) -> Option<&ClassCount> {
        self.classes.iter().find(|class| &*class.name == name)
    }

    /// Each class's surviving bytes, under its chain as far as they were traced to that.
    pub fn by_holder(&self) -> Profile {
        let mut rows = Vec::new();
        for class in &self.classes {
            let holder = class.holder.clone().unwrap_or_default();
            let bytes = class.survivors.amount;
            let held = ((holder.share * class.all_bytes() as f64) as u64).min(bytes);
            for (links, amount) in [(holder.links, held), (vec![NOT_TRACED.into()], bytes - held)] {
                let frames = links.iter().chain([&class.name]).map(|name| Frame::label(name));
                let stack = frames.fold(Stack::default(), |stack, frame| stack.with(frame));
                let key = StackKey { thread: Name::default(), subject: Name::default(), stack };
                rows.extend((amount != 0).then_some((key, Cost::once(amount))));
            }
        }
        Profile::with_rows(rows)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CensusStage {
    #[default]
    Off,
    /// With the share that is done.
    Counting(f64),
    Tracing,
    Resting,
    /// The collector never left the heap alone for long enough. It is tried again.
    Thwarted,
}

#[derive(Clone, Debug, Default)]
pub struct Censuses {
    pub latest: Option<Arc<Census>>,
    pub stage: CensusStage,
    pub is_at_full_speed: bool,
}
