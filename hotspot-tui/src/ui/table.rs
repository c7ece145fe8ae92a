//! Draws a table.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::{Line, Span},
    widgets::Widget,
};
use unicode_width::UnicodeWidthStr;

use super::{
    fit,
    keys::Action,
    mouse::{Click, Clickable},
    theme,
};
use crate::view::{Alignment, Cell, Column, Row, Table, waits};

/// Figures make way until the names have this much room, or a third of a wide screen.
const NAME_WIDTH: usize = 22;
const PERCENT_WIDTH: usize = 6;
/// Columns of such texts get twice the room on such a screen.
const LONG_TEXT_WIDTH: usize = 20;
const WIDE_SCREEN: usize = 140;

#[derive(Default, Clone, Copy)]
pub struct Viewport {
    pub first: usize,
    pub selected: Option<usize>,
    pub is_inverted: bool,
    /// How many items come before the table's first row.
    pub items_before: usize,
}

struct FittedColumn {
    index: usize,
    width: usize,
}

/// The columns that fit, the name's last.
fn columns(table: &Table, width: usize) -> Vec<FittedColumn> {
    let Some((_, figures)) = table.columns.split_last() else { return Vec::new() };
    let fit = |(index, column): (usize, &Column)| {
        let is_widened = column.width >= LONG_TEXT_WIDTH && width >= WIDE_SCREEN;
        FittedColumn { index, width: if is_widened { 2 * column.width } else { column.width } }
    };
    let mut kept: Vec<_> = figures.iter().enumerate().map(fit).collect();
    let used = |kept: &[FittedColumn]| kept.iter().map(|column| column.width + 1).sum::<usize>() + 1;
    let wanted = NAME_WIDTH.max(width / 3).min(width / 2);
    while used(&kept) + wanted > width
        && let Some(last) = kept.iter().rposition(|column| Some(column.index) != table.sorted_by)
    {
        kept.remove(last);
    }
    kept.push(FittedColumn { index: figures.len(), width: width.saturating_sub(used(&kept)) });
    kept
}

fn put(buffer: &mut Buffer, area: Rect, text: &str, is_right: bool, style: Style) {
    let indent = if is_right { usize::from(area.width).saturating_sub(text.width()) as u16 } else { 0 };
    if !area.is_empty() {
        buffer.set_stringn(area.x + indent, area.y, text, (area.width - indent).into(), style);
    }
}

fn name(row: &Row, text: &str, least_indent: usize, is_tree: bool, width: usize) -> String {
    let mark = match row.is_open {
        Some(true) if row.is_run => "▿ ",
        Some(true) => "▾ ",
        Some(false) => "▸ ",
        None if is_tree => "  ",
        None => "",
    };
    let indent = " ".repeat(((row.indent - least_indent) * if is_tree { 1 } else { 2 }).min(width / 2));
    format!("{indent}{mark}{}", fit::name(text, width.saturating_sub(indent.len() + mark.width())))
}

pub fn draw(buffer: &mut Buffer, area: Rect, table: &Table, position: Viewport, clickable: &mut Clickable) {
    let columns = columns(table, area.width.into());
    let cells = |y: u16| {
        let mut x = area.x;
        columns.iter().map(move |&FittedColumn { index, width }| {
            x += u16::from(index + 1 == table.columns.len());
            let cell = Rect::new(x, y, width as u16, 1).intersection(area);
            x = x.saturating_add(width as u16 + 1);
            (index, cell, table.columns[index].alignment == Alignment::Right)
        })
    };
    for (index, cell, is_right) in cells(area.y) {
        clickable.add(cell, Click::Does(Action::SortBy(index)));
        let title = table.columns[index].title;
        let is_sorted = table.sorted_by == Some(index) && position.selected.is_some();
        let mark = if !is_sorted || title.width() >= cell.width.into() {
            ""
        } else if position.is_inverted {
            "▴"
        } else {
            "▾"
        };
        put(
            buffer,
            cell,
            &format!("{title}{mark}"),
            is_right,
            if is_sorted { theme::STRONG.underlined() } else { theme::STRONG },
        );
    }
    let visible = || {
        table.rows.iter().enumerate().skip(position.first).take(usize::from(area.height).saturating_sub(1))
    };
    let is_tree = visible().any(|(_, row)| row.is_open.is_some() || row.parent.is_some());
    // Deep in a tree, the indentation that all visible rows share is left out.
    let least_indent = visible().map(|(_, row)| row.indent).min().filter(|_| is_tree).unwrap_or(0);
    for ((number, row), y) in visible().zip(area.y + 1..) {
        clickable.add(Rect::new(area.x, y, area.width, 1), Click::Item(position.items_before + number));
        let is_selected = position.selected == Some(number);
        for (index, cell, is_right) in cells(y) {
            let value = &row.cells[index];
            let width = usize::from(cell.width);
            match value {
                Cell::Share(part) if width > PERCENT_WIDTH => {
                    put(
                        buffer,
                        Rect { width: PERCENT_WIDTH as u16, ..cell },
                        &value.show(),
                        true,
                        Style::new(),
                    );
                    let bar = Rect { x: cell.x + PERCENT_WIDTH as u16 + 1, ..cell }.intersection(cell);
                    put(buffer, bar, &fit::bar(*part, bar.width.into()), false, theme::accent());
                }
                Cell::Stacked(time) => {
                    let piece = |(kind, cells)| {
                        Span::styled(waits::letter(kind).to_string().repeat(cells), theme::wait(kind))
                    };
                    Line::from_iter(waits::pieces(time, width).map(piece)).render(cell, buffer);
                }
                Cell::Text(_) if index + 1 == table.columns.len() => put(
                    buffer,
                    cell,
                    &name(row, &value.show(), least_indent, is_tree, width),
                    false,
                    Style::new(),
                ),
                Cell::Text(_) => put(buffer, cell, &fit::name(&value.show(), width), is_right, Style::new()),
                Cell::Missing => put(buffer, cell, "-", is_right, theme::QUIET),
                _ => put(buffer, cell, &fit::head(&value.show(), width), is_right, Style::new()),
            }
        }
        if is_selected {
            buffer.set_style(Rect::new(area.x, y, area.width, 1), theme::SELECTED);
        }
    }
}
