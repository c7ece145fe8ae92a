//! What fills the heap, and who holds it.

use std::sync::Arc;

use super::{Cost, Frame, Merge, Name, OTHER, Profile, Stack, StackKey, own_code::is_of_jdk, share, sum};

const NOT_TRACED: &str = "[garbage, or not traced]";
const FEW_OBJECTS: u64 = 100;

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
    /// In bytes a minute, if what its keeper holds of it has grown through the last few censuses.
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

    /// The link of a class's chain that says most. A root is often a thread or a container's registry, and is another from
    /// one census to the next. So this is the last field outside the JDK before the chain reaches a class with many objects.
    pub fn keeper_of<'a>(&self, class: &'a ClassCount) -> Option<&'a Name> {
        let links = &class.holder.as_ref()?.links;
        let fields =
            links.iter().filter(|link| !link.contains('"') && !link.ends_with("[]") && !is_of_jdk(link));
        let is_of_few = |field: &&Name| {
            let owner = field.rsplit_once('.').and_then(|(owner, _)| self.class(owner));
            owner.is_none_or(|owner| sum([owner.survivors.count, owner.new.count]) <= FEW_OBJECTS)
        };
        fields.take_while(is_of_few).last().or(links.first())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keeper_is_the_last_field_of_the_few_objects_that_hold_the_many() {
        let counted = |name: &str, count| ClassCount {
            name: name.into(),
            survivors: Cost { count, amount: 0 },
            ..ClassCount::default()
        };
        let census = Census {
            classes: vec![counted("shop.Offer", 5000), counted("shop.Carts", 1)],
            ..Census::default()
        };
        let keeper = |chain: &str| {
            let holder = Holder { links: chain.split(" > ").map(Name::from).collect(), ..Holder::default() };
            census
                .keeper_of(&ClassCount { holder: Some(holder), ..ClassCount::default() })
                .unwrap()
                .to_string()
        };
        let map = "java.util.HashMap.table > java.util.HashMap$Node[] > java.util.HashMap$Node.value";
        let in_a_container =
            format!("thread \"a.b\" > org.apache.Host.children > {map} > shop.Carts.offers > {map}");
        assert_eq!(
            keeper(&format!("{in_a_container} > shop.Offer.text > shop.Base.bytes")),
            "shop.Carts.offers"
        );
        assert_eq!(keeper("shop.Cache.ALL > shop.Offer[] > shop.Offer.text"), "shop.Cache.ALL");
        assert_eq!(keeper(&format!("thread \"a.b\" > {map}")), "thread \"a.b\"");
    }
}
