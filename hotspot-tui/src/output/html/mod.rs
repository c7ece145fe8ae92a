//! A snapshot, or the changes between two, as one page that needs no network. Every name goes through the templates,
//! which escape it.

mod flame;
mod tables;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::text::{EPISODES, circumstances, describe_jvm, episodes, moment_of, recorded};
use crate::{
    format::{mode_name, view_name},
    friendly::readable,
    model::{Scene, View, share},
    units::duration,
    view::{
        self, Lens, changes,
        overview::{TRENDS, Trend},
    },
};

const STYLE: &str = include_str!("../../../assets/report.css");
const SCRIPT: &str = include_str!("../../../assets/report.js");
const MOST_EPISODES: usize = 200;
const OWN_METHODS_SHOWN: usize = 5;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { h1 { (title) } (body) script { (PreEscaped(SCRIPT)) } }
        }
    };
    page.into_string()
}

fn findings(scene: &Scene) -> Markup {
    let found = view::findings(scene);
    html! {
        @if found.is_empty() { p.quiet { (view::all_clear(scene)) } }
        ul.findings { @for finding in &found { li { (readable(&finding.text)) } } }
    }
}

/// `None` if nothing is known of it.
fn timeline(scene: &Scene, trend: &Trend) -> Option<Markup> {
    let points: Vec<(u64, f64)> =
        scene.past().filter_map(|tick| Some((tick.moment.at_ns, (trend.value)(tick, None)?))).collect();
    let (&(start, _), &(end, last)) = points.first().zip(points.last()).filter(|_| scene.has(trend.needs))?;
    let peak = points.iter().map(|&(_, value)| value).fold(0.0, f64::max);
    let span_ns = end.saturating_sub(start);
    let corner = |&(at_ns, value): &(u64, f64)| {
        let x = 100.0 * share(at_ns.saturating_sub(start), span_ns);
        format!("{x:.2},{:.2} ", 100.0 - 95.0 * value / peak.max(f64::MIN_POSITIVE))
    };
    let line: String = points.iter().map(corner).collect();
    Some(html! {
        figure {
            figcaption { b { (trend.title) } " " ((trend.show)(last)) span.quiet { " peak " ((trend.show)(peak)) } }
            svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(trend.title) {
                polygon points={ "0,100 " (line) "100,100" } {}
                polyline points=(line) {}
            }
            div.axis.quiet { span { "−" (duration(span_ns)) } span { "end" } }
        }
    })
}

fn timelines(scene: &Scene) -> Markup {
    html! { div.timelines { @for chart in TRENDS.iter().filter_map(|trend| timeline(scene, trend)) { (chart) } } }
}

fn facts(scene: &Scene) -> Markup {
    html! {
        p.quiet { (moment_of(scene)) ": " (recorded(scene)) @if scene.snapshot.has_exited { ". The JVM has exited." } }
        @for line in circumstances(scene) { p { (readable(&line)) } }
    }
}

pub fn report(scene: &Scene) -> String {
    let body = html! {
        (facts(scene))
        h2 { "Findings" } (findings(scene))
        (tables::table(EPISODES, &episodes(scene), MOST_EPISODES))
        h2 { "Timelines" } (timelines(scene))
        h2 { "Flame graphs" } (flame::graphs(None, scene))
        h2 { "Tables" }
        @for &view in View::ALL {
            @let status = view::status(scene, view);
            details {
                summary { b { (view_name(view)) } " " (readable(&view::summary(scene, view))) }
                p.quiet { (mode_name(status.mode)) ": " (readable(&status.reason)) }
                @if scene.has(view) {
                    @for section in (view::describe(view).report)(scene, &Lens::default()) { (tables::section(section)) }
                }
            }
        }
    };
    page(&describe_jvm(&scene.snapshot.jvm), body)
}

pub fn diff(before: &Scene, after: &Scene, views: &[View], top: usize) -> String {
    let changed = |view| changes::table(&changes::between(before, after, view));
    let body = html! {
        (tables::table("Totals", &changed(None), top))
        (tables::table("CPU time by your own method", &changes::table(&changes::of_own_code(before, after)), top.min(OWN_METHODS_SHOWN)))
        h2 { "Flame graphs" } (flame::graphs(Some(before), after))
        @for (title, scene) in [("Before", before), ("After", after)] {
            h2 { (title) ": " (describe_jvm(&scene.snapshot.jvm)) }
            (facts(scene)) (findings(scene)) (timelines(scene))
        }
        h2 { "Tables" }
        @for &view in views {
            details {
                summary { b { (view_name(view)) } }
                @if changes::is_in(before, view) && changes::is_in(after, view) {
                    (tables::table("Largest changes first", &changed(Some(view)), top))
                } @else {
                    p.quiet { "Not compared, since a snapshot lacks it." }
                }
            }
        }
    };
    page(&format!("What changed in {}", describe_jvm(&after.snapshot.jvm)), body)
}
