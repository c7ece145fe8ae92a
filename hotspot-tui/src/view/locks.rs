//! Contended locks, and who is blocked on whom.

use rustc_hash::FxHashMap;

use super::{
    Cell, Column, Description, Finding, FindingKind, Lens, Measure, PageKind, Panel, Query, Row, Section,
    Shape, Subject, TabDescription, Table, TopRow, further_on, judged_duration,
    own_code::{beside, heaviest, main_line, short},
    stacks, threads, tree,
};
use crate::{
    friendly::short_class,
    model::{
        Blocked, CodeLine, Lock, LockId, Mode, Name, OTHER, Scene, StackView, Status, View, WaitKey,
        WaitKind, own_code::is_of_jdk, share, sum,
    },
    units::{count, duration, percent},
};

const STALLED_THREADS: f64 = 2.0;
/// In a pool every thread has its turn, and the one with the most says nothing.
const MAIN_OWNER_SHARE: f64 = 0.25;

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "Locks",
        short_title: "Locks",
        pages: &[&LOCKS, &BLOCKED, &STACKS],
        top_row,
    }),
    summary,
    qualify,
    findings: &[deadlock, stalling_lock],
    checked: |_| Some("locks"),
    diff_total: |scene| Some(Measure::time(scene, "Lock waits", scene.figures.lock_wait_ns())),
    diff_rows,
    report,
};

static LOCKS: PageKind = PageKind {
    view: Some(View::Locks),
    title: "Locks",
    why_empty: "No thread waited for a lock.",
    shape: Shape::List,
    table: locks,
    panels,
};
static BLOCKED: PageKind = PageKind {
    title: "Blocked now",
    why_empty: "No thread is blocked on a lock at this moment.",
    table: blocked,
    ..LOCKS
};
static STACKS: PageKind = PageKind {
    view: Some(View::Locks),
    title: "Stacks",
    why_empty: "No stack was taken for these waits yet.",
    shape: Shape::Tree(StackView::Locks),
    table: |query| tree::table(query, StackView::Locks, None),
    panels: |query, selected| stacks::lines(query, StackView::Locks, selected),
};

/// Names a lock of one of the JDK's classes after the class that takes it, as in `Inventory's ReentrantLock@1f`.
fn namer<'a>(scene: &'a Scene) -> impl Fn(&LockId) -> Name + 'a {
    let mut takers = FxHashMap::<&Name, Vec<(&str, u64)>>::default();
    for (charge, cost) in scene.charges(StackView::Locks).iter() {
        let class = charge.leaf.name.rsplit_once('.').map(|(class, _)| (class, cost.amount));
        takers.entry(&charge.subject).or_default().extend(class);
    }
    move |id| {
        let label = id.label();
        let taker = takers.get(&label).and_then(|classes| heaviest(classes.iter().copied()));
        match taker.filter(|&(class, _)| is_of_jdk(&id.class) && *class != *id.class) {
            Some((class, _)) => {
                let lock = short_class(&label).replace("$NonfairSync", "").replace("$FairSync", "");
                format!("{}'s {lock}", short_class(class)).into()
            }
            None => label,
        }
    }
}

fn waiting_line<'a>(scene: &'a Scene, id: &LockId) -> Option<&'a CodeLine> {
    let label = id.label();
    main_line(scene, StackView::Locks, |charge| charge.subject == label)
}

fn summary(scene: &Scene) -> String {
    let locks = &scene.figures.locks;
    let waits = count(sum(locks.iter().map(|(_, lock)| lock.waited.count)));
    let untimed = match sum(locks.iter().map(|(_, lock)| lock.untimed)) {
        0 => String::new(),
        untimed => format!(" ({} of virtual threads, not timed)", count(untimed)),
    };
    format!(
        "{} waited in {waits} waits{untimed}; {} blocked now",
        duration(scene.figures.lock_wait_ns()),
        scene.moment.blocked.iter().filter(|wait| scene.includes(&wait.thread.name)).count()
    )
}

fn locks(&Query { scene, .. }: &Query) -> Table {
    let total = scene.figures.lock_wait_ns();
    let is_exact = scene.is_exact(View::Locks);
    let has_untimed = scene.figures.locks.iter().any(|(_, lock)| lock.untimed != 0);
    let mut columns: Vec<Column> = vec![Column::right("WAITED", 8), Column::right("COUNT", 7)];
    columns.extend(has_untimed.then_some(Column::right("UNTIMED", 7)));
    columns.extend(
        [Column::right("WAIT()", 7), Column::right("NOTIFY", 7), Column::right("…ALL", 6)]
            .into_iter()
            .filter(|_| is_exact),
    );
    columns.extend([
        Column::right("P50", 7),
        Column::right("P99", 7),
        Column::right("LONGEST", 8),
        Column::right("SHARE", 12),
        Column::left("KIND", 7),
        Column::name("LOCK"),
    ]);
    let name = namer(scene);
    let row = |(id, lock): (&LockId, &Lock)| {
        let mut cells = vec![Cell::Time(lock.waited.amount), Cell::Count(lock.waited.count)];
        cells.extend(has_untimed.then_some(Cell::Count(lock.untimed)));
        cells.extend(
            [lock.object_waits.count, lock.notifies, lock.notify_alls]
                .map(Cell::Count)
                .into_iter()
                .filter(|_| is_exact),
        );
        let spread = lock.waits.percentiles();
        cells.extend(
            [spread.map(|at| at.p50), spread.map(|at| at.p99), lock.waits.largest()]
                .map(|time| Cell::or_missing(time, Cell::Time)),
        );
        cells.extend([
            Cell::Share(share(lock.waited.amount, total)),
            Cell::text(id.kind.name()),
            Cell::Text(name(id)),
        ]);
        let subject = Subject::Lock(id.clone());
        Row::new(id.label(), cells).leading_to(STACKS.of(subject.clone())).about(subject)
    };
    Table::sorted(&columns, 0, scene.figures.locks.iter().map(row))
}

fn blocked(&Query { scene, .. }: &Query) -> Table {
    let name = namer(scene);
    let rows = scene.moment.blocked.iter().filter(|wait| scene.includes(&wait.thread.name)).map(|wait| {
        let owner = Cell::or_missing(wait.owner.as_ref(), |owner| Cell::Text(owner.name.clone()));
        let lock = if wait.is_deadlocked {
            Cell::text(format!("DEADLOCK {}", name(&wait.lock)))
        } else {
            Cell::Text(name(&wait.lock))
        };
        let cells = vec![
            Cell::or_missing(wait.waited_ns, Cell::Time),
            Cell::Text(wait.thread.name.clone()),
            owner,
            lock,
        ];
        Row::new(&wait.thread, cells)
            .leading_to(threads::STACK.of(Subject::Thread(wait.thread.os_id)))
            .about(Subject::Lock(wait.lock.clone()))
    });
    Table::ordered(
        &[
            Column::right("FOR", 8),
            Column::left("THREAD", 20),
            Column::left("WAITS FOR", 20),
            Column::name("LOCK"),
        ],
        rows,
    )
}

fn panels(query: &Query, selected: &Subject) -> Vec<Panel> {
    let Subject::Lock(id) = selected else { return Vec::new() };
    let Some(lock) = query.scene.figures.locks.get(id) else { return Vec::new() };
    vec![
        Panel::Table("Waiters", Table::of_times("THREAD", &lock.waiters)),
        Panel::Table("Held meanwhile by", Table::of_times("THREAD", &lock.owners)),
        Panel::Histogram("Waits", lock.waits.clone(), duration),
    ]
}

fn qualify(scene: &Scene, status: Status) -> Status {
    match scene.focus {
        _ if scene.figures.estimated.locks => status.estimated(),
        Some(_) if status.mode == Mode::Exact => {
            Status::new(Mode::Sampled, "by each lock's list of waiters, which may leave light ones out")
        }
        _ => status,
    }
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let (id, lock) = scene.figures.locks.heaviest()?;
    Some(TopRow {
        figure: Cell::Time(lock.waited.amount),
        name: beside(waiting_line(scene, id), &namer(scene)(id)),
        page: &LOCKS,
    })
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    scene.figures.locks.iter().map(|(id, lock)| Measure::time(scene, &id.class, lock.waited.amount)).collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    let locks = LOCKS.whole().table(scene, lens);
    let heaviest = locks.rows.first().cloned();
    let mut sections = vec![Section::Table("Locks", locks)];
    if let Some(label) = heaviest.as_ref().and_then(Row::name) {
        sections.push(Section::Paragraph(format!("For {label}:")));
        sections.push(Section::Panels(LOCKS.whole().panels(scene, lens, heaviest.as_ref())));
    }
    sections.push(Section::page("Blocked now", &BLOCKED, scene, lens));
    sections.push(Section::Stacks(StackView::Locks));
    sections
}

fn deadlock(scene: &Scene) -> Option<Finding> {
    let stuck: Vec<_> = scene.moment.blocked.iter().filter(|wait| wait.is_deadlocked).collect();
    let subject = Some(stuck.first()?.lock.label());
    let describe =
        |wait: &&Blocked| Some(format!("{} waits for {}", wait.thread.name, wait.owner.as_ref()?.name));
    let text = format!(
        "{} threads are deadlocked: {}.",
        stuck.len(),
        stuck.iter().take(4).filter_map(describe).collect::<Vec<_>>().join(", ")
    );
    Some(Finding { kind: FindingKind::Deadlock, text, page: BLOCKED.whole(), subject })
}

fn stalling_lock(scene: &Scene) -> Option<Finding> {
    let named = scene.figures.locks.iter().filter(|(id, _)| &*id.class != OTHER);
    let (id, lock) = named.max_by_key(|&(id, lock)| (lock.waited.amount, std::cmp::Reverse(id)))?;
    let stalled = Some(share(lock.waited.amount, judged_duration(scene)?))
        .filter(|&stalled| stalled >= STALLED_THREADS)?;
    let owner = lock.owners.heaviest().map(|(owner, held)| (owner, share(held.amount, lock.waited.amount)));
    let owner = owner
        .filter(|&(_, part)| part >= MAIN_OWNER_SHARE)
        .map(|(owner, part)| format!("; {owner} held it for {} of that", percent(part)));
    let label = id.label();
    let sites = scene.figures.lock_stacks.iter().filter(|(site, _)| site.subject == label);
    let waiters: Vec<_> = sites.map(|(site, _)| &site.stack).collect();
    let for_a_lock = WaitKey::new(WaitKind::Lock, id.class.clone()).label();
    let holders = further_on::sentence(scene, &waiters, |site| site.subject == for_a_lock);
    let text = format!(
        "{} stalls {stalled:.1} threads on average{}, {} in all{}.{}",
        namer(scene)(id),
        waiting_line(scene, id).map(|line| format!(" at {}", short(line))).unwrap_or_default(),
        duration(lock.waited.amount),
        owner.unwrap_or_default(),
        holders.unwrap_or_default()
    );
    Some(Finding { kind: FindingKind::StallingLock, text, page: LOCKS.whole(), subject: Some(label) })
}
