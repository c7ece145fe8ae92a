//! Which views have their hooks, which have fallen back, and whose exact mode is on.

use std::collections::BTreeMap;

use hotspot_common::config::HookKind;

use crate::model::{Mode, Status, Statuses, View};

struct ViewHealth {
    status: Status,
    fallback: Option<Status>,
    exact: Option<Status>,
    exact_adds_to_default: bool,
    exact_obstacle: Option<String>,
}

#[derive(Default)]
pub struct Health {
    views: BTreeMap<View, ViewHealth>,
    /// Those that have failed their check, for the engine to detach.
    pub failed_hooks: Vec<HookKind>,
}

fn fallen_back(fallback: Option<&Status>, why: &str) -> Status {
    match fallback {
        Some(fallback) => Status { reason: format!("{}; {why}", fallback.reason), ..fallback.clone() },
        None => Status::new(Mode::Unavailable, why),
    }
}

impl Health {
    pub fn add(&mut self, view: View, hooked: anyhow::Result<Status>, fallback: Option<Status>) {
        let status = hooked.unwrap_or_else(|why| fallen_back(fallback.as_ref(), &format!("{why:#}")));
        self.views.insert(
            view,
            ViewHealth { status, fallback, exact: None, exact_adds_to_default: false, exact_obstacle: None },
        );
    }

    /// For a view whose hook has failed its check. A `costly` hook is detached.
    pub fn fall_back(&mut self, view: View, costly: Option<HookKind>, why: &str) {
        log::warn!("{view:?} falls back: {why}");
        self.failed_hooks.extend(costly);
        if let Some(health) = self.views.get_mut(&view) {
            let hooked = if costly == Some(HookKind::Switches) { "kernel" } else { "JDK" };
            let why = format!("{why}, so it does not fit this {hooked}");
            health.status = Status { has_failed_check: true, ..fallen_back(health.fallback.as_ref(), &why) };
        }
    }

    pub fn set_exact_on(&mut self, view: View, description: &str, adds_to_default: bool) {
        self.views.entry(view).and_modify(|health| {
            health.exact = Some(Status::new(
                if adds_to_default { health.status.mode } else { Mode::Exact },
                description,
            ));
            health.exact_adds_to_default = adds_to_default;
        });
    }

    pub fn set_exact_off(&mut self, view: View) {
        self.views.entry(view).and_modify(|health| health.exact = None);
    }

    pub fn set_exact_obstacle(&mut self, view: View, why: &anyhow::Error) {
        self.views.entry(view).and_modify(|health| health.exact_obstacle = Some(format!("{why:#}")));
    }

    pub fn is_exact(&self, view: View) -> bool {
        self.views.get(&view).is_some_and(|health| health.exact.is_some())
    }

    pub fn has_hook(&self, view: View) -> bool {
        self.views.get(&view).is_some_and(|health| health.status.has_details())
    }

    /// `wanted` are the views whose exact mode was asked for: if it cannot work, their reason says why.
    pub fn statuses(&self, wanted: &[View]) -> Statuses {
        let mut statuses = Statuses::default();
        for (&view, health) in &self.views {
            let default = &health.status;
            let status = match (&health.exact, &health.exact_obstacle) {
                (Some(_), _) if health.exact_adds_to_default && default.has_failed_check => default.clone(),
                (Some(exact), _) => exact.clone(),
                (None, Some(why)) if wanted.contains(&view) => Status {
                    reason: format!("no exact mode: {why}. Instead: {}", default.reason),
                    ..default.clone()
                },
                (None, _) => default.clone(),
            };
            statuses.views.insert(view, status);
            statuses.exact.extend(health.exact.as_ref().map(|_| view));
            statuses.exact_obstacles.extend(health.exact_obstacle.clone().map(|why| (view, why)));
        }
        statuses
    }
}
