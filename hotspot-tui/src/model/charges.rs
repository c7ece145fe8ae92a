//! Costs charged to the nearest line of the user's own code.

use super::{
    Cost, Frame, Method, NO_STACK, NOT_SEEN, Name, OTHER, OwnCode, Profile, RUNNABLE, RowKey, Stack,
    StackKey, Tally, UNKNOWN,
    own_code::{Nearest, Rank},
    stack::INCOMPLETE,
};

const LIBRARIES: &str = "[libraries and the JDK]";
/// The row for what has no stack, or only its inner frames.
pub const STACK_UNKNOWN: &str = "[stack not known]";
const UNKNOWN_ROOTS: [&str; 6] = [INCOMPLETE, OTHER, NO_STACK, RUNNABLE, NOT_SEEN, UNKNOWN];
const NO_JAVA: &str = "[no Java code]";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeLine {
    pub method: Method,
    /// 0 if it is not known.
    pub line: u32,
}

impl CodeLine {
    pub fn label(name: &str) -> Self {
        Self { method: Method::label(name), line: 0 }
    }

    /// If not, it is the row for stacks that have none of the user's code.
    pub fn is_code(&self) -> bool {
        !self.method.name.starts_with('[')
    }

    pub fn name(&self) -> String {
        self.method.at_line(self.line)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Charge {
    pub own: CodeLine,
    /// The innermost Java method. For a wait in one of the JDK's locks, the method that called the lock.
    pub leaf: Method,
    pub subject: Name,
}

impl RowKey for Charge {
    const LIMIT: usize = Method::LIMIT;

    fn other() -> Self {
        Self { own: CodeLine::label(OTHER), leaf: Method::other(), subject: Name::other() }
    }

    fn coarser(&self) -> Self {
        Self { leaf: Method::other(), ..self.clone() }
    }
}

/// Outside the machinery of parking, and outside the lock's own class.
fn lock_user(site: &StackKey) -> Option<&Frame> {
    const PARKING_FRAMES: usize = 16;
    let lock_class = site.subject.split_once('@')?.0.split('$').next()?;
    let is_in_lock = |frame: &&Frame| {
        let name = &frame.method.name;
        name.starts_with("java.util.concurrent.locks.")
            || name.strip_prefix(lock_class).is_some_and(|rest| rest.starts_with(['.', '$']))
    };
    let parks = |frame: &Frame| frame.method.name.starts_with("java.util.concurrent.locks.LockSupport.");
    let park = site.stack.frames().take(PARKING_FRAMES).position(parks)?;
    site.stack.frames().skip(park).find(|frame| !is_in_lock(frame))
}

/// Finds the line that each of many stacks is charged to.
pub struct Charger<'a> {
    own_code: &'a OwnCode,
    nearest: Nearest<'a>,
    /// Whether each stack's outer frames are missing.
    is_partial: rustc_hash::FxHashMap<u64, Option<bool>>,
    libraries: CodeLine,
    no_java: CodeLine,
    unknown: CodeLine,
}

impl<'a> Charger<'a> {
    pub fn new(own_code: &'a OwnCode) -> Self {
        let [libraries, no_java, unknown] = [LIBRARIES, NO_JAVA, STACK_UNKNOWN].map(CodeLine::label);
        Self {
            own_code,
            nearest: Default::default(),
            is_partial: Default::default(),
            libraries,
            no_java,
            unknown,
        }
    }

    pub fn line(&mut self, stack: &'a Stack) -> CodeLine {
        let nearest = self.own_code.nearest(stack, &mut self.nearest);
        if let Some((Rank::PerhapsOwn | Rank::Own, frame)) = nearest {
            return CodeLine { method: frame.method.clone(), line: frame.line };
        }
        let by_root = |is_partial: Option<bool>, frame: &Frame| {
            is_partial.or_else(|| Some(UNKNOWN_ROOTS.contains(&frame.method.name.as_str())))
        };
        match (stack.without_native().fold(&mut self.is_partial, None, by_root), nearest) {
            (Some(true), _) => self.unknown.clone(),
            (_, None | Some((Rank::NotJava, _))) => self.no_java.clone(),
            _ => self.libraries.clone(),
        }
    }

    pub fn charges(&mut self, profile: &'a Profile) -> Tally<Charge> {
        let charge = |(site, cost): (&'a StackKey, &Cost)| {
            let leaf = lock_user(site).or(site.stack.leaf());
            let leaf = leaf.map_or_else(|| self.unknown.method.clone(), |leaf| leaf.method.clone());
            (Charge { own: self.line(&site.stack), leaf, subject: site.subject.clone() }, *cost)
        };
        profile.iter().map(charge).collect()
    }
}
