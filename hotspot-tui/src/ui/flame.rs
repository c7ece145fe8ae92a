//! A flame graph, with its root at the top.

use ratatui::{buffer::Buffer, layout::Rect, text::Line, widgets::Widget};

use super::{
    fit,
    keys::Action,
    mouse::{Click, Clickable},
    tabs::Place,
    theme,
};
use crate::{
    friendly::readable,
    model::{share, tree::Tree},
    units::percent,
    view::{Shape, stacks::amount},
};

/// From `node` up to `root`, or to the tree's own root.
fn path(tree: &Tree, root: usize, node: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(node), move |&at| (at != root && at != 0).then(|| tree.nodes[at].parent))
}

/// The node that a key leads to.
pub fn neighbour(tree: &Tree, root: usize, node: usize, action: Action, page: usize) -> usize {
    let descend = |steps: usize| {
        std::iter::successors(Some(node), |&at| tree.nodes[at].children.first().copied())
            .take(steps.saturating_add(1))
            .last()
    };
    let beside = |step: isize| {
        // The nearest ancestor that has a sibling on that side.
        path(tree, root, node).filter(|&at| at != root && at != 0).find_map(|at| {
            let siblings = &tree.nodes[tree.nodes[at].parent].children;
            siblings
                .get(siblings.iter().position(|&sibling| sibling == at)?.checked_add_signed(step)?)
                .copied()
        })
    };
    match action {
        Action::Up => path(tree, root, node).take(2).last(),
        Action::PageUp => path(tree, root, node).take(page + 1).last(),
        Action::Top => Some(root),
        Action::Down => descend(1),
        Action::PageDown => descend(page),
        Action::Left => beside(-1),
        Action::Right => beside(1),
        _ => descend(usize::MAX),
    }
    .unwrap_or(node)
}

pub fn draw(buffer: &mut Buffer, area: Rect, tree: &Tree, place: &mut Place, clickable: &mut Clickable) {
    let Shape::Tree(view) = place.page.kind.shape else { return };
    let Some(rows) = usize::from(area.height).checked_sub(1).filter(|&rows| rows > 0) else { return };
    let root = place.flame_root.and_then(|id| tree.find(id)).unwrap_or(0);
    let selected = if path(tree, root, place.index).any(|at| at == root) { place.index } else { root };
    let selected_depth = path(tree, root, selected).count() - 1;
    place.index = selected;
    place.scroll = place
        .scroll
        .clamp((selected_depth + 1 + rows / 4).saturating_sub(rows).min(selected_depth), selected_depth);

    let filter = &place.lens.filter;
    let per_cell = tree.nodes[root].total.max(1) as f64 / f64::from(area.width);
    let mut pending = vec![(root, 0, 0.0)];
    while let Some((index, depth, mut start)) = pending.pop() {
        let node = &tree.nodes[index];
        let [left, right] = [start, start + node.total as f64]
            .map(|edge: f64| ((edge / per_cell).round() as u16).min(area.width));
        if right == left || depth >= place.scroll + rows {
            continue;
        }
        if let Some(row) = depth.checked_sub(place.scroll) {
            let mut style = theme::flame(node.frame.method.hash, !node.frame.method.signature.is_empty());
            if !filter.is_empty() && filter.accepts(&node.frame.method.name) {
                style = theme::found().reversed();
            }
            let width = usize::from(right - left);
            let cell = Rect::new(area.x + left, area.y + row as u16, right - left, 1);
            clickable.add(cell, Click::Item(index));
            let label = if width > 4 {
                fit::name(&readable(&node.frame.method.name), width - 1)
            } else {
                String::new()
            };
            let (edge, style) =
                if index == selected { ('▶', theme::SELECTED.bold()) } else { ('▏', style) };
            Line::styled(format!("{edge}{label}"), style).render(cell, buffer);
        }
        for &child in &node.children {
            pending.push((child, depth + 1, start));
            start += tree.nodes[child].total as f64;
        }
    }

    let node = &tree.nodes[selected];
    let whole = tree.nodes[0].total;
    let mut status = format!("{} {} ", percent(share(node.total, whole)), amount(view, node.total).show());
    if !filter.is_empty() {
        status = format!(
            "[{} match] {status}",
            percent(share(tree.matching(|method| filter.accepts(&method.name)), whole))
        );
    }
    let name =
        fit::name(&readable(&node.frame.method.name), usize::from(area.width).saturating_sub(status.len()));
    Line::styled(status + &name, theme::STRONG)
        .render(Rect { y: area.bottom() - 1, height: 1, ..area }, buffer);
}
