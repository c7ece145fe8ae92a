//! Draws the README's picture: the real dashboard on the demo, cell by cell, as SVG.

use anyhow::{Result, anyhow, bail, ensure};
use quick_xml::escape::escape;
use vt100::{Cell, Color, Screen};
use xshell::Shell;

use crate::{jdks, programs, terminal::Terminal, tools};

const COLUMNS: u16 = 100;
const ROWS: u16 = 28;
/// In pixels.
const CELL_WIDTH: u16 = 9;
const CELL_HEIGHT: u16 = 18;
const INK: &str = "#d8dee4";
const PAPER: &str = "#15191e";
/// Black, red, green, yellow, blue, magenta, cyan and white.
const PALETTE: [&str; 8] = [PAPER, "#f4716b", "#69c779", "#e0bb55", "#6ca8f0", "#c895ea", "#56c8d2", INK];
/// Drawn as boxes, since fonts leave gaps between them.
const EIGHTHS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
/// Long enough to fill the timelines.
const SECONDS: f64 = 65.0;

fn paint(colour: Color, default: &'static str) -> Result<&'static str> {
    match colour {
        Color::Default => Ok(default),
        Color::Idx(index @ 0..8) => Ok(PALETTE[usize::from(index)]),
        other => bail!("the picture's palette lacks {other:?}: add it"),
    }
}

#[derive(PartialEq)]
struct Look {
    ink: &'static str,
    paper: &'static str,
    is_bold: bool,
    is_dim: bool,
    /// The height of a bar, in eighths of the cell.
    bar: Option<usize>,
}

impl Look {
    fn of(cell: &Cell) -> Result<Self> {
        let (ink, paper) = (paint(cell.fgcolor(), INK)?, paint(cell.bgcolor(), PAPER)?);
        let (ink, paper) = if cell.inverse() { (paper, ink) } else { (ink, paper) };
        let bar = EIGHTHS.iter().position(|&bar| bar == cell.contents()).map(|index| index + 1);
        Ok(Self { ink, paper, is_bold: cell.bold(), is_dim: cell.dim(), bar })
    }

    /// `text` has a character for each cell, from `column` on.
    fn draw(&self, text: &str, column: usize, row: u16) -> String {
        let Self { ink, paper, .. } = self;
        let (x, width) = (column * usize::from(CELL_WIDTH), text.chars().count() * usize::from(CELL_WIDTH));
        let bottom = (row + 1) * CELL_HEIGHT;
        let block = |fill: &str, eighths: usize| {
            let height = eighths as f64 / 8.0 * f64::from(CELL_HEIGHT);
            let y = f64::from(bottom) - height;
            format!("<rect x='{x}' y='{y}' width='{width}' height='{height}' fill='{fill}'/>\n")
        };
        let behind = if *paper == PAPER { String::new() } else { block(paper, 8) };
        let weight = if self.is_bold { " font-weight='bold'" } else { "" };
        let opacity = if self.is_dim { " opacity='.6'" } else { "" };
        let baseline = bottom - CELL_HEIGHT / 4;
        behind
            + &match self.bar {
                Some(eighths) => block(ink, eighths),
                None if text.trim().is_empty() => String::new(),
                None => format!(
                    "<text x='{x}' y='{baseline}' textLength='{width}' fill='{ink}'{weight}{opacity} xml:space='preserve'>{}</text>\n",
                    escape(text)
                ),
            }
    }
}

fn draw(screen: &Screen) -> Result<String> {
    let (width, height) = ((COLUMNS + 2) * CELL_WIDTH, (ROWS + 1) * CELL_HEIGHT);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
         font-family='ui-monospace, Menlo, Consolas, monospace' font-size='15'>\n\
         <rect width='100%' height='100%' rx='6' fill='{PAPER}'/>\n<g transform='translate({CELL_WIDTH} {CELL_WIDTH})'>\n"
    );
    for row in 0..ROWS {
        let cells = (0..COLUMNS).filter_map(|column| screen.cell(row, column));
        let cells = cells.map(|cell| Ok((Look::of(cell)?, cell.contents().chars().next().unwrap_or(' '))));
        let mut column = 0;
        for run in cells.collect::<Result<Vec<_>>>()?.chunk_by(|left, right| left.0 == right.0) {
            svg += &run[0].0.draw(&run.iter().map(|cell| cell.1).collect::<String>(), column, row);
            column += run.len();
        }
    }
    Ok(svg + "</g>\n</svg>\n")
}

pub fn run(shell: &Shell) -> Result<()> {
    ensure!(tools::is_root(), "the picture is of the real dashboard, which needs root: run this with sudo");
    let binary = programs::build(shell)?;
    let home = format!("JAVA_HOME={}", jdks::home(shell, 21)?.display());
    let mut terminal = Terminal::run(&["env", &home, &binary.to_string_lossy(), "demo"], tools::root());
    terminal.resize(COLUMNS, ROWS);
    terminal.wait_for("Demo$Inventory");
    programs::pause(SECONDS);
    let svg = draw(terminal.screen.lock().map_err(|_| anyhow!("reading the screen has panicked"))?.screen());
    terminal.press("q");
    ensure!(terminal.exit_code() == 0, "the demo has failed:\n{}", terminal.text());
    Ok(shell.write_file("docs/dashboard.svg", svg?)?)
}
