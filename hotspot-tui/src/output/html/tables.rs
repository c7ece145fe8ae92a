//! The text report's tables, as HTML.

use maud::{Markup, html};

use crate::{
    friendly::readable,
    output::text::histogram_table,
    view::{Alignment, Cell, Panel, Section, Table},
};

const ROWS_SHOWN: usize = 50;

/// Nothing if it has no rows.
pub fn table(title: &str, table: &Table, top: usize) -> Markup {
    html! {
        @if !table.rows.is_empty() {
            h3 { (title) }
            div.scrolls { table {
                tr { @for column in &table.columns { th.figure[column.alignment == Alignment::Right] { (column.title) } } }
                @for row in table.rows.iter().take(top) {
                    tr {
                        @for (cell, column) in row.cells.iter().zip(&table.columns) {
                            td.figure[column.alignment == Alignment::Right].name[column.alignment == Alignment::Name] {
                                @if row.indent != 0 && column.alignment == Alignment::Name { ("\u{2003}".repeat(row.indent.min(20))) }
                                (cell.show())
                                @if let Cell::Share(part) = cell { meter value=(format!("{part:.3}")) {} }
                            }
                        }
                    }
                }
            } }
            @if table.rows.len() > top { p.quiet { "and " (table.rows.len() - top) " more" } }
        }
    }
}

fn panel(panel: Panel) -> Markup {
    match panel {
        Panel::Table(title, rows) => table(title, &rows, ROWS_SHOWN),
        Panel::Histogram(title, values, unit) => table(title, &histogram_table(&values, unit), usize::MAX),
        Panel::Note(..) | Panel::Timeline(..) => html! {},
    }
}

pub fn section(section: Section) -> Markup {
    match section {
        Section::Table(title, rows) => table(title, &rows, ROWS_SHOWN),
        Section::WholeTable(title, rows) => table(title, &rows, usize::MAX),
        Section::Panels(panels) => html! { @for each in panels { (panel(each)) } },
        // The flame graphs have them all.
        Section::Stacks(_) => html! {},
        Section::Line(line) | Section::Paragraph(line) => html! { p { (readable(&line)) } },
    }
}
