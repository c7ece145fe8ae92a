//! The page of HTML, in a real browser.

use std::path::Path;

use serde_json::Value;

use crate::{
    snapshots::{FIXTURE, pack, unpack},
    support::*,
};

const HELPERS: &str = "const boxes = () => [...document.querySelectorAll('.flame:not([hidden]) div')];
    const find = (name) => boxes().find((box) => box.title.endsWith(': ' + name));
    const width = (name) => parseFloat(find(name)?.style.width);
    const type = (id, change) => { Object.assign(document.getElementById(id), change).dispatchEvent(new Event('input')); };
    const choose = (title) => [...document.querySelectorAll('nav button')].find((button) => button.textContent == title).click();";

/// What `steps` return, once they have run on the page.
fn in_browser(page: &str, steps: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "<script>{{ {HELPERS} document.body.textContent = new TextEncoder().encode(JSON.stringify((() => {{ {steps} }})())) }}</script></body>"
    );
    std::fs::write(folder.path().join("page.html"), page.replace("</body>", &script)).unwrap();
    let browser = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --user-data-dir=profile \
        '--host-resolver-rules=MAP * ~NOTFOUND' --dump-dom page.html";
    let shown = stdout(command(browser).current_dir(&folder));
    let codes = shown.split_once("<body>").unwrap().1.split('<').next().unwrap().trim().split(',');
    let bytes: Vec<u8> = codes.flat_map(str::parse).collect();
    serde_json::from_slice(&bytes).unwrap_or_else(|_| panic!("the steps have failed: {shown:.600}"))
}

/// The fixture with a name replaced by one that is as long, so that the header's length holds.
fn renamed(folder: &Path, name: &str, to: &str) -> String {
    let path = folder.join("renamed");
    std::fs::write(&path, pack(&text(&unpack(&std::fs::read(FIXTURE).unwrap())).replace(name, to))).unwrap();
    path.display().to_string()
}

#[test]
#[ignore = "needs Chromium: run `cargo xtask test`"]
fn the_flame_graphs_have_the_reports_shares_and_zoom_and_search() {
    let report = last_json(&stdout(&mut tool(&format!("report --format json --top 0 --from {FIXTURE}"))));
    let stacks = || rows(&report["calls"]["stacks"]);
    let share = total(stacks().filter(|stack| frames(stack).contains(&"Demo.price")), "self_ns")
        / total(stacks(), "self_ns");
    let page = stdout(&mut tool(&format!("export {FIXTURE} --format html")));
    assert!(!page.contains("http:") && !page.contains("https:") && !page.contains(" src="));
    let seen = in_browser(
        &page,
        "type('search', {value: 'demo.PRICE'}); const status = document.getElementById('status').textContent;
         const widths = boxes().filter((box) => box.title.endsWith(': Demo.price')).map((box) => parseFloat(box.style.width));
         find('Demo.price').click(); const zoomed = width('Demo.price');
         choose('Allocation'); const classes = Boolean(find('byte[]'));
         choose('Locks');
         return {status, widths, zoomed, classes, locks: Boolean(find('Demo$Inventory')), text: document.body.innerText,
                 timelines: document.querySelectorAll('svg polyline').length, tables: document.querySelectorAll('table').length};",
    );
    assert_near("width", rows(&seen["widths"]).map(number).sum::<f64>() / 100.0, share, 0.005);
    assert_eq!(seen["status"], format!("{:.1}% match", 100.0 * share));
    assert!(seen["zoomed"] == 100 && seen["classes"] == true && seen["locks"] == true, "{seen}");
    assert!(seen["timelines"] == 5 && number(&seen["tables"]) > 10.0);
    assert!(
        rows(&report["findings"])
            .all(|finding| seen["text"].as_str().unwrap().contains(finding["text"].as_str().unwrap()))
    );
}

#[test]
#[ignore = "needs Chromium: run `cargo xtask test`"]
fn a_diff_shows_what_is_new_and_what_is_gone_and_names_stay_text() {
    const ODD: &str = "</script><i>&lt'";
    let folder = tempfile::tempdir().unwrap();
    let after = renamed(folder.path(), "Demo.parseBasket", ODD);
    let seen = in_browser(
        &stdout(&mut tool(&format!("diff {FIXTURE} {after} --format html"))),
        "choose('Allocation'); const odd = '<' + '/script><i>&lt\\'';
         const titles = {odd: find(odd).title, same: find('Demo.serve').title, hidden: find('Demo.parseBasket') ?? null};
         type('before', {checked: true});
         return {...titles, gone: find('Demo.parseBasket').title, injected: document.querySelectorAll('i').length};",
    );
    let says = |field: &str, text: &str| assert!(seen[field].as_str().unwrap().contains(text), "{seen}");
    says("odd", &format!("new: {ODD}"));
    says("gone", "gone: ");
    says("same", "0%: Demo.serve");
    assert!(seen["hidden"].is_null() && seen["injected"] == 0, "{seen}");
}
