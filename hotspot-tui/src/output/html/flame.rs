//! The data of the flame graphs, which `assets/report.js` draws.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{
    friendly::readable,
    model::{
        Depth, Frame, FrameKind, Merge, Scene, StackKey, StackView,
        own_code::Rank,
        per_second, share, sum,
        tree::{Grouping, Node, Tree},
    },
    view::stacks,
};

const GRAPHS: [(StackView, &str); 6] = [
    (StackView::Calls, "CPU"),
    (StackView::Waits, "Waits"),
    (StackView::Alloc, "Allocation"),
    (StackView::Locks, "Locks"),
    (StackView::Exceptions, "Exceptions"),
    (StackView::Memory, "Growth outside the heap"),
];
/// Smaller frames stay in their callers' totals. The first of these is taken that leaves few enough.
const LEAST_SHARES: [f64; 5] = [0.0001, 0.001, 0.01, 0.1, 0.5];
const MAX_FRAMES: usize = 200_000;
const MAX_NAME_CHARACTERS: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Own,
    Framework,
    Label,
    Native,
    Kernel,
}

#[derive(Serialize)]
struct Graph {
    unit: &'static str,
    is_diff: bool,
    least_share: f64,
    names: Vec<(String, Kind)>,
    /// Callers first: the depth, an index into `names`, and the amount in a second before and after.
    frames: Vec<(usize, usize, f32, f32)>,
}

/// One snapshot's stacks.
struct Side<'a> {
    scene: &'a Scene<'a>,
    /// The second has the VM's own threads, by pool, as no Java frame tells them apart.
    trees: [Tree; 2],
    duration_ns: u64,
}

impl<'a> Side<'a> {
    fn new(scene: &'a Scene, view: StackView) -> Self {
        let mut known = FxHashMap::default();
        let mut parts = [Vec::new(), Vec::new()];
        for (site, cost) in scene.profile(view).iter() {
            let has_java = site.stack.fold(&mut known, false, |outer, frame| outer || frame.kind.is_java());
            // A lock's address differs from one run to the next.
            let class = site.subject.rsplit_once('@').filter(|_| view == StackView::Locks);
            let stack = match class.map_or(&*site.subject, |(class, _)| class) {
                "" => site.stack.clone(),
                subject => site.stack.with(Frame::label(subject)),
            };
            parts[usize::from(!has_java && view == StackView::Calls)]
                .push((StackKey { stack, ..site.clone() }, cost));
        }
        let tree = |part: usize, grouping| {
            Tree::of(parts[part].iter().map(|(site, cost)| (site, *cost)), grouping, Depth::Native)
        };
        let duration_ns = match view {
            StackView::Calls => scene.calls().duration_ns,
            _ => scene.figures.duration_ns,
        };
        Self { scene, trees: [tree(0, Grouping::Merged), tree(1, Grouping::Pools)], duration_ns }
    }

    fn total(&self) -> u64 {
        sum(self.trees.iter().map(|tree| tree.nodes[0].total))
    }

    fn kind(&self, frame: &Frame) -> Kind {
        match (frame.kind, self.scene.snapshot.own_code.rank(frame)) {
            (FrameKind::Foreign, _) => Kind::Native,
            (FrameKind::Kernel, _) => Kind::Kernel,
            (_, Rank::NotJava) => Kind::Label,
            (_, Rank::Jdk | Rank::Library) => Kind::Framework,
            (_, Rank::PerhapsOwn | Rank::Own) => Kind::Own,
        }
    }
}

/// One of the nodes that have the same path of friendly names.
#[derive(Clone, Copy)]
struct Alike<'a> {
    side: usize,
    tree: &'a Tree,
    node: &'a Node,
}

/// The last side is the one from after. `None` if too many frames have the `least_share`.
fn merge(sides: &[Side], unit: &'static str, least_share: f64) -> Option<Graph> {
    let mut graph =
        Graph { unit, is_diff: sides.len() > 1, least_share, names: Vec::new(), frames: Vec::new() };
    let mut numbers = FxHashMap::default();
    let mut shown = FxHashMap::<u64, String>::default();
    let roots = sides.iter().enumerate().flat_map(|(side, Side { trees, .. })| {
        trees.iter().map(move |tree| Alike { side, tree, node: &tree.nodes[0] })
    });
    let mut pending: Vec<(usize, String, Vec<Alike>)> = vec![(0, "all".to_owned(), roots.collect())];
    while let Some((depth, name, alike)) = pending.pop() {
        let mut totals = vec![0; sides.len()];
        alike.iter().for_each(|one| totals[one.side].merge(&one.node.total));
        if sides.iter().zip(&totals).all(|(side, &total)| share(total, side.total()) < least_share) {
            continue;
        }
        (graph.frames.len() < MAX_FRAMES).then_some(())?;
        let kind = sides[alike[0].side].kind(&alike[0].node.frame);
        let number = *numbers.entry((name.clone(), kind)).or_insert_with(|| {
            graph.names.push((name, kind));
            graph.names.len() - 1
        });
        let [before, after] =
            [0, sides.len() - 1].map(|side| per_second(totals[side], sides[side].duration_ns) as f32);
        graph.frames.push((depth, number, before, after));

        let mut callees = BTreeMap::<String, Vec<Alike>>::new();
        for one in alike {
            for node in one.node.children.iter().map(|&child| &one.tree.nodes[child]) {
                let method = &node.frame.method;
                let name = shown
                    .entry(method.hash)
                    .or_insert_with(|| readable(&method.name).chars().take(MAX_NAME_CHARACTERS).collect());
                callees.entry(name.clone()).or_default().push(Alike { node, ..one });
            }
        }
        pending.extend(callees.into_iter().rev().map(|(name, alike)| (depth + 1, name, alike)));
    }
    Some(graph)
}

/// With a snapshot from `before`, they are differential.
pub fn graphs(before: Option<&Scene>, after: &Scene) -> Markup {
    let graph = |view: StackView| {
        let scenes = || before.into_iter().chain([after]);
        scenes()
            .all(|scene| scene.has_details(view.into()))
            .then_some(())
            .ok_or("There is none, since a snapshot lacks this view.")?;
        let sides: Vec<_> = scenes().map(|scene| Side::new(scene, view)).collect();
        let graph = LEAST_SHARES
            .iter()
            .find_map(|&least| merge(&sides, stacks::unit(view), least))
            .filter(|graph| !graph.frames.is_empty());
        graph.and_then(|graph| serde_json::to_string(&graph).ok()).ok_or("No stack was taken.")
    };
    html! {
        noscript { p { "The flame graphs need JavaScript." } }
        div.controls {
            nav { @for (_, title) in GRAPHS { button type="button" { (title) } } }
            input #search type="search" placeholder="Search" aria-label="Search the frames";
            label { input #fold type="checkbox" checked; " Fold frameworks" }
            label { input #native type="checkbox"; " Native frames" }
            @if before.is_some() { label { input #before type="checkbox"; " Widths from before" } }
        }
        p.quiet {
            "Callers are above. Click a frame to zoom, and one above it to go back. "
            @if before.is_some() { "Red has grown and blue has shrunk, per second. What is gone shows with the widths from before." }
            @else { "Your own code is orange." }
        }
        p #status { }
        @for (view, _) in GRAPHS {
            @match graph(view) {
                Ok(data) => div.flame data-graph=(data) {},
                Err(why) => div.flame { p.quiet { (why) } },
            }
        }
    }
}
