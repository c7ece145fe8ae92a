//! The one table of keys. Handling, the footer and the help are all drawn from it.

use crossterm::event::{KeyCode, KeyCode::*, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Tab(usize),
    NextTab,
    PreviousTab,
    NextPage,
    /// These three come only from a click.
    Page(usize),
    SortBy(usize),
    Time(crate::model::Span),
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Top,
    Bottom,
    Drill,
    Back,
    Pause,
    Earlier,
    Later,
    ZoomIn,
    ZoomOut,
    EarlierFinding,
    LaterFinding,
    List,
    Save,
    Filter,
    Sort,
    Invert,
    Window,
    Reset,
    Flame,
    Native,
    Group,
    Exact,
    Ask,
    Census,
    FullSpeed,
    Help,
    Suspend,
    Quit,
}

#[derive(Clone, Copy)]
pub struct Hint {
    pub key: &'static str,
    pub word: &'static str,
}

pub struct Binding {
    pub keys: &'static str,
    pub help: &'static str,
    /// The footer shows it while the first action applies.
    pub hint: Option<Hint>,
    pub actions: &'static [(KeyCode, Action)],
}

// As a terminal sends them.
const CTRL_R: KeyCode = Char('\x12');
const CTRL_C: KeyCode = Char('\x03');
const CTRL_Z: KeyCode = Char('\x1a');

#[rustfmt::skip]
pub const BINDINGS: &[Binding] = &[
    Binding { keys: "?", help: "This help", hint: Some(Hint { key: "?", word: "help" }), actions: &[(Char('?'), Action::Help)] },
    Binding { keys: "q, Ctrl-C; Ctrl-Z", help: "Quit; detach and suspend", hint: Some(Hint { key: "q", word: "quit" }), actions: &[(Char('q'), Action::Quit), (CTRL_C, Action::Quit), (CTRL_Z, Action::Suspend)] },
    Binding { keys: "1-9, 0, Tab, Shift-Tab", help: "Choose a tab; again for its top", hint: None, actions: &[
        (Tab, Action::NextTab), (BackTab, Action::PreviousTab),
        (Char('1'), Action::Tab(0)), (Char('2'), Action::Tab(1)), (Char('3'), Action::Tab(2)), (Char('4'), Action::Tab(3)),
        (Char('5'), Action::Tab(4)), (Char('6'), Action::Tab(5)), (Char('7'), Action::Tab(6)), (Char('8'), Action::Tab(7)),
        (Char('9'), Action::Tab(8)), (Char('0'), Action::Tab(9)),
    ] },
    Binding { keys: "v", help: "Next list of this tab", hint: Some(Hint { key: "v", word: "list" }), actions: &[(Char('v'), Action::NextPage)] },
    Binding { keys: "F, c", help: "Heap: census at full speed; cancel or start it", hint: Some(Hint { key: "F/c", word: "fast/stop" }), actions: &[(Char('F'), Action::FullSpeed), (Char('c'), Action::Census)] },
    Binding { keys: "arrows, h j k l, wheel", help: "Move; fold and unfold a tree, and its ⋯ of frameworks", hint: None, actions: &[
        (Up, Action::Up), (Char('k'), Action::Up), (Down, Action::Down), (Char('j'), Action::Down),
        (Left, Action::Left), (Char('h'), Action::Left), (Right, Action::Right), (Char('l'), Action::Right),
    ] },
    Binding { keys: "PgUp, PgDn, g, G", help: "Move by a page; to the top, the bottom", hint: None, actions: &[
        (PageUp, Action::PageUp), (PageDown, Action::PageDown),
        (Char('g'), Action::Top), (Home, Action::Top), (Char('G'), Action::Bottom), (End, Action::Bottom),
    ] },
    Binding { keys: "Enter, a second click", help: "Drill down; narrow to a thread; unfold; zoom", hint: Some(Hint { key: "Enter", word: "open" }), actions: &[(Enter, Action::Drill)] },
    Binding { keys: "Esc, right click", help: "Go back; clear the filter; show all threads", hint: Some(Hint { key: "Esc", word: "back" }), actions: &[(Esc, Action::Back)] },
    Binding { keys: "Space", help: "Pause the view; collection goes on", hint: Some(Hint { key: "Space", word: "pause" }), actions: &[(Char(' '), Action::Pause)] },
    Binding { keys: "< >", help: "Recording: the finding before, and the next", hint: Some(Hint { key: "< >", word: "finding" }), actions: &[(Char('>'), Action::LaterFinding), (Char('<'), Action::EarlierFinding)] },
    Binding { keys: "+ -", help: "Recording: choose a shorter or a longer time", hint: Some(Hint { key: "+ -", word: "zoom" }), actions: &[(Char('+'), Action::ZoomIn), (Char('='), Action::ZoomIn), (Char('-'), Action::ZoomOut)] },
    Binding { keys: "[ ]", help: "Step through the past", hint: Some(Hint { key: "[ ]", word: "time" }), actions: &[(Char('['), Action::Earlier), (Char(']'), Action::Later)] },
    Binding { keys: "J", help: "Recording: the list of its JVMs", hint: Some(Hint { key: "J", word: "JVMs" }), actions: &[(Char('J'), Action::List)] },
    Binding { keys: "f", help: "Tree or flame graph", hint: Some(Hint { key: "f", word: "flame" }), actions: &[(Char('f'), Action::Flame)] },
    Binding { keys: "n", help: "Show or hide native and kernel frames", hint: Some(Hint { key: "n", word: "native" }), actions: &[(Char('n'), Action::Native)] },
    Binding { keys: "p", help: "Tree merged, by thread or by pool", hint: Some(Hint { key: "p", word: "threads" }), actions: &[(Char('p'), Action::Group)] },
    Binding { keys: "/", help: "Filter; search a flame graph (* is a wildcard)", hint: Some(Hint { key: "/", word: "filter" }), actions: &[(Char('/'), Action::Filter)] },
    Binding { keys: "t", help: "Time window: all, 1 s, 10 s, 60 s", hint: Some(Hint { key: "t", word: "window" }), actions: &[(Char('t'), Action::Window)] },
    Binding { keys: "w", help: "Write a snapshot in the current folder", hint: Some(Hint { key: "w", word: "save" }), actions: &[(Char('w'), Action::Save)] },
    Binding { keys: "s, I", help: "Next sort column; invert the order", hint: Some(Hint { key: "s", word: "sort" }), actions: &[(Char('s'), Action::Sort), (Char('I'), Action::Invert)] },
    Binding { keys: "x", help: "Exact mode for this tab", hint: Some(Hint { key: "x", word: "exact" }), actions: &[(Char('x'), Action::Exact)] },
    Binding { keys: "a", help: "Classes: ask the JVM which loaders are dead", hint: Some(Hint { key: "a", word: "ask JVM" }), actions: &[(Char('a'), Action::Ask)] },
    Binding { keys: "Ctrl-R", help: "Reset all figures", hint: None, actions: &[(CTRL_R, Action::Reset)] },
];

impl Binding {
    /// The help has room only for the keys of a running JVM, or for those of a recording.
    pub fn is_for(&self, is_recording: bool) -> bool {
        match self.actions[0].1 {
            Action::LaterFinding | Action::ZoomIn | Action::List => is_recording,
            Action::FullSpeed | Action::Pause | Action::Exact | Action::Ask | Action::Reset => !is_recording,
            _ => true,
        }
    }

    pub fn help(&self, is_recording: bool) -> &'static str {
        match self.actions[0].1 {
            Action::Window if is_recording => "All of the time, with what has been recorded since",
            _ => self.help,
        }
    }
}

pub fn action(key: KeyEvent) -> Option<Action> {
    let code = match key.code {
        Char(letter @ 'a'..='z') if key.modifiers.contains(KeyModifiers::CONTROL) => {
            Char((letter as u8 & 0x1f).into())
        }
        code => code,
    };
    BINDINGS
        .iter()
        .flat_map(|binding| binding.actions)
        .find(|(bound, _)| *bound == code)
        .map(|&(_, action)| action)
}
