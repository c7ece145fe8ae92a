//! Censuses of made-up heaps: still, changing and damaged.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::{
    count::{count, estimate},
    fake::{Breaths, FakeHeap, Made, root_name},
    holders::{Breadth, trace},
    reader::{CensusReader, Stop},
    scan::Scanner,
    worker::census_of,
};
use crate::{
    jvm::heap::objects::Heap,
    model::{Census, Name},
};

/// By class: the chain, and the bytes that were traced to it.
type Holders = BTreeMap<Name, (Vec<Name>, f64)>;

fn take(heap: &FakeHeap) -> Result<(Census, Holders), Stop> {
    let (mut scanner, mut pace) = (Scanner::default(), Breaths(u64::MAX));
    let count = count(heap, &mut pace, &mut scanner)?;
    let traced = trace(heap, &mut pace, &mut scanner.classes, &count, Breadth::USUAL)?;
    let holders = traced
        .into_iter()
        .map(|traced| (scanner.classes.class(traced.class).name.clone(), (traced.links, traced.bytes)));
    Ok((census_of(&count, &scanner.classes), holders.collect()))
}

fn class_of(heap: &FakeHeap, object: usize) -> Name {
    heap.class(heap.objects[object].klass()).unwrap().name
}

fn true_counts(heap: &FakeHeap) -> BTreeMap<Name, (u64, u64)> {
    let mut counts = BTreeMap::<Name, (u64, u64)>::new();
    for (index, object) in heap.objects.iter().enumerate() {
        let (objects, bytes) = counts.entry(class_of(heap, index)).or_default();
        (*objects, *bytes) = (*objects + 1, *bytes + object.bytes());
    }
    counts
}

fn counts(census: &Census) -> BTreeMap<Name, (u64, u64)> {
    let rows = census.classes.iter();
    rows.map(|class| (class.name.clone(), (class.survivors.count, class.survivors.amount))).collect()
}

/// The objects that one or more links of a kind lead to.
fn reached(heap: &FakeHeap, mut from: Vec<usize>, is_followed: impl Fn(&str) -> bool) -> BTreeSet<usize> {
    let mut reached = BTreeSet::new();
    while let Some(object) = from.pop() {
        let links = heap.objects[object].links().into_iter().filter(|(name, _)| is_followed(name));
        from.extend(links.map(|(_, target)| target).filter(|&target| reached.insert(target)));
    }
    reached
}

fn is_true_chain(heap: &FakeHeap, links: &[Name], class: &Name) -> bool {
    let root = (0..heap.roots.len()).filter(|&index| root_name(index) == *links[0]);
    let mut objects: Vec<_> = root.map(|index| heap.roots[index]).collect();
    for link in &links[1..] {
        objects = reached(heap, objects, |name| name == &**link).into_iter().collect();
    }
    objects.into_iter().any(|object| class_of(heap, object) == *class)
}

/// Objects that refer to each other in any way, and the roots among them.
fn graph() -> impl Strategy<Value = (Vec<Made>, Vec<usize>)> {
    (1..80usize).prop_flat_map(|count| {
        let references = |lengths| prop::collection::vec(prop::option::weighted(0.4, 0..count), lengths);
        let object = prop_oneof![
            1 => (0..20_000u32).prop_map(Made::Bytes),
            1 => references(0..12).prop_map(Made::Array),
            6 => references(1..9).prop_map(Made::Instance),
        ];
        (prop::collection::vec(object, count), prop::collection::vec(0..count, 0..4))
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_still_heap_is_counted_whole_and_just_what_is_reachable_has_a_holder((objects, roots) in graph()) {
        let heap = FakeHeap::new(objects, roots.clone(), Vec::new());
        let (census, holders) = take(&heap).unwrap();
        prop_assert_eq!((counts(&census), census.coverage()), (true_counts(&heap), 1.0));
        let reachable = reached(&heap, roots.clone(), |_| true).into_iter().chain(roots);
        let classes: BTreeSet<_> = reachable.map(|object| class_of(&heap, object)).collect();
        prop_assert_eq!(holders.keys().cloned().collect::<BTreeSet<_>>(), classes);
        for (class, (links, _)) in &holders {
            prop_assert!(is_true_chain(&heap, links, class), "{class}: {links:?}");
        }
    }

    #[test]
    fn collections_leave_nothing_counted_twice_and_no_false_link(
        (objects, roots) in graph(),
        restlessness in prop_oneof![0.0..0.1, 0.0..1.0],
    ) {
        let mut heap = FakeHeap::new(objects, roots, Vec::new());
        heap.restlessness = restlessness;
        let Ok((census, holders)) = take(&heap) else {
            prop_assert!(restlessness > 0.1, "a collector that mostly rests must not thwart it");
            return Ok(());
        };
        let truth = true_counts(&heap);
        let counts = counts(&census);
        prop_assert!(counts.iter().all(|(class, counted)| *counted <= truth[class]), "{counts:?} {truth:?}");
        prop_assert_eq!(census.read_bytes, counts.values().map(|&(_, bytes)| bytes).sum::<u64>());
        prop_assert_eq!(census.coverage() == 1.0, counts == truth);
        for (class, (links, _)) in &holders {
            prop_assert!(is_true_chain(&heap, links, class), "{class}: {links:?}");
        }
    }

    #[test]
    fn a_damaged_heap_gives_no_more_than_it_has(
        (objects, roots) in graph(),
        damage in prop::collection::vec(
            (0.0..1.0, prop_oneof![0..40u32, any::<u32>(), Just(u32::MAX), (0..999u32).prop_map(|word| FakeHeap::START as u32 + 4 * word)]),
            1..300,
        ),
        restlessness in prop_oneof![Just(0.0), 0.0..0.05],
    ) {
        let mut heap = FakeHeap::new(objects, roots, damage);
        heap.restlessness = restlessness;
        let (census, _) = take(&heap).unwrap();
        let bytes: u64 = census.classes.iter().map(|class| class.all_bytes()).sum();
        prop_assert!(bytes == census.read_bytes && bytes <= census.used_bytes);
    }
}

/// Two arrays hold objects of one class, and the one that is found first has fewer.
fn two_holders(few: usize, many: usize) -> FakeHeap {
    let arrays = [2..2 + few, 2 + few..2 + few + many].map(|held| Made::Array(held.map(Some).collect()));
    let held = std::iter::repeat_n(Made::Instance(vec![None; 5]), few + many);
    FakeHeap::new(arrays.into_iter().chain(held).collect(), vec![0, 1], Vec::new())
}

#[test]
fn the_holder_of_most_wins_though_only_a_sample_of_it_is_followed() {
    let (_, holders) = take(&two_holders(4000, 20_000)).unwrap();
    let (links, bytes) = &holders["Size32"];
    assert_eq!(*links, ["Main.ROOT1".into(), "Object[]".into()]);
    assert_eq!(bytes.round(), 32.0 * 20_000.0);
}

#[test]
fn a_long_list_is_followed_to_its_end_and_its_link_is_named_once() {
    const NODES: usize = 50_000;
    let nodes = (1..=NODES).map(|next| Made::Instance(vec![Some(next)]));
    let (_, holders) =
        take(&FakeHeap::new(nodes.chain([Made::Bytes(8)]).collect(), vec![0], Vec::new())).unwrap();
    assert_eq!(holders["byte[]"].0, ["Main.ROOT0".into(), "Size16.at12".into()]);
    assert_eq!(holders["Size16"].1, 16.0 * NODES as f64);
}

#[test]
fn the_first_estimate_is_near_and_reads_little() {
    let objects = (0..60_000).map(|index| match index % 3 {
        0 => Made::Bytes(2000),
        _ => Made::Instance(vec![None; 5]),
    });
    let heap = FakeHeap::new(objects.collect(), Vec::new(), Vec::new());
    let mut scanner = Scanner::default();
    let count = estimate(&heap, &mut scanner, &heap.picture().unwrap()).unwrap();
    let census = census_of(&count, &scanner.classes);
    assert!(census.coverage() < 0.15);
    let truth = true_counts(&heap);
    for (class, (objects, _)) in counts(&census) {
        assert!(objects.abs_diff(truth[&class].0) < truth[&class].0 / 10, "{objects} of {class}");
    }
}

#[test]
fn a_cancelled_census_ends_at_its_next_breath() {
    let heap = two_holders(10, 10);
    let mut scanner = Scanner::default();
    assert_eq!(count(&heap, &mut Breaths(0), &mut scanner).err(), Some(Stop::Cancelled));
    let count = count(&heap, &mut Breaths(u64::MAX), &mut scanner).unwrap();
    let traced = trace(&heap, &mut Breaths(1), &mut scanner.classes, &count, Breadth::USUAL);
    assert_eq!(traced.err(), Some(Stop::Cancelled));
}
