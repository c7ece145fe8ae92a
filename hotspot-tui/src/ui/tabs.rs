//! The tabs, their pages, and where the user is in each.

use crate::{
    model::{Name, tree::Tree},
    view::{Lens, Page, Shape, Table},
};

/// One page, and how it is being looked at.
pub struct Place {
    pub page: Page,
    /// The row that was drilled into to get here.
    pub crumb: Option<Name>,
    pub lens: Lens,
    /// A row's id, or a flame graph node's. Until the user moves, the top row is selected.
    pub selected: Option<u64>,
    pub index: usize,
    pub scroll: usize,
    pub sort: Option<usize>,
    pub is_inverted: bool,
    /// The node that a flame graph is zoomed into, if one is shown.
    pub flame_root: Option<u64>,
    /// Coming here has narrowed every tab to a thread, and going back undoes that.
    pub has_narrowed: bool,
}

impl Place {
    pub fn new(page: Page, lens: Lens) -> Self {
        Self {
            page,
            crumb: None,
            lens,
            selected: None,
            index: 0,
            scroll: 0,
            sort: None,
            is_inverted: false,
            flame_root: None,
            has_narrowed: false,
        }
    }

    pub fn is_tree(&self) -> bool {
        matches!(self.page.kind.shape, Shape::Tree(_))
    }
}

pub struct Tab {
    pub title: &'static str,
    pub short_title: &'static str,
    pub pages: Vec<Place>,
    pub current: usize,
    pub drilled: Vec<Place>,
}

impl Tab {
    pub fn place(&self) -> &Place {
        self.drilled.last().unwrap_or(&self.pages[self.current])
    }

    pub fn place_mut(&mut self) -> &mut Place {
        self.drilled.last_mut().unwrap_or(&mut self.pages[self.current])
    }
}

pub enum Body {
    Table(Table),
    Flame(Tree),
}
